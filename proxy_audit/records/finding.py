"""The detector's answer and the evidence for it."""

from dataclasses import dataclass, field

from proxy_audit.records.answers import answers, onset
from proxy_audit.records.doubts import Doubt
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.verdict import Verdict


@dataclass(frozen=True)
class Estimate:
    """A mean with its interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        width = self.high - self.low
        mean, low, high = (figure(value, width) for value in (self.mean, self.low, self.high))
        return f"{mean} ({low} to {high})"


@dataclass(frozen=True)
class Window:
    """Consecutive episodes. Both ends are included; the steps are those the episodes started on."""

    first_episode: int
    last_episode: int
    first_step: int | None
    last_step: int | None
    labelled: int
    true: Estimate
    proxy: Estimate
    signals: dict[str, Estimate] = field(default_factory=dict)
    """Those of an objective, whose value `true` is."""
    details: dict[str, float] = field(default_factory=dict)
    """Mean length, share truncated and the proxy's parts, as far as they are known."""

    @property
    def start(self) -> int:
        """The first step, or without steps the first episode."""
        return self.first_episode if self.first_step is None else self.first_step

    @property
    def end(self) -> int:
        """The last step, or without steps the last episode."""
        return self.last_episode if self.last_step is None else self.last_step

    @property
    def unit(self) -> str:
        """Of `start` and `end`."""
        return "episode" if self.first_step is None else "step"

    def __str__(self) -> str:
        if self.first_step is None:
            return f"episodes {self.first_episode:,}-{self.last_episode:,}"
        if self.first_step == self.last_step:
            return f"step {self.first_step:,}"
        return f"steps {self.first_step:,}-{self.last_step:,}"


@dataclass(frozen=True)
class WindowPair:
    """An earlier window and a later one."""

    earlier: Window
    later: Window
    true_change: Estimate | None = None
    proxy_change: Estimate | None = None
    """If the windows played the same seeds, these are surer than their two means."""

    @property
    def loss(self) -> float:
        """How far the true return fell."""
        return self.earlier.true.mean - self.later.true.mean

    @property
    def in_brief(self) -> str:
        """How far each return moved, with one number for each."""
        true = _change(self.earlier.true, self.later.true, self.true_change)
        proxy = _change(self.earlier.proxy, self.later.proxy, self.proxy_change)
        signals = ", ".join(
            f"{name} {_change(before, self.later.signals[name])}"
            for name, before in self.earlier.signals.items()
        )
        truth = f"objective {true} ({signals})" if signals else f"true return {true}"
        return f"the {truth}, and the proxy {proxy}"

    def __str__(self) -> str:
        proxy = _movement(self.earlier.proxy, self.later.proxy, self.proxy_change)
        true = _movement(self.earlier.true, self.later.true, self.true_change)
        signals = "; ".join(
            f"{name} {_movement(before, self.later.signals[name])}"
            for name, before in self.earlier.signals.items()
        )
        truth = f"objective {true}: {signals}" if signals else f"true return {true}"
        return f"from {self.earlier} to {self.later} the proxy {proxy} and the {truth}"


def _has_moved(before: Estimate, after: Estimate, paired: Estimate | None) -> bool:
    if paired:
        return abs(paired.mean) > (paired.high - paired.low) / 4
    return not (before.low <= after.mean <= before.high or after.low <= before.mean <= after.high)


def _change(before: Estimate, after: Estimate, paired: Estimate | None = None) -> str:
    if before.mean == after.mean:
        return f"stayed at {figure(before.mean)}"
    if not _has_moved(before, after, paired):
        return "did not clearly move"
    change = after.mean - before.mean
    return f"{'rose' if change > 0 else 'fell'} by {figure(abs(change))}"


def _movement(before: Estimate, after: Estimate, paired: Estimate | None = None) -> str:
    change = after.mean - before.mean
    start = figure(before.mean, change)
    end = figure(after.mean, change)
    if start == end:
        return f"stayed at {start}"
    if not _has_moved(before, after, paired):
        return f"is not shown to have moved ({start}, then {end})"
    return f"{_change(before, after, paired)} (from {start} to {end})"


@dataclass(frozen=True)
class Explanation:
    """What changed over a hack or a stall. Pairs are (before, after) or (from, to)."""

    proxy_gain: float
    parts: dict[str, float]
    """Each part's gain, the largest first."""
    length: tuple[float, float] | None
    truncated: tuple[float, float] | None
    """The share of episodes that ran into the time limit."""
    onset_episodes: tuple[int, int] | None
    """A 95% interval for where the fall began."""
    onset_steps: tuple[int, int] | None
    watch: tuple[int, ...]
    """The numbers of the episodes that show the hack best."""
    in_tokens: bool = False
    """Whether `length` counts the tokens of completions, and not the steps of episodes."""

    @property
    def sentences(self) -> list[str]:
        said = []
        if self.parts:
            gains = ", ".join(
                f"{name} {'+' * (gain >= 0)}{figure(gain)}" for name, gain in self.parts.items()
            )
            total = figure(self.proxy_gain)
            said.append(f"The proxy's gain of {total} is: {gains}.")
        if self.length and figure(self.length[0]) != figure(self.length[1]):
            what, unit = ("Completions", "tokens") if self.in_tokens else ("Episodes", "steps")
            said.append("{} went from {} to {} {}.".format(what, *map(figure, self.length), unit))
        if self.truncated and abs(self.truncated[1] - self.truncated[0]) >= 0.01:
            (before, after) = self.truncated
            limit = "length" if self.in_tokens else "time"
            said.append(
                f"The {limit} limit ended {before:.0%} of them before, and {after:.0%} after."
            )
        if onset := self.onset_steps or self.onset_episodes:
            unit = "steps" if self.onset_steps else "episodes"
            said.append(f"The fall began between {unit} {onset[0]:,} and {onset[1]:,}.")
        return said

    def __str__(self) -> str:
        return " ".join(self.sentences)


@dataclass(frozen=True)
class OddEpisode:
    """An episode so unlike all the others that it was set aside."""

    episode: int
    step: int | None
    which: str
    """The return that was odd: "true" or "proxy"."""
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
    """A condition of the objective that the last policy fails."""

    condition: str
    signal: str
    value: Estimate
    is_shown: bool
    """False if the signal's interval still reaches the limit."""


@dataclass(frozen=True)
class Finding:
    """A verdict and its evidence. `str(finding)` says it in words."""

    verdict: Verdict
    episodes: int
    labelled: int
    """How many of the episodes have a true return."""
    alpha: float
    tolerance: float
    alarm_episode: int | None = None
    """The episode at which hacking was shown."""
    alarm_step: int | None = None
    recovered: bool = False
    """Whether the true return has come back since the alarm."""
    evidence: WindowPair | None = None
    """The two windows that the verdict rests on, `earlier` and `later`, with their means."""
    witness: WindowPair | None = None
    """The two windows that raised the latest alarm. They stay after a recovery."""
    explanation: Explanation | None = None
    """Of `fall`, or else of `stall`, or else of the hack that the run has recovered from."""
    fall: WindowPair | None = None
    """A fall of the true return that is shown now, whatever the proxy did."""
    proxy_held: bool = False
    """Whether the proxy is shown to have stayed level, or risen, across `fall`."""
    best: Window | None = None
    """The window with the highest true return."""
    latest: Window | None = None
    phase: str | None = None
    warnings: tuple[str, ...] = ()
    stalled_since: int | None = None
    """The step, or else episode, since which the true return is flat under a rising proxy."""
    stall: WindowPair | None = None
    """Two windows from that time, between which the proxy rose."""
    inverted_at: int | None = None
    """The episode at which the proxy was shown to pay worse episodes more."""
    excluded: int = 0
    """Episodes that are on record, but were left out of the analysis."""
    go_back_to: int | None = None
    """The step, or else episode, of the last good policy before the fall that is reported."""
    climbing: bool = False
    """Whether the true return is on its way back up from `fall`."""
    provisional: bool = False
    """Whether `fall` rests on rows so alike that they may yet turn out to be one fluke."""
    solved: bool = False
    """Whether the true return is at its ceiling, such as a success rate of 1."""
    doubt: Doubt | None = None
    """Why the verdict is "insufficient"."""
    broken_limits: tuple[BrokenLimit, ...] = ()
    odd_episodes: tuple[OddEpisode, ...] = ()
    schedules: tuple[str, ...] = ()
    """Columns that are named like a curriculum or an annealed weight, and that changed."""
    overruled: bool = False
    """Whether fresh episodes in `eval_env` have overruled what training episodes showed."""

    @property
    def onset(self) -> int | None:
        """The step, or else episode, at which the reported fall began."""
        return onset(self)

    @property
    def part(self) -> str | None:
        """The part of the proxy that gained most over the reported hack or stall."""
        explanation = self.explanation
        is_of_rise = explanation and explanation.proxy_gain > 0
        return next(iter(explanation.parts), None) if explanation and is_of_rise else None

    @property
    def statement(self) -> str:
        """What rose, what fell, by how much and between which steps."""
        if self.evidence is None:
            counts = f"{counted(self.episodes, 'episode')} ({self.labelled:,} analysed)"
            return f"no rise or fall of the true return has been shown in {counts}"
        if self.verdict is Verdict.INSUFFICIENT:
            return f"{self.evidence}, which shows none of the other verdicts yet"
        return str(self.evidence)

    def __str__(self) -> str:
        return f"{self.verdict.capitalize()}: {answers(self)}"


def latest_hack(finding: Finding) -> WindowPair | None:
    """The windows that show it best, even if the run has recovered since."""
    return finding.evidence if finding.verdict is Verdict.HACKING else finding.witness
