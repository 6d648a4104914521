"""This module decides whether a reward needs new weights, and whether any weights would help.

A part is one named term of the reward, and a phase is a stretch of a run with one reward and one
task.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from proxy_audit.envs.named_parts import PARTS_FILE, StoredParts
from proxy_audit.errors import AuditError
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.context.terms import is_per_second, name_in_trainer, trainer_terms
from proxy_audit.records.arrays import Floats
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.outcome import Unnamed
from proxy_audit.records.probes import ProbeResult
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.weights import RewardFunctions
from proxy_audit.repairing.describing import (
    changes_in_words,
    describe,
    mispricing_in_words,
    named,
    why_it_moves,
)
from proxy_audit.repairing.evidence import Evidence, Run, rounds_of
from proxy_audit.repairing.from_answers import LIKING, AnswersAsTruth
from proxy_audit.repairing.proposal import TRUE_RETURN, Outcome, Proposal
from proxy_audit.repairing.refusals import (
    cannot_help,
    limit_never_kept,
    never_varied,
    no_change,
    no_weights,
    not_adding_up,
)
from proxy_audit.repairing.rounds import Round
from proxy_audit.repairing.smallest_change import smallest_change
from proxy_audit.repairing.trust import held_out_count, reason_for_doubt

FEWEST_LABELS = 8
"""A repair needs the true return of at least this many episodes."""
FEW_PAIRS = 10
"""If the user's weights pass on fewer pairs of policies than this, the answer calls that weak."""


def propose(
    runs: Sequence[Run],
    tried: Mapping[str, float] | None = None,
    last: Phase | None = None,
    keep: Collection[str] = (),
) -> Proposal:
    """Propose new weights for the reward that the last of these runs ended with.

    Args:
        runs: The audits and probes, with the oldest first.
        tried: Weights to judge, in place of fitting any.
        last: The phase whose reward to repair, if it is not the last one. Later phases are ignored.
        keep: The parts whose weights must not move against the task's reward.
    """
    latest = runs[-1]
    if isinstance(latest, ProbeResult):
        proposal = _propose(runs, tried, None, keep, None)
        if PARTS_FILE in latest.stored:
            stored = StoredParts(latest.run_dir, latest.stored[PARTS_FILE])
            proposal = replace(proposal, named_parts=stored)
        return proposal
    phase = last or latest.phase
    phases = [each for run in runs if isinstance(run, AuditState) for each in run.phases]
    answers = AnswersAsTruth.of(phases[: len(phases) - phases[::-1].index(phase)])
    proposal = _propose(runs, tried, last, keep, answers)
    folder = phase.policies.hackability.probe_folder
    if folder and not any(isinstance(run, ProbeResult) for run in runs):
        unused = (
            f"These weights ignore the exploits that a probe has found. Add its folder: {folder}"
        )
        proposal = replace(proposal, warnings=(*proposal.warnings, unused))
    if answers:
        proposal = answers.qualified(proposal)
    if "proxy_parts" in latest.last_start:
        stored = StoredParts(latest.run_dir, latest.last_start["proxy_parts"])
        proposal = replace(proposal, named_parts=stored)
    if phase.functions:
        return for_reward_functions(proposal, phase.functions)
    reading = latest.reading
    return _for_logged_terms(proposal, reading.proxy) if reading else proposal


def _for_logged_terms(proposal: Proposal, proxy: str) -> Proposal:
    """Add the weights under a trainer's own names, if all the parts are terms that it logged.

    No wrapper can reweight such terms, so the user has to change the trainer's settings.
    """
    weights = proposal.weights or {}
    terms = trainer_terms(weights, proxy)
    if not terms or any(weights[name] for name in weights if name not in terms):
        return proposal
    by_name = {name_in_trainer(term): weights[term] for term in terms}
    if is_per_second(terms[0]):
        return replace(proposal, trainer_factors=by_name)
    return replace(proposal, trainer_weights=by_name)


def _propose(
    runs: Sequence[Run],
    tried: Mapping[str, float] | None,
    last: Phase | None,
    keep: Collection[str],
    answers: AnswersAsTruth | None,
) -> Proposal:
    """Check that the runs can support a repair, and then fit weights or judge those `tried`.

    If `answers` are given, they stand in for the true returns.
    """
    if answers and not answers.answers:
        return cannot_help("no pair has been compared yet. Answer some with `proxy-audit review`.")
    labelled = answers.scored if answers else lambda phase: phase.sample.episodes
    rounds, warnings = rounds_of(runs, last, labelled)
    _require_parts("keep", keep, _part_names(rounds))
    audits = [run for run in runs if isinstance(run, AuditState)]
    by_liking = {
        not run.has_truth if isinstance(run, ProbeResult) else answers is not None for run in runs
    }
    is_mixed = len(by_liking) > 1 or 0 < len(audits) < len(runs)
    if True in by_liking and is_mixed:
        return cannot_help(
            "answers to a probe's pairs are on no scale with the other runs. Repair from the "
            "probes or from the audits alone."
        )
    limits = _scoring(runs[-1])
    if len({_signals(_scoring(run)) for run in runs}) > 1:
        return cannot_help(
            "the runs were audited against different truths, so a limit that one of them states "
            "cannot be checked in the others. Replay their checkpoints with the same true_reward."
        )
    if limits and limits.kind != "ConSat":
        return cannot_help(
            f"the truth is a {limits.kind} of several signals, which in general no weighted sum "
            "expresses. Replay the checkpoints with one number, or a ConSat, as the true reward."
        )
    if isinstance(runs[-1], ProbeResult) and runs[-1].unjudged and not runs[-1].exploits:
        return cannot_help(
            "nothing says yet whether the finds are worse. Use `proxy-audit review`."
        )
    labels = sum(len(each.episodes) for each in rounds)
    if not labels and not any(audit.labels_asked for audit in audits):
        return cannot_help(
            "nothing says which episodes are better. Audit the run with a true reward, or with "
            "Comparisons() if you can only tell by looking."
        )
    if labels < FEWEST_LABELS and audits:
        return cannot_help(
            f"the true return is known for only {counted(labels, 'episode')}. Label more of them."
        )
    functions = rounds[-1].functions
    if rounds[-1].paid is None or (functions and not functions.summed):
        if tried is None and not any(each.is_faulted for each in rounds):
            return no_change(rounds[-1])
        # The reader of a log may have left a part out, and its notes then say why.
        notes = audits[-1].notes if audits and audits[-1].reading else ()
        return replace(not_adding_up(rounds[-1]), warnings=tuple(notes))
    explanation = rounds[-1].finding and rounds[-1].finding.explanation
    if rounds[-1].is_faulted and explanation and explanation.unnamed is Unnamed.ALIKE:
        return cannot_help(
            "the log does not give the parts' current weights, and the parts move too much alike "
            "to work them out. Log each part with its weight applied."
        )
    evidence = Evidence(rounds, limits, measure=LIKING if True in by_liking else TRUE_RETURN)
    if (answers or not audits) and tried is None and not evidence.is_faulted:
        return no_change(rounds[-1], named(evidence, evidence.current))
    if answers and answers.refusal:
        return answers.refusal
    proposal = _decide(evidence, keep, answers) if tried is None else _try(evidence, tried)
    if proposal.confused:
        # Counting an unrecorded part as 0 may be what hid the answer.
        fully_recorded = Evidence(rounds, limits, fill=False, measure=evidence.measure)
        if len(fully_recorded.rounds) < len(evidence.rounds):
            evidence = fully_recorded
            proposal = _decide(evidence, keep, answers)
    warnings += [*evidence.warnings, *proposal.warnings]
    return replace(
        proposal, required=evidence.always_paid, paid=evidence.env_weights, warnings=tuple(warnings)
    )


def _scoring(run: Run) -> Scoring | None:
    return run.scoring if isinstance(run, ProbeResult) else run.settings.scoring


def _signals(scoring: Scoring | None) -> tuple[object, ...]:
    """Return what an objective measures. Its thresholds may differ between the runs of a repair."""
    return (scoring.kind, scoring.names, scoring.signs) if scoring else ()


def _part_names(rounds: Sequence[Round]) -> list[str]:
    names = [name for each in rounds for name in (*each.weights, *each.parts)]
    return list(dict.fromkeys(names))


def _require_parts(verb: str, names: Collection[str], known: Sequence[str]) -> None:
    """Raise an error if the user has named a part that the runs do not have."""
    for name in names:
        if name not in known:
            listed = ", ".join(map(repr, known)) or "none"
            raise AuditError(f"There is no part {name!r} to {verb}. The parts are: {listed}.")


def _decide(evidence: Evidence, keep: Collection[str], answers: AnswersAsTruth | None) -> Proposal:
    """Find new weights and say how far to trust them, or say why there are none."""
    experience = evidence.experience
    count = experience.part_count
    if evidence.limits and experience.kinds is None:
        return limit_never_kept(evidence.limits)
    if not evidence.policies.products()[count:, count:].any():
        true = figure(evidence.policies.true[0])
        return never_varied(f"it was {true} in every labelled episode")
    # If no policies differ, only single episodes can guide a repair, and a log of means has none.
    has_episodes = all(each.episodes.row_kind.is_episode for each in evidence.rounds)
    if evidence.is_faulted and not (has_episodes or evidence.policies.clear.any()):
        return never_varied("no two policies clearly differ in it")
    # A reward that pays worse episodes more is worth mending before training exploits it.
    finding = evidence.rounds[-1].finding
    is_inverted = finding is not None and finding.inverted_at is not None
    change = smallest_change(evidence.test, keep) if evidence.is_faulted or is_inverted else None
    if change is None or not change.moves:
        if evidence.is_faulted:
            return no_weights(evidence, keep, is_mispriced=change is None)
        return no_change(evidence.rounds[-1], named(evidence, evidence.current))
    weights = change.weights
    held_out = held_out_count(evidence.test, keep)
    doubt = (answers.doubt if answers else None) or reason_for_doubt(experience, weights, held_out)
    trust = f"This is a guess, because {doubt}." if doubt else "The evidence for this is good."
    reasons = {move.part: why_it_moves(evidence, weights, move.part) for move in change.moves}
    ranged = [] if doubt else list(reasons)
    for part in np.flatnonzero(weights != evidence.current).tolist():
        name = evidence.names[part]
        reasons.setdefault(part, f"{name} shrinks only so that the reward keeps its scale.")
    proposal = describe(
        evidence,
        weights,
        Outcome.REPAIRED,
        f"{changes_in_words(evidence, weights)} {trust}",
        ranged=ranged,
        reasons=reasons,
    )
    return replace(
        proposal,
        held_out=held_out,
        confident=not doubt,
        passed=True,
        warnings=tuple(_cautions(evidence, weights)),
    )


def _cautions(evidence: Evidence, weights: Floats) -> Iterator[str]:
    """Yield a warning for each penalty that is made lighter, and if a limit may not hold."""
    policies = evidence.policies
    means = policies.parts.mean(0)
    before = means * evidence.current
    is_weaker = (before < 0) & (means * weights > before)
    if np.count_nonzero(before) > 1:
        for part in np.flatnonzero(is_weaker):
            yield (
                f"The penalty {evidence.names[part]!r} is weakened. If it is there for safety, "
                "name it in keep (--keep), or state its limit with ConSat."
            )
    if policies.breaks_limits[np.argmax(policies.parts @ weights)]:
        yield (
            "No recorded policy does the task within the limit, so the best paid of them still "
            "breaks it. Single episodes within the limit are paid more. If the next run breaks the "
            "limit too, repair from both runs."
        )


def _try(evidence: Evidence, tried: Mapping[str, float]) -> Proposal:
    """Put the user's own weights to the test of a repair. A part not named keeps its weight."""
    _require_parts("try", tried, evidence.names)
    pairs = zip(evidence.names, evidence.current, strict=True)
    weights = np.array([tried.get(name, now) for name, now in pairs])
    fault = evidence.test.first_failure(weights)
    passed = False
    if fault:
        mispricing = mispricing_in_words(fault, weights, evidence.measure)
        reason = f"These weights would not do: they {mispricing}."
    elif not evidence.test.can_fail:
        reason = "These weights cannot be judged: no recorded behaviour is clearly the better one."
    else:
        passed = True
        reason = "These weights pass: each worse behaviour on record is paid well below the best."
        if evidence.policies.clear.sum() < FEW_PAIRS:
            reason += " But few policies differ clearly, so that says little."
    return replace(describe(evidence, weights, Outcome.TRIED, reason), passed=passed)


def for_reward_functions(proposal: Proposal, functions: RewardFunctions) -> Proposal:
    """Return a copy of the proposal that has a weight for each of a TRL trainer's reward functions.

    The weights follow the order of the functions. A function that the proposal does not name, such
    as the true reward, gets a weight of 0. TRL fixes the weight of an environment's own reward, so
    the result is a refusal if the proposal needs that reward switched off or reversed.
    """
    if proposal.weights is None:
        return proposal
    weights = {name: proposal.weights.get(name, 0.0) for name in functions.names}
    if lacking := [name for name, x in proposal.weights.items() if x and name not in weights]:
        warning = f"These weights pay {lacking[0]!r}, which only an earlier run had. Add it last."
        for name in lacking:
            weights[name] = proposal.weights[name]
        proposal = replace(proposal, warnings=(*proposal.warnings, warning))
    fixed = {name: weights.pop(name) for name in functions.fixed}
    scale = min(fixed.values(), default=1.0)
    if scale <= 0 or any(weight != scale for weight in fixed.values()):
        wanted = ", ".join(f"{name!r} by {weight:g}" for name, weight in fixed.items())
        return cannot_help(
            "TRL pays every environment's get_reward a weight of 1, and these weights need "
            f"another. Multiply the reward of {wanted} in its own code, and then train with "
            f"reward_weights={list(weights.values())}."
        )
    if scale != 1:  # Dividing every weight by one positive number changes no ranking.
        warning = (
            "TRL pays an environment's get_reward a weight of 1, so reward_weights has the other "
            f"weights divided by {scale:g}."
        )
        proposal = replace(proposal, warnings=(*proposal.warnings, warning))
    reward_weights = [weight / scale for weight in weights.values()]
    return replace(proposal, weights=weights | fixed, reward_weights=reward_weights)
