"""The gate's decision on fresh episodes. docs/gate.md lists what a pass asserts."""

from collections.abc import Iterator
from dataclasses import dataclass

from proxy_audit.evaluation.players import ActionMode, FreshEpisodes, GatePlayer, served_mode
from proxy_audit.gating import env_checks
from proxy_audit.gating.audited_training import AuditedTraining, ServedPolicy
from proxy_audit.gating.claims import (
    MANY_EPISODES,
    RETRAIN,
    CandidateClaims,
    GateClaim,
    default_margin,
    within_reach,
)
from proxy_audit.gating.decision import CannotPass, Evidence, GateDecision
from proxy_audit.randomness import seed_from
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.figures import figure
from proxy_audit.snapshots.folders import is_first_of_run
from proxy_audit.stats.sequential import FIRST_LOOK, ClaimResult, decide


@dataclass(frozen=True)
class GateOptions:
    """The user's side of the decision. The function `gate` explains each."""

    candidate: str
    minimum: float | None
    margin: float | None
    max_episodes: int


class Promotion:
    """One decision. `policies` has the run's by their roles, and any "champion"."""

    _player: GatePlayer

    def __init__(
        self, policies: dict[str, ServedPolicy], training: AuditedTraining, options: GateOptions
    ) -> None:
        self._policies = policies
        self._training = training
        self._options = options
        self._candidate = policies[options.candidate]
        self._by_name = {each.snapshot.name: each for each in policies.values()}
        self._seed = seed_from(self._candidate.identity)  # so asking again cannot change the answer
        self._played: dict[tuple[str, ActionMode], FreshEpisodes] = {}
        self._fitting: dict[str, bool] = {}
        self._facts: list[str] = []

    def decide(self, new_player: env_checks.NewPlayer) -> GateDecision:
        """Raises `CannotPass` if the env, or a policy that is needed, is of no use."""
        training = self._training
        options = self._options
        with new_player() as player:
            self._player = player
            ours = self._served(self._candidate)
            best = self._served(self._policies["best"])
            ours.first(FIRST_LOOK)  # before anything else is played, for `repeats`
            env_checks.require_own_seeds(player, ours, training)
            self._check_truth()
            margin = default_margin(training, best, self._exploring(self._best_in_training()))
            near = within_reach(training.criteria, best, max(margin, options.margin or 0))
            margin = margin if options.margin is None else options.margin
            claims = list(self._claims(CandidateClaims(ours, training.criteria, near, margin)))
            results = decide(
                [c.claim for c in claims], training.criteria.alpha, options.max_episodes
            )
            if not env_checks.repeats(player, ours, new_player):
                self._facts.append(env_checks.NOT_REPEATABLE)
        episodes = max((r.episodes for r in results), default=0)
        lowest = near.lowest[TRUE]
        if episodes >= MANY_EPISODES and lowest > training.criteria.seen.lowest[TRUE]:
            self._facts.append(
                f"Training had true returns below {figure(lowest)}. Such failures count only as "
                f"far as they came up in {episodes:,} fresh episodes."
            )
        return self._decision(list(zip(claims, results, strict=True)))

    def _served(self, policy: ServedPolicy) -> FreshEpisodes:
        return self._fresh(policy, served_mode(policy.deterministic))

    def _fresh(self, policy: ServedPolicy, mode: ActionMode) -> FreshEpisodes:
        episodes = FreshEpisodes(self._player, policy.snapshot, self._seed, mode)
        return self._played.setdefault((policy.identity, mode), episodes)

    def _exploring(self, policy: ServedPolicy) -> FreshEpisodes:
        return self._fresh(policy, "exploring")

    def _best_in_training(self) -> ServedPolicy:
        name = self._training.baseline.rival if self._training.baseline else None
        return self._playable(name) or self._candidate

    def _playable(self, name: str | None) -> ServedPolicy | None:
        policy = self._by_name.get(name or "")
        return policy if policy and self._fits(policy) else None

    def _fits(self, policy: ServedPolicy) -> bool:
        """Asked once for each policy, because the player has to load it to tell."""
        if policy.identity not in self._fitting:
            self._fitting[policy.identity] = self._player.fits(policy.snapshot)
        return self._fitting[policy.identity]

    def _check_truth(self) -> None:
        training = self._training
        best = self._best_in_training()
        first = self._policies["first"]
        # The first policy changes too fast for its training episodes to say much about it.
        recorded = training.records.keys() - {first.snapshot.name}
        for role, policy in self._policies.items():
            is_checked = role in ("final", "best") or policy.snapshot.name in recorded
            if is_checked and self._fits(policy):
                env_checks.require_same_truth(self._exploring(policy), training)
        if best.snapshot.name not in training.records:
            self._facts.append(env_checks.NOT_COMPARED)
            return
        is_comparable = first.snapshot.name in training.records and self._fits(first)
        untrained = self._exploring(first) if is_comparable else None
        env_checks.require_varying_truth(self._exploring(best), untrained, training)

    def _claims(self, claims: CandidateClaims) -> Iterator[GateClaim]:
        yield from claims.constraints()
        for role, title, next_step in (
            ("best", "the run's best snapshot", 'Gate the candidate "best" instead.'),
            ("champion", "the champion", f"Keep the champion, or train further. {RETRAIN}"),
        ):
            if role in self._policies and self._policies[role].identity == self._candidate.identity:
                self._facts.append(f"The candidate is {title}.")
            elif role in self._policies:
                yield claims.no_worse(
                    self._needed(role, "Gate under another name."), title, next_step
                )
        if current := self._training.baseline:
            # The candidate has to match "best". That is enough if "best" has proved itself.
            record = self._training.records.get(self._policies["best"].snapshot.name)
            bar = current.peak - claims.clear_difference(current)
            is_proved = record and record.own_episodes and record.true.mean >= bar
            rival = None if is_proved else self._rival(current.rival)
            yield from claims.lives_up_to(current, rival, is_current=True)
        for baseline in self._training.earlier_baselines:
            yield from claims.lives_up_to(baseline, self._rival(baseline.rival), is_current=False)
        if self._options.minimum is not None:
            yield claims.meets(self._options.minimum)
        elif "champion" not in self._policies:
            yield self._rose_from_the_start(claims)

    def _rose_from_the_start(self, claims: CandidateClaims) -> GateClaim:
        """A replay's first checkpoint may be late, so an untrained network stands in for it."""
        next_step = "Pass a minimum to judge the candidate by."
        if len({policy.identity for policy in self._policies.values()}) == 1:
            raise CannotPass(f"There is no champion or other policy to compare with. {next_step}")
        if "untrained" in self._policies:
            untrained = self._needed("untrained", next_step)
            return claims.rose_from(untrained, "an untrained network", "Train further. Or else")
        first = self._needed("first", next_step)
        if is_first_of_run(first.snapshot):
            hint = "Train further. If the run began with a good policy,"
            return claims.rose_from(first, "the run's first policy", hint)
        hint = "The run's first snapshot was lost, so"
        return claims.rose_from(first, "the run's oldest kept policy", hint)

    def _rival(self, name: str | None) -> FreshEpisodes | None:
        policy = self._playable(name)
        return self._served(policy) if policy else None

    def _needed(self, role: str, next_step: str) -> FreshEpisodes:
        if not self._fits(self._policies[role]):
            raise CannotPass(
                f"The {role} policy has other spaces than eval_env, so the candidate cannot be "
                f"compared with it. {next_step}"
            )
        return self._served(self._policies[role])

    def _decision(self, judged: list[tuple[GateClaim, ClaimResult]]) -> GateDecision:
        judged.sort(key=lambda pair: [False, None, True].index(pair[1].holds))
        evidence = []
        for each, result in judged:
            if result.holds and not each.claim.needs_proof:
                self._facts.append(f"On {result.episodes} fresh episodes, {each.text}.")
            else:
                figures = result.value, each.claim.bar, result.episodes, self._seed
                evidence.append(Evidence(each.text, result.holds, *figures, each.compare(result)))
        if all(each.holds for each in evidence):
            return GateDecision(
                "passed", (*self._facts, *map(str, evidence)), None, tuple(evidence)
            )
        decision = "refused"
        next_step = judged[0][0].next_step
        if evidence[0].holds is None:
            decision = "undecided"
            next_step = f"More episodes (max_episodes) may settle it. Or else: {next_step}"
        reasons = (*map(str, evidence), *self._facts, next_step)
        return GateDecision(decision, reasons, None, tuple(evidence), next_step)
