"""Whether a reward needs new weights, and whether any help."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.weights import RewardFunctions
from proxy_audit.repairing.evidence import Evidence, is_faulted, rounds_of
from proxy_audit.repairing.fitting import fit_weights
from proxy_audit.repairing.proposal import Outcome, Proposal
from proxy_audit.repairing.refusals import (
    NONE_FOUND,
    ONLY_THE_OPPOSITE,
    cannot_help,
    never_varied,
    no_change,
    no_weights,
    not_adding_up,
)
from proxy_audit.repairing.safe_ranges import (
    changes_in_words,
    count_pairs,
    describe,
    named,
    seen_policies,
)
from proxy_audit.repairing.trust import held_out_counts, reason_for_doubt

FEWEST_LABELS = 8
FEW_PAIRS = 10
HELD_OUT_TO_OFFER = 0.8
"""The share of held-out pairs that have to be ranked rightly."""


def propose(
    audits: Sequence[AuditState],
    tried: Mapping[str, float] | None = None,
    last: Phase | None = None,
) -> Proposal:
    """For the reward of the last audit's last phase, or of the phase `last`."""
    proposal = _propose(audits, tried, last)
    phase = last or audits[-1].phase
    return for_reward_functions(proposal, phase.functions) if phase.functions else proposal


def _propose(
    audits: Sequence[AuditState], tried: Mapping[str, float] | None, last: Phase | None
) -> Proposal:
    rounds, warnings = rounds_of(audits, last)
    if any(audit.settings.scoring for audit in audits):
        return cannot_help(
            "the truth is an objective over several signals, which in general no weighted sum "
            "expresses. Replay the checkpoints with one number as the true reward."
        )
    if (labels := sum(len(each.episodes) for each in rounds)) < FEWEST_LABELS:
        return cannot_help(
            f"the true return is known for only {counted(labels, 'episode')}. Label more of them."
        )
    functions = rounds[-1].phase.functions
    if rounds[-1].paid is None or (functions and not functions.summed):
        if tried is None and not any(is_faulted(each.phase) for each in rounds):
            return no_change(rounds[-1])
        return not_adding_up(rounds[-1])
    evidence = Evidence(rounds)
    proposal = _decide(evidence) if tried is None else _try(evidence, tried)
    # Counting an unrecorded part as 0 may be what hid the answer.
    if proposal.confused and len((known := Evidence(rounds, False)).rounds) < len(evidence.rounds):
        evidence = known
        proposal = _decide(known)
    warnings += evidence.warnings
    return replace(
        proposal, required=evidence.always_paid, paid=evidence.env_weights, warnings=tuple(warnings)
    )


def _decide(evidence: Evidence) -> Proposal:
    policies = evidence.policies
    current = evidence.current
    if not policies.products()[-1, -1]:
        return never_varied(f"it was {figure(policies.true[0])} in every labelled episode")
    if not evidence.is_faulted:
        return no_change(evidence.rounds[-1], named(evidence, current))
    weights = fit_weights(policies, current)
    (held_out, where_fitted) = held_out_counts(policies, current)
    if weights is None or where_fitted.right < HELD_OUT_TO_OFFER * where_fitted.pairs:
        return no_weights(evidence, NONE_FOUND)
    if (weights * current <= 0).all() and not weights[current == 0].any():
        return no_weights(evidence, ONLY_THE_OPPOSITE)
    doubt = reason_for_doubt(policies, weights, held_out)
    trust = f"This is a guess, because {doubt}." if doubt else "The evidence for this is good."
    reason = f"{changes_in_words(evidence, weights)} {trust}"
    proposal = describe(evidence, weights, Outcome.REPAIRED, reason)
    return replace(proposal, held_out=held_out, confident=not doubt)


def _try(evidence: Evidence, tried: Mapping[str, float]) -> Proposal:
    if unknown := [name for name in tried if name not in evidence.names]:
        known = ", ".join(map(repr, evidence.names))
        raise AuditError(f"There is no part {unknown[0]!r} to try. The parts are: {known}.")
    policies = evidence.policies
    pairs = zip(evidence.names, evidence.current, strict=True)
    weights = np.array([tried.get(name, now) for name, now in pairs])
    count = count_pairs(policies, weights)
    if (wrong := policies.misranked(weights)).any():
        loss = wrong * (policies.true[:, None] - policies.true)
        seen = seen_policies(evidence, weights)
        better, worse = (seen[index] for index in np.unravel_index(loss.argmax(), loss.shape))
        reason = f"These weights would not do: they pay {worse} at least as much as {better}."
    elif not count.pairs:
        reason = "These weights cannot be judged: no two policies clearly differ in the truth."
    elif count.right < count.pairs:
        reason = "These weights are on the edge: some pairs are in the wrong order, within noise."
    else:
        reason = "These weights rank the policies seen as the truth does."
        if count.pairs < FEW_PAIRS:
            reason += " But few of them differ clearly, so that says little."
    return describe(evidence, weights, Outcome.TRIED, reason)


def for_reward_functions(proposal: Proposal, functions: RewardFunctions) -> Proposal:
    """A function that is no part, because it is the truth, stays unpaid."""
    if proposal.weights is None:
        return proposal
    weights = {name: proposal.weights.get(name, 0.0) for name in functions.names}
    if lacking := [name for name, x in proposal.weights.items() if x and name not in weights]:
        warning = f"These weights pay {lacking[0]!r}, which only an earlier run had. Add it last."
        weights |= {name: proposal.weights[name] for name in lacking}
        proposal = replace(proposal, warnings=(*proposal.warnings, warning))
    return replace(proposal, weights=weights, reward_weights=list(weights.values()))
