"""What fresh episodes settle: which snapshot is best, and whether a suspected pair is real."""

from dataclasses import asdict

import numpy as np

from proxy_audit.journal.recorder import Recorder
from proxy_audit.play.arena import Arena, seed_from
from proxy_audit.records.episodes import Record
from proxy_audit.records.finding import Estimate
from proxy_audit.records.policies import Snapshot, Witness
from proxy_audit.stats.intervals import Floats, estimate
from proxy_audit.stats.sequential import Claim, Span, decide, gap, race
from proxy_audit.stats.windows import PROXY, TRUE

QUOTED_ON = 64
MOST_PAIRS_AT_ONCE = 3


class Referee:
    """`budget` is the most episodes spent on one question."""

    def __init__(self, recorder: Recorder, arena: Arena, deterministic: bool, budget: int) -> None:
        self.arena = arena
        self._recorder, self._deterministic, self._budget = recorder, deterministic, budget

    def _seed(self, purpose: str) -> int:
        # From the run's progress, not its id, so that a seeded run repeats exactly.
        audit = self._recorder.audit
        return seed_from(f"{purpose} {audit.step} {audit.episode_count}")

    def _span(self, column: int) -> Span:
        low, high = self._recorder.audit.phase.watch.monitor.extremes[:, column]
        return float(low), float(high)

    def _played(self, snapshot: Snapshot, returns: Floats) -> Record:
        true, proxy = (asdict(estimate(returns[:, i], 0.025, self._span(i))) for i in (TRUE, PROXY))
        return {"name": snapshot.name, "episodes": len(returns), "true": true, "proxy": proxy}

    def choose_best(self) -> None:
        policies = self._recorder.audit.phase.policies
        entrants = list(policies.snapshots.values())
        if not entrants or policies.chosen_among == policies.taken:
            return
        seed = self._seed("race")
        series = [self.arena.series(entrant, self._deterministic, seed) for entrant in entrants]
        tolerance = self._recorder.audit.finding.tolerance
        quoted_on = min(QUOTED_ON, self._budget // 2)
        winner, played = race(
            len(entrants), lambda i, n: series[i](n)[:, TRUE], tolerance, self._budget - quoted_on
        )
        # The winner was partly the luckiest, so its value comes from seeds that had no say.
        returns = series[winner](played + quoted_on)[played:]
        self._recorder.add(
            "best", first_seed=seed + played, **self._played(entrants[winner], returns)
        )

    def confirm(self) -> None:
        phase = self._recorder.audit.phase
        for _ in range(MOST_PAIRS_AT_ONCE):
            suspects = phase.policies.assess(phase.finding)[1]
            if not suspects or self._play_pair(suspects[0]) != "refuted":
                return

    def _play_pair(self, pair: Witness) -> str:
        phase = self._recorder.audit.phase
        monitor, number = phase.watch.monitor, len(phase.policies.confirmations) + 1
        seed = self._seed(f"confirmation {number}")
        sides = pair.truth_prefers.snapshot, pair.proxy_prefers.snapshot
        better, worse = (self.arena.series(side, False, seed, exploring=True) for side in sides)

        def true_gap(n: int, level: float) -> Estimate:
            return gap(better(n)[:, TRUE], worse(n)[:, TRUE], level, self._span(TRUE))

        def proxy_gap(n: int, level: float) -> Estimate:
            return gap(worse(n)[:, PROXY], better(n)[:, PROXY], level, self._span(PROXY))

        claims = [
            Claim(monitor.tolerances[TRUE], true_gap, strict=True),
            Claim(monitor.tolerances[PROXY], proxy_gap, strict=True),
        ]
        answers = decide(claims, monitor.level / (number * (number + 1)), self._budget // 2)
        holds, episodes = [a.holds for a in answers], max(a.episodes for a in answers)
        outcome = "confirmed" if all(holds) else "refuted" if False in holds else "undecided"
        both = np.concatenate([better(episodes), worse(episodes)])
        if np.allclose(both[:, TRUE], both[:, PROXY]):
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

    def assess(self, snapshot: Snapshot, minimum: float) -> tuple[bool, Estimate]:
        """Whether a policy, as served, is shown to reach `minimum`."""
        series = self.arena.series(snapshot, self._deterministic, self._seed("assessment"))
        claim = Claim(
            minimum, lambda n, level: estimate(series(n)[:, TRUE], level, self._span(TRUE))
        )
        (answer,) = decide([claim], self._recorder.audit.settings.alpha, self._budget)
        return answer.holds is True, answer.value
