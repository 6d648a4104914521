"""This module makes a replay, which audits a finished run by playing its saved checkpoints."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from proxy_audit.audit.contract import Setup
from proxy_audit.audit.ending import ending_fields, policy_fields
from proxy_audit.audit.progress import ProgressLog
from proxy_audit.audit.publishing import Publisher
from proxy_audit.audit.starting import terms_of
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.engine import EpisodeCache, FreshEpisodes, Series
from proxy_audit.evaluation.players import Batch, PolicyPlayer, served_mode
from proxy_audit.evaluation.questions import confirm_suspects
from proxy_audit.evaluation.race import Reputations, find_best
from proxy_audit.evaluation.side_by_side import record_side_by_side
from proxy_audit.journal.events import now
from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.state import AuditState
from proxy_audit.randomness import seed_from
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import TRUE, Episodes, Event
from proxy_audit.records.policies import Snapshot
from proxy_audit.report.progress_bar import ShowProgress
from proxy_audit.stats.checkpoints import LOOKS, CheckpointComparison
from proxy_audit.stats.intervals import DISPLAY_LEVEL

BATCH_SIZE = LOOKS[0]
"""A replay plays a checkpoint's episodes, and stores them, in batches of this many."""
VERDICT_SEED = seed_from("verdict")
RACE_SEED = seed_from("best")
SCORE_SEED = seed_from("score")


def first_batch(snapshot: Snapshot) -> Batch:
    """Return the request for a checkpoint's first episodes, played with training's exploration."""
    return Batch(snapshot, VERDICT_SEED, BATCH_SIZE, "exploring")


def start_event(
    snapshots: Sequence[Snapshot], env_name: str | None, setup: Setup, run_dir: Path
) -> Event:
    """Return the event with which the training of these checkpoints would have begun."""
    first = snapshots[0]
    return {
        "kind": "start",
        "step": first.step,
        "time": now(),
        "budget": snapshots[-1].step - first.step,
        "envs": 0,
        "reset": True,
        "env": env_name,
        "algorithm": f"{first.algorithm.rpartition(':')[2]} replay",
        **terms_of(setup, run_dir),
    }


def is_of_another_env(
    episodes: list[Event], ours: list[Event], play_again: Callable[[], list[Event]]
) -> bool:
    """Return whether `episodes` were played in a different env from the episodes in `ours`.

    Both lists were played on the same seeds, so one env should give them equal returns. But an env
    may be random beyond its seed. Unequal returns therefore count only if `play_again`, which plays
    those seeds in our env once more, reproduces `ours`.
    """

    def agree(one: list[Event], other: list[Event]) -> bool:
        first = Episodes.from_events(one).returns
        second = Episodes.from_events(other).returns
        return first.shape == second.shape and np.allclose(first, second, rtol=1e-4)

    return not agree(episodes, ours) and agree(ours, play_again())


class Replay:
    """A `Replay` plays a run's checkpoints, and writes an audit as if it had watched the run.

    Args:
        snapshots: The checkpoints, in the order of their steps.
        untrained: A network that never learned, which stands in for the start of the run.
        player: What plays the episodes, in batches of `BATCH_SIZE`.
        cache: The episodes that an earlier, interrupted replay has played already.
        setup: The user's settings.
        show: A function that shows the user how far each job is.
    """

    def __init__(
        self,
        snapshots: Sequence[Snapshot],
        untrained: Snapshot | None,
        player: PolicyPlayer,
        cache: EpisodeCache,
        setup: Setup,
        show: ShowProgress,
    ) -> None:
        self._snapshots = snapshots
        self._untrained = untrained
        self._player = player
        self._cache = cache
        self._setup = setup
        self._show = show
        self._served = served_mode(setup.deterministic)

    def write(self, run_dir: Path, env_name: str | None, warnings: Sequence[str]) -> None:
        """Play the checkpoints, and leave a finished audit of them in `run_dir`."""
        untrained_returns = self._play_each_once()
        counts, outclassed = self._play_until_settled(untrained_returns)
        header = self._setup.header | {"replay": {"untrained": untrained_returns.tolist()}}
        recorder = Recorder(run_dir, self._setup.settings, header, None)
        with recorder.opened():
            progress = self._record(recorder, counts, env_name)
            for text in warnings:
                recorder.add("note", text=text)
            recorder.extend([self._best(recorder.state, outclassed)])
            most = self._setup.eval_episodes
            engine = self._engine("Confirming the pair of policies")
            confirm_suspects(recorder, engine, Allowance(most), most)
            record_side_by_side(recorder.state, self._player, Allowance(most))
            progress.write(self._snapshots[-1].step, final=True)
            recorder.add("end", status="finished", time=now(), **self._ending(recorder.state))

    def _engine(self, job: str) -> FreshEpisodes:
        """Return a supplier of evaluation episodes, whose progress bar has the title `job`."""
        return FreshEpisodes(self._player, self._cache, partial(self._show, job))

    def _exploring(self, snapshots: Sequence[Snapshot], job: str) -> list[Series]:
        """Return a series of episodes for each checkpoint, played with training's exploration.

        The verdict rests on these episodes. `job` is the title of the progress bar.
        """
        engine = self._engine(job)
        return [engine.series(each, VERDICT_SEED, "exploring") for each in snapshots]

    def _play_each_once(self) -> Floats:
        """Play one batch of episodes with each checkpoint, and with the untrained network if any.

        Return the untrained network's returns, or an empty array if there is no such network.
        """
        policies = [*self._snapshots, self._untrained] if self._untrained else self._snapshots
        series = self._exploring(policies, "Playing each checkpoint")
        series[0].engine.extend((each, BATCH_SIZE) for each in series)
        return series[-1].first(BATCH_SIZE) if self._untrained else np.empty((0, 0))

    def _play_until_settled(self, untrained_returns: Floats) -> tuple[list[int], set[str]]:
        """Play more episodes until the verdict is settled or the budget is spent.

        Returns:
            The number of episodes to use from each checkpoint, and the names of the checkpoints
            that come after the best one and are clearly worse.
        """
        if len(self._snapshots) == 1:  # There is no verdict to settle, but the gate needs a sample.
            return [4 * BATCH_SIZE], set()
        series = self._exploring(self._snapshots, "Playing those that leave the verdict open")
        counts = [BATCH_SIZE] * len(series)
        spent = 0
        while True:
            played = [Episodes.from_events(x) for x in map(_journal_episodes, series, counts)]
            comparison = CheckpointComparison(played, untrained_returns, self._setup.settings)
            wanted = comparison.episodes_wanted()
            spent += sum(count - counts[index] for index, count in wanted.items())
            if not wanted or spent > self._setup.eval_episodes:
                return counts, {self._snapshots[index].name for index in comparison.outclassed()}
            counts = [wanted.get(index, count) for index, count in enumerate(counts)]
            series[0].engine.extend(zip(series, counts, strict=True))

    def _record(
        self, recorder: Recorder, counts: Sequence[int], env_name: str | None
    ) -> ProgressLog:
        """Write each checkpoint and its episodes to the journal, as a live run would have."""
        last = self._snapshots[-1]
        recorder.extend(
            [start_event(self._snapshots, env_name, self._setup, recorder.state.run_dir)]
        )
        progress = ProgressLog(recorder)
        all_series = self._exploring(self._snapshots, "Playing each checkpoint")
        for series, count in zip(all_series, counts, strict=True):
            snapshot = series.snapshot
            episodes = _journal_episodes(series, count)
            recorder.add("snapshot", **policy_fields(snapshot), source=snapshot.source)
            recorder.extend(episodes)
            progress.add(episodes)
            if snapshot is not last:
                progress.write(snapshot.step)
        recorder.add("review", final=True)
        return progress

    def _best(self, state: AuditState, outclassed: set[str]) -> Event:
        """Find the checkpoint with the highest true return, and return it as a `best` event.

        The checkpoints compete by acting as they would when deployed. `outclassed` names those that
        were clearly worse in the earlier episodes, which had exploration noise. They are left out,
        unless one of them scored higher in those episodes than the winner does now. The contest is
        then repeated with all checkpoints.
        """
        scores = list(state.policies.scores.values())
        hopeful = [each.snapshot for each in scores if each.snapshot.name not in outclassed]
        best = self._race(hopeful, state)
        # A policy can act far worse when served than while exploring. Then all get their chance.
        left_out = [each for each in scores if each.snapshot.name in outclassed]
        if any(each.true.mean > best["true"]["mean"] for each in left_out):
            best = self._race([each.snapshot for each in scores], state)
        return best

    def _race(self, snapshots: Sequence[Snapshot], state: AuditState) -> Event:
        engine = self._engine("Choosing the best checkpoint")
        allowance = Allowance(self._setup.eval_episodes + BATCH_SIZE * len(snapshots))
        entrants = [engine.series(each, RACE_SEED, self._served, allowance) for each in snapshots]
        reputations = Reputations.of(state.policies)
        return find_best(entrants, SCORE_SEED, state.criteria, allowance, reputations=reputations)

    def _ending(self, state: AuditState) -> Event:
        """Return the fields of the `end` event, which name the policies for the promotion gate."""
        engine = self._engine("Comparing with an untrained network")

        def served(snapshot: Snapshot) -> float:
            returns = engine.series(snapshot, RACE_SEED, self._served).first(BATCH_SIZE)
            return state.criteria.estimates(returns, DISPLAY_LEVEL)[TRUE].mean

        ending = ending_fields(state, state.snapshots[-1])
        ending["true_reward"] = self._setup.store_true_reward(state.run_dir)
        # One checkpoint says nothing of a hack, so beating an untrained network is not enough.
        untrained = self._untrained if len(self._snapshots) > 1 else None
        if untrained and served(untrained) < served(self._snapshots[0]):
            ending["policies"]["untrained"] = policy_fields(untrained)
        return ending


def _journal_episodes(series: Series, count: int) -> list[Event]:
    """Return the first `count` episodes of a checkpoint's series as events for the journal.

    Each episode is recorded as if it had started and ended at the checkpoint's training step.
    """
    step = series.snapshot.step
    return [
        {"kind": "episode", "id": f"step{step}_seed{seed}", "step": step, "start_step": step} | each
        for seed, each in enumerate(series.events(count), series.first_seed)
    ]


def publish(run_dir: Path, setup: Setup, say: Callable[[object], None]) -> None:
    """Write a finished replay's report, and send the replay to MLflow."""
    recorder = Recorder(run_dir, setup.settings, {"replay": {}}, None)
    publisher = Publisher(recorder, setup.track, setup.tracking_uri, say)
    with recorder.opened():
        publisher.start()
    publisher.finish()
