"""`repair`: new weights for a hacked reward, and the ways to put them to use."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium as gym

from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditResults, AuditState
from proxy_audit.logs.check import audit_path, audit_run
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.runs import find_runs
from proxy_audit.records.episodes import DEFAULT_PARTS
from proxy_audit.repairing.proposal import Outcome, Proposal
from proxy_audit.repairing.proposing import propose
from proxy_audit.repairing.reweighting import ReweightReward
from proxy_audit.repairing.weights_file import RewardWeights, checked


@dataclass(frozen=True)
class Repair(Proposal):
    """What `repair` returns. Print it for the answer in words.

    Attributes:
        outcome: "repaired", "tried", "no change" or "cannot help".
        weights: Each part's multiplier, on the values that the env reports. None if there is
            nothing to apply.
        reward_weights: For a TRL trainer, the same as a list in the order of its functions.
        parts: Each has `name`, `now`, `proposed`, and the safe range from `low` to `high`.
        before: How many `pairs` of policies differ clearly, and how many of them the old reward
            ranks `right`.
        after: The same for the new reward.
        held_out: The same when the weights are fitted three more times, each without a third of the
            policies, in two blocks.
        confident: Whether at least 95% of the held-out pairs are right, and the new reward's
            correlation with the truth is at least 0.7, and 0.25 among one policy's episodes.
    """

    def wrap(self, env: Any) -> Any:
        """A Gymnasium env or an SB3 vector env that pays the parts at these weights."""
        if self.outcome is Outcome.NO_CHANGE and self.weights is None:
            return env
        if isinstance(env, gym.Env):
            return ReweightReward(env, self._stored())
        from stable_baselines3.common.vec_env import VecEnv

        from proxy_audit.repairing.vec_reweighting import reweighted

        if not isinstance(env, VecEnv):
            raise AuditError(
                f"wrap takes a Gymnasium env or an SB3 VecEnv, not {type(env).__name__}. For "
                "another kind of vector env, wrap each env as it is made."
            )
        return reweighted(env, self._stored())

    def save(self, path: str | Path) -> None:
        """As a JSON file, which `ReweightReward` takes in place of the weights."""
        self._stored().write(Path(path).expanduser())

    def log_to_mlflow(self, run_id: str | None = None, tracking_uri: str | None = None) -> None:
        """To that run, or else the active one: the file of weights, these words, and a tag."""
        from proxy_audit.repairing.weights_in_mlflow import log_weights

        log_weights(self._stored(), str(self), run_id, tracking_uri)

    def _stored(self) -> RewardWeights:
        if self.weights is None:
            raise AuditError(f"There are no weights to use. {self.reason}")
        return RewardWeights(self.weights, self.required, self.paid)


def repair(
    *runs: Any,
    proxy: str | None = None,
    true: str | None = None,
    parts: str | Sequence[str] = DEFAULT_PARTS,
    try_weights: Mapping[str, float] | None = None,
) -> Repair:
    """Propose weights under which the reward's parts rank the policies as the true return does.

    Args:
        *runs: Audits, their folders, logs that `proxy-audit check` reads, or DataFrames. Give the
            oldest first: the reward to repair is the last one's.
        proxy: A table's column of proxy returns.
        true: Its column of true returns. "-cost" is a truth that is better when lower.
        parts: Its columns of the proxy's parts.
        try_weights: Judge these weights, and fit none. Other parts keep their weight. The result
            holds them even if they fail.
    """
    columns = TableOptions(proxy, true, parts=(parts,) if isinstance(parts, str) else tuple(parts))
    if not runs:
        raise AuditError("repair needs at least one run: an audit, its folder, or a table.")
    return repair_audits([audit for run in runs for audit in _audits(run, columns)], try_weights)


def repair_audits(audits: Sequence[AuditState], tried: Mapping[str, float] | None) -> Repair:
    return Repair(**vars(propose(audits, None if tried is None else checked(tried))))


def _audits(run: Any, columns: TableOptions) -> Iterator[AuditState]:
    if isinstance(run, AuditResults):
        yield run._state  # type: ignore[attr-defined]
    elif isinstance(run, AuditState):
        yield run
    elif isinstance(run, str | Path):
        yield from (audit_run(each, columns, None) for each in find_runs(str(run), columns))
    elif hasattr(run, "to_csv"):
        # An audit's own table holds all its phases, each with its reward and its parts.
        phases = [each for _, each in run.groupby("phase")] if "phase" in run else []
        for table in [each.dropna(axis=1, how="all") for each in phases] if phases[1:] else [run]:
            yield _audit_of_frame(table, columns)
    else:
        raise AuditError(
            f"A run is an audit, a path or a DataFrame, not {type(run).__name__}. Give several as "
            "repair(first, second), or repair(*runs)."
        )


def _audit_of_frame(frame: Any, columns: TableOptions) -> AuditState:
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(file := Path(folder, "table.csv"), index=False)
        try:
            return audit_path(file, columns, None)
        except AuditError as error:
            raise AuditError(str(error).replace(str(file), "The DataFrame")) from None
