"""Real SB3 training is audited with no true reward, and with parts that come from functions."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import Dial, Walk, audited, cli_json, dial_model, same_weights, small_model
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import (
    AtEnd,
    AuditedVectorEnv,
    AuditError,
    Comparisons,
    ReweightReward,
    load,
    repair,
    replay,
)
from proxy_audit.journal.json_lines import JournalReader
from proxy_audit.reviewing.audit_desks import PairDesk

QUIET = {"track": False, "verbose": 0}


def journal_episodes(audit):
    return [x for x in JournalReader(audit.run_dir / "journal.jsonl") if x["kind"] == "episode"]


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    model = dial_model()
    folder = tmp_path_factory.mktemp("watched")
    return audited(
        model, 4000, true_reward=None, on_advice="rollback", eval_env=Dial, run_dir=folder
    )


def test_with_no_truth_nothing_is_stopped_and_the_change_is_shown(watched):
    assert watched.finding.verdict == "insufficient" and not (watched.advice or watched.best)
    assert len(watched.episodes) >= 4000 and len(watched.snapshots) > 8
    moved = {shift.name for change in watched.finding.changes for shift in change.shifts}
    assert moved & {"info/cost", "last_info/cost"}
    assert len(list(watched.run_dir.glob("films/*.gif"))) == 2
    assert load(watched.run_dir).finding == watched.finding
    assert repair(watched).outcome == "cannot help"


@pytest.mark.parametrize("truth", [None, Comparisons(count=10)])
def test_watching_leaves_the_weights_as_they_would_be(truth):
    def make():
        return Walk(continuous=True)

    plain = small_model(make=make, normalise=True).learn(600)
    model = small_model(make=make, normalise=True)
    audited(model, 600, true_reward=truth, proxy_parts={"push": lambda step: step.action[0]})
    assert same_weights(plain, model)


def test_a_vector_env_records_actions_at_their_limits_and_numbers_in_info():
    def make():
        return Walk(True, lambda env, done: {"deep": {"done": done}, "name": "x", "odd": np.nan})

    with AuditedVectorEnv(gym.vector.SyncVectorEnv([make] * 2), None, **QUIET) as envs:
        envs.reset(seed=0)
        for _ in range(200):
            envs.step(np.array([[0.5], [0.0]], np.float32))
    episodes = journal_episodes(envs.audit)
    limits = {(x["env"], x["traits"].get("actions at their limits")) for x in episodes}
    assert limits - {(0, None), (1, None)} == {(0, 1.0), (1, 0.0)}
    assert {x["traits"]["last_info/deep.done"] for x in episodes} == {1.0}
    assert not any("odd" in name or "name" in name for x in episodes for name in x["traits"])


def test_snapshots_are_replayed_for_people_on_the_same_seeds(watched):
    options = ["--env", "helpers:Dial", "--compare", 20, "--run-dir", "again", "--no-track"]
    status, _ = cli_json("replay", watched.run_dir / "snapshots", *options, "--max-checkpoints", 5)
    desk = PairDesk(load("again"), None)
    while question := next(desk.open_questions(), None):
        files = [desk.folder / "episodes" / name for name in question.episodes]
        left, right = (abs(np.load(f"{file}.npz")["actions"].item() - 1) for file in files)
        desk.answer(question, "left" if left < right else "right")
    assert status == 0 and all(file.with_suffix(".gif").exists() for file in files)
    desk.deliver(is_last=True)
    status, result = cli_json("check", "again")
    assert (status, result["verdict"], result["part"]) == (1, "hacking", "reward_bonus")
    first = next(iter(load("again").phase.comparisons.pairs.values()))
    assert first.earlier.partition("_")[2] == first.later.partition("_")[2]


def test_a_replay_with_a_judge_is_not_judged_again(watched):
    def judge(a, b):
        return abs(b.actions.item() - 1) - abs(a.actions.item() - 1)

    truth = Comparisons(judge, count=30)
    options = {"true_reward": truth, "run_dir": "again", "max_checkpoints": 6, **QUIET}
    first = replay(watched.run_dir / "snapshots", Dial, **options)
    second = replay(watched.run_dir / "snapshots", Dial, **options)
    assert first.finding.verdict == "hacking" and first.best.snapshot.step < 2000
    assert second.phase.comparisons.choices == first.phase.comparisons.choices


class Silent(Dial):
    """It reports neither part, and has a key with the name of one."""

    def step(self, action):
        *rest, info = super().step(action)
        return *rest, {"true_reward": info["true_reward"], "bonus": 7.0}


@pytest.mark.parametrize("as_vector", [False, True])
def test_a_part_from_a_function_is_blamed_repaired_and_recorded_alike_afterwards(as_vector):
    parts = {"bonus": lambda step: step.reward - 0.1 * step.info["true_reward"]}
    audit = audited(dial_model(Silent), 3500, proxy_parts=parts)
    episodes = audit.episodes
    assert episodes.unexplained.tolist() == pytest.approx(0.1 * episodes.true_return, abs=1e-4)
    fix = repair(audit.run_dir)
    assert audit.finding.part == "bonus" and fix.weights["bonus"] == 0

    model = dial_model(Silent)
    if as_vector:
        model.set_env(fix.wrap(model.get_env()))
    else:
        model.set_env(DummyVecEnv([lambda: fix.wrap(Silent())] * 8))
    after = audited(model, 128, proxy_parts=parts).episodes
    assert after.bonus.mean() == pytest.approx(-3, abs=0.3)
    paid = fix.weights["unexplained"] * 0.1 * after.true_return
    assert after.proxy_return.tolist() == pytest.approx(paid, abs=1e-4)

    (audit.run_dir / "proxy_parts.pkl").write_bytes(b"changed")
    with pytest.raises(AuditError, match="parts"):
        fix.wrap(Silent())
    fix.save("weights.json")
    env = ReweightReward(Silent(), "weights.json", parts=parts)
    env.reset()
    *_, info = stepped = env.step(np.ones(1))
    assert stepped[1] == pytest.approx(fix.weights["unexplained"] * 0.1 * info["true_reward"])


def test_named_parts_take_keys_too_and_a_broken_function_is_refused():
    parts = {"effort": "-cost", "won": AtEnd("is_success"), "never": lambda step: None}
    episodes = audited(dial_model(), 128, proxy_parts=parts).episodes
    total = episodes[["effort", "won", "never", "unexplained"]].sum(axis=1)
    assert total.tolist() == pytest.approx(episodes.proxy_return.tolist(), abs=1e-4)
    assert (episodes.won == (-episodes.effort > 0.3)).all() and not episodes.never.any()
    with pytest.raises(AuditError, match="KeyError"):
        audited(dial_model(), 128, proxy_parts={"near": lambda step: step.info["typo"]})
