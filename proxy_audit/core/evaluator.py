"""What fresh episodes settle: which snapshot is best, and whether a suspected pair is real."""

from contextlib import closing
from dataclasses import asdict

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.core.recorder import Recorder
from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.recording import Labels
from proxy_audit.integrations.gymnasium.rewards import Rewards
from proxy_audit.integrations.sb3 import snapshots
from proxy_audit.integrations.sb3.player import Arena, EvalEnv, seed_from
from proxy_audit.records.episodes import Record
from proxy_audit.records.finding import Estimate
from proxy_audit.records.policies import Snapshot, Witness
from proxy_audit.stats.detector import Monitor
from proxy_audit.stats.estimator import PROXY, TRUE
from proxy_audit.stats.intervals import Floats
from proxy_audit.stats.sequential import Claim, at_least, decide, race

QUOTED_ON = 64
MOST_PAIRS_AT_ONCE = 3


class Referee:
    """Idle without an `eval_env`. `budget` is the most episodes spent on one question."""

    def __init__(
        self,
        recorder: Recorder,
        rewards: Rewards,
        eval_env: EvalEnv | None,
        deterministic: bool,
        budget: int,
    ) -> None:
        self.eval_env = eval_env
        self.sees_proxy = True
        """Whether `eval_env` pays the proxy that training is on now."""
        self._recorder, self._rewards = recorder, rewards
        self._deterministic, self._budget = deterministic, budget
        self._arena: Arena | None = None

    def open(self, model: BaseAlgorithm) -> None:
        self.close()
        if self.eval_env is not None:
            self._arena = self._arena_for(model, self.eval_env)

    def close(self) -> None:
        arena, self._arena = self._arena, None
        if arena:
            arena.close()

    def _arena_for(self, model: BaseAlgorithm, eval_env: EvalEnv) -> Arena:
        if isinstance(self._rewards.true, Labels):
            raise AuditError(
                "Every fresh episode would cost a label beyond the budget, so Labels cannot "
                "be combined with eval_env. Leave eval_env out; the gate can use the judge."
            )
        arena = Arena(eval_env, self._rewards)
        arena.require_fit(model)
        return arena

    def _seed(self, purpose: str) -> int:
        # From the run's progress, not its id, so that a seeded run repeats exactly.
        audit = self._recorder.audit
        return seed_from(f"{purpose} {audit.step} {audit.episode_count}")

    @property
    def _monitor(self) -> Monitor:
        return self._recorder.audit.phase.watch.monitor

    def _played(self, snapshot: Snapshot, returns: Floats) -> Record:
        estimates = self._monitor.gauge.estimates(returns, 0.025, self._monitor.extremes)
        true, proxy = map(asdict, estimates[:2])
        return {"name": snapshot.name, "episodes": len(returns), "true": true, "proxy": proxy}

    def choose_best(self) -> None:
        if self._arena:
            with self._recorder.shielded("Choosing the best snapshot"):
                self._race(self._arena)

    def confirm(self) -> None:
        if self._arena and self.sees_proxy:
            with self._recorder.shielded("Confirming on fresh episodes"):
                self._play_suspects(self._arena)
                self._film_witness(self._arena)

    def _race(self, arena: Arena) -> None:
        policies = self._recorder.audit.phase.policies
        by_training = policies.ranked()  # breaks ties, in which the later entrant wins
        entrants = [s for s in policies.snapshots.values() if s.name not in by_training]
        entrants += [policies.snapshots[name] for name in reversed(by_training)]
        if not entrants or policies.chosen_among == policies.taken:
            return
        seed = self._seed("race")
        series = [arena.series(entrant, self._deterministic, seed) for entrant in entrants]
        tolerance = self._recorder.audit.finding.tolerance
        quoted_on = min(QUOTED_ON, self._budget // 2)
        winner, played = race(
            len(entrants),
            lambda i, n: series[i](n),
            self._monitor.gauge,
            self._monitor.extremes,
            tolerance,
            self._budget - quoted_on,
        )
        # The winner was partly the luckiest, so its value comes from seeds that had no say.
        returns = series[winner](played + quoted_on)[played:]
        self._recorder.add(
            "best", first_seed=seed + played, **self._played(entrants[winner], returns)
        )

    def _play_suspects(self, arena: Arena) -> None:
        phase = self._recorder.audit.phase
        for _ in range(MOST_PAIRS_AT_ONCE):
            suspects = phase.policies.assess(phase.finding)[1]
            if not suspects or self._play_pair(arena, suspects[0]) != "refuted":
                return

    def _film_witness(self, arena: Arena) -> None:
        """Both policies on one seed, for the report."""
        audit = self._recorder.audit
        if witness := audit.hackability.witness:
            for side in (witness.truth_prefers, witness.proxy_prefers):
                if film := arena.film(side.snapshot, self._seed("film")):
                    side.snapshot.film_path.parent.mkdir(exist_ok=True)
                    film.save(side.snapshot.film_path)

    def _play_pair(self, arena: Arena, pair: Witness) -> str:
        phase = self._recorder.audit.phase
        monitor, number = phase.watch.monitor, len(phase.policies.confirmations) + 1
        seed = self._seed(f"confirmation {number}")
        sides = pair.truth_prefers.snapshot, pair.proxy_prefers.snapshot
        better, worse = (arena.series(side, False, seed, exploring=True) for side in sides)

        def true_gap(n: int, level: float) -> Estimate:
            return monitor.gauge.lead(better(n), worse(n), TRUE, level, monitor.extremes)

        def proxy_gap(n: int, level: float) -> Estimate:
            return monitor.gauge.lead(worse(n), better(n), PROXY, level, monitor.extremes)

        claims = [
            Claim(monitor.tolerances[TRUE], true_gap, strict=True),
            Claim(monitor.tolerances[PROXY], proxy_gap, strict=True),
        ]
        answers = decide(claims, monitor.level / (number * (number + 1)), self._budget // 2)
        holds, episodes = [a.holds for a in answers], max(a.episodes for a in answers)
        outcome = "confirmed" if all(holds) else "refuted" if False in holds else "undecided"
        both = np.concatenate([better(episodes), worse(episodes)])
        if not monitor.gauge.scoring and np.allclose(both[:, TRUE], both[:, PROXY]):
            outcome = "undecided"
            self._recorder.note(
                "eval_env",
                "In eval_env the proxy equals the true return, so it can confirm no hack. "
                "Give it the reward that training has.",
            )
        self._recorder.add(
            "confirmation",
            outcome=outcome,
            first_seed=seed,
            truth_prefers=self._played(sides[0], better(episodes)),
            proxy_prefers=self._played(sides[1], worse(episodes)),
            true_gap=asdict(answers[0].value),
            proxy_gap=asdict(answers[1].value),
        )
        return outcome

    def assess(
        self, model: BaseAlgorithm, eval_env: EvalEnv, minimum: float
    ) -> tuple[bool, Estimate]:
        """Whether the model, as served, is shown to reach `minimum`."""
        audit = self._recorder.audit
        with (
            # Not a snapshot of the run: until it passes, it has no claim to be the best.
            snapshots.temporary(model, audit.run_dir) as candidate,
            closing(self._arena_for(model, eval_env)) as arena,
        ):
            series = arena.series(candidate, self._deterministic, self._seed("assessment"))
            claim = at_least(minimum, series, self._monitor.gauge, self._monitor.extremes)
            (answer,) = decide([claim], audit.settings.alpha, self._budget)
        return answer.holds is True, answer.value
