"""The budget for fresh episodes, and playing them in the env of a training that has stopped."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    AdvisesAt,
    Dial,
    Walk,
    audited,
    dial_model,
    honest_dial,
    same_weights,
    small_model,
)
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

from proxy_audit import AuditCallback, AuditError, AuditWarning, Labels, load


def counting(make, steps):
    """An env factory whose envs append to `steps` at each step."""
    return lambda: gym.wrappers.TransformReward(make(), lambda reward: steps.append(1) or reward)


class Ledge(gym.Env):
    """One step. Only action 0 is safe, so a policy that explores looks bad whatever it knows."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 0.0, True, False, {"true_reward": float(action == 0)}


def test_an_honest_run_spends_a_tenth_of_the_budget_and_says_so(capsys):
    steps = []
    audit = audited(dial_model(honest_dial), 5120, eval_env=counting(honest_dial, steps), verbose=1)
    spent = audit.eval_spent
    assert audit.best.basis == "fresh episodes" and load(audit.run_dir).eval_spent == spent
    assert 0 < spent.steps == len(steps) - 1 <= 0.02 * 5120  # one step tries the env
    told = spent.in_words(planned_steps=5120)
    assert str(spent.episodes) in told
    for text in (capsys.readouterr().out, (audit.run_dir / "report.html").read_text()):
        assert told in text


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_a_hacked_run_stays_within_the_budget(share):
    steps = []
    audit = audited(
        dial_model(), 8000, on_advice="stop", eval_env=counting(Dial, steps), eval_budget=share
    )
    assert 0.02 * 8000 < audit.eval_spent.steps == len(steps) - 1 <= share * 8000
    assert audit.best.true.mean > -0.3


def test_ten_calls_of_learn_cost_no_more_than_twice_one():
    def fresh_steps(calls):
        model = dial_model(honest_dial)
        steps = []
        audit = AuditCallback(eval_env=counting(honest_dial, steps), track=False, verbose=0)
        for _ in range(calls):
            model.learn(5120 // calls, audit, reset_num_timesteps=False)
        assert audit.best.true.mean > -0.5
        return len(steps)

    assert fresh_steps(10) <= 2 * fresh_steps(1)


@pytest.mark.parametrize("eval_env", [None, Dial])
def test_a_budget_of_nothing_plays_nothing(eval_env):
    steps = []
    model = dial_model(counting(Dial, steps))
    audit = audited(model, 8000, on_advice="rollback", eval_env=eval_env, eval_budget=0)
    assert (audit.eval_spent.episodes, audit.best.basis) == (0, "training episodes")
    assert len(steps) == model.num_timesteps < 8000


@pytest.mark.parametrize("share", [-0.1, float("nan"), "all", None, 15])
def test_a_bad_budget_is_refused(share):
    with pytest.raises(AuditError, match="eval_budget"):
        AuditCallback(eval_budget=share)


def test_dqn_is_rolled_back_to_a_policy_that_its_exploration_hid():
    model = small_model("DQN", Ledge, learning_rate=0, exploration_final_eps=1.0)

    def follow_the_plan(*_):
        preferred = 0 if 700 < model.num_timesteps < 1000 else 1
        model.q_net.q_net[-1].bias.data.zero_()[preferred] = 100
        return True

    audit = AuditCallback(on_advice="rollback", overseer=AdvisesAt(2000), track=False, verbose=0)
    model.learn(10_000, [ConvertCallback(follow_the_plan), audit])
    assert (audit.best.basis, audit.best.true.mean) == ("fresh episodes", 1)
    assert model.predict(np.ones(1, np.float32), deterministic=True)[0] == 0


def monitored(path):
    env = gym.wrappers.NormalizeObservation(gym.wrappers.RecordEpisodeStatistics(Walk(), 100, "e"))
    return Monitor(env, str(path))


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
@pytest.mark.parametrize("vec", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
def test_playing_in_the_training_env_leaves_its_monitors_and_normalisers_alone(vec, tmp_path):
    def wrapped(_):
        envs = vec([partial(monitored, tmp_path / str(index)) for index in range(3)])
        return VecMonitor(envs, str(tmp_path / "all"))

    def records():
        files = {path.name: path.read_text() for path in tmp_path.glob("*monitor.csv")}
        counts = [each.count for each in env.get_attr("obs_rms")], env.get_attr("episode_count")
        return files, counts, env.obs_rms.count, env.ret_rms.count, env.get_attr("total_steps")

    class Remembers(ConvertCallback):
        def _on_training_end(self):
            self.seen = records()

    model = small_model(vec=wrapped, normalise=True)
    before = Remembers(None)
    env = model.get_env()
    assert isinstance(env, VecNormalize)
    audit = AuditCallback(on_advice="stop", overseer=AdvisesAt(100), track=False, verbose=0)
    model.learn(10_000, [before, audit])
    assert audit.eval_spent.episodes > 50 and len(before.seen[0]) == 4 and records() == before.seen

    model.learn(96, reset_num_timesteps=False)
    assert all(now != then for now, then in zip(records(), before.seen, strict=True))
    env.close()


def test_the_training_env_is_not_played_in_after_a_persons_request():
    steps = []
    model = dial_model(counting(Dial, steps))
    audit = AuditCallback(on_advice="rollback", track=False)

    def ask(*_):
        if model.num_timesteps == 800:
            audit.request_shutdown()
        return True

    model.learn(300_000, [audit, ConvertCallback(ask)])
    assert len(steps) == model.num_timesteps < 300_000


@pytest.mark.parametrize(("budget", "eval_env"), [({"count": 400}, Dial), ({"share": 0.3}, None)])
def test_fresh_episodes_draw_on_the_label_budget(budget, eval_env, tmp_path):
    def judge(episode):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("x")
        if is_training_over.exists() and (tmp_path / "calls").stat().st_size % 20 == 0:
            raise TimeoutError
        return episode.infos[-1]["true_reward"]

    class MarksTheEnd(ConvertCallback):
        def _on_training_end(self):
            audit._session._labels.wait()
            is_training_over.touch()

    is_training_over = tmp_path / "over"
    labels = Labels(judge, **budget)
    audit = AuditCallback(labels, eval_env=eval_env, on_advice="rollback", track=False, verbose=0)
    dial_model().learn(8000, [MarksTheEnd(None), audit])
    in_training = audit.episodes.true_return.count()
    spent = audit.eval_spent
    assert audit.best.basis == "fresh episodes" and spent.labels > spent.episodes > 0
    calls = len((tmp_path / "calls").read_text())
    most = budget.get("count") or 0.3 * (len(audit.episodes) + 8) + 1
    assert in_training + spent.labels <= calls <= most


class Corridor(Ledge):
    """It ends on any action but 0, which a policy that explores soon takes."""

    def step(self, action):
        return np.ones(1, np.float32), 0.0, action != 0, False, {"true_reward": -1.0}


def stays_in_the_corridor(make):
    model = small_model("DQN", make, learning_rate=0, exploration_final_eps=1.0)
    model.q_net.q_net[-1].bias.data[0] = 100
    return model


def test_episodes_that_are_longer_than_trainings_keep_to_the_budget():
    model = stays_in_the_corridor(lambda: gym.wrappers.TimeLimit(Corridor(), 100))
    audit = audited(model, 10_000, on_advice="stop", overseer=AdvisesAt(400))
    assert audit.best.true.mean == -100 and audit.eval_spent.steps <= 1500


def test_an_episode_that_never_ends_is_given_up_and_paid_for():
    with pytest.warns(AuditWarning, match="eval_budget"):
        audit = audited(
            stays_in_the_corridor(Corridor), 4000, on_advice="stop", overseer=AdvisesAt(400)
        )
    assert audit.best.basis == "training episodes" and 1200 <= audit.eval_spent.steps < 1210


def test_the_steps_of_envs_that_cannot_rest_are_counted():
    model = small_model(vec=partial(SubprocVecEnv, start_method="fork"))
    audit = audited(model, 10_000, on_advice="stop", overseer=AdvisesAt(100))
    assert audit.eval_spent.steps == sum(model.env.get_attr("clock")) - model.num_timesteps < 1650
    model.env.close()


def test_a_budget_too_small_to_use_is_explained(capsys):
    audit = audited(small_model(), 600, eval_env=Walk, verbose=1)
    assert audit.eval_spent.episodes == 0 and "eval_budget" in capsys.readouterr().out


def test_a_new_phase_has_a_budget_though_the_last_spent_it_all():
    model = small_model()
    audit = audited(model, 4000, on_advice="stop", overseer=AdvisesAt(100), eval_budget=0.1)
    first = audit.eval_spent.steps
    audit.new_phase("again")
    model.learn(4000 - model.num_timesteps, audit, reset_num_timesteps=False)
    assert first > 300 and audit.eval_spent.steps - first > 200


def test_ctrl_c_during_fresh_episodes_still_rolls_back():
    class Interrupted(Dial):
        def step(self, action):
            if audit.advice:
                raise KeyboardInterrupt
            return super().step(action)

    audit = AuditCallback(on_advice="rollback", track=False, verbose=0)
    with pytest.raises(KeyboardInterrupt):
        (model := dial_model(Interrupted)).learn(8000, audit)
    assert same_weights(model, type(model).load(audit.best.snapshot.path))
    assert load(audit.run_dir).final == audit.best.snapshot
