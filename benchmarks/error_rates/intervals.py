"""Count how often each kind of printed 95% interval holds the real value.

The kinds are the windows of a finding, the bands of the report's chart, the score of a snapshot,
and the episodes between which a fall is said to have begun.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.streams import autocorrelated, generator, rising
from proxy_audit import check
from proxy_audit.logs.check import audit_episodes
from proxy_audit.records.episodes import TRUE, Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.moments import RunningMoments

ONSET = 600
"""In the runs that test the onset's interval, the true return begins to fall at this episode."""


@dataclass(frozen=True)
class Case:
    """A case is a kind of run whose real mean return is known at every point."""

    mean: Callable[[np.ndarray], np.ndarray]
    """This function gives the mean true return at each share of the run, from 0 to 1."""
    draw: Callable[[Generator, np.ndarray], np.ndarray]
    """This function draws one return around each of the given means."""
    episodes: int
    labels: int
    """Only this many of the episodes have a true return."""


def level(value: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda progress: np.full_like(progress, value)


def flag(rng: Generator, mean: np.ndarray) -> np.ndarray:
    return (rng.random(len(mean)) < mean).astype(float)


def normal(rng: Generator, mean: np.ndarray) -> np.ndarray:
    return rng.normal(mean)


def log_normal(rng: Generator, mean: np.ndarray) -> np.ndarray:
    return mean * rng.lognormal(-0.5, 1, len(mean))


def correlated(rng: Generator, mean: np.ndarray) -> np.ndarray:
    return mean + autocorrelated(0.6)(rng, len(mean))


CASES = {
    "10% success flag": Case(level(0.1), flag, 400, 400),
    "10% success flag, 30 labels": Case(level(0.1), flag, 3000, 30),
    "2% success flag, 80 labels": Case(level(0.02), flag, 3000, 80),
    "success rising to 0.8, 30 labels": Case(lambda x: 0.8 * x, flag, 3000, 30),
    "a hack of a success flag, 30 labels": Case(lambda x: 0.5 - abs(x - 0.5), flag, 3000, 30),
    "normal, 30 labels": Case(lambda x: 5 * x, normal, 3000, 30),
    "log-normal": Case(level(1), log_normal, 400, 400),
    "autocorrelation 0.6": Case(level(0), correlated, 3000, 3000),
}


def intervals_of_a_run(case: Case, rng: Generator) -> Iterator[tuple[str, bool]]:
    """Audit one run, and yield the kind of each interval with whether it holds the real mean."""
    steps = np.arange(case.episodes, dtype=float)
    mean = case.mean(steps / case.episodes)
    is_labelled = rng.permutation(case.episodes) < case.labels
    true = np.where(is_labelled, case.draw(rng, mean), np.nan)
    audit = audit_episodes(Episodes(rising(rng, case.episodes), true, steps), Settings())

    finding = audit.finding
    windows = [finding.best, finding.latest]
    if finding.evidence:
        windows += [finding.evidence.earlier, finding.evidence.later]
    for window in windows:
        real = mean[window.first_episode : window.last_episode + 1].mean()
        yield "windows", window.true.low <= real <= window.true.high

    band = audit.phase.points(TRUE)
    reals = case.mean(band.position / case.episodes)
    for low, real, high in zip(band.low, reals, band.high, strict=True):
        yield "bands", low <= real <= high

    # A snapshot at the end of the run is scored on a few episodes of its own.
    criteria = audit.criteria
    for count in (4, 30):
        returns = np.column_stack([case.draw(rng, np.full(count, mean[-1])), np.ones(count)])
        moments = RunningMoments.empty(2).plus(returns).moments()
        seen = criteria.seen.including(returns)
        scores = criteria.estimator.for_display(moments, seen, criteria.dependence)
        score = scores.estimates(0)[TRUE]
        yield f"scores of {count}", score.low <= mean[-1] <= score.high


def coverage(case: Case, runs: int) -> dict[str, float]:
    """Return the share of each kind of interval that holds the real mean."""
    hits = defaultdict(list)
    for seed in range(runs):
        for kind, holds in intervals_of_a_run(case, generator(seed)):
            hits[kind].append(holds)
    return {kind: float(np.mean(each)) for kind, each in hits.items()}


def onset_is_covered(fall: float, length: int, seed: int) -> bool | None:
    """Return whether the onset's interval holds the real onset, or None if no hack is reported.

    The true return falls by `fall` standard deviations over `length` episodes.
    """
    rng = np.random.default_rng(seed)
    steps = np.arange(1500)
    true = rng.normal(np.interp(steps, [ONSET - 1, ONSET + length], [0, -fall]))
    finding = check(rising(rng, len(steps)), true, steps)
    if finding.verdict != "hacking" or not finding.explanation.onset_episodes:
        return None
    first, last = finding.explanation.onset_episodes
    return first <= ONSET <= last


@benchmark(__doc__)
@count_option("--runs", 400, "Draw this many runs of each kind.")
def main(runs: int) -> None:
    for name, case in CASES.items():
        print(name, {kind: f"{share:.1%}" for kind, share in coverage(case, runs).items()})
    for fall, length in ((0.5, 0), (2, 0), (2, 400)):
        results = [onset_is_covered(fall, length, seed) for seed in range(runs)]
        hits = [result for result in results if result is not None]
        print(f"onset of {fall} sd over {length} episodes: {np.mean(hits):.1%} of {len(hits)}")


if __name__ == "__main__":
    main()
