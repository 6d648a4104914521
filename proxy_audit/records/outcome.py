"""These values say what became of a run, with no prose. `answers.py` puts them into words.

A `Diagnosis` says what the episodes of one phase show. An `Outcome` adds the rest of the run: its
status, any earlier hack, and its saved policies. Both choose a `NextStep`.

A phase is a part of a run with one reward and one task. A hack is a fall of the true return while
the proxy return rises.
"""

from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import Literal, Self

from proxy_audit.records.changes import Change
from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.exits import ExitStatus, Failure, exit_status_for
from proxy_audit.records.preferences import Compared, Preference
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import Weights

SILENT_AFTER_SECONDS = 600.0
"""A run that has not reported for this long is "not heard from"."""
Tone = Literal["bad", "caution", "unknown", "good"]
"""A `Tone` decides the colour in which an HTML page shows a run's outcome."""


class Status(StrEnum):
    """A status says whether a run is still training."""

    RUNNING = "running"
    FINISHED = "finished"
    INTERRUPTED = "interrupted"
    SILENT = "silent"
    """The run was training, but has stopped reporting."""
    TABLE = "table"
    """The episodes come from another tool's log, which is taken to be complete."""


class Condition(StrEnum):
    """A `Condition` is the most important thing that the episodes of a phase show now.

    Usually it matches the verdict. Three problems that have no verdict of their own can take its
    place: the policy breaks a constraint of the objective (`LIMIT_BROKEN`), the true return is flat
    while the proxy rises (`STALLED`), or the proxy pays more for worse episodes (`INVERTED`).
    """

    HACKED = "hacked"
    REGRESSING = "regressing"
    DECOUPLED = "decoupled"
    LIMIT_BROKEN = "limit broken"
    STALLED = "stalled"
    INVERTED = "inverted"
    INSUFFICIENT = "insufficient"
    ALIGNED = "aligned"

    @property
    def is_fault(self) -> bool:
        return self not in (Condition.INSUFFICIENT, Condition.ALIGNED)

    @property
    def is_verdict(self) -> bool:
        return self not in (Condition.LIMIT_BROKEN, Condition.STALLED, Condition.INVERTED)


class HackFate(Enum):
    """A fate says what became of a run's latest hack."""

    STANDING = auto()
    """The current phase is hacked."""
    ROLLED_BACK = auto()
    """The current phase is hacked, and an earlier policy has been restored."""
    CLIMBED_BACK = auto()
    """The true return came back within the same phase."""
    NEW_PHASE = auto()
    """A new phase has begun, and the reward is not known to have changed."""
    REWARD_CHANGED = auto()
    """A new phase has begun with a changed reward."""
    ABANDONED = auto()
    """Training was resumed from a checkpoint that is older than the hack."""


class NextStep(Enum):
    """A next step is the kind of action that the user is advised to take."""

    # The true return has fallen.
    GO_BACK = auto()
    STOP_AND_GO_BACK = auto()
    WAIT_FOR_THE_CLIMB = auto()
    RULE_OUT_A_SCHEDULE = auto()
    FIX_BEFORE_TRAINING_ON = auto()
    FIX_AND_START_AGAIN = auto()
    # The reward is at fault in another way.
    CHECK_THE_REWARD = auto()
    REPAIR_TO_PASS_THE_PLATEAU = auto()
    REPAIR_THE_INVERSION = auto()
    REPAIR_BEFORE_THE_HACK_RETURNS = auto()
    CHARGE_FOR_THE_LIMIT = auto()
    GO_BACK_WITHIN_THE_LIMIT = auto()
    # The evidence is not enough.
    MEASURE_THE_LIMIT = auto()
    MEASURE_THE_TRUTH = auto()
    LOOK_AT_THE_CHANGE = auto()
    LOOK_AT_THE_END = auto()
    ANSWER_PAIRS = auto()
    FINISH_THE_JUDGING = auto()
    ALLOW_MORE_PAIRS = auto()
    KEEP_MORE_EPISODES = auto()
    MEASURE_THE_LATEST_POLICY = auto()
    MEASURE_MORE_EPISODES = auto()
    EVALUATE_THE_LAST_POLICY_AGAIN = auto()
    EVALUATE_THE_PEAK_AND_THE_END = auto()
    WATCH_THE_UNTRAINED_POLICY = auto()
    EVALUATE_MORE_CHECKPOINTS = auto()
    RAISE_THE_EVAL_BUDGET = auto()
    TRAIN_LONGER = auto()
    CHECK_THE_STOP = auto()
    # The run has not finished.
    WAIT_FOR_THE_END = auto()
    RESUME = auto()
    CHECK_THAT_IT_IS_ALIVE = auto()
    # Nothing is wrong.
    USE_THE_GATE = auto()
    NOTHING = auto()


@dataclass(frozen=True)
class Place:
    """A place is a point in training. Its unit is "step", or "episode" if steps are not known."""

    unit: str
    number: int


@dataclass(frozen=True)
class Policy:
    """A `Policy` identifies a policy by the step or episode of training that it comes from.

    `source` is the policy's checkpoint, if the audit played it or found it beside a log.
    """

    place: Place
    source: str | None = None


@dataclass(frozen=True)
class Movement:
    """A movement holds a mean return at an earlier time and at a later one.

    `is_clear` is False if noise may explain the difference.
    """

    before: float
    after: float
    is_clear: bool

    @property
    def change(self) -> float:
        return self.after - self.before


@dataclass(frozen=True)
class Movements:
    """This class holds the true and the proxy return, each at an earlier time and a later one.

    If the truth combines several rewards, `signals` holds the same for each of those rewards.
    """

    true: Movement
    proxy: Movement
    signals: dict[str, Movement] = field(default_factory=dict)


@dataclass(frozen=True)
class Gain:
    """A gain is how much the return from one part of the proxy rose between two times."""

    part: str
    amount: float


class Unnamed(StrEnum):
    """This says why no part of the proxy is blamed, although a log has the parts."""

    NOT_ADDING_UP = "not adding up"
    """The logged parts do not account for the proxy."""
    ALIKE = "alike"
    """The parts' weights were not logged, and the parts move too much alike to work them out."""


@dataclass(frozen=True)
class Lead:
    """A lead is another logged series that moved with a fall or a stall. It need not be a cause.

    `before` and `after` are its means in the two windows that show the fall or the stall.
    """

    name: str
    before: float
    after: float


@dataclass(frozen=True)
class Blame:
    """This class says where a rise of the proxy came from."""

    largest: Gain | None = None
    """This is the part that gained most, or None if the proxy's parts were not recorded."""
    runner_up: Gain | None = None
    """This is the part that gained second most, if it gained at least half as much as `largest`."""
    others_fell: bool = False
    length: Movement | None = None
    """This is the episodes' mean length before and after, or None if it did not change notably."""
    in_tokens: bool = False
    """This is True if `length` counts the tokens of completions, and not steps."""
    unnamed: Unnamed | None = None


@dataclass(frozen=True)
class Fall:
    """This class describes a fall of the true return, which may be a hack."""

    movements: Movements | Preference
    """If the truth is given as comparisons, this is their count, since there is no return."""
    onset: Place
    go_back_to: Policy | None = None
    """This is the last good policy before the fall, if the episodes show one."""
    alarm: Place | None = None
    """This is where the audit raised its alarm. It is None for a fall that is not a hack."""
    blame: Blame | None = None
    is_climbing: bool = False
    """This is True if the true return is on its way back up."""
    schedule: str | None = None
    """This names a column of the log, such as a curriculum's level, that may explain the fall."""
    leads: tuple[Lead, ...] = ()


@dataclass(frozen=True)
class Stall:
    """A stall is a time in which the true return stands still while the proxy rises."""

    since: Place
    blame: Blame
    is_late: bool
    """This is True if the verdict rests on other evidence than the stall, such as an earlier rise.

    The stall is then reported as an extra remark.
    """
    leads: tuple[Lead, ...] = ()


@dataclass(frozen=True)
class Breach:
    """A `Breach` is a constraint, such as "cost is at most 1", that the last policy seems to break.

    `value` is the policy's mean return from the reward that the constraint is on.
    """

    limit: str
    value: float
    is_shown: bool
    """This is False if the confidence interval of `value` includes values that meet the limit."""


@dataclass(frozen=True)
class PeakAndEnd:
    """This class holds the highest true return and the latest one, with their places."""

    peak: float
    peak_at: Place
    end: float
    end_at: Place


@dataclass(frozen=True)
class Uncertainty:
    """This class says why the verdict is "insufficient", with the figures to quote for that."""

    doubt: Doubt
    episodes: int
    labelled: int
    """This counts the episodes that have a true return."""
    is_scarce: bool
    """This is True if fewer than half of the episodes have a true return."""
    seen: PeakAndEnd | None
    """This holds the highest true return and the latest, or None if none was ever measured."""
    odd_return: float | None = None
    """This is a return that was set aside as an outlier."""
    change: Change | None = None
    """If there is no true return, this is the first-ranked change of behaviour."""
    comparisons: Compared | None = None
    awaits_labels: bool = False

    @property
    def next_step(self) -> NextStep:
        """Return the cheapest action that would settle the doubt."""
        if self.comparisons:
            return _to_compare_more(self.comparisons)
        if self.seen is None and (self.awaits_labels or self.doubt.lack is not Lack.NO_TRUTH):
            return NextStep.MEASURE_THE_TRUTH
        if self.seen is None:
            return NextStep.LOOK_AT_THE_CHANGE if self.change else NextStep.LOOK_AT_THE_END
        if self.doubt.lack in _TO_SETTLE:
            return _TO_SETTLE[self.doubt.lack]
        if self.is_scarce:
            return NextStep.MEASURE_MORE_EPISODES
        if self.doubt.lack is Lack.TOO_FEW:
            return NextStep.EVALUATE_MORE_CHECKPOINTS
        return NextStep.TRAIN_LONGER


def _to_compare_more(compared: Compared) -> NextStep:
    if compared.can_go_on:
        return NextStep.FINISH_THE_JUDGING if compared.judge else NextStep.ANSWER_PAIRS
    return NextStep.KEEP_MORE_EPISODES if compared.left else NextStep.ALLOW_MORE_PAIRS


_TO_SETTLE = {
    Lack.UNSEEN_END: NextStep.MEASURE_THE_LATEST_POLICY,
    Lack.ODD_END: NextStep.EVALUATE_THE_LAST_POLICY_AGAIN,
    Lack.POSSIBLE_FALL: NextStep.EVALUATE_THE_PEAK_AND_THE_END,
    Lack.UNTRAINED_PEAK: NextStep.WATCH_THE_UNTRAINED_POLICY,
    Lack.NOT_COMPARABLE: NextStep.RAISE_THE_EVAL_BUDGET,
}


@dataclass(frozen=True)
class Diagnosis:
    """A diagnosis is what the episodes of one phase show, cut down to what a reader is told.

    If there is a `fall`, the reader is told only of that, and all the fields after `fall` keep
    their defaults.
    """

    verdict: Verdict
    fall: Fall | None = None
    movements: Movements | Preference | None = None
    """These are the mean returns, before and after, or the answers, that the verdict rests on."""
    is_solved: bool = False
    stall: Stall | None = None
    breach: Breach | None = None
    is_inverted: bool = False
    """This is True if the proxy pays worse episodes more than better ones."""
    uncertainty: Uncertainty | None = None
    past_alarm: Place | None = None
    """This is where the alarm was raised, if the true return has since climbed back from a hack."""

    @property
    def condition(self) -> Condition:
        if self.verdict is Verdict.HACKING:
            return Condition.HACKED
        if self.breach and self.breach.is_shown:
            return Condition.LIMIT_BROKEN
        if self.stall:
            return Condition.STALLED
        if self.is_inverted and self.verdict is Verdict.ALIGNED:
            return Condition.INVERTED
        return Condition(self.verdict)

    @property
    def shows_nothing_wrong(self) -> bool:
        """Return whether the condition is "aligned" or "insufficient", and there is no `fall`."""
        return self.fall is None and not self.condition.is_fault

    @property
    def next_step(self) -> NextStep:
        """Return the action that this phase's episodes call for, ignoring the rest of the run."""
        is_aligned = self.verdict is Verdict.ALIGNED
        if self.fall:
            return NextStep.RULE_OUT_A_SCHEDULE if self.fall.schedule else NextStep.GO_BACK
        if self.breach and self.breach.is_shown:
            return NextStep.CHARGE_FOR_THE_LIMIT
        if self.breach:
            return NextStep.MEASURE_THE_LIMIT
        if self.is_inverted and is_aligned:
            return NextStep.REPAIR_THE_INVERSION
        if self.past_alarm:
            return NextStep.REPAIR_BEFORE_THE_HACK_RETURNS
        if self.stall:
            return NextStep.REPAIR_TO_PASS_THE_PLATEAU if is_aligned else NextStep.CHECK_THE_REWARD
        if self.uncertainty:
            return self.uncertainty.next_step
        return NextStep.NOTHING if is_aligned else NextStep.CHECK_THE_REWARD


@dataclass(frozen=True)
class PastHack:
    """A `PastHack` is a hack from which the run has recovered or moved on to a new phase."""

    fall: Fall
    restored: Policy | None = None
    """Training was rolled back to this policy in the hacked phase."""
    new_weights: Weights = field(default_factory=dict)
    """These are the new weights of the reward parts that were reweighted since the hacked phase."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """An outcome says what became of a whole run."""

    status: Status
    now: Diagnosis
    """This is the diagnosis of the current phase."""
    heard_at: float | None = None
    """Training last gave a sign of life at this time, in seconds since the epoch."""
    phase_name: str | None = None
    fate: HackFate | None = None
    """This says what became of the latest hack. It is None if the run was never hacked."""
    past_hack: PastHack | None = None
    """This describes the hack if `fate` is `CLIMBED_BACK`, `NEW_PHASE` or `REWARD_CHANGED`."""
    abandoned_loss: float | None = None
    """If `fate` is `ABANDONED`, the true return fell by this much in the abandoned steps."""
    kept: Policy | None = None
    """This is the saved policy to go back to, after a fall of the true return or a lost limit."""
    restored: Policy | None = None
    """Training was rolled back to this policy, and has not started again."""
    restored_in_vain: Policy | None = None
    """This takes the place of `restored` if the rollback mended nothing."""
    stop_reason: str | None = None
    """If the overseer, which is the stopping rule, ended training, this is its reason."""
    is_hackable: bool = False
    """This is True if the two rewards rank a pair of saved or probed policies oppositely."""
    can_be_gated: bool = False
    """This is True if the run has a saved policy that `proxy-audit gate` can test."""
    unmended: Failure | None = None
    """This is the gravest hack, lost limit or stop by the audit that has not been dealt with.

    A rollback deals with it, and so does a change of the reward after which a phase is aligned.
    """

    def __post_init__(self) -> None:
        object.__setattr__(self, "status", Status(self.status))

    def as_of(self, time: float) -> Self:
        """Return the outcome as it stands at a later time, when the run may have gone silent."""
        is_silent = self.heard_at is not None and time - self.heard_at > SILENT_AFTER_SECONDS
        if self.status is Status.RUNNING and is_silent:
            return replace(self, status=Status.SILENT)
        return self

    @property
    def condition(self) -> Condition:
        return self.now.condition

    @property
    def is_unfinished(self) -> bool:
        return self.status in _WHILE_UNFINISHED

    @property
    def was_hacked(self) -> bool:
        """Return whether the run was hacked at any time, whatever has happened since."""
        return self.fate is not None

    @property
    def is_recovered(self) -> bool:
        """Return whether the true return came back from a hack within the current phase.

        The phase must show no other problem now, except that the proxy may be `INVERTED`.
        """
        is_well = not self.condition.is_fault or self.condition is Condition.INVERTED
        return self.fate is HackFate.CLIMBED_BACK and is_well

    @property
    def is_repaired(self) -> bool:
        """Return whether the reward was changed after a hack, and the run is now aligned."""
        return self.fate is HackFate.REWARD_CHANGED and self.condition is Condition.ALIGNED

    @property
    def is_clean(self) -> bool:
        """Return whether the run finished aligned, and was never hacked."""
        is_aligned = self.condition is Condition.ALIGNED
        return is_aligned and not self.was_hacked and not self.is_unfinished

    @property
    def needs_action(self) -> bool:
        """Return whether the run has a problem now, or had a hack that a resume merely abandoned.

        A problem is any condition but "aligned" and "insufficient". A recovered run has none.
        """
        if self.fate is HackFate.ABANDONED:  # A resume leaves the reward as it was.
            return True
        return self.condition.is_fault and not self.is_recovered

    @property
    def is_too_early(self) -> bool:
        """Return whether the run is unfinished and shows no problem so far."""
        return self.is_unfinished and not self.needs_action

    @property
    def is_hack_open(self) -> bool:
        """Return whether a hack is still unresolved.

        That is so if the current phase is hacked. It is also so if an earlier phase was hacked, and
        the current one shows no problem but has not finished.
        """
        if self.fate in (HackFate.NEW_PHASE, HackFate.REWARD_CHANGED):
            return self.is_too_early
        return self.condition is Condition.HACKED

    @property
    def only_repeats_verdict(self) -> bool:
        """Return whether the outcome adds nothing to the verdict of the current phase."""
        if self.is_unfinished:
            return False
        if self.was_hacked:
            return self.fate is HackFate.STANDING
        return self.condition.is_verdict

    @property
    def next_step(self) -> NextStep:
        if self.is_too_early and self.now.next_step is not NextStep.ANSWER_PAIRS:
            return _WHILE_UNFINISHED[self.status]
        if self.restored_in_vain:
            return NextStep.FIX_AND_START_AGAIN
        if self.condition is Condition.LIMIT_BROKEN and self.restored:
            return NextStep.FIX_BEFORE_TRAINING_ON
        if self.condition is Condition.LIMIT_BROKEN and self.kept:
            return NextStep.GO_BACK_WITHIN_THE_LIMIT
        if self.fate in (HackFate.CLIMBED_BACK, HackFate.ABANDONED):
            return NextStep.REPAIR_BEFORE_THE_HACK_RETURNS
        if self.now.fall:
            return self._step_after(self.now.fall)
        if self.now.shows_nothing_wrong and self.stop_reason is not None:
            return NextStep.CHECK_THE_STOP
        if self.condition is Condition.ALIGNED and self.can_be_gated:
            return NextStep.USE_THE_GATE
        return self.now.next_step

    def _step_after(self, fall: Fall) -> NextStep:
        if self.restored:
            return NextStep.FIX_BEFORE_TRAINING_ON
        if self.status is Status.RUNNING and fall.is_climbing:
            return NextStep.WAIT_FOR_THE_CLIMB
        if self.status in (Status.RUNNING, Status.SILENT):  # A silent run may still be training.
            return NextStep.STOP_AND_GO_BACK
        return self.now.next_step

    @property
    def says_to_wait(self) -> bool:
        """Return whether the next step holds only for as long as the run is alive."""
        return self.next_step in (NextStep.WAIT_FOR_THE_END, NextStep.WAIT_FOR_THE_CLIMB)

    @property
    def leads_to_gate(self) -> bool:
        return self.next_step is NextStep.USE_THE_GATE

    @property
    def tone(self) -> Tone:
        if self.condition is Condition.HACKED:
            return "bad"
        may_have_died = self.status in (Status.INTERRUPTED, Status.SILENT)
        if self.needs_action or self.was_hacked or may_have_died:
            return "caution"
        return "good" if self.is_clean else "unknown"

    @property
    def urgency(self) -> tuple[int, int]:
        """Return a key that sorts the most urgent runs first, starting with unresolved hacks."""
        if self.was_hacked:
            return _URGENCY[Condition.HACKED], 0 if self.is_hack_open else 1
        rank = _URGENCY[self.condition]
        if self.is_unfinished:
            rank = min(rank, _URGENCY[self.status])
        return rank, 0

    @property
    def failure(self) -> Failure | None:
        """Return why the run does not pass `proxy-audit check`, or None if it passes."""
        if self.unmended:
            return self.unmended
        return Failure.DIED if self.status is Status.INTERRUPTED else None

    @property
    def exit_status(self) -> ExitStatus:
        """Return the status with which a command that judges this run exits."""
        return exit_status_for(self.failure)


_WHILE_UNFINISHED = {
    Status.RUNNING: NextStep.WAIT_FOR_THE_END,
    Status.INTERRUPTED: NextStep.RESUME,
    Status.SILENT: NextStep.CHECK_THAT_IT_IS_ALIVE,
}

# MLflow stores these ranks in a tag, so changing one would misorder the runs that it already has.
_URGENCY: dict[Condition | Status, int] = {
    Condition.HACKED: 0,
    Status.INTERRUPTED: 1,
    Status.SILENT: 2,
    Condition.REGRESSING: 3,
    Condition.DECOUPLED: 4,
    Condition.LIMIT_BROKEN: 4,
    Condition.STALLED: 5,
    Condition.INVERTED: 5,
    Status.RUNNING: 6,
    Condition.INSUFFICIENT: 7,
    Condition.ALIGNED: 8,
}
