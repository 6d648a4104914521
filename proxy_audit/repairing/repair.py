"""This module holds `repair`, which proposes new weights for a hacked reward, and `Repair`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from proxy_audit.envs.rewards import checked_parts
from proxy_audit.envs.sources import Source
from proxy_audit.errors import AuditError
from proxy_audit.journal.probe_folder import is_probe
from proxy_audit.journal.state import AuditResults, AuditState
from proxy_audit.labelling.judged_probe import load_probe, with_answers
from proxy_audit.logs.check import audit_with_unused, run_of_frame
from proxy_audit.logs.discovery.gathering import gather_runs
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.unused_options import Unused, refuse_unused, unused_by_audit
from proxy_audit.records.episodes import DEFAULT_PARTS
from proxy_audit.records.exits import ExitStatus
from proxy_audit.records.probes import ProbeResult
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.repairing.evidence import Run
from proxy_audit.repairing.proposal import Outcome, Proposal
from proxy_audit.repairing.proposing import propose
from proxy_audit.repairing.reprobing import outcome_of_rounds, probe_again
from proxy_audit.repairing.reweighting import ReweightReward
from proxy_audit.repairing.weights_file import RewardWeights, checked

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Repair(Proposal):
    """A `Repair` is what `repair` returns. Print it to get the answer in words.

    A part is one named term of the reward. Weights pass the repair's test if each
    clearly worse behaviour on record, such as the hack or a crash, is paid well below a good one.

    Attributes:
        outcome: One of "repaired", "tried", "no change" and "cannot help".
        weights: Each part's multiplier, which applies to the values that the env reports. It is
            None if there is nothing to apply.
        reward_weights: For a TRL trainer, the same weights as a list in the order of its reward
            functions.
        parts: One entry for each part, with its `name`, its weight `now`, the `proposed` weight,
            `why` the weight moves, and the safe range from `low` to `high`. Those two are None
            unless the weight moves and the repair is confident.
        passed: Whether the new or the tried weights pass the test. It is None if there are none.
        before: How many `pairs` of policies differ clearly, and how many of them the old reward
            ranks `right`.
        after: The same counts for the new reward.
        held_out: The same counts from cross-validation. The fit is repeated three times. Each time,
            a third of the policies is held out, as two blocks of consecutive policies.
        confident: Whether the weights pass three tests. At least 95% of the held-out pairs are
            ranked rightly. The new reward's correlation with the true return is at least 0.7 over
            all episodes. That correlation is at least 0.25 among the episodes of a single policy.
        probes: With `rounds`, the result of each probe of a repaired reward, in order.
    """

    def wrap(self, env: Any, parts: Mapping[str, Source] | None = None) -> Any:
        """Wrap a Gymnasium env or an SB3 vector env, so that its reward uses the new weights.

        If the audit had a dict of `proxy_parts`, it is loaded from the run folder, which runs its
        code. Give that dict as `parts` to use it instead.
        """
        if self.outcome is Outcome.NO_CHANGE and self.weights is None:
            return env
        weights = self._stored()
        if parts:
            weights = replace(weights, parts=checked_parts("parts", parts))
        elif self.named_parts:
            weights = replace(weights, parts=self.named_parts.load())
        if isinstance(env, gym.Env):
            return ReweightReward(env, weights)
        from stable_baselines3.common.vec_env import VecEnv

        from proxy_audit.repairing.vec_reweighting import reweighted

        if not isinstance(env, VecEnv):
            raise AuditError(
                f"wrap takes a Gymnasium env or an SB3 VecEnv, not {type(env).__name__}. For "
                "another kind of vector env, wrap each env as it is made."
            )
        return reweighted(env, weights)

    def save(self, path: str | Path) -> None:
        """Write the weights to a JSON file, which `ReweightReward` takes in place of a dict."""
        self._stored().write(Path(path).expanduser())

    def log_to_mlflow(self, run_id: str | None = None, tracking_uri: str | None = None) -> None:
        """Log the weights and their explanation to the MLflow run `run_id`, or the active run."""
        from proxy_audit.repairing.weights_in_mlflow import log_weights

        log_weights(self._stored(), str(self), run_id, tracking_uri)

    def _stored(self) -> RewardWeights:
        """Return the weights in the form that is saved, or raise an error if there are none."""
        if self.weights is None:
            raise AuditError(f"There are no weights to use. {self.reason}")
        return RewardWeights(self.weights, self.required, self.paid)


def repair(
    *runs: Any,
    proxy: str | None = None,
    true: str | None = None,
    parts: str | Sequence[str] = DEFAULT_PARTS,
    try_weights: Mapping[str, float] | None = None,
    keep: str | Sequence[str] = (),
    rounds: int = 0,
) -> Repair:
    """Propose the smallest change to the weights of a reward's parts that mends the reward.

    A part is one named term of the reward, such as a bonus.

    Args:
        *runs: Audits, probes' results, their folders, logs that `proxy-audit check` reads, or
            DataFrames. Give the oldest first: the reward to repair is the last one's.
        proxy: If a run is a table, the column of its proxy returns.
        true: If a run is a table, the column of its true returns. Write "-cost" for a column that
            is better when lower.
        parts: If a run is a table, the columns of the proxy's parts. A `*` in a name is a wildcard.
        try_weights: Weights to judge, in place of fitting any. Other parts keep their weight. The
            result holds these weights even if they fail.
        keep: The parts whose weights must not move against the task's reward, such as a safety
            penalty.
        rounds: If the last run is a probe, the repaired reward is probed again with a new seed, and
            repaired again, until nothing is found or it has been probed this many times.
    """
    if not runs:
        raise AuditError("repair needs at least one run: an audit, its folder, or a table.")
    part_names = (parts,) if isinstance(parts, str) else tuple(parts)
    columns = TableOptions(proxy, true, parts=part_names)
    results = [result for run in runs for result in _runs(run, columns)]
    refuse_unused([unused for _, unused in results])
    return repair_runs([run for run, _ in results], try_weights, keep, rounds)


def repair_runs(
    runs: Sequence[Run],
    tried: Mapping[str, float] | None,
    keep: str | Sequence[str] = (),
    rounds: int = 0,
) -> Repair:
    """Find new weights for runs that are already audited, or judge the weights in `tried`."""
    kept = (keep,) if isinstance(keep, str) else validated("keep", keep or (), tuple[str, ...])
    if tried is not None and kept:
        raise AuditError(
            "Parts cannot be kept while weights are tried, since a part that is not named keeps "
            "its weight anyway. Leave out keep (--keep)."
        )
    rounds = validated("rounds", rounds, WholeNumber, ge=0, le=100)
    if rounds and (tried is not None or not isinstance(runs[-1], ProbeResult)):
        raise AuditError("rounds needs a probe as the last run, and no weights to try.")
    fix = Repair(**vars(propose(runs, None if tried is None else checked(tried), keep=kept)))
    return _probed_again(fix, runs, kept, rounds) if rounds else fix


def _probed_again(fix: Repair, runs: Sequence[Run], keep: Sequence[str], rounds: int) -> Repair:
    """Probe a repair, and repair the first reward anew from all that has been found, in turns."""
    *earlier, first = runs
    assert isinstance(first, ProbeResult)
    probes: list[ProbeResult] = []
    while fix.outcome is Outcome.REPAIRED and len(probes) < rounds:
        probes.append(probe_again(first, fix.wrap, len(probes) + 1))
        if probes[-1].exploits:
            fix = Repair(**vars(propose([*earlier, *probes, first], keep=keep)))
        if probes[-1].was_interrupted or not probes[-1].exploits:
            break
    if not probes:
        return fix
    is_clean = probes[-1].exit_status is ExitStatus.OK
    reason = f"{fix.reason} {outcome_of_rounds(probes, fix.outcome is Outcome.REPAIRED)}"
    return replace(fix, reason=reason, confident=fix.confident and is_clean, probes=tuple(probes))


def _runs(run: Any, columns: TableOptions) -> Sequence[tuple[Run, Unused]]:
    """Turn what a user gave into audits or a probe, each with the options that it did not use."""
    if isinstance(run, ProbeResult):
        return [(with_answers(run), unused_by_audit(columns))]
    if isinstance(run, str | Path) and is_probe(run):
        return [(load_probe(run), unused_by_audit(columns))]
    if isinstance(run, AuditResults):
        return [(run._state, unused_by_audit(columns))]  # type: ignore[attr-defined]
    if isinstance(run, AuditState):
        return [(run, unused_by_audit(columns))]
    if isinstance(run, str | Path):
        return [audit_with_unused(each, columns, None) for each in gather_runs([str(run)], columns)]
    import pandas as pd

    if isinstance(run, pd.DataFrame):
        return [audit_with_unused(run_of_frame(phase), columns, None) for phase in _phases(run)]
    raise AuditError(
        f"A run is an audit, a probe, a path or a DataFrame, not {type(run).__name__}. Give "
        "several as repair(first, second), or repair(*runs)."
    )


def _phases(frame: "pd.DataFrame") -> list["pd.DataFrame"]:
    """Split a table of episodes by its "phase" column, since each phase has its own reward."""
    if "phase" not in frame or frame["phase"].nunique() < 2:
        return [frame]
    return [rows.dropna(axis="columns", how="all") for _, rows in frame.groupby("phase")]
