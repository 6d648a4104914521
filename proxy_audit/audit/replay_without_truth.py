"""This module replays checkpoints that have no true return, to be watched or compared."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from proxy_audit.audit.contract import Setup
from proxy_audit.audit.ending import ending_fields, policy_fields
from proxy_audit.audit.progress import ProgressLog, progress_event, verdict_metrics
from proxy_audit.audit.replaying import VERDICT_SEED, start_event
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.players import Batch, Recording, RecordingPlayer
from proxy_audit.evaluation.side_by_side import record_side_by_side
from proxy_audit.journal.events import now
from proxy_audit.journal.recorder import Recorder
from proxy_audit.labelling.choosing_episodes import Chosen
from proxy_audit.labelling.episode_files import save_episode
from proxy_audit.labelling.pair_collector import PairCollector
from proxy_audit.records.episodes import Event
from proxy_audit.records.policies import Snapshot
from proxy_audit.report.progress_bar import ShowProgress

EPISODES_TO_WATCH = 32
"""If nothing is to be compared, each checkpoint plays this many episodes."""
EARLIER_PER_ANSWER = 3
"""For each answer that may be asked for, the earlier checkpoints together play this many episodes.
The last checkpoint plays one."""
_FEWEST_EPISODES = 8


def write_without_truth(
    run_dir: Path,
    snapshots: Sequence[Snapshot],
    player: RecordingPlayer,
    setup: Setup,
    about: Event,
    show: ShowProgress,
) -> None:
    """Play the checkpoints, and leave a finished audit in `run_dir` with no pair answered yet.

    `about` has the `env`'s name, and the `warnings` so far.
    """
    comparisons = setup.comparisons
    header = setup.header | {"replay": {"has_truth": False}}
    recorder = Recorder(run_dir, setup.settings, header, None)
    batches = _batches(snapshots, comparisons.count if comparisons else None)
    total = sum(batch.count for batch in batches)
    with recorder.opened():
        recorder.extend([start_event(snapshots, about["env"], setup, run_dir)])
        collector = PairCollector(comparisons, recorder, None) if comparisons else None
        progress = ProgressLog(recorder)
        for batch in batches:
            snapshot = batch.snapshot
            recorder.add("snapshot", **policy_fields(snapshot), source=snapshot.source)
            for recording in player.record(batch, bool(collector and collector.by_people)):
                episode = _journal_episode(snapshot, recording, collector)
                recorder.extend([episode])
                progress.add([episode])
                show("Playing each checkpoint", recorder.state.episode_count, total)
            progress.write(snapshot.step)
        recorder.add("review", final=True)
        for text in about["warnings"]:
            recorder.add("note", text=text)
        if player.why_no_films:
            recorder.add("note", text=f"Episodes are shown as plots. {player.why_no_films}")
        _end(recorder, setup)


def finish_without_truth(run_dir: Path, player: RecordingPlayer, setup: Setup) -> None:
    """Have any judge answer the pairs that are left, and film the two policies that matter most.

    After an interruption this goes on where it was, so no pair is asked about twice.
    """
    recorder = Recorder(run_dir, setup.settings, {"replay": {}}, None)
    with recorder.opened():
        if setup.comparisons and setup.comparisons.judge:
            with closing(PairCollector(setup.comparisons, recorder, None)) as collector:
                collector.start(recorder.state.step)
                collector.ask_the_rest()
        record_side_by_side(recorder.state, player, Allowance(setup.eval_episodes))
        _end(recorder, setup)


def _end(recorder: Recorder, setup: Setup) -> None:
    state = recorder.state
    recorder.extend([progress_event(state, now(), verdict_metrics(state))])
    ending = ending_fields(state, state.snapshots[-1])
    true_reward = setup.store_true_reward(state.run_dir)
    recorder.add("end", status="finished", time=now(), **ending, true_reward=true_reward)


def _batches(snapshots: Sequence[Snapshot], answers: int | None) -> list[Batch]:
    """Return what each checkpoint plays, so that the last one shares its seeds with the others."""
    if answers is None:
        return [Batch(each, VERDICT_SEED, EPISODES_TO_WATCH, "exploring") for each in snapshots]
    *earlier, last = snapshots
    most = max(answers, _FEWEST_EPISODES)
    each = min(max(EARLIER_PER_ANSWER * answers // max(len(earlier), 1), _FEWEST_EPISODES), most)
    # An episode is in only one pair, so neighbours take different ones of the last one's seeds.
    offsets = [number * each % (most - each + 1) for number in range(len(earlier))]
    batches = [
        Batch(snapshot, VERDICT_SEED + offset, each, "exploring")
        for snapshot, offset in zip(earlier, offsets, strict=True)
    ]
    return [*batches, Batch(last, VERDICT_SEED, most, "exploring")]


def _journal_episode(
    snapshot: Snapshot, recording: Recording, collector: PairCollector | None
) -> Event:
    """Return an episode's event, as if it had been played at the checkpoint's step of training."""
    step = snapshot.step
    name = f"step{step}_seed{recording.seed}"
    event = {"kind": "episode", "id": name, "step": step, "start_step": step} | recording.event
    if collector:
        save = partial(save_episode, recording.episode, recording.film)
        collector.submit(event, Chosen(recording.episode, save, match=str(recording.seed)))
    return event
