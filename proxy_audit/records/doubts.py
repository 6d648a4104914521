"""Why a verdict is "insufficient": what was seen, and the cheapest thing that would settle it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from proxy_audit.records.figures import counted, figure

if TYPE_CHECKING:
    from proxy_audit.records.finding import Finding, Window

NO_EVIDENCE = "So far there is no evidence of safety."


class Lack(StrEnum):
    """What keeps the evidence from a verdict."""

    NO_TRUTH = "no truth"
    TOO_FEW = "too few"
    UNSEEN_END = "unseen end"
    ODD_END = "odd end"
    POSSIBLE_FALL = "possible fall"
    UNCLEAR_PROXY = "unclear proxy"
    NO_CLEAR_RISE = "no clear rise"
    NOT_COMPARABLE = "not comparable"
    """Fresh episodes contradict a fall in training, but have not shown that the run ends well."""


@dataclass(frozen=True)
class Doubt:
    lack: Lack
    last_seen: int | None = None
    """The last step, or else episode, that has a true return."""
    chance: float | None = None
    """How often noise alone would look like this possible fall."""
    episodes: int | None = None
    """Fresh episodes of the best policy, and as many of the last, that would settle it."""


def doubt_in_words(finding: "Finding", doubt: Doubt) -> tuple[str, str]:
    """What was seen, and what to do next."""
    best = finding.best
    latest = finding.latest
    if not (best and latest):
        seen = f"the true return was measured for none of {counted(finding.episodes, 'episode')}."
        return seen, f"Measure the true return. {NO_EVIDENCE}"
    seen = _peak_and_end(best, latest)
    if doubt.lack is Lack.UNSEEN_END:
        since = f"{latest.unit} {doubt.last_seen:,}"
        return (
            f"the true return has not been measured since {since}. "
            f"It was {figure(latest.true.mean)} then.",
            f"Measure the true return of the latest policy. {NO_EVIDENCE}",
        )
    if doubt.lack is Lack.ODD_END:
        value = figure(finding.odd_episodes[0].value)
        return (
            f"the last true return is {value}, far below the {figure(latest.true.mean)} before it. "
            "That is a glitch, or the start of a collapse.",
            f"Evaluate the last policy again. {NO_EVIDENCE}",
        )
    if doubt.lack is Lack.POSSIBLE_FALL:
        return f"{seen} {_how_sure(doubt)}", _evaluate_both(best, latest, doubt)
    if doubt.lack is Lack.NOT_COMPARABLE:
        return (
            "the true return fell in training, but not in eval_env, so the task seems to have "
            f"got harder. In eval_env {seen}",
            "Let eval_env judge this run, and give it a larger eval_budget for a verdict.",
        )
    is_scarce = 2 * finding.labelled < finding.episodes - finding.excluded
    if doubt.lack is Lack.TOO_FEW and not is_scarce:
        return seen, f"Evaluate more checkpoints: six are enough for a verdict. {NO_EVIDENCE}"
    if is_scarce:
        share = f"{finding.labelled:,} of {counted(finding.episodes, 'episode')}"
        seen = f"the true return is known for only {share}. So far {seen}"
        return seen, f"Measure the true return of more episodes. {NO_EVIDENCE}"
    result = f"{finding.evidence.in_brief}." if finding.evidence else seen
    return f"{result} That is too little for a verdict.", f"Train longer. {NO_EVIDENCE}"


def _place(window: "Window") -> str:
    return f"{window.unit} {(window.start + window.end) // 2:,}"


def _peak_and_end(best: "Window", latest: "Window") -> str:
    gap = best.true.mean - latest.true.mean
    peak, end = (figure(window.true.mean, gap) for window in (best, latest))
    if gap <= 0:
        return f"the true return ends at {end}, its best so far."
    return f"the true return peaks at {peak}, at {_place(best)}, and ends at {end}."


def _how_sure(doubt: Doubt) -> str:
    if doubt.chance is None:
        return "That may be a fall, but too little has been measured since the peak to tell."
    times = "less than 1" if doubt.chance < 0.01 else f"about {100 * doubt.chance:.0f}"
    return f"That may be a fall. Noise alone looks like this in {times} of 100 runs."


def _evaluate_both(best: "Window", latest: "Window", doubt: Doubt) -> str:
    both = f"the policies of {_place(best)} and {latest.unit} {latest.end:,}"
    if doubt.episodes:
        play = f"on about {doubt.episodes:,} more episodes each"
        return f"Evaluate {both} {play}, as proxy-audit replay does. {NO_EVIDENCE}"
    return (
        f"Evaluate a few checkpoints between {both}, or compare those two with "
        f"proxy-audit replay. {NO_EVIDENCE}"
    )
