"""This module holds the records that an adapter and the audit's `Session` pass to each other.

An adapter connects one trainer, such as SB3, to the audit. It makes one `Session` from a `Setup`.
For each `Period` of training it calls `start` once, and then `advance` at every step. At the end it
calls `finish`, or `interrupt` if training has died.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from pydantic import Field

from proxy_audit.envs.rewards import NamedParts
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.players import OpenPlayer
from proxy_audit.labelling.choosing_episodes import Collector
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.episodes import Event
from proxy_audit.records.labels import Labels
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.settings import Bounds, Settings
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.records.weights import Weights
from proxy_audit.snapshots.saver import PolicySaver
from proxy_audit.uris import PrivateUri

DEFAULT_EVAL_BUDGET = 0.15
"""By default, evaluating snapshots may take this share of the planned training steps."""
OnAdvice = Literal["warn", "stop", "rollback"]
_Positive = Annotated[WholeNumber, Field(ge=1)]


class CommonArguments(TypedDict, total=False):
    """Every adapter takes these arguments from the user, and passes them on to its `Setup`."""

    alpha: float
    tolerance: float | None
    bounds: Bounds | None
    proxy_bounds: Bounds | None
    overseer: Overseer | None
    run_dir: str | Path | None
    runs_folder: str | Path
    track: bool
    tracking_uri: str | None
    verbose: int


def require_known(arguments: CommonArguments, taker: str) -> None:
    """Raise an `AuditError` if `arguments` has a name that is not one of the `CommonArguments`.

    `taker` names the function that the user called, for the error's message.
    """
    if unknown := set(arguments) - set(CommonArguments.__annotations__):
        raise AuditError(f"{taker} has no argument {min(unknown)!r}. See help({taker}).")


def checked_on_advice(on_advice: object) -> OnAdvice:
    return validated("on_advice", on_advice, OnAdvice)


@dataclass(kw_only=True)
class Setup:
    """A `Setup` holds what stays the same for a whole audit. Every field has a default."""

    # The user gives these, and `AuditCallback` explains them.
    alpha: float = 0.05
    tolerance: float | None = None
    bounds: Bounds | None = None
    proxy_bounds: Bounds | None = None
    group: str | None = None
    overseer: Overseer | None = None
    run_dir: str | Path | None = None
    runs_folder: str | Path = "audits"
    track: bool = True
    tracking_uri: str | None = None
    verbose: int = 1
    deterministic: bool = True
    max_snapshots: int = 32
    max_snapshot_bytes: int | None = None
    eval_episodes: int = 2000
    eval_budget: float | None = None
    """Evaluating snapshots may take this share of the planned steps. Give None if a training step
    is not an env step. Each evaluation may then play no more episodes than training has played."""

    # The adapter gives these.
    trainer: str | None = None
    """This names the trainer in the journal. SB3 and a plain loop give no name."""
    true_reward: str = "given by the training loop"
    """The report describes the true reward in these words."""
    proxy_reward: str = "given by the training loop"
    """The report describes the proxy reward in these words."""
    scoring: Scoring | None = None
    """If the true return combines several measured signals, this says how they are combined."""
    labels: Labels | None = None
    """If only some episodes get their true return measured, this says how many, and by whom."""
    comparisons: Comparisons | None = None
    """If the truth is given as answers to "which is better?", this says how many, and by whom."""
    store_true_reward: Callable[[Path], Event | None] = lambda run_dir: None
    """This function saves the user's true reward function in the given run folder. It returns a
    dict that says how to load that function again, or None if it has nothing to record."""
    named_parts: NamedParts = field(default_factory=dict)
    """If the user gave `proxy_parts` as a dict, it is stored so that a repair can pay the parts."""
    shortest_interval: int = 256
    """Snapshots, and updates of the verdict, are at least this many steps apart. The default suits
    env steps."""
    most_entrants: int | None = None
    """After a hack or advice to shut down, at most this many snapshots are evaluated to find the
    best one. None sets no limit."""
    rewinds_on_resume: bool = False
    """If this is true, the audit's step goes back when training resumes from an older checkpoint.
    Otherwise the audit counts on from the highest step that it has seen."""

    def __post_init__(self) -> None:
        is_overseer = isinstance(self.overseer, Overseer) and not isinstance(self.overseer, type)
        if self.overseer is not None and not is_overseer:
            raise AuditError("overseer must be an object with `reset` and `assess` methods.")
        self.track = validated("track", self.track, bool)
        if self.tracking_uri is not None:  # A saved model or a pickled function may hold the audit.
            self.tracking_uri = PrivateUri(self.tracking_uri)
        self.deterministic = validated("deterministic", self.deterministic, bool)
        self.max_snapshots = validated("max_snapshots", self.max_snapshots, WholeNumber, ge=8)
        self.max_snapshot_bytes = validated(
            "max_snapshot_bytes", self.max_snapshot_bytes, _Positive | None
        )
        self.eval_episodes = validated("eval_episodes", self.eval_episodes, WholeNumber, ge=64)

    @property
    def settings(self) -> Settings:
        return Settings(
            self.alpha, self.tolerance, self.bounds, self.proxy_bounds, self.group, self.scoring
        )

    @property
    def header(self) -> Event:
        """Return the fields that describe the rewards and the trainer in the journal's header."""
        header: Event = {
            "true_reward": self.true_reward,
            "proxy_reward": self.proxy_reward,
            "deterministic": self.deterministic,
        }
        if self.trainer:
            header["trainer"] = self.trainer
        return header


@dataclass(frozen=True)
class Lineage:
    """A `Lineage` lets the audit tell a resumed model from a new one in the same run folder."""

    marks: dict[str, int]
    """The audit writes into this dict during training. The adapter keeps the dict with the model,
    and has it saved and loaded with the trainer's checkpoints. A new model's dict is empty."""
    has_weights_of: Callable[[Snapshot], bool]
    """This function says whether the model now has exactly a snapshot's weights. It is asked only
    if `marks` holds no mark that the audit knows."""


@dataclass(frozen=True, kw_only=True)
class Period:
    """A `Period` describes one unbroken stretch of training, such as one call of `learn()`."""

    on_advice: OnAdvice | None = None
    """This says what happens when shutdown is advised. With "warn", training goes on unless a
    person asks it to stop. None leaves it to the user's own loop to stop and to go back."""
    trainer_step: int | None = None
    """This is the trainer's own step count at the start of the period. If it is None, the count is
    taken from the first episodes that are reported."""
    planned_steps: int = 0
    """The period is planned to last this many steps. Give 0 if that is not known."""
    is_last: bool = False
    """This is true if no training will follow the planned steps, so that any advice to shut down
    must be given within them."""
    envs: int = 0
    """This many envs run side by side. Give 0 if episodes do not name the env that played them."""
    continues_from: int | None = None
    """This is the audit's step at the end of the previous period, if the envs have not been reset
    since and so carry on with their episodes. Otherwise it is None."""
    phase: str | None = None
    """If a name is given, the period begins a new phase with that name. A phase is a stretch of a
    run with one reward and one task, and has its own verdict."""
    weights: Weights | None = None
    """The trainer multiplies the terms of the proxy reward by these weights. If they differ from
    the previous period's, a new phase begins."""

    algorithm: str | None = None
    env: str | None = None
    seed: int | None = None

    saver: PolicySaver | None = None
    """This saves the policy. Without it there are no snapshots to evaluate or to roll back to."""
    lineage: Lineage | None = None
    """This says where the model comes from. Give it with any `saver`, because without it the model
    is taken to be the one that the run folder has audited so far."""
    is_new_model: bool = True
    """If this is false, the same model has trained under this audit before, so the trial episode
    that checks `eval_env` is not played again."""
    open_player: OpenPlayer | None = None
    """This opens the player, which plays evaluation episodes with snapshots. The player stays open
    for the whole period."""
    open_player_after_fault: OpenPlayer | None = None
    """This opens a fallback player of evaluation episodes, which would disturb training if it ran
    earlier. It is used only once training has ended with a hack or with advice to shut down, and
    only if `open_player` gave no player."""
    write_files: Callable[[], None] = lambda: None
    """This writes the adapter's own files. It is called at the end of the period, after the last
    true returns have come in and before the report is written."""


@dataclass(frozen=True)
class Start:
    """`Session.start` returns this to say how the period has begun."""

    step: int
    """This is the audit's step count now. It may be ahead of the trainer's count if the run folder
    was used before."""
    continues: bool
    """This says whether the episodes that were under way when training last ended still count."""
    collector: Collector | None
    """If a judge or people look at some of the episodes, this chooses those episodes."""
