"""The gate's decision: the claims that a candidate must be shown to meet on fresh episodes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from proxy_audit.evaluation.protocols import FreshEpisodes, PolicyPlayer, served_mode
from proxy_audit.randomness import seed_from
from proxy_audit.records.decision import Evidence, GateDecision
from proxy_audit.records.episodes import SIGNALS, TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.records.policies import Snapshot
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.sequential import Claim, at_least, decide


@dataclass(frozen=True)
class ServedPolicy:
    """A policy and how it acts in production."""

    snapshot: Snapshot
    deterministic: bool

    @property
    def identity(self) -> str:
        hashes = json.dumps(self.snapshot.sha256, sort_keys=True)
        return hashlib.sha256(hashes.encode()).hexdigest()


@dataclass(frozen=True)
class GateOptions:
    """The user's side of the decision. docs/gate.md explains each."""

    candidate: str
    minimum: float | None
    margin: float | None
    max_episodes: int


def decide_promotion(
    player: PolicyPlayer,
    policies: dict[str, ServedPolicy],
    criteria: ComparisonCriteria,
    options: GateOptions,
) -> GateDecision:
    """`policies` has the candidate, the run's "best" and "first", and any "champion"."""
    candidate, tolerance = policies[options.candidate], float(criteria.tolerances[TRUE])
    margin = tolerance if options.margin is None else options.margin
    seed = seed_from(candidate.identity)  # so that asking again cannot change the answer
    fresh = {
        role: FreshEpisodes(player, each.snapshot, seed, served_mode(each.deterministic)).first
        for role, each in policies.items()
    }
    ours = fresh[options.candidate]

    def lead_over(role: str) -> Callable[[int, float], Estimate]:
        return lambda n, level: criteria.difference(ours(n), fresh[role](n), TRUE, level)

    def room_to_spare(signal: int, sign: float, limit: float, n: int, level: float) -> Estimate:
        value = criteria.estimates(ours(n), level)[SIGNALS][signal]
        low, high = sorted(sign * (end - limit) for end in (value.low, value.high))
        return Estimate(sign * (value.mean - limit), low, high)

    claims: dict[str, Claim] = {}
    facts = ["The files match their audited hashes."]
    if (scoring := criteria.estimator.scoring) and scoring.kind == "ConSat":
        for signal, limit in enumerate(scoring.thresholds):
            text, sign = scoring.condition(signal), scoring.signs[signal]
            room = partial(room_to_spare, signal, sign, limit)
            claims[f"{text} (the figure is the room to spare)"] = Claim(0.0, room)
    for role, title in (("best", "the run's best snapshot"), ("champion", "the champion")):
        if role in policies and policies[role].identity == candidate.identity:
            facts.append(f"The candidate is {title}.")
        elif role in policies:
            text = f"the candidate's true return is no worse than that of {title}"
            claims[f"{text}, within the margin"] = Claim(-margin, lead_over(role))
    if options.minimum is not None:
        text = "the candidate's true return meets the minimum"
        claims[text] = at_least(options.minimum, ours, criteria)
    elif "champion" not in policies:
        text = "the true return rose from the run's first policy to the candidate"
        claims[text] = Claim(tolerance, lead_over("first"), strict=True)
    results = decide(list(claims.values()), criteria.alpha, options.max_episodes)
    evidence = tuple(
        Evidence(text, result.holds, result.value, claim.bar, result.episodes, seed)
        for (text, claim), result in zip(claims.items(), results, strict=True)
    )
    return _decision(evidence, facts)


def _decision(evidence: tuple[Evidence, ...], facts: list[str]) -> GateDecision:
    if all(each.holds for each in evidence):
        return GateDecision("passed", (*facts, *map(str, evidence)), None, evidence)
    worst_first = sorted(evidence, key=lambda each: [False, None, True].index(each.holds))
    reasons = (*map(str, worst_first), *facts)
    if worst_first[0].holds is False:
        return GateDecision("refused", reasons, None, evidence)
    hint = "More episodes (max_episodes) or a wider margin may settle it."
    return GateDecision("undecided", (*reasons, hint), None, evidence)
