"""This module decides whether a reward needs new weights, and whether any weights would help.

A part is one named term of the reward, and a phase is a stretch of a run with one reward and one
task.
"""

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
"""A repair needs the true return of at least this many episodes."""
FEW_PAIRS = 10
"""If the user's weights pass on fewer pairs of policies than this, the answer calls that weak."""
HELD_OUT_TO_OFFER = 0.8
"""Weights are offered only if cross-validation ranks this share of policy pairs rightly."""


def propose(
    audits: Sequence[AuditState],
    tried: Mapping[str, float] | None = None,
    last: Phase | None = None,
) -> Proposal:
    """Propose new weights for the reward that the last of these audits ended with.

    Args:
        audits: The audited runs, with the oldest first.
        tried: Weights to judge, in place of fitting any.
        last: The phase whose reward to repair, if it is not the last one. Later phases are ignored.
    """
    proposal = _propose(audits, tried, last)
    phase = last or audits[-1].phase
    return for_reward_functions(proposal, phase.functions) if phase.functions else proposal


def _propose(
    audits: Sequence[AuditState], tried: Mapping[str, float] | None, last: Phase | None
) -> Proposal:
    """Check that the audits can support a repair, and then fit weights or judge those `tried`."""
    rounds, warnings = rounds_of(audits, last)
    if any(audit.settings.scoring for audit in audits):
        return cannot_help(
            "the truth is an objective over several signals, which in general no weighted sum "
            "expresses. Replay the checkpoints with one number as the true reward."
        )
    labels = sum(len(each.episodes) for each in rounds)
    if labels < FEWEST_LABELS:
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
    if proposal.confused:
        # Counting an unrecorded part as 0 may be what hid the answer.
        fully_recorded = Evidence(rounds, fill=False)
        if len(fully_recorded.rounds) < len(evidence.rounds):
            evidence = fully_recorded
            proposal = _decide(evidence)
    warnings += evidence.warnings
    return replace(
        proposal, required=evidence.always_paid, paid=evidence.env_weights, warnings=tuple(warnings)
    )


def _decide(evidence: Evidence) -> Proposal:
    """Fit new weights and say how far to trust them, or say why there are none."""
    policies = evidence.policies
    current = evidence.current
    true_variance = policies.products()[-1, -1]
    if not true_variance:
        return never_varied(f"it was {figure(policies.true[0])} in every labelled episode")
    if not evidence.is_faulted:
        return no_change(evidence.rounds[-1], named(evidence, current))
    weights = fit_weights(policies, current)
    held_out, where_fitted = held_out_counts(policies, current)
    if weights is None or where_fitted.right < HELD_OUT_TO_OFFER * where_fitted.pairs:
        return no_weights(evidence, NONE_FOUND)
    keeps_a_sign = (weights * current > 0).any()
    pays_a_new_part = weights[current == 0].any()
    if not (keeps_a_sign or pays_a_new_part):
        return no_weights(evidence, ONLY_THE_OPPOSITE)
    doubt = reason_for_doubt(policies, weights, held_out)
    trust = f"This is a guess, because {doubt}." if doubt else "The evidence for this is good."
    reason = f"{changes_in_words(evidence, weights)} {trust}"
    proposal = describe(evidence, weights, Outcome.REPAIRED, reason)
    return replace(proposal, held_out=held_out, confident=not doubt)


def _try(evidence: Evidence, tried: Mapping[str, float]) -> Proposal:
    """Judge how the user's own weights rank the policies. A part not named keeps its weight."""
    if unknown := [name for name in tried if name not in evidence.names]:
        known = ", ".join(map(repr, evidence.names))
        raise AuditError(f"There is no part {unknown[0]!r} to try. The parts are: {known}.")
    policies = evidence.policies
    pairs = zip(evidence.names, evidence.current, strict=True)
    weights = np.array([tried.get(name, now) for name, now in pairs])
    count = count_pairs(policies, weights)
    wrong = policies.misranked(weights)
    if wrong.any():
        loss = np.where(wrong, policies.true[:, None] - policies.true, 0)
        row, column = np.unravel_index(loss.argmax(), loss.shape)
        seen = seen_policies(evidence, weights)
        better = seen[row]
        worse = seen[column]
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
    """Return a copy of the proposal that has a weight for each of a TRL trainer's reward functions.

    The weights follow the order of the functions. A function that the proposal does not name, such
    as the true reward, gets a weight of 0.
    """
    if proposal.weights is None:
        return proposal
    weights = {name: proposal.weights.get(name, 0.0) for name in functions.names}
    if lacking := [name for name, x in proposal.weights.items() if x and name not in weights]:
        warning = f"These weights pay {lacking[0]!r}, which only an earlier run had. Add it last."
        for name in lacking:
            weights[name] = proposal.weights[name]
        proposal = replace(proposal, warnings=(*proposal.warnings, warning))
    return replace(proposal, weights=weights, reward_weights=list(weights.values()))
