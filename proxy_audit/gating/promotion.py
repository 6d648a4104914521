"""This module decides whether a policy passes the gate. docs/gate.md says what a pass means."""

from dataclasses import replace

from proxy_audit.gating import env_checks, signal_checks
from proxy_audit.gating.audited_training import AuditedTraining, ServedPolicy
from proxy_audit.gating.checks import all_claims
from proxy_audit.gating.claims import GateClaim
from proxy_audit.gating.decision import CannotPass, Evidence, GateDecision
from proxy_audit.gating.gate_trial import PASS_A_MINIMUM, GateOptions, Terms, Trial
from proxy_audit.gating.requirement_results import measured_results, unmeasurable_requirements
from proxy_audit.gating.signal_estimates import Unmeasurable
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.figures import figure
from proxy_audit.stats.intervals import DISPLAY_LEVEL
from proxy_audit.stats.sequential import FIRST_LOOK, ClaimResult, decide

_WORST_FIRST = [False, None, True]
_NO_TERMS = Terms()
_MEASURE_IT = (
    "Gate in an env that reports the signal. Or else remove the requirement on purpose, with "
    "`drop_requirements`."
)


def decide_promotion(
    policies: dict[str, ServedPolicy],
    training: AuditedTraining,
    options: GateOptions,
    new_player: env_checks.NewPlayer,
    terms: Terms = _NO_TERMS,
) -> GateDecision:
    """Check the evaluation env, test every claim on new episodes, and return the decision.

    The players that `new_player` gives must measure the signals of `terms`.

    Raises:
        CannotPass: If the env fails a check, or a policy to compare with is missing or has other
            spaces than the env.
    """
    with new_player() as player:
        trial = Trial(player, policies, training, options, terms)
        trial.candidate.first(FIRST_LOOK)  # `repeats` needs these to be the env's first episodes.
        if unmeasurable_requirements(trial):
            return _for_want_of_a_signal(trial)
        env_checks.require_own_seeds(player, trial.candidate, training)
        _require_same_truth(trial)
        if not options.stress_test:
            _require_varying_truth(trial)
        if terms.requirements and trial.fits(policies["first"]):
            # An untrained policy shows how far a signal can go, which the intervals allow for.
            trial.exploring(policies["first"]).first(FIRST_LOOK)
        try:
            signal_checks.require_signals_shown(trial)
        except Unmeasurable as problem:
            raise CannotPass(
                f"A requirement cannot be measured on a policy that passed earlier: {problem}. "
                f"{_MEASURE_IT}"
            ) from None
        claims = list(all_claims(trial))
        try:
            results = _tested(trial, claims)
        except Unmeasurable as problem:
            return _for_want_of_a_signal(trial, problem)
        # A stress test that every policy fails has a constant true return, and is a plain refusal.
        if options.stress_test and all(each.holds for each in results):
            _require_varying_truth(trial)
        most_episodes = max((each.episodes for each in results), default=0)
        _note_disregarded_returns(trial, most_episodes)
        decided = list(zip(claims, results, strict=True))
        decided.sort(key=lambda pair: (_WORST_FIRST.index(pair[1].holds), not pair[0].may_refuse))
        if not env_checks.repeats(player, trial.candidate, new_player):
            trial.facts.append(env_checks.NOT_REPEATABLE)
        tested = {each.requirement: result for each, result in decided if each.requirement}
        decision = replace(_decision(trial, decided), requirements=measured_results(trial, tested))
        return _with_readings(trial, decision) if decision.passed else decision


def _with_readings(trial: Trial, decision: GateDecision) -> GateDecision:
    """Return a pass with what later gates should expect of each requirement's signal."""
    pairs = zip(trial.terms.requirements, decision.requirements, strict=True)
    results = [
        replace(result, reading=signal_checks.take_reading(trial, requirement))
        for requirement, result in pairs
    ]
    return replace(decision, requirements=tuple(results))


def _tested(trial: Trial, claims: list[GateClaim]) -> list[ClaimResult]:
    """Test the claims, and return their results in the same order.

    A requirement may be shown early, while other claims go on to more episodes. It is unsettled
    again if the mean of all those episodes breaks it.
    """
    results = decide([each.claim for each in claims], trial.alpha, trial.options.max_episodes)
    if trial.terms.requirements and all(each.holds for each in results):
        # The reading that is stored with a pass needs these episodes, so they count here too.
        trial.candidate.first(min(signal_checks.READING_EPISODES, trial.options.max_episodes))
    episodes = trial.candidate.played
    for index, each in enumerate(claims):
        if each.requirement and results[index].holds:
            value = each.claim.measure(episodes, DISPLAY_LEVEL)
            if value.mean < each.claim.bar:
                results[index] = ClaimResult(None, value, episodes)
    return results


def _for_want_of_a_signal(trial: Trial, problem: Unmeasurable | None = None) -> GateDecision:
    """Return the decision when a requirement, or else the champion's truth, cannot be measured."""
    reasons = [
        f"The requirement that {requirement} cannot be measured: {why}."
        for requirement, why in unmeasurable_requirements(trial).items()
    ]
    next_step = _MEASURE_IT
    if not reasons:
        reasons = [f"The champion's true reward cannot be measured: {problem}."]
        next_step = PASS_A_MINIMUM
    return GateDecision(
        "undecided",
        (*reasons, next_step),
        next_step=next_step,
        requirements=measured_results(trial, {}),
    )


def _require_same_truth(trial: Trial) -> None:
    """Raise `CannotPass` if the evaluation env's true returns are at odds with training's."""
    training = trial.training
    # The first policy changes too fast for its training episodes to say much about it.
    recorded = training.records.keys() - {trial.policies["first"].snapshot.name}
    changed = [column for column in map(trial.terms.column_of, trial.terms.renewed) if column]
    for role, policy in trial.policies.items():
        is_checked = role in ("final", "best") or policy.snapshot.name in recorded
        if is_checked and trial.fits(policy):
            exploring = trial.exploring(policy)
            env_checks.require_same_truth(exploring, training, trial.options.stress_test, changed)


def _require_varying_truth(trial: Trial) -> None:
    """Raise `CannotPass` if the env's true return is constant, although training's was not."""
    training = trial.training
    first = trial.policies["first"]
    best = trial.best_in_training
    if best.snapshot.name not in training.records:
        trial.facts.append(env_checks.NOT_COMPARED)
        return
    is_comparable = first.snapshot.name in training.records and trial.fits(first)
    untrained = trial.exploring(first) if is_comparable else None
    env_checks.require_varying_truth(trial.exploring(best), untrained, training)


def _note_disregarded_returns(trial: Trial, episodes: int) -> None:
    """Tell the user if the confidence intervals assume that training's worst returns cannot recur.

    The note goes into `trial.facts`. `episodes` is the most episodes that any comparison used.
    """
    lowest = trial.criteria_at(episodes).seen.lowest[TRUE]
    if lowest > trial.training.criteria.seen.lowest[TRUE]:
        trial.facts.append(
            f"Training had true returns below {figure(lowest)}. Such failures count only as "
            f"far as they came up in {episodes:,} fresh episodes."
        )


def _decision(trial: Trial, decided: list[tuple[GateClaim, ClaimResult]]) -> GateDecision:
    """Turn the tested claims into a decision. `decided` must have the worst result first."""
    facts = list(trial.facts)
    evidence = []
    for each, result in decided:
        if result.holds and not each.claim.needs_proof:
            facts.append(f"On {result.episodes} fresh episodes, {each.text}.")
        else:
            tested = Evidence(
                claim=each.text,
                holds=result.holds,
                value=result.value,
                bar=each.claim.bar,
                episodes=result.episodes,
                first_seed=trial.seed,
                comparison=each.compare(result),
            )
            evidence.append(tested)
    is_all_met = all(each.holds for each in evidence)
    if is_all_met and not trial.reasons_for_a_minimum:
        return GateDecision("passed", (*facts, *map(str, evidence)), None, tuple(evidence))
    if is_all_met:
        reasons = (*trial.reasons_for_a_minimum, *map(str, evidence), *facts, PASS_A_MINIMUM)
        return GateDecision("undecided", reasons, None, tuple(evidence), PASS_A_MINIMUM)
    worst_claim, worst_result = decided[0]
    decision = "undecided"
    next_step = worst_claim.next_step
    if worst_result.holds is False and worst_claim.may_refuse:
        decision = "refused"
    elif trial.reasons_for_a_minimum:
        facts += trial.reasons_for_a_minimum
        next_step = PASS_A_MINIMUM
    elif worst_result.holds is None:
        next_step = f"More episodes (max_episodes) may settle it. Or else: {next_step}"
    reasons = (*map(str, evidence), *facts, next_step)
    return GateDecision(decision, reasons, None, tuple(evidence), next_step)
