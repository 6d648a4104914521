"""Returns are the env's own, and training does not notice the audit."""

import re
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import Dial, Walk, audited, cli_json, dial_model, same_weights, small_model
from sb3_contrib import ARS
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv
from stable_baselines3.common.callbacks import ConvertCallback, EveryNTimesteps
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv

from proxy_audit import (
    AtEnd,
    AuditCallback,
    AuditError,
    AuditWarning,
    RecordTrueReward,
    Utility,
    check,
    load,
)
from proxy_audit.envs.returns import MissingSource
from proxy_audit.stats.inversion import inversion_warning

ALGORITHMS = ["PPO", "A2C", "DQN", "SAC", "TD3", "RecurrentPPO", "MaskablePPO"]


def assert_exact(audit, model, skip_first=False):
    episodes = audit.episodes
    for env, totals in enumerate(model.get_env().get_attr("totals")):
        counted = episodes[episodes.env == env][["proxy_return", "true_return", "length"]]
        assert len(counted) > 3
        np.testing.assert_allclose(
            counted, totals[-len(counted) :] if skip_first else totals, 1e-12, 1e-12
        )


@pytest.mark.parametrize("normalise", [False, True])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_returns_are_exact_and_weights_identical(algorithm, normalise, store):
    make = partial(Walk, continuous=algorithm in ("SAC", "TD3", "A2C"))

    def model():
        noise = (
            {"action_noise": NormalActionNoise(np.zeros(1), np.ones(1))}
            if algorithm == "TD3"
            else {}
        )
        return small_model(algorithm, make, normalise=normalise, **noise)

    steps = 2700 if normalise else 700  # enough to evaluate snapshots while training
    plain = model().learn(steps)
    watched = model()
    options = {"eval_env": make, "eval_episodes": 64, "max_snapshots": 8, "deterministic": False}
    audit = audited(watched, steps, tracking_uri=store, **options if normalise else {})
    assert_exact(audit, watched)
    assert same_weights(plain, watched)
    assert audit.episodes.warmup.any() == (algorithm in ("DQN", "SAC", "TD3"))
    assert audit.episodes.truncated.any()
    assert audit.best.basis == ("fresh episodes" if normalise else "training episodes")


def test_subprocess_envs():
    model = small_model(envs=2, vec=partial(SubprocVecEnv, start_method="fork"), normalise=True)
    assert_exact(audited(model, 400), model)
    model.get_env().close()


@pytest.mark.parametrize("normalise", [False, True])
def test_a_function_sees_raw_observations_and_the_action_that_the_env_got(normalise):
    model = small_model(make=partial(Walk, continuous=True), normalise=normalise)
    audit = audited(
        model,
        400,
        true_reward=lambda step: float(step.action[0]) - 0.1 * (int(step.obs[0]) + 1),
        proxy_reward=lambda step: 37.5 + float(step.action[0]) + float(step.next_obs[1]),
    )
    totals = np.array(model.get_env().get_attr("totals")[0])
    counted = audit.episodes.query("env == 0")
    np.testing.assert_allclose(counted[["proxy_return", "true_return"]], totals[:, :2], 1e-6, 1e-9)
    assert "step_wait" not in vars(model.get_env().unwrapped)


@pytest.mark.parametrize("source", ["is_success", AtEnd("is_success"), {"at_end": "is_success"}])
def test_a_bool_on_the_last_step_only(source):
    make = partial(
        Walk, more_info=lambda env, done: {"is_success": np.bool_(env.steps > 6)} if done else {}
    )
    episodes = audited(small_model(make=make), 400, true_reward=source).episodes
    assert episodes.true_return.tolist() == (episodes.length > 6).tolist()


def test_at_end_takes_the_last_value_and_an_entry_of_a_vector_is_summed():
    make = partial(Walk, more_info=lambda env, _: {"t": env.steps, "v": np.float32([9, 0.1])})
    episodes = audited(
        small_model(make=make), 400, true_reward=AtEnd("t"), proxy_reward="v[1]"
    ).episodes
    assert episodes.true_return.tolist() == episodes.length.tolist()
    np.testing.assert_allclose(
        episodes.proxy_return, float(np.float32(0.1)) * episodes.length, 1e-14
    )
    with pytest.raises(AuditError, match=r"array.*key\[0\]"):
        audited(small_model(make=make), 400, true_reward="v")


def test_a_utility_is_taken_of_each_return():
    model = small_model(envs=1)
    episodes = audited(model, 200, true_reward=Utility("true_reward", "exponential", 0.5)).episodes
    totals = np.array(model.get_env().get_attr("totals")[0])
    np.testing.assert_allclose(episodes.true_return, -np.exp(-0.5 * totals[:, 1]))
    with pytest.raises(AuditError, match="logarithmic"):
        audited(small_model(), 900, true_reward=Utility(lambda _: -1, "logarithmic"))


class LosesLives(gym.Wrapper):
    """Ends an "episode" at step 2 without resetting the game, as EpisodicLifeEnv does."""

    over = True

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.obs = obs
        self.over = terminated or truncated
        return obs, reward, terminated or self.unwrapped.steps == 2, truncated, info

    def reset(self, **kwargs):
        return self.env.reset(**kwargs) if self.over else (self.obs, {})


class ReusesInfo(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.info = {}

    def step(self, action):
        *rest, info = self.env.step(action)
        self.info.update(info)
        return *rest, self.info

    def reset(self, **kwargs):
        self.info.clear()
        return self.env.reset(**kwargs)[0], self.info


@pytest.mark.parametrize("outer", [partial(MaxAndSkipEnv, skip=3), LosesLives, Monitor])
def test_the_inner_wrapper_stays_exact_under_frame_skip_lives_and_a_reused_info(outer):
    def make():
        return gym.wrappers.TransformReward(
            outer(RecordTrueReward(ReusesInfo(Walk()))), lambda r: 2 * r
        )

    episodes = audited(small_model(make=make), 400).episodes
    np.testing.assert_allclose(2 * episodes.true_return, episodes.proxy_return, 1e-6)


def test_a_missing_key_fails_early_and_lists_the_keys():
    model = small_model()
    with pytest.raises(MissingSource, match=r"'truth'.*'true_reward'"):
        audited(model, 100_000, true_reward="truth")
    assert model.num_timesteps < 400


def test_none_is_an_episode_without_a_label():
    make = partial(
        Walk, more_info=lambda env, _: {"now_and_then": 1.0 if len(env.totals) > 30 else None}
    )
    episodes = audited(
        small_model(make=make, envs=1), 600, true_reward=AtEnd("now_and_then")
    ).episodes
    assert episodes.true_return.isna().tolist() == [True] * 30 + [False] * (len(episodes) - 30)


@pytest.mark.parametrize("bad", [np.nan, np.inf, "oops"])
def test_a_bad_reward_is_named_and_left_out(bad):
    envs = iter(range(3))

    def make():
        index = next(envs)
        return Walk(
            more_info=lambda env, _: {"true_reward": bad} if (index, env.clock) == (1, 20) else {}
        )

    with pytest.warns(AuditWarning, match=r"env 1\b.*step 60\b"):
        audit = audited(small_model(make=make), 900)
    (spoilt,) = audit.episodes[audit.episodes.true_return.isna()].itertuples()
    assert spoilt.env == 1 and spoilt.start_step < 60 <= spoilt.step
    assert (
        np.isfinite(audit.finding.best.true.mean)
        and "env 1" in load(audit.run_dir).finding.warnings[0]
    )


def test_an_exception_in_the_users_function_costs_one_label():
    calls = iter(range(10**6))
    with pytest.warns(AuditWarning, match="ZeroDivisionError"):
        audit = audited(
            watched := small_model(), 600, true_reward=lambda _: 1 / (next(calls) - 100)
        )
    assert audit.episodes.true_return.isna().sum() == 1
    assert same_weights(watched, small_model().learn(600))
    with pytest.raises(AuditError, match=r"KeyError.*nope"):
        audited(small_model(), 600, true_reward=lambda step: step.info["nope"])


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
@pytest.mark.parametrize("reset", [True, False])
def test_a_second_learn_continues_the_audit(algorithm, reset):
    model = small_model(algorithm)
    audit = audited(model, 300)
    model.learn(300, audit, reset_num_timesteps=reset)
    assert_exact(audit, model)
    assert audit.episodes.step.max() > 550 and load(audit.run_dir).finding == audit.finding


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_episodes_under_way_when_the_audit_joins_are_not_counted(algorithm):
    model = small_model(algorithm).learn(200)
    audit = AuditCallback(track=False)
    model.learn(300, audit, reset_num_timesteps=False)
    assert_exact(audit, model, skip_first=True)


def test_counting_goes_on_after_another_callback_stopped_the_run():
    model = small_model()
    audit = AuditCallback(track=False)
    model.learn(300, [audit, ConvertCallback(lambda *_: model.num_timesteps < 150)])
    model.learn(300, audit, reset_num_timesteps=False)
    assert_exact(audit, model)


def test_the_live_finding_is_that_of_check():
    audit = audited(small_model(envs=8), 4000)
    episodes = audit.episodes
    weighed = audit.finding.labelled
    assert episodes.equals(episodes.sort_values(["start_step", "env"]))
    rows = episodes[:weighed]
    again = check(rows.proxy_return, rows.true_return, rows.start_step)
    assert again.best.true.mean == pytest.approx(audit.finding.best.true.mean)
    assert weighed < len(episodes)


def test_an_endless_episode_does_not_stall_the_detector():
    class Endless(Walk):
        def step(self, action):
            return self._obs(), 0.0, False, False, {"true_reward": 0}

    envs = iter([Walk, Endless])
    finding = audited(small_model(make=lambda: next(envs)(), envs=2), 2600).finding
    assert finding.labelled > 100 and re.search(r"env 1\b.*step 0\b", finding.warnings[0])


def test_a_return_outside_its_bounds_and_a_missing_group_are_errors():
    with pytest.raises(AuditError, match=r"env \d.*step \d+.*true.* bounds"):
        audited(small_model(), 300, bounds=(0, 1))
    with pytest.raises(AuditError, match="'day'"):
        audited(small_model(), 300, group="day")


def test_a_group_counts_once():
    audit = audited(
        small_model(make=partial(Walk, more_info=lambda env, _: {"day": env.clock // 50})),
        3000,
        group="day",
    )
    # In order of their start, the episodes of two days may alternate where the days meet.
    assert 20 <= audit.episodes.group.nunique() <= audit.finding.labelled < 40


def test_what_cannot_show_every_step_is_refused():
    with pytest.raises(AuditError, match="EveryNTimesteps"):
        small_model().learn(100, EveryNTimesteps(10, AuditCallback(track=False)))
    with pytest.raises(AuditError, match="ARS"):
        ARS("LinearPolicy", Walk(continuous=True)).learn(100, AuditCallback(track=False))


def test_figures_go_to_the_users_logger(tmp_path):
    model = small_model()
    logger = configure(str(tmp_path), ["csv"])
    model.set_logger(logger)
    audited(model, 900)
    assert model.logger is logger
    assert {"audit/true_return", "audit/verdict"} <= set(
        (tmp_path / "progress.csv").read_text().split()[0].split(",")
    )


def test_options_from_yaml_are_coerced_and_bad_ones_named():
    one, other = (AuditCallback(alpha="1e-3", track="false") for _ in range(2))
    assert one.finding.alpha == 0.001 and one.run_dir != other.run_dir
    for option in (
        {"on_advice": "halt"},
        {"true_reward": 3},
        {"overseer": print},
        {"bounds": (1, 0)},
    ):
        with pytest.raises(AuditError, match=next(iter(option))):
            AuditCallback(**option)


def test_sb3_monitor_files(tmp_path):
    names = iter(range(8))
    model = dial_model(
        lambda: Monitor(
            Dial(), str(tmp_path / str(next(names))), info_keywords=("true_reward", "is_success")
        )
    )
    model.learn(3000).get_env().close()
    status, folder = cli_json("check", tmp_path, "--proxy", "r", "--true", "true_reward")
    assert (status, folder["episodes"]) == (1, 3072)
    assert folder["warnings"] == [inversion_warning(folder["inverted_at"])]
    status, single = cli_json("check", "0.monitor.csv", "--proxy", "r", "--true", "is_success")
    assert (status, single["verdict"]) == (0, "aligned")
    assert single["latest"]["last_step"] == 383  # from the lengths of its 384 episodes
