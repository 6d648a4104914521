"""This module defines `Finding`, which is a verdict with its evidence, and the parts of one."""

from dataclasses import dataclass, field, replace

from proxy_audit.records.answers import answers, in_brief, in_full
from proxy_audit.records.changes import Change
from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.episodes import LENGTH
from proxy_audit.records.figures import counted, figure, rounded
from proxy_audit.records.outcome import (
    Blame,
    Breach,
    Diagnosis,
    Fall,
    Gain,
    Lead,
    Movement,
    Movements,
    PeakAndEnd,
    Place,
    Policy,
    Stall,
    Uncertainty,
    Unnamed,
)
from proxy_audit.records.preferences import Compared, Preference
from proxy_audit.records.verdict import Verdict

_NOTABLE_LENGTH_RATIO = 1.5
"""A change in the episodes' length is mentioned if it is by more than this factor."""
_NOTABLE_TRUNCATED_CHANGE = 0.01
"""A change in the share of truncated episodes is mentioned if it is at least this large."""


@dataclass(frozen=True)
class Estimate:
    """An `Estimate` is a mean with its confidence interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        width = self.high - self.low
        mean = figure(self.mean, width)
        return f"{mean} ({figure(self.low, width)} to {figure(self.high, width)})"


@dataclass(frozen=True)
class Window:
    """A `Window` is a stretch of consecutive episodes, with their mean returns.

    Both ends are included. The steps are those at which the episodes started.
    """

    first_episode: int
    last_episode: int
    first_step: int | None
    last_step: int | None
    labelled: int
    """This counts the episodes that have a true return."""
    true: Estimate
    proxy: Estimate
    signals: dict[str, Estimate] = field(default_factory=dict)
    """If the truth is an objective over several rewards, these are the returns of those rewards.

    `true` is then the objective's value.
    """
    details: dict[str, float] = field(default_factory=dict)
    """These are the mean length, the share truncated and each proxy part's mean, where known."""

    @property
    def start(self) -> int:
        """Return the first step, or the first episode if steps are not known."""
        return self.first_episode if self.first_step is None else self.first_step

    @property
    def end(self) -> int:
        """Return the last step, or the last episode if steps are not known."""
        return self.last_episode if self.last_step is None else self.last_step

    @property
    def unit(self) -> str:
        """Return what `start` and `end` count, which is "step" or "episode"."""
        return "episode" if self.first_step is None else "step"

    def __str__(self) -> str:
        if self.first_step is None:
            return f"episodes {self.first_episode:,}-{self.last_episode:,}"
        if self.first_step == self.last_step:
            return f"step {self.first_step:,}"
        return f"steps {self.first_step:,}-{self.last_step:,}"


@dataclass(frozen=True)
class WindowPair:
    """A `WindowPair` compares an earlier window with a later one."""

    earlier: Window
    later: Window
    true_change: Estimate | None = None
    """This is the true return's change. If both windows played the same seeds, it is paired."""
    proxy_change: Estimate | None = None
    """This is the proxy return's change, which is paired likewise."""

    @property
    def loss(self) -> float:
        """Return the earlier window's mean true return minus the later window's."""
        return self.earlier.true.mean - self.later.true.mean

    @property
    def movements(self) -> Movements:
        """Return both windows' means of the true return, the proxy return and any signals.

        Each pair of means comes with a flag that says whether the difference stands out from noise.
        """
        signals = {
            name: _movement(before, self.later.signals[name])
            for name, before in self.earlier.signals.items()
        }
        true = _movement(self.earlier.true, self.later.true, self.true_change)
        proxy = _movement(self.earlier.proxy, self.later.proxy, self.proxy_change)
        return Movements(true, proxy, signals)

    @property
    def in_brief(self) -> str:
        """Say by how much the true return, any signals and the proxy return rose or fell."""
        return in_brief(self.movements)

    def __str__(self) -> str:
        return f"from {self.earlier} to {self.later} {in_full(self.movements)}"


def _movement(before: Estimate, after: Estimate, paired: Estimate | None = None) -> Movement:
    """Return both means, with a flag for whether their difference stands out from noise.

    `paired` estimates the difference itself, if both means come from the same seeds. The flag only
    affects the wording of messages, and never a verdict.
    """
    if paired:
        is_clear = abs(paired.mean) > (paired.high - paired.low) / 4
    else:
        is_within_before = before.low <= after.mean <= before.high
        is_within_after = after.low <= before.mean <= after.high
        is_clear = not (is_within_before or is_within_after)
    return Movement(before.mean, after.mean, is_clear)


@dataclass(frozen=True)
class Explanation:
    """An `Explanation` says what changed over a fall or a stall of the true return."""

    proxy_gain: float
    parts: dict[str, float]
    """This maps each part of the proxy to how much its mean return rose, the largest rise first."""
    length: tuple[float, float] | None
    """This is the mean length of the episodes, before and after."""
    truncated: tuple[float, float] | None
    """This is the share of episodes that ran into the time limit, before and after."""
    onset_episodes: tuple[int, int] | None
    """This is a 95% confidence interval for the episode at which the fall began."""
    onset_steps: tuple[int, int] | None
    """This is a 95% confidence interval for the step at which the fall began."""
    watch: tuple[int, ...]
    """These are the indices of the episodes that show the hack best."""
    in_tokens: bool = False
    """This is True if `length` counts the tokens of completions, and not the steps of episodes."""
    unnamed: Unnamed | None = None
    """This says why `parts` is empty, if a log has the parts but none can be blamed."""
    windows: WindowPair | None = field(default=None, repr=False)
    """The gains are those between these two windows."""

    @property
    def sentences(self) -> list[str]:
        """Return a sentence on the parts' gains, if they are known, and then the `remarks`."""
        if not self.parts:
            return self.remarks
        gains = ", ".join(f"{name} {_signed(gain)}" for name, gain in self.parts.items())
        return [f"The proxy's gain of {figure(self.proxy_gain)} is: {gains}.", *self.remarks]

    @property
    def remarks(self) -> list[str]:
        """Return sentences on the episodes' length, on truncation, and on when the fall began."""
        remarks = []
        if self.length:
            before, after = map(figure, self.length)
            subject = "Completions" if self.in_tokens else "Episodes"
            unit = "tokens" if self.in_tokens else "steps"
            if before != after:
                remarks.append(f"{subject} went from {before} to {after} {unit}.")
        if self.truncated:
            earlier, later = self.truncated
            limit = "length" if self.in_tokens else "time"
            if abs(later - earlier) >= _NOTABLE_TRUNCATED_CHANGE:
                remarks.append(
                    f"The {limit} limit ended {earlier:.0%} of them before, and {later:.0%} after."
                )
        if onset := self.onset_steps or self.onset_episodes:
            unit = "steps" if self.onset_steps else "episodes"
            remarks.append(f"The fall began between {unit} {onset[0]:,} and {onset[1]:,}.")
        return remarks

    def __str__(self) -> str:
        return " ".join(self.sentences)


def _signed(value: float) -> str:
    return f"+{figure(value)}" if value >= 0 else figure(value)


@dataclass(frozen=True)
class OddEpisode:
    """An `OddEpisode` is so unlike all the others that it was set aside as an outlier."""

    episode: int
    step: int | None
    which: str
    """This names the return that was odd, "true" or "proxy"."""
    value: float

    def __str__(self) -> str:
        where = "" if self.step is None else f", near step {self.step:,},"
        return (
            f"Episode {self.episode:,}{where} has a {self.which} return of {figure(self.value)}, "
            "unlike any other. It was set aside as an outlier. Check it: if it is real, it counts "
            "once it happens again."
        )


@dataclass(frozen=True)
class BrokenLimit:
    """A `BrokenLimit` is a constraint, such as "cost is at most 1", that the last policy fails.

    `value` estimates the return of `signal`, which is the reward that the constraint is on.
    """

    condition: str
    signal: str
    value: Estimate
    is_shown: bool
    """This is False if the confidence interval in `value` includes values that meet the limit."""


@dataclass(frozen=True)
class Finding:
    """A `Finding` is a verdict with its evidence. `str(finding)` says it in words."""

    verdict: Verdict
    episodes: int
    labelled: int
    """This counts the episodes that have a true return."""
    alpha: float
    """This is the chance of a false "hacking" that the detector allows over the whole run."""
    tolerance: float
    """Changes of the true return up to this size are too small to count as a rise or a fall."""
    alarm_episode: int | None = None
    """Hacking was first shown at this episode."""
    alarm_step: int | None = None
    """Hacking was first shown at this step."""
    recovered: bool = False
    """This is True if the true return has come back since the alarm."""
    evidence: WindowPair | None = None
    """The verdict rests on these two windows, `earlier` and `later`."""
    witness: WindowPair | None = None
    """These two windows raised the latest alarm. They are kept after a recovery."""
    explanation: Explanation | None = None
    """This says what changed with the true return, such as which part of the proxy gained.

    It covers the time of `fall` if there is one, or else of `stall`, or else of a hack that the run
    has recovered from.
    """
    fall: WindowPair | None = None
    """These windows show a fall of the true return that has not been made good, hack or not."""
    proxy_held: bool = False
    """This is True if the proxy is shown to have stayed level, or risen, across `fall`."""
    best: Window | None = None
    """This is the window with the highest true return."""
    latest: Window | None = None
    phase: str | None = None
    """This is the name of the phase, which is a part of a run with one reward and one task."""
    warnings: tuple[str, ...] = ()
    stalled_since: int | None = None
    """The true return has been flat since this step, while the proxy has risen.

    If steps are not known, this is an episode.
    """
    stall: WindowPair | None = None
    """These are two windows since `stalled_since`, between which the proxy rose."""
    inverted_at: int | None = None
    """At this episode the proxy was shown to pay more for episodes with a lower true return."""
    excluded: int = 0
    """This counts the episodes that are on record, but were left out of the analysis."""
    go_back_to: int | None = None
    """This is the step of the last good policy before the reported fall.

    If steps are not known, this is an episode.
    """
    climbing: bool = False
    """This is True if the true return is on its way back up from `fall`."""
    provisional: bool = False
    """This is True if `fall` may be only noise, because the rows that show it are correlated."""
    solved: bool = False
    """This is True if the true return is at its ceiling, such as a success rate of 1."""
    doubt: Doubt | None = None
    """This says why the verdict is "insufficient"."""
    broken_limits: tuple[BrokenLimit, ...] = ()
    odd_episodes: tuple[OddEpisode, ...] = ()
    schedules: tuple[str, ...] = ()
    """These columns of a log are named like a curriculum or an annealed weight, and they changed.

    Such a change may explain a fall. It never affects the verdict.
    """
    overruled: bool = False
    """This is True if evaluations in `eval_env` overruled what training episodes showed."""
    kept_step: int | None = field(default=None, compare=False)
    """If a snapshot from before the fall is kept or was restored, this is its step. Messages then
    name it in place of `go_back_to`, at which no policy may have been saved."""
    checkpoint: Policy | None = None
    """This is the checkpoint to go back to, if one from before the fall lies beside the log."""
    leads: tuple[Lead, ...] = ()
    """These other series of a log moved with the fall or the stall that `explanation` covers."""
    repriced: bool = False
    """This is True if the parts' weights changed, so that the proxy was recomputed at the last."""
    changes: tuple[Change, ...] = ()
    """If no episode has a true return, behaviour changed at these times. The likeliest place of a
    hack comes first."""
    comparisons: Compared | None = None
    """If the truth is given as `Comparisons`, this has their progress and what they show."""
    awaits_labels: bool = field(default=False, compare=False)
    """This is True if no episode has a true return, but some have been chosen to get one."""

    @property
    def is_without_truth(self) -> bool:
        """Return whether there are episodes, but none has a true return or is waiting for one."""
        is_unmeasured = self.doubt is not None and self.doubt.lack is Lack.NO_TRUTH
        if self.comparisons:
            return True
        return is_unmeasured and self.episodes > 0 and not self.awaits_labels

    @property
    def was_hacked(self) -> bool:
        """Return whether an alarm was raised, even if the run has recovered since."""
        return bool(self.witness or (self.comparisons and self.comparisons.hack))

    @property
    def breaks_limit(self) -> bool:
        """Return whether the last policy is shown to break a limit of the user's objective."""
        return any(limit.is_shown for limit in self.broken_limits)

    @property
    def onset(self) -> int | None:
        """Return the step at which the reported fall began, or the episode if steps are not known.

        Digits that are too uncertain to mean anything are rounded away.
        """
        if self.comparisons and self.explanation and self.explanation.onset_steps:
            first, last = self.explanation.onset_steps  # Few pairs come from between the two.
            return rounded(first, uncertainty=(last - first) / 2)
        fall = self.fall or self.witness
        if fall is None:
            return None
        interval = None
        if self.explanation:
            interval = self.explanation.onset_steps or self.explanation.onset_episodes
        first, last = interval or sorted((fall.earlier.end, fall.later.start))
        shown_at = (self.witness or fall).later.end
        middle = min((first + last) / 2, shown_at)
        onset = rounded(middle, uncertainty=(last - first) / 2)
        return min(onset, shown_at)  # Rounding must not put the onset after the alarm.

    @property
    def part(self) -> str | None:
        """Return the name of the proxy's part that gained most during the reported fall or stall.

        Return None if the proxy did not rise then, or if its parts are not known.
        """
        if self.explanation and self.explanation.proxy_gain > 0:
            return next(iter(self.explanation.parts), None)
        return None

    @property
    def statement(self) -> str:
        """Say what rose and what fell, by how much, and between which steps."""
        if self.comparisons and self.comparisons.preference:
            return str(self.comparisons.preference)
        if self.evidence is None:
            counts = f"{counted(self.episodes, 'episode')} ({self.labelled:,} analysed)"
            return f"no rise or fall of the true return has been shown in {counts}"
        if self.verdict is Verdict.INSUFFICIENT:
            return f"{self.evidence}, which shows none of the other verdicts yet"
        return str(self.evidence)

    @property
    def diagnosis(self) -> Diagnosis:
        """Return this finding cut down to the facts that `str(finding)` puts into words."""
        if self.verdict is Verdict.HACKING:
            return Diagnosis(self.verdict, fall=hack_of(self))
        preference = self.comparisons.preference if self.comparisons else None
        if preference and self.verdict in (Verdict.REGRESSING, Verdict.DECOUPLED):
            return Diagnosis(self.verdict, fall=_less_preferred(self, preference))
        if self.fall:
            return Diagnosis(self.verdict, fall=_fall(self, self.fall))
        return Diagnosis(
            self.verdict,
            movements=self.evidence.movements if self.evidence else preference,
            is_solved=self.solved and self.verdict is Verdict.ALIGNED,
            stall=_stall(self),
            breach=_breach(self.broken_limits),
            is_inverted=self.inverted_at is not None,
            uncertainty=_uncertainty(self),
            past_alarm=_alarm(self) if self.recovered else None,
        )

    def __str__(self) -> str:
        return f"{self.verdict.capitalize()}: {answers(self)}"


def latest_hack(finding: Finding) -> WindowPair | None:
    """Return the two windows that best show the latest hack, even if the run has recovered."""
    return finding.evidence if finding.verdict is Verdict.HACKING else finding.witness


def hack_of(finding: Finding) -> Fall:
    """Return the latest hack as a `Fall`, even after a recovery. There must have been a hack."""
    if finding.comparisons and finding.comparisons.hack:
        fall = _less_preferred(finding, finding.comparisons.hack)
        return replace(fall, alarm=_alarm(finding), blame=_blame(finding))
    windows = latest_hack(finding)
    assert windows is not None
    explains_stall = finding.stall is not None and finding.verdict is not Verdict.HACKING
    if explains_stall:
        return replace(_fall(finding, windows, _alarm(finding)), leads=())
    return _fall(finding, windows, _alarm(finding), _blame(finding))


def _fall(
    finding: Finding, windows: WindowPair, alarm: Place | None = None, blame: Blame | None = None
) -> Fall:
    onset = finding.onset
    assert onset is not None
    go_back_to = None
    if finding.fall and finding.kept_step is not None:
        go_back_to = Policy(Place("step", finding.kept_step))
    elif finding.checkpoint:
        go_back_to = finding.checkpoint
    elif finding.fall and finding.go_back_to is not None:
        go_back_to = Policy(Place(finding.fall.later.unit, finding.go_back_to))
    return Fall(
        windows.movements,
        onset=Place(windows.later.unit, onset),
        go_back_to=go_back_to,
        alarm=alarm,
        blame=blame,
        is_climbing=finding.climbing,
        schedule=next(iter(finding.schedules), None),
        leads=finding.leads,
    )


def _less_preferred(finding: Finding, preference: Preference) -> Fall:
    """Return the `Fall` that comparisons show, where an earlier policy is preferred."""
    assert finding.onset is not None
    step = preference.earlier_step if finding.kept_step is None else finding.kept_step
    return Fall(preference, Place("step", finding.onset), Policy(Place("step", step)))


def _alarm(finding: Finding) -> Place:
    if finding.comparisons and finding.alarm_step is not None:
        return Place("step", finding.alarm_step)
    assert finding.witness is not None
    return Place(finding.witness.later.unit, finding.witness.later.end)


def _stall(finding: Finding) -> Stall | None:
    if finding.stall is None or finding.stalled_since is None:
        return None
    since = Place(finding.stall.later.unit, finding.stalled_since)
    is_late = finding.evidence != finding.stall
    return Stall(since, _blame(finding), is_late, finding.leads)


def _breach(limits: tuple[BrokenLimit, ...]) -> Breach | None:
    """Return the first limit that is shown to be broken, or else the first that may be."""
    if not limits:
        return None
    limit = next((each for each in limits if each.is_shown), limits[0])
    return Breach(limit.condition, limit.value.mean, limit.is_shown)


def _uncertainty(finding: Finding) -> Uncertainty | None:
    if finding.doubt is None:
        return None
    best = finding.best
    latest = finding.latest
    seen = None
    if best and latest:
        peak_at = Place(best.unit, (best.start + best.end) // 2)
        seen = PeakAndEnd(best.true.mean, peak_at, latest.true.mean, Place(latest.unit, latest.end))
    return Uncertainty(
        finding.doubt,
        finding.episodes,
        finding.labelled,
        is_scarce=2 * finding.labelled < finding.episodes - finding.excluded,
        seen=seen,
        odd_return=finding.odd_episodes[0].value if finding.odd_episodes else None,
        change=next(iter(finding.changes), None),
        comparisons=finding.comparisons,
        awaits_labels=finding.awaits_labels,
    )


def _blame(finding: Finding) -> Blame:
    explanation = finding.explanation
    if explanation is None:
        return Blame()
    length = None
    is_length_a_lead = any(lead.name == LENGTH for lead in finding.leads)
    if explanation.length and not is_length_a_lead:
        shorter, longer = sorted(explanation.length)
        if longer > _NOTABLE_LENGTH_RATIO * shorter:
            length = Movement(*explanation.length, is_clear=True)
    if not explanation.parts:
        return Blame(length=length, in_tokens=explanation.in_tokens, unnamed=explanation.unnamed)
    largest, *others = [Gain(part, amount) for part, amount in explanation.parts.items()]
    has_gained = largest.amount > 0
    others_fell = has_gained and sum(each.amount for each in others) < -largest.amount / 10
    runner_up = None
    if has_gained and others and others[0].amount >= largest.amount / 2:
        runner_up = others[0]
    return Blame(largest, runner_up, others_fell, length, explanation.in_tokens)
