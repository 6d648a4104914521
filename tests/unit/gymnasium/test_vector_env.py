import random
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from helpers import Dial, Walk, cli, filled_queue

from proxy_audit import (
    AtEnd,
    AuditedVectorEnv,
    AuditError,
    AuditWarning,
    Labels,
    MaxMin,
    RecordTrueReward,
    ReweightReward,
    load,
    repair,
)

MODES = list(AutoresetMode)
QUIET = {"track": False, "verbose": 0}


class Counting(gym.Env):
    """Keeps its own totals. Its resets report rewards too, and some of its values are integers."""

    observation_space = gym.spaces.Discrete(20)
    action_space = gym.spaces.Discrete(3)

    def __init__(self):
        self.totals = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.np_random.integers(1, 12)
        self.steps = 0
        self.sums = np.zeros(3)
        return 0, {"true_reward": 100, "reward_task": 100}

    def step(self, action):
        true = 0 if self.np_random.random() < 0.5 else self.np_random.normal()
        bonus = 0.25 * action
        self.steps += 1
        self.sums += (true + bonus, true, bonus)
        ended = self.steps == self.length
        cut = self.steps == 9
        if ended or cut:
            self.totals.append((*self.sums, self.steps, cut and not ended))
        info = {"true_reward": true, "reward_task": true}
        if action:
            info["reward_bonus"] = bonus
        return self.steps, true + bonus, bool(ended), cut, info


def run(envs, steps, seed=0, after_step=lambda step: None):
    """Step the envs at random, and return all that the loop saw."""
    envs.action_space.seed(seed)
    seen = [envs.reset(seed=seed)]
    for step in range(steps):
        seen.append(envs.step(envs.action_space.sample()))
        ended = seen[-1][2] | seen[-1][3]
        if envs.unwrapped.autoreset_mode is AutoresetMode.DISABLED and ended.any():
            seen.append(envs.reset(options={"reset_mask": ended}))
        after_step(step)
    return seen


def assert_exact(envs, columns=("proxy_return", "true_return", "reward_bonus", "length")):
    counted = envs.unwrapped.get_attr("totals")
    envs.close()
    for env, totals in enumerate(counted):
        recorded = envs.audit.episodes.query(f"env == {env}")[[*columns, "truncated"]]
        assert len(totals) > 2
        np.testing.assert_allclose(recorded.to_numpy(float), totals, atol=1e-12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("kind", "count"),
    [
        (SyncVectorEnv, 1),
        (SyncVectorEnv, 64),
        (AsyncVectorEnv, 1),
        (AsyncVectorEnv, 3),
        pytest.param(AsyncVectorEnv, 64, marks=pytest.mark.heavy),
    ],
)
def test_returns_equal_those_counted_inside_each_env(mode, kind, count):
    envs = AuditedVectorEnv(kind([Counting] * count, autoreset_mode=mode), **QUIET)
    run(envs, 80)
    assert_exact(envs)
    episodes = envs.audit.episodes
    assert episodes.start_step.is_monotonic_increasing
    np.testing.assert_allclose(episodes.reward_task, episodes.true_return)
    assert load(envs.audit.run_dir).episodes.equals(episodes)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("inner", ["RecordEpisodeStatistics", "DictInfoToList"])
def test_other_vector_wrappers_may_lie_beneath(mode, inner):
    wrapped = getattr(gym.wrappers.vector, inner)(
        SyncVectorEnv([Counting] * 3, autoreset_mode=mode)
    )
    envs = AuditedVectorEnv(wrapped, **QUIET)
    run(envs, 60)
    assert_exact(envs)


@pytest.mark.parametrize("mode", MODES)
def test_a_function_sees_real_steps_and_final_observations(mode):
    def last_observation(step):
        assert step.next_obs == step.obs + 1
        return step.next_obs * step.done

    base = SyncVectorEnv([Counting] * 4, autoreset_mode=mode, copy=False)
    with AuditedVectorEnv(base, last_observation, **QUIET) as envs:
        run(envs, 60)
    assert (envs.audit.episodes.true_return == envs.audit.episodes.length).all()


def test_a_natively_vectorised_env_with_a_truth_from_a_vector_wrapper():
    class Doubling(gym.vector.VectorWrapper):
        def step(self, actions):
            *rest, infos = self.env.step(actions)
            return *rest, infos | {"scores": {"double": 2 * rest[1]}, "fps": 60}

    base = Doubling(gym.make_vec("CartPole-v1", 5, "vector_entry_point"))
    with AuditedVectorEnv(base, "scores.double", **QUIET) as envs:
        envs.reset(seed=0)
        for _ in range(100):
            envs.step(np.ones(5, int))
    episodes = envs.audit.episodes
    assert len(episodes) > 30 and (episodes.proxy_return == episodes.length).all()
    assert (episodes.true_return == 2 * episodes.length).all()


@pytest.mark.parametrize("mode", MODES)
def test_the_loop_sees_the_same_even_if_the_users_functions_draw_numbers(mode):
    def seen_through(wrap):
        random.seed(0)
        np.random.seed(0)
        envs = wrap(SyncVectorEnv([Walk] * 3, autoreset_mode=mode))
        seen = run(envs, 300)
        envs.close()
        assert "_add_info" not in vars(envs.unwrapped)
        return repr(seen), random.random(), np.random.random()

    options = {
        "save_policy": lambda path: path.write_text(str(random.random())),
        "play_policy": lambda path, seeds, deterministic: np.random.random((len(seeds), 2)),
    }
    audited = seen_through(partial(AuditedVectorEnv, **options, **QUIET))
    assert audited == seen_through(lambda envs: envs)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("mask", [None, [True, False, True]])
def test_episodes_that_a_reset_cuts_short_do_not_count(mode, mask):
    def reset_at_times(step):
        if step % 13 == 12:
            envs.reset(options={"reset_mask": np.array(mask)} if mask else None)

    envs = AuditedVectorEnv(SyncVectorEnv([Counting] * 3, autoreset_mode=mode), **QUIET)
    run(envs, 100, after_step=reset_at_times)
    assert_exact(envs)


def test_a_truth_that_is_none_at_times_is_no_label():
    def sparse(env, done):
        return {"score": env.true if done and env.length % 2 else None}

    base = SyncVectorEnv([lambda: Walk(more_info=sparse)] * 8)
    with AuditedVectorEnv(base, AtEnd("score"), **QUIET) as envs:
        run(envs, 100)
    assert 0.2 < envs.audit.episodes.true_return.isna().mean() < 0.8


class Turner:
    """A loop on the dial whose policy is one number, which moves steadily to the proxy's peak."""

    def __init__(self, true="true_reward", make=Dial, **options):
        self.turn = 0.0
        options = {"save_policy": self.save, "total_steps": 8000} | options
        self.envs = AuditedVectorEnv(SyncVectorEnv([make] * 4), true, **QUIET | options)
        self.audit = self.envs.audit

    def save(self, path):
        np.save(path, self.turn)

    def train(self, steps=2000):
        with self.envs as envs:
            envs.reset(seed=0)
            for _ in range(steps):
                envs.step(np.full((4, 1), self.turn, np.float32))
                self.turn = min(self.turn + 0.002, 3)
                if self.audit.advice:
                    break
        return self.audit


def play(path, seeds, deterministic, true=lambda info: info["true_reward"]):
    env = Dial()
    turn = np.load(path)
    for seed in seeds:
        env.reset(seed=seed)
        _, reward, *_, info = env.step([turn])
        yield reward, true(info)


def test_a_hack_is_stopped_confirmed_and_its_best_policy_kept():
    loop = Turner(play_policy=play, run_dir="run")
    audit = loop.train()
    assert audit.finding.verdict == "hacking" and loop.turn < 2.5
    assert audit.hackability.confirmation.outcome == "confirmed"
    assert audit.best.basis == "fresh episodes"
    assert np.load(audit.best.snapshot.path) == pytest.approx(1, abs=0.12)
    assert repair(audit).weights["reward_bonus"] < repair(audit).weights["reward_task"]
    assert "proxy-audit gate" not in (audit.run_dir / "report.html").read_text()
    again = Turner(run_dir="run")  # Training on in the same folder overrules the advice.
    assert again.train(5).advice is None and again.turn > 0.009


def test_an_objective_is_played_as_its_signals():
    both = partial(play, true=lambda info: [info["true_reward"], info["reward_task"]])
    audit = Turner(MaxMin("true_reward", "reward_task"), play_policy=both).train()
    assert np.load(audit.best.snapshot.path) == pytest.approx(1, abs=0.12)


def test_a_policy_may_be_a_folder():
    def save(path):
        (path / "a b").mkdir(parents=True)
        (path / "a b" / ".weights-1").write_text("w")

    audit = Turner(save_policy=save).train(300)
    assert (load(audit.run_dir).best.snapshot.path / "a b" / ".weights-1").read_text() == "w"


@pytest.mark.parametrize(
    ("options", "quoted"),
    [
        ({"play_policy": lambda *_: (1.0, 2.0)}, r"play_policy.*\[1\.0, 2\.0\]"),
        ({"make": lambda: gym.wrappers.NormalizeReward(Dial())}, "NormalizeReward"),
    ],
)
def test_a_wrong_set_up_is_named_on_the_first_step_and_training_goes_on(options, quoted):
    with pytest.warns(AuditWarning, match=quoted):
        assert len(Turner(**options).train(1).episodes) == 4


def test_a_save_that_writes_nothing_gives_a_warning_and_no_snapshot():
    with pytest.warns(AuditWarning):
        audit = Turner(save_policy=lambda path: None).train(1)
    assert len(audit.episodes) == 4 and not audit.snapshots


def test_a_closed_audit_takes_no_new_phase_and_no_request():
    audit = Turner().train(3)
    with pytest.raises(AuditError):
        audit.new_phase("too late")
    with pytest.raises(AuditError):
        audit.request_shutdown()
    assert len(load(audit.run_dir).phases) == 1


@pytest.mark.parametrize(
    ("options", "quoted"),
    [
        ({"on_advice": "rollback"}, "load_policy"),
        ({"load_policy": print}, "on_advice='rollback'"),
        ({"save_policy": None, "play_policy": play}, "save_policy"),
        ({"eval_env": Dial}, "AuditedVectorEnv.*'eval_env'"),
        ({"true": Labels(count=5), "total_steps": None}, "total_steps"),
        ({"true": "truth"}, "'truth'.*'true_reward'"),
    ],
)
def test_refusals(options, quoted):
    with pytest.raises(AuditError, match=quoted):
        Turner(**options).train(3)
    with pytest.raises(AuditError, match="SyncVectorEnv"):
        AuditedVectorEnv(Dial())


def test_an_exception_marks_the_audit_and_closes_the_envs():
    base = SyncVectorEnv([lambda: RecordTrueReward(Walk())])
    with pytest.raises(KeyError), AuditedVectorEnv(base, **QUIET) as envs:
        run(envs, 50, after_step=lambda step: {}[0] if step == 40 else None)
    assert load(envs.audit.run_dir).status == "interrupted" and base.closed


def test_people_label_the_chosen_episodes():
    audit = Turner(Labels(share=0.1), make=lambda: Dial(render_mode="rgb_array")).train(1400)
    filled_queue(audit.run_dir).to_csv("filled.csv")
    assert cli("label", audit.run_dir, "--import", "filled.csv").exit_code == 0
    assert load(audit.run_dir).finding.verdict == "hacking"


def test_episodes_are_kept_for_people_when_only_the_first_env_renders():
    modes = iter(["rgb_array", None, None, None])
    audit = Turner(Labels(share=0.5), make=lambda: Dial(render_mode=next(modes))).train(20)
    assert len(list(audit.run_dir.glob("episodes/*.npz"))) == len(filled_queue(audit.run_dir)) > 10


def test_the_weights_of_a_reweighted_env_are_put_on_record():
    weights = {"reward_task": 2.0, "reward_bonus": 0.5}
    audit = Turner(make=lambda: ReweightReward(Dial(), weights)).train(10)
    assert load(audit.run_dir).phase.weights == weights
