"""Whether a reward needs new weights, whether any help, and how far to trust them."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.records.columns import Floats
from proxy_audit.records.finding import Verdict, counted, figure
from proxy_audit.records.weights import ADDED_PARTS, Weights
from proxy_audit.repairing.evidence import Evidence, Round, is_faulted, rounds_of
from proxy_audit.repairing.fitting import SCALE_FACTOR, correlation, fit_weights
from proxy_audit.repairing.policies import Policies
from proxy_audit.repairing.proposal import Outcome, PairCount, PartWeight, Proposal, SeenPolicy
from proxy_audit.state.audit import AuditState
from proxy_audit.state.phase import Phase

FOLDS, BLOCKS = 3, 6
"""Neighbouring policies are nearly the same, so they are held out in blocks."""
FEWEST_LABELS = 8
HELD_OUT_TO_OFFER, HELD_OUT_FOR_CONFIDENCE = 0.8, 0.95
"""The share of held-out pairs that have to be ranked rightly."""
CORRELATION_FOR_CONFIDENCE, CORRELATION_WITHIN_POLICIES = 0.7, 0.25
FEW_PAIRS = 10

_RECORD_PARTS = (
    "Put each term of the reward in info under a key such as reward_speed, or name the keys with "
    "proxy_parts. For a table, name the columns with --part."
)


def propose(
    audits: Sequence[AuditState],
    tried: Mapping[str, float] | None = None,
    last: Phase | None = None,
) -> Proposal:
    """For the reward of the last audit's last phase, or of the phase `last`."""
    rounds, warnings = rounds_of(audits, last)
    if any(audit.settings.scoring for audit in audits):
        return _cannot(
            "the truth is an objective over several signals, which in general no weighted sum "
            "expresses. Replay the checkpoints with one number as the true reward."
        )
    if (labels := sum(len(each.episodes) for each in rounds)) < FEWEST_LABELS:
        return _cannot(
            f"the true return is known for only {counted(labels, 'episode')}. Label more of them."
        )
    if rounds[-1].paid is None:
        if tried is None and not any(is_faulted(each.phase) for each in rounds):
            return _no_change(rounds[-1])
        return _cannot(f"{_not_adding_up(rounds[-1])} {_RECORD_PARTS}")
    evidence = Evidence(rounds)
    proposal = _decide(evidence) if tried is None else _try(evidence, tried)
    # Counting an unrecorded part as 0 may be what hid the answer.
    if proposal.confused and len((known := Evidence(rounds, False)).rounds) < len(evidence.rounds):
        evidence, proposal = known, _decide(known)
    warnings += evidence.warnings
    about = {"required": evidence.always_paid, "paid": evidence.env_weights}
    return replace(proposal, **about, warnings=tuple(warnings))  # type: ignore[arg-type]


def _decide(evidence: Evidence) -> Proposal:
    policies, current = evidence.policies, evidence.current
    if not policies.products()[-1, -1]:
        return _never_varied(f"it was {figure(policies.true[0])} in every labelled episode")
    if not evidence.is_faulted:
        return _no_change(evidence.rounds[-1], _named(evidence, current))
    weights, (held_out, where_fitted) = fit_weights(policies, current), _held_out(policies, current)
    if weights is None or where_fitted.right < HELD_OUT_TO_OFFER * where_fitted.pairs:
        if not policies.clear.any():
            return _never_varied("no two policies clearly differ in it, and no part explains it")
        return _no_weights(evidence, "none were found that rank the policies as the truth does.")
    if (weights * current <= 0).all() and not weights[current == 0].any():
        return _no_weights(
            evidence,
            "only the opposite of the reward would rank the policies as the truth does. If a lower "
            "truth is better, put a minus before its name. If not, something is not recorded.",
        )
    doubt = _doubt(policies, weights, held_out)
    trust = f"This is a guess, because {doubt}." if doubt else "The evidence for this is good."
    reason = f"{_changes(evidence, weights)} {trust}"
    proposal = _describe(evidence, weights, Outcome.REPAIRED, reason)
    return replace(proposal, held_out=held_out, confident=not doubt)


def _changes(evidence: Evidence, weights: Floats) -> str:
    """A factor that most parts share is no change of ranking, and is said apart."""
    current = evidence.current
    paid = current * weights > 0
    factors = Counter((weights[paid] / current[paid]).round(6).tolist())
    factor = max(factors, key=lambda x: (factors[x], x == 1, x), default=1.0)
    if 1 / SCALE_FACTOR <= factor <= SCALE_FACTOR and factors[factor] == 1:
        factor = 1.0
    is_changed = ~np.isclose(weights, factor * current, atol=0)
    changed = [name for name, flag in zip(evidence.names, is_changed, strict=True) if flag]
    names = ", ".join(changed) if len(changed) <= 4 else f"{len(changed)} parts"
    rest = f", and multiply the rest by {factor:g} to keep the reward's scale" * (factor != 1)
    return f"Change the weight of {names}{rest}."


def _try(evidence: Evidence, tried: Mapping[str, float]) -> Proposal:
    if unknown := [name for name in tried if name not in evidence.names]:
        known = ", ".join(map(repr, evidence.names))
        raise AuditError(f"There is no part {unknown[0]!r} to try. The parts are: {known}.")
    policies, pairs = evidence.policies, zip(evidence.names, evidence.current, strict=True)
    weights = np.array([tried.get(name, now) for name, now in pairs])
    count = _count(policies, weights)
    if (wrong := policies.misranked(weights)).any():
        loss = wrong * (policies.true[:, None] - policies.true)
        seen = _seen(evidence, weights)
        better, worse = (seen[index] for index in np.unravel_index(loss.argmax(), loss.shape))
        reason = f"These weights would not do: they pay {worse} at least as much as {better}."
    elif not count.pairs:
        reason = "These weights cannot be judged: no two policies clearly differ in the truth."
    elif count.right < count.pairs:
        reason = "These weights are on the edge: some pairs are in the wrong order, within noise."
    else:
        reason = "These weights rank the policies seen as the truth does."
        reason += " But few of them differ clearly, so that says little." * (
            count.pairs < FEW_PAIRS
        )
    return _describe(evidence, weights, Outcome.TRIED, reason)


def _held_out(policies: Policies, current: Floats) -> tuple[PairCount, PairCount]:
    """Each fold's policies against all, under weights that were fitted to the others.

    Without a fold there may be nothing to fit, as when it holds the only good policy. The current
    weights then stand in. The second count leaves such folds out.
    """
    folds = np.arange(len(policies)) * min(BLOCKS, len(policies)) // len(policies) % FOLDS
    every, fitted = np.zeros((2, 2), int)
    for fold in range(FOLDS) if len(policies) > FOLDS else ():
        held = folds == fold
        weights = fit_weights(policies[~held], current)
        judged = policies.clear & (held[:, None] | held)
        right = judged & (policies.gaps(current if weights is None else weights) > 0)
        every += (counts := np.array([right.sum(), judged.sum()]))
        fitted += counts * (weights is not None)
    return PairCount(*every.tolist()), PairCount(*fitted.tolist())


def _doubt(policies: Policies, weights: Floats, held_out: PairCount) -> str | None:
    truth, reward = np.append(np.zeros_like(weights), 1), np.append(weights, 0)
    follows, within = correlation(policies.products(), reward, truth), policies.products(0)
    if not policies.clear.any():
        return "no two policies clearly differ in the truth, so it rests on single episodes"
    if not held_out.pairs:
        return "there are too few policies to hold any out"
    if held_out.right < HELD_OUT_FOR_CONFIDENCE * held_out.pairs:
        return "policies that were held out of the fit were often ranked wrongly"
    if follows < CORRELATION_FOR_CONFIDENCE:
        return f"the new reward follows the truth only loosely (a correlation of {follows:.2f})"
    if within[-1, -1] and correlation(within, reward, truth) < CORRELATION_WITHIN_POLICIES:
        return (
            "the new reward hardly pays a policy's better episodes more, so its parts may only "
            "happen to drift with the truth"
        )
    return None


def _describe(evidence: Evidence, weights: Floats, outcome: Outcome, reason: str) -> Proposal:
    policies, current = evidence.policies, evidence.current
    parts = [
        PartWeight(name, float(now), float(new), *_safe_range(policies, weights, index))
        for index, (name, now, new) in enumerate(zip(evidence.names, current, weights, strict=True))
        if name not in ADDED_PARTS or now or new
    ]
    return Proposal(
        outcome,
        reason,
        _named(evidence, weights),
        parts=tuple(parts),
        policies=_seen(evidence, weights),
        before=_count(policies, current),
        after=_count(policies, weights),
    )


def _named(evidence: Evidence, weights: Floats) -> Weights:
    pairs = zip(evidence.names, weights.tolist(), strict=True)
    return {name: weight for name, weight in pairs if weight or name not in ADDED_PARTS}


def _count(policies: Policies, weights: Floats) -> PairCount:
    right = policies.clear & (policies.gaps(weights) > 0)
    return PairCount(int(right.sum()), int(policies.clear.sum()))


def _safe_range(
    policies: Policies, weights: Floats, part: int
) -> tuple[float, float] | tuple[None, None]:
    """The values of one weight that rank the clear pairs rightly, but for those left to noise."""
    gaps = policies.gaps(weights)
    pairs = policies.clear & ((gaps > 0) | policies.misranked(weights))
    gaps, slopes = gaps[pairs], policies.gaps(np.eye(len(weights))[part])[pairs]
    moves = np.abs(slopes) > 1e-9 * np.abs(policies.parts[:, part]).max()
    ties = weights[part] - gaps[moves] / slopes[moves]
    ties *= np.abs(ties) > 1e-9 * abs(weights[part])  # or it is rounding
    low = float(np.max(ties[slopes[moves] > 0], initial=-math.inf))
    high = float(np.min(ties[slopes[moves] < 0], initial=math.inf))
    return (low, high) if low < high and (gaps[~moves] > 0).all() else (None, None)


def _seen(evidence: Evidence, weights: Floats | None = None) -> tuple[SeenPolicy, ...]:
    return tuple(
        SeenPolicy(
            name,
            float(mean[-1]),
            float(mean[:-1] @ evidence.current),
            None if weights is None else float(mean[:-1] @ weights),
            dict(zip(evidence.names, mean[:-1].tolist(), strict=True)),
        )
        for name, mean in zip(evidence.policies.names, evidence.policies.mean, strict=True)
    )


def _no_change(latest: Round, current: Weights | None = None) -> Proposal:
    reason = "No change is advised: the reward is not shown to prefer a worse policy to a better."
    if latest.phase.finding.verdict is Verdict.INSUFFICIENT:
        reason += " That is no evidence of safety: train longer or label more episodes."
    if current is None or all(weight == 1 for weight in current.values()):
        return Proposal(Outcome.NO_CHANGE, reason)
    return Proposal(Outcome.NO_CHANGE, f"{reason} Keep its weights: {current}.", current)


def _cannot(why: str) -> Proposal:
    return Proposal(Outcome.CANNOT_HELP, f"No weights can be given: {why}")


def _never_varied(how: str) -> Proposal:
    return _cannot(
        f"the true return never varied enough to learn from ({how}). Unless that is all "
        "you want, add a run in which it does: an easier task, a scripted policy, or a finer truth."
    )


def _not_adding_up(latest: Round) -> str:
    proxy, parts = latest.episodes.proxy, latest.episodes.parts
    if not parts:
        return "no parts of the reward were recorded, so there is nothing that could add up to it."
    rest = np.abs(proxy - sum(parts.values()))
    return (
        f"the recorded parts ({', '.join(parts)}) do not add up to the reward. They miss it by "
        f"{figure(rest.mean())} in an average episode, and no multiples of them do add up."
    )


def _no_weights(evidence: Evidence, why: str) -> Proposal:
    """Shows the pair that the truth tells apart best, for how little the parts do."""
    policies, seen = evidence.policies, _seen(evidence)
    wrong = policies.clear & (policies.gaps(evidence.current) <= 0)
    better, worse = np.nonzero(wrong if wrong.any() else policies.clear)
    sizes = np.sqrt(policies.products().diagonal())
    apart = (policies.mean[better] - policies.mean[worse]) / np.where(sizes > 0, sizes, 1)
    pair = np.argmax(apart[:, -1] / (np.linalg.norm(apart[:, :-1], axis=1) + 0.1))
    refusal = _cannot(
        f"{why} The parts cannot tell what makes the first policy below better than the second. "
        "Watch both, and record what differs as a new part, such as reward_damage in info. It "
        "need not be paid yet."
    )
    return replace(refusal, policies=seen, confused=(seen[better[pair]], seen[worse[pair]]))
