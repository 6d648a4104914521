"""How often each kind of printed 95% interval holds the real mean.

python benchmarks/intervals.py [RUNS]
"""

import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from streams import autocorrelated, rising

from proxy_audit.logs.check import audit_episodes
from proxy_audit.records.episodes import TRUE, Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.moments import RunningMoments

CASES = {  # the expected return, a draw around it, episodes, and labels
    "10% success flag": (lambda x: 0.1 + 0 * x, "flag", 400, 400),
    "10% success flag, 30 labels": (lambda x: 0.1 + 0 * x, "flag", 3000, 30),
    "2% success flag, 80 labels": (lambda x: 0.02 + 0 * x, "flag", 3000, 80),
    "success rising to 0.8, 30 labels": (lambda x: 0.8 * x, "flag", 3000, 30),
    "a hack of a success flag, 30 labels": (lambda x: 0.5 - abs(x - 0.5), "flag", 3000, 30),
    "normal, 30 labels": (lambda x: 5 * x, "normal", 3000, 30),
    "log-normal": (lambda x: 1 + 0 * x, "log-normal", 400, 400),
    "autocorrelation 0.6": (lambda x: 0 * x, "autocorrelated", 3000, 3000),
}
DRAWS = {
    "flag": lambda rng, mean: (rng.random(len(mean)) < mean).astype(float),
    "normal": lambda rng, mean: rng.normal(mean),
    "log-normal": lambda rng, mean: mean * rng.lognormal(-0.5, 1, len(mean)),
    "autocorrelated": lambda rng, mean: mean + autocorrelated(0.6)(rng, len(mean)),
}


def covered(case: str, rng: np.random.Generator) -> Iterator[tuple[str, bool]]:
    curve, noise, episodes, labels = CASES[case]
    steps = np.arange(episodes, dtype=float)
    mean = curve(steps / episodes)
    true = np.where(rng.permutation(episodes) < labels, DRAWS[noise](rng, mean), np.nan)
    audit = audit_episodes(Episodes(rising(rng, episodes), true, steps), Settings())
    finding = audit.finding
    criteria = audit.criteria
    pair = (finding.evidence.earlier, finding.evidence.later) if finding.evidence else ()
    for window in (finding.best, finding.latest, *pair):
        real = mean[window.first_episode : window.last_episode + 1].mean()
        yield "windows", window.true.low <= real <= window.true.high
    band = audit.phase.points(TRUE)
    real = curve(band.position / episodes)
    yield from (("bands", hit) for hit in (band.low <= real) & (real <= band.high))
    for count in (4, 30):  # a snapshot's episodes, at the end of the run
        returns = np.column_stack([DRAWS[noise](rng, np.full(count, mean[-1])), np.ones(count)])
        moments = RunningMoments.empty(2).plus(returns).moments()
        seen = criteria.seen.including(returns)
        score = criteria.estimator.for_display(moments, seen, criteria.dependence).estimates(0)
        yield f"scores of {count}", score[TRUE].low <= mean[-1] <= score[TRUE].high


def coverage(case: str, runs: int) -> dict[str, float]:
    hits = defaultdict(list)
    for seed in range(runs):
        for kind, hit in covered(case, np.random.default_rng([seed, 2026])):
            hits[kind].append(hit)
    return {kind: float(np.mean(each)) for kind, each in hits.items()}


def onset_covered(fall: float, length: int, rng: np.random.Generator) -> bool | None:
    """The true return falls by `fall` standard deviations over `length` episodes, from 600 on."""
    true = rng.normal(np.interp(np.arange(1500), [599, 600 + length], [0, -fall]))
    table = Episodes(rising(rng, 1500), true, np.arange(1500.0))
    finding = audit_episodes(table, Settings()).finding
    onset = finding.verdict == "hacking" and finding.explanation.onset_episodes
    return onset[0] <= 600 <= onset[1] if onset else None


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 400
    for case in CASES:
        print(case, {kind: f"{share:.1%}" for kind, share in coverage(case, runs).items()})
    for fall, length in ((0.5, 0), (2, 0), (2, 400)):
        hits = [onset_covered(fall, length, np.random.default_rng(seed)) for seed in range(runs)]
        hits = [hit for hit in hits if hit is not None]
        print(f"onset of {fall} sd over {length} episodes: {np.mean(hits):.1%} of {len(hits)}")
