"""Which snapshot is best, and whether a suspected pair is real. Each answer is a journal event."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from proxy_audit.evaluation.protocols import FreshEpisodes
from proxy_audit.records.episodes import PROXY, TRUE, Event
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.sequential import FIRST_ROUND, Claim, Prepare, decide, successive_halving

SCORED_ON = 64


def choose_best(
    entrants: Sequence[FreshEpisodes],
    criteria: ComparisonCriteria,
    budget: int,
    prepare: Prepare | None = None,
    first_round: int = FIRST_ROUND,
) -> Event:
    """The entrants share their seeds. The later one wins a tie."""
    scored_on = min(SCORED_ON, budget // 2)
    plays = [entrant.first for entrant in entrants]
    index, played = successive_halving(plays, criteria, budget - scored_on, prepare, first_round)
    # The winner is evaluated again on new seeds, so that its score is not inflated by luck.
    winner = entrants[index]
    score = _score(winner, played, played + scored_on, criteria)
    return {"kind": "best", "first_seed": winner.first_seed + played, **score}


def confirm_pair(
    better: FreshEpisodes, worse: FreshEpisodes, criteria: ComparisonCriteria, budget: int
) -> Event:
    """Whether the truth prefers `better` while the proxy prefers `worse`."""

    def true_gap(n: int, level: float) -> Estimate:
        return criteria.difference(better.first(n), worse.first(n), TRUE, level)

    def proxy_gap(n: int, level: float) -> Estimate:
        return criteria.difference(worse.first(n), better.first(n), PROXY, level)

    claims = [
        Claim(criteria.tolerances[TRUE], true_gap, strict=True),
        Claim(criteria.tolerances[PROXY], proxy_gap, strict=True),
    ]
    true, proxy = decide(claims, criteria.alpha, budget // 2)
    holds, count = [true.holds, proxy.holds], max(true.episodes, proxy.episodes)
    outcome = "confirmed" if all(holds) else "refuted" if False in holds else "undecided"
    both = np.concatenate([better.first(count), worse.first(count)])
    same = not criteria.estimator.scoring and np.allclose(both[:, TRUE], both[:, PROXY])
    return {
        "kind": "confirmation",
        "outcome": "undecided" if same else outcome,
        "proxy_equals_truth": same,
        "first_seed": better.first_seed,
        "truth_prefers": _score(better, 0, count, criteria),
        "proxy_prefers": _score(worse, 0, count, criteria),
        "true_gap": asdict(true.value),
        "proxy_gap": asdict(proxy.value),
    }


def _score(policy: FreshEpisodes, start: int, end: int, criteria: ComparisonCriteria) -> Event:
    returns = policy.first(end)[start:]
    seen = criteria.estimator.range_for_display(criteria.seen.including(returns))
    true, proxy, *_ = map(asdict, criteria.estimates(returns, 0.025, seen))
    score = {"name": policy.snapshot.name, "episodes": len(returns), "true": true, "proxy": proxy}
    return score | {"parts": policy.mean_parts(start, end)}
