"""An audit of saved checkpoints, whose episodes are played now and not taken from training."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from proxy_audit.audit.contract import AdapterOptions
from proxy_audit.audit.ending import outcome, policy_fields
from proxy_audit.audit.progress import ProgressLog
from proxy_audit.audit.publishing import Publisher
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.batches import BATCH_SIZE, Batch, BatchPlayer, batches
from proxy_audit.evaluation.budget import EvalBudget
from proxy_audit.evaluation.evaluator import Evaluator
from proxy_audit.evaluation.players import FreshEpisodes, served_mode
from proxy_audit.evaluation.questions import SCORED_ON, best_event
from proxy_audit.journal.events import now
from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.state import AuditState
from proxy_audit.randomness import seed_from
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import TRUE, Episodes, Event
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.settings import Settings
from proxy_audit.stats.checkpoints import CheckpointComparison
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.sequential import successive_halving

VERDICT_SEED = seed_from("verdict")
BEST_SEED = seed_from("best")


def first_batch(snapshot: Snapshot) -> Batch:
    """The verdict is on the policy as it explores, because that is what training optimised."""
    return Batch(snapshot, VERDICT_SEED, "exploring")


@dataclass(frozen=True)
class Replay:
    """`untrained` is a network that never learned. It stands in for the start of the run."""

    snapshots: Sequence[Snapshot]
    untrained: Snapshot | None
    player: BatchPlayer
    settings: Settings
    adapter: AdapterOptions
    env_name: str | None = None

    def write(self, run_dir: Path, warnings: Sequence[str]) -> None:
        """Plays what is needed, and leaves a finished audit."""
        self.player.job = "Playing each checkpoint"
        self.player.prepare(map(first_batch, filter(None, [*self.snapshots, self.untrained])))
        start = np.empty((0, 0))
        if self.untrained:
            start = Episodes.from_events(self._episodes(self.untrained, BATCH_SIZE)).returns
        counts, outclassed = self._play_until_settled(start)
        about = self.adapter.about | {"replay": {"untrained": start.tolist()}}
        recorder = Recorder(run_dir, self.settings, about, None)
        with recorder.opened():
            progress = self._record(recorder, counts)
            for text in warnings:
                recorder.add("note", text=text)
            self._choose_best(recorder, [self.snapshots[index] for index in outclassed])
            self.player.job = "Confirming the pair of policies"
            budget = EvalBudget(recorder, None, self.adapter.eval_episodes)
            evaluator = _ReplayEvaluator(recorder, "exploring", budget)
            evaluator.player = self.player
            evaluator.confirm_hackability(is_routine=False)
            evaluator.record_side_by_side()
            progress.write(self.snapshots[-1].step, final=True)
            recorder.add("end", status="finished", time=now(), **self._ending(recorder.state))

    def _episodes(self, snapshot: Snapshot, count: int) -> list[Event]:
        when = {"kind": "episode", "step": snapshot.step, "start_step": snapshot.step}
        played = enumerate(self.player.events(snapshot, VERDICT_SEED, count, "exploring"))
        return [when | {"id": f"step{snapshot.step}_seed{VERDICT_SEED + n}"} | x for n, x in played]

    def _play_until_settled(self, start: Floats) -> tuple[list[int], set[int]]:
        """Returns how many episodes each checkpoint has played, and those that cannot be best."""
        self.player.job = "Playing those that leave the verdict open"
        counts = [BATCH_SIZE] * len(self.snapshots)
        spent = 0
        if len(counts) == 1:  # there is no verdict to settle, but the gate needs a fair sample
            return [4 * BATCH_SIZE], set()
        while True:
            played = [Episodes.from_events(x) for x in map(self._episodes, self.snapshots, counts)]
            comparison = CheckpointComparison(played, start, self.settings)
            wanted = comparison.episodes_wanted()
            spent += sum(count - counts[index] for index, count in wanted.items())
            if not wanted or spent > self.adapter.eval_episodes:
                return counts, comparison.outclassed()
            counts = [wanted.get(index, count) for index, count in enumerate(counts)]
            self.player.prepare(
                batch
                for index, count in wanted.items()
                for batch in batches(self.snapshots[index], VERDICT_SEED, count, "exploring")
            )

    def _record(self, recorder: Recorder, counts: Sequence[int]) -> ProgressLog:
        first = self.snapshots[0]
        last = self.snapshots[-1]
        progress = ProgressLog(recorder)
        budget = last.step - first.step
        about = {"budget": budget, "envs": 0, "reset": True, "env": self.env_name}
        about["algorithm"] = f"{first.algorithm.rpartition(':')[2]} replay"
        recorder.add("start", step=first.step, time=now(), **about)
        for snapshot, count in zip(self.snapshots, counts, strict=True):
            recorder.add("snapshot", **policy_fields(snapshot), source=snapshot.source)
            recorder.extend(episodes := self._episodes(snapshot, count))
            progress.add(episodes)
            if snapshot is not last:
                progress.write(snapshot.step)
        recorder.add("review", final=True)
        return progress

    def _choose_best(self, recorder: Recorder, outclassed: Sequence[Snapshot]) -> None:
        self.player.job = "Choosing the best checkpoint"
        state = recorder.state
        # A tie goes to the later entrant, so the best so far comes last.
        scores = list(state.policies.scores.values())[::-1]
        names = {x.name for x in outclassed}
        best = self._race(
            [x.snapshot for x in scores if x.snapshot.name not in names], state.criteria
        )
        # A policy can act far worse when served than while exploring. Then all get their chance.
        if any(x.true.mean > best["true"]["mean"] for x in scores if x.snapshot.name in names):
            best = self._race([x.snapshot for x in scores], state.criteria)
        recorder.extend([best])

    def _race(self, entrants: Sequence[Snapshot], criteria: ComparisonCriteria) -> Event:
        mode = served_mode(self.adapter.deterministic)

        def prepare(alive: Sequence[int], count: int) -> None:
            self.player.prepare(
                x for i in alive for x in batches(entrants[i], BEST_SEED, count, mode)
            )

        fresh = [FreshEpisodes(self.player, each, BEST_SEED, mode) for each in entrants]
        budget = self.adapter.eval_episodes + BATCH_SIZE * len(entrants)
        scored_on = min(SCORED_ON, budget // 2)
        winner, played = successive_halving(
            [each.first for each in fresh],
            criteria,
            lambda spent: budget - scored_on - spent,
            prepare,
        )
        return best_event(fresh[winner], played, played + scored_on, criteria)

    def _ending(self, state: AuditState) -> Event:
        def served(snapshot: Snapshot) -> float:
            mode = served_mode(self.adapter.deterministic)
            returns = self.player.play(snapshot, BEST_SEED, BATCH_SIZE, mode).returns
            return state.criteria.estimates(returns, 0.025)[TRUE].mean

        ending = outcome(state, state.snapshots[-1])
        first = self.snapshots[0]
        # One checkpoint says nothing of a hack, so beating an untrained network is not enough.
        if self.untrained and len(self.snapshots) > 1 and served(self.untrained) < served(first):
            ending["policies"]["untrained"] = policy_fields(self.untrained)
        return ending | {"true_reward": self.adapter.store_true_reward(state.run_dir)}


class _ReplayEvaluator(Evaluator):
    @contextmanager
    def _playing_for(self, job: str, allowance: Allowance) -> Iterator[None]:
        """With no training to protect, a failure is raised, and there is no spending to report."""
        yield


def publish(
    run_dir: Path, settings: Settings, track: bool, uri: str | None, say: Callable[[object], None]
) -> None:
    """Writes a finished replay's report, and sends it to MLflow."""
    recorder = Recorder(run_dir, settings, {"replay": {}}, None)
    publisher = Publisher(recorder, track, uri, say)
    with recorder.opened():
        publisher.start()
    publisher.finish()
