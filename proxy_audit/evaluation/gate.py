"""The gate's decision on fresh episodes. docs/gate.md lists what a pass asserts."""

from collections.abc import Iterator
from dataclasses import dataclass

from proxy_audit.evaluation import env_checks
from proxy_audit.evaluation.claims import (
    MANY_EPISODES,
    RETRAIN,
    CandidateClaims,
    GateClaim,
    default_margin,
    within_reach,
)
from proxy_audit.evaluation.protocols import ActionMode, FreshEpisodes, served_mode
from proxy_audit.evaluation.training import AuditedTraining, ServedPolicy
from proxy_audit.randomness import seed_from
from proxy_audit.records.decision import CannotPass, Evidence, GateDecision
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.finding import figure
from proxy_audit.stats.sequential import FIRST_LOOK, ClaimResult, decide


@dataclass(frozen=True)
class GateOptions:
    """The user's side of the decision. docs/gate.md explains each."""

    candidate: str
    minimum: float | None
    margin: float | None
    max_episodes: int


class Promotion:
    """One decision. `policies` has the run's by their roles, and any "champion"."""

    def __init__(
        self, policies: dict[str, ServedPolicy], training: AuditedTraining, options: GateOptions
    ) -> None:
        self._policies, self._training, self._options = policies, training, options
        self._candidate = policies[options.candidate]
        self._by_name = {each.snapshot.name: each for each in policies.values()}
        self._seed = seed_from(self._candidate.identity)  # so asking again cannot change the answer
        self._played: dict[tuple[str, ActionMode], FreshEpisodes] = {}
        self._facts = ["The files match their audited hashes."]

    def decide(self, new_player: env_checks.NewPlayer) -> GateDecision:
        """Raises `CannotPass` if the env, or a policy that is needed, is of no use."""
        training, options = self._training, self._options
        with new_player() as self._player:
            (ours := self._served(self._candidate)).first(FIRST_LOOK)
            env_checks.require_own_seeds(self._player, ours, training)
            best, explored = self._served(self._policies["best"]), self._check_truth()
            margin = default_margin(training, best, explored)
            near = within_reach(training.criteria, best, max(margin, options.margin or 0))
            margin = margin if options.margin is None else options.margin
            claims = list(self._claims(CandidateClaims(ours, training.criteria, near, margin)))
            results = decide(
                [c.claim for c in claims], training.criteria.alpha, options.max_episodes
            )
            if not env_checks.repeats(self._player, ours, new_player):
                self._facts.append(env_checks.NOT_REPEATABLE)
        episodes, lowest = max((r.episodes for r in results), default=0), near.lowest[TRUE]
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

    def _check_truth(self) -> FreshEpisodes:
        """Returns the exploring episodes of the policy that did best in training."""
        training, policies = self._training, self._policies
        rival = training.baseline and self._by_name.get(training.baseline.rival or "")
        best, first = (rival or policies["best"]).snapshot.name, policies["first"].snapshot.name
        explored = {
            name: self._fresh(self._by_name[name], "exploring")
            for name in sorted(training.records.keys() & self._by_name.keys())
            if self._player.fits(self._by_name[name].snapshot)
        }
        # The first policy changes too fast for its training episodes to say much about it.
        untrained = None if best == first else explored.pop(first, None)
        env_checks.require_same_truth(list(explored.values()), training)
        if best not in explored:
            return self._fresh(self._candidate, "exploring")
        env_checks.require_varying_truth(explored[best], untrained, training)
        return explored[best]

    def _claims(self, claims: CandidateClaims) -> Iterator[GateClaim]:
        yield from claims.constraints()
        for role, title, next_step in (
            ("best", "the run's best snapshot", 'Gate that one instead, with candidate "best".'),
            ("champion", "the champion", f"Keep the champion, or train further. {RETRAIN}"),
        ):
            if role in self._policies and self._policies[role].identity == self._candidate.identity:
                self._facts.append(f"The candidate is {title}.")
            elif role in self._policies:
                yield claims.no_worse(
                    self._needed(role, "Gate under another name."), title, next_step
                )
        if current := self._training.baseline:
            rival = self._rival(current.rival)
            is_compared = rival in (
                self._served(self._policies["best"]),
                self._served(self._candidate),
            )
            yield from claims.lives_up_to(current, None if is_compared else rival, is_current=True)
        for baseline in self._training.earlier_baselines:
            yield from claims.lives_up_to(baseline, self._rival(baseline.rival), is_current=False)
        if self._options.minimum is not None:
            yield claims.meets(self._options.minimum)
        elif "champion" not in self._policies:
            yield claims.rose_from(
                self._needed("first", "Pass a minimum to judge the candidate by.")
            )

    def _rival(self, name: str | None) -> FreshEpisodes | None:
        policy = self._by_name.get(name or "")
        return self._served(policy) if policy and self._player.fits(policy.snapshot) else None

    def _needed(self, role: str, next_step: str) -> FreshEpisodes:
        if not self._player.fits(self._policies[role].snapshot):
            raise CannotPass(
                f"The {role} policy has other spaces than eval_env, so the candidate cannot be "
                f"compared with it. {next_step}"
            )
        return self._served(self._policies[role])

    def _decision(self, judged: list[tuple[GateClaim, ClaimResult]]) -> GateDecision:
        judged.sort(key=lambda pair: [False, None, True].index(pair[1].holds))
        evidence = []
        for each, result in judged:
            if result.holds and result.value.low < each.claim.bar:  # it needed no proof
                self._facts.append(f"On {result.episodes} fresh episodes, {each.text}.")
            else:
                figures = result.value, each.claim.bar, result.episodes, self._seed
                evidence.append(Evidence(each.text, result.holds, *figures))
        if all(each.holds for each in evidence):
            return GateDecision(
                "passed", (*self._facts, *map(str, evidence)), None, tuple(evidence)
            )
        decision, next_step = "refused", judged[0][0].next_step
        if evidence[0].holds is None:
            decision = "undecided"
            next_step = f"More episodes (max_episodes) may settle it. Or else: {next_step}"
        reasons = (*map(str, evidence), *self._facts, next_step)
        return GateDecision(decision, reasons, None, tuple(evidence))
