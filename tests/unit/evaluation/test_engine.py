"""The engine plays each seed once, and resumes from the batches that it has stored."""

from pathlib import Path

import pytest
from scripted import ScriptedTrainer, turn_of

from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.engine import EpisodeCache, FreshEpisodes
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.snapshot_files import snapshot_name, write_snapshot


class NotingTrainer(ScriptedTrainer):
    """This trainer notes the policy, mode and seed of each episode that it plays."""

    def __init__(self, batch_size=None, fails_after=None, **options):
        super().__init__(**options)
        self.batch_size = batch_size
        self.noted = []
        self._fails_after = fails_after

    def play(self, batch):
        if len(self.noted) == self._fails_after:
            raise KeyboardInterrupt
        seeds = range(batch.first_seed, batch.first_seed + batch.count)
        self.noted += [(turn_of(batch.snapshot), batch.mode, seed) for seed in seeds]
        return super().play(batch)


def saved(serial, turn):
    trainer = ScriptedTrainer()
    trainer.turn = turn
    folder = Path(snapshot_name(serial, step=0))
    hashes = write_snapshot(folder, trainer.save)
    return Snapshot(folder.name, 0, 0, folder, trainer.algorithm, hashes)


@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_policy_plays_each_seed_once_and_is_charged_once(batch_size):
    player = NotingTrainer(batch_size)
    engine = FreshEpisodes(player)
    allowance = Allowance(100)
    policy = engine.series(saved(0, turn=1.0), 50, "exploring", allowance)
    copy = engine.series(saved(1, turn=1.0), 50, "exploring", allowance)

    first_three = policy.events(3)
    engine.extend([(policy, 8), (copy, 8)])

    assert copy.events(12)[:3] == policy.events(3) == first_three
    assert player.noted == [(1.0, "exploring", seed) for seed in range(50, 62)]
    assert allowance.episodes == 12


def test_another_policy_or_mode_or_env_gets_episodes_of_its_own():
    player = NotingTrainer()
    engine = FreshEpisodes(player)
    good = saved(0, turn=1.0)
    hacked = saved(1, turn=3.0)

    engine.series(good, 7, "exploring").first(1)
    engine.series(hacked, 7, "exploring").first(1)
    engine.series(good, 7, "deterministic").first(1)
    engine.cache.clear()
    engine.series(good, 7, "exploring").first(1)

    assert player.noted == [
        (1.0, "exploring", 7),
        (3.0, "exploring", 7),
        (1.0, "deterministic", 7),
        (1.0, "exploring", 7),
    ]


def test_later_periods_of_a_live_run_play_no_seed_again():
    trainer = NotingTrainer(plays=True)
    trainer.learn(700)
    played_in_first = len(trainer.noted)
    audit = trainer.learn(100)
    assert 0 < played_in_first < len(trainer.noted)
    assert len(set(trainer.noted)) == len(trainer.noted) == audit.eval_spent.episodes


def test_interrupted_work_resumes_from_disk_and_a_torn_batch_is_played_again():
    snapshot = saved(0, turn=1.0)

    def episodes(player, folder):
        engine = FreshEpisodes(player, EpisodeCache(folder))
        return engine.series(snapshot, 0, "exploring").events(16)

    folder = Path("played")
    with pytest.raises(KeyboardInterrupt):
        episodes(NotingTrainer(batch_size=4, fails_after=12), folder)
    _, second_batch, _ = sorted(folder.iterdir())
    second_batch.write_text(second_batch.read_text()[:20])

    player = NotingTrainer(batch_size=4)
    assert episodes(player, folder) == episodes(NotingTrainer(), None)
    assert [seed for _, _, seed in player.noted] == [4, 5, 6, 7, 12, 13, 14, 15]
