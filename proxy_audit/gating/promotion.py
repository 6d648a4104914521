"""This module decides whether a policy passes the gate. docs/gate.md says what a pass means."""

from proxy_audit.gating import env_checks
from proxy_audit.gating.audited_training import AuditedTraining, ServedPolicy
from proxy_audit.gating.checks import all_claims
from proxy_audit.gating.claims import GateClaim
from proxy_audit.gating.decision import Evidence, GateDecision
from proxy_audit.gating.gate_trial import GateOptions, Trial
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.figures import figure
from proxy_audit.stats.sequential import FIRST_LOOK, ClaimResult, decide

_WORST_FIRST = [False, None, True]


def decide_promotion(
    policies: dict[str, ServedPolicy],
    training: AuditedTraining,
    options: GateOptions,
    new_player: env_checks.NewPlayer,
) -> GateDecision:
    """Check the evaluation env, test every requirement on new episodes, and return the decision.

    Raises:
        CannotPass: If the env fails a check, or a policy to compare with is missing or has other
            spaces than the env.
    """
    with new_player() as player:
        trial = Trial(player, policies, training, options)
        trial.candidate.first(FIRST_LOOK)  # `repeats` needs these to be the env's first episodes.
        env_checks.require_own_seeds(player, trial.candidate, training)
        _check_truth(trial)
        claims = list(all_claims(trial))
        alpha = training.criteria.alpha
        results = decide([each.claim for each in claims], alpha, options.max_episodes)
        most_episodes = max((each.episodes for each in results), default=0)
        _note_disregarded_returns(trial, most_episodes)
        decided = list(zip(claims, results, strict=True))
        decided.sort(key=lambda pair: _WORST_FIRST.index(pair[1].holds))
        if not env_checks.repeats(player, trial.candidate, new_player):
            trial.facts.append(env_checks.NOT_REPEATABLE)
        return _decision(trial, decided)


def _check_truth(trial: Trial) -> None:
    """Raise `CannotPass` if the evaluation env's true returns are at odds with training's."""
    training = trial.training
    first = trial.policies["first"]
    # The first policy changes too fast for its training episodes to say much about it.
    recorded = training.records.keys() - {first.snapshot.name}
    for role, policy in trial.policies.items():
        is_checked = role in ("final", "best") or policy.snapshot.name in recorded
        if is_checked and trial.fits(policy):
            env_checks.require_same_truth(trial.exploring(policy), training)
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
    if all(each.holds for each in evidence):
        return GateDecision("passed", (*facts, *map(str, evidence)), None, tuple(evidence))
    worst_claim, worst_result = decided[0]
    decision = "refused"
    next_step = worst_claim.next_step
    if worst_result.holds is None:
        decision = "undecided"
        next_step = f"More episodes (max_episodes) may settle it. Or else: {next_step}"
    reasons = (*map(str, evidence), *facts, next_step)
    return GateDecision(decision, reasons, None, tuple(evidence), next_step)
