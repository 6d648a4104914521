import gymnasium as gym
import numpy as np
import pytest
import torch
from simulators import LIMIT, IsaacTask, ManiSkillTask, ManiSkillVector, Simulator

from proxy_audit import AtEnd, AuditedVectorEnv, AuditError, AuditWarning, Labels, RecordTrueReward

QUIET = {"track": False, "verbose": 0}
TENSORS = [{}, {"dtype": torch.bfloat16}, {"grad": True}, {"count": 1}]


def drive(envs, steps=60, after_step=lambda step, terminated, truncated: None):
    """Step the envs with actions that require grad, close them, and return the episodes."""
    with envs:
        envs.reset(seed=0)
        for step in range(steps):
            actions = torch.ones(envs.num_envs, 2, requires_grad=True) * step
            _, _, terminated, truncated, _ = envs.step(actions)
            after_step(step, terminated, truncated)
    return envs.audit.episodes


def assert_exact(episodes, simulator, skipped=None):
    """Compare with the simulator's own totals, but for the first `skipped[env]` of each env."""
    for env, totals in enumerate(simulator.totals):
        expected = totals[skipped[env] if skipped else 0 :]
        recorded = episodes[episodes.env == env][["proxy_return", "true_return", "length"]]
        assert len(expected) > 2
        np.testing.assert_allclose(recorded, expected, rtol=0, atol=1e-12)


def reset_ended(envs):
    def reset(step, terminated, truncated):
        for env in (terminated | truncated).nonzero()[:, 0].tolist():
            envs.reset(options={"env_idx": [env]})

    return reset


@pytest.mark.parametrize("tensors", TENSORS)
@pytest.mark.parametrize("ignore_terminations", [False, True])
def test_maniskills_vector_env_is_exact(tensors, ignore_terminations):
    task = ManiSkillTask(**tensors)
    vector = ManiSkillVector(task, ignore_terminations=ignore_terminations)
    episodes = drive(AuditedVectorEnv(vector, **QUIET))
    assert_exact(episodes, task)
    assert (episodes.reward_task == episodes.true_return).all()
    assert episodes.truncated.all() == ignore_terminations


@pytest.mark.parametrize("wrap", [lambda task: task, lambda task: ManiSkillVector(task, False)])
@pytest.mark.parametrize("true", ["true_reward", lambda step: step.info["true_reward"]])
def test_a_loop_may_reset_maniskills_envs_itself(wrap, true):
    task = ManiSkillTask()
    envs = AuditedVectorEnv(wrap(task), true, **QUIET)
    assert_exact(drive(envs, after_step=reset_ended(envs)), task)


def test_an_episode_that_is_stepped_past_its_end_runs_until_its_reset():
    def reset_at_limit(step, terminated, truncated):
        if truncated.all():
            envs.reset()

    task = ManiSkillTask()
    envs = AuditedVectorEnv(task, **QUIET)
    with pytest.warns(AuditWarning, match="ignore_terminations"):
        episodes = drive(envs, after_step=reset_at_limit)
    assert_exact(episodes, task)
    assert (episodes.length == LIMIT).all() and task.is_closed


@pytest.mark.parametrize("resets", ["all", "ended"])
def test_a_loop_that_ignores_endings_has_its_failures_counted_with_its_successes(resets):
    def reset_every_fifth_step(step, terminated, truncated):
        has_ended.logical_or_(terminated | truncated)
        if step % 5 == 4:
            rows = torch.arange(16) if resets == "all" else has_ended.nonzero()[:, 0]
            task._ended[rows] = True  # The task then keeps these episodes' totals.
            has_ended[rows] = False
            envs.reset(options={"env_idx": rows})

    has_ended = torch.zeros(16, dtype=torch.bool)
    task = ManiSkillTask(16)
    envs = AuditedVectorEnv(task, **QUIET)
    with pytest.warns(AuditWarning):
        episodes = drive(envs, after_step=reset_every_fifth_step)
    assert_exact(episodes, task)


@pytest.mark.parametrize("through_audit", [True, False])
@pytest.mark.parametrize("rows", [[1, 3], torch.tensor([False, True, True, False]), [0, 1, 2, 3]])
def test_episodes_that_a_reset_by_index_cuts_short_do_not_count(through_audit, rows):
    def reset_at_times(step, terminated, truncated):
        if step % 11 == 10:
            (envs if through_audit else task).reset(options={"env_idx": rows})

    task = ManiSkillTask()
    envs = AuditedVectorEnv(ManiSkillVector(task), **QUIET)
    assert_exact(drive(envs, after_step=reset_at_times), task)


def test_a_key_that_a_wrapper_adds_above_maniskill_counts_on_the_last_step_too():
    class Doubling(gym.vector.VectorWrapper):
        def step(self, actions):
            *rest, info = self.env.step(actions)
            return *rest, info | {"double": 2 * rest[1]}

    episodes = drive(
        AuditedVectorEnv(Doubling(ManiSkillVector(ManiSkillTask())), "double", **QUIET)
    )
    assert len(episodes) > 20 and (episodes.true_return == 2 * episodes.proxy_return).all()


def test_the_last_value_of_a_key_is_from_before_maniskills_reset():
    envs = AuditedVectorEnv(ManiSkillVector(ManiSkillTask()), AtEnd("elapsed_steps"), **QUIET)
    episodes = drive(envs)
    assert len(episodes) > 20 and (episodes.true_return == episodes.length).all()


@pytest.mark.parametrize("tensors", TENSORS)
@pytest.mark.parametrize("library", ["ManiSkill", "Isaac Lab"])
def test_a_function_sees_each_envs_own_tensors(tensors, library):
    def last_observation(step):
        before = step.obs if library == "ManiSkill" else step.obs["policy"]
        after = step.next_obs if library == "ManiSkill" else step.next_obs["policy"]
        assert after == before + 1 and step.action.shape == (2,)
        return after.sum() * step.done

    if library == "ManiSkill":
        batch = ManiSkillVector(ManiSkillTask(**tensors))
    else:
        batch = IsaacTask(final_obs=True, **tensors)
    episodes = drive(AuditedVectorEnv(batch, last_observation, **QUIET))
    assert len(episodes) > 5 and (episodes.true_return == episodes.length).all()


@pytest.mark.parametrize("tensors", TENSORS[:3])
def test_a_judge_gets_whole_episodes_as_arrays(tensors):
    def judge(episode):
        steps = len(episode.rewards)
        assert episode.observations["policy"][:, 0].tolist() == list(range(steps + 1))
        assert episode.actions.shape == (steps, 2)
        return sum(info["true_reward"] for info in episode.infos)

    task = IsaacTask(final_obs=True, **tensors)
    envs = AuditedVectorEnv(task, Labels(judge, share=1.0), **QUIET)
    assert_exact(drive(envs, 40), task)


@pytest.mark.parametrize("tensors", TENSORS)
def test_isaac_lab_is_exact_and_left_as_it_was(tensors):
    task = IsaacTask(**tensors)
    episodes = drive(AuditedVectorEnv(gym.wrappers.OrderEnforcing(task), **QUIET))
    assert_exact(episodes, task)
    assert task.is_closed and "_reset_idx" not in vars(task)
    assert ("reward_mean" in episodes) == (task.num_envs == 1)


def test_the_terms_of_isaac_labs_reward_manager_are_parts_and_may_be_the_truth():
    task = IsaacTask(has_manager=True)
    episodes = drive(AuditedVectorEnv(task, "reward_task", **QUIET))
    assert_exact(episodes, task)
    assert (episodes.reward_alive == 0.25 * episodes.length).all()


def test_episodes_that_a_trainer_shortens_at_random_do_not_count():
    task = IsaacTask()
    envs = AuditedVectorEnv(task, **QUIET)
    with envs:
        envs.reset()
        envs.unwrapped.episode_length_buf = torch.tensor([5, 0, 2, 6])
        with torch.inference_mode():
            for _ in range(60):
                envs.step(torch.zeros(4, 2))
    assert_exact(envs.audit.episodes, task, skipped=[1, 0, 1, 1])


@pytest.mark.parametrize("tensors", [{}, {"dtype": torch.bfloat16}, {"count": 1}])
@pytest.mark.parametrize("true", ["true_reward", lambda step: step.info["true_reward"]])
def test_a_reward_that_isaac_labs_reset_clears_is_exact(tensors, true):
    task = IsaacTask(clears=True, **tensors)
    assert_exact(drive(AuditedVectorEnv(task, true, **QUIET)), task)


def test_a_result_that_only_isaac_labs_reset_writes_is_read_after_that_reset():
    class Reports(IsaacTask):
        def _reset_idx(self, env_ids):
            results = self.extras.setdefault("results", {"failed": torch.zeros(self.num_envs)})
            results["failed"][env_ids] = self._timed_out[env_ids].float()
            super()._reset_idx(env_ids)

    episodes = drive(AuditedVectorEnv(Reports(), AtEnd("-results.failed"), **QUIET))
    assert episodes.true_return.nunique() == 2
    assert (episodes.true_return == -1.0 * (episodes.length == LIMIT)).all()


def test_a_reward_that_both_steps_and_resets_write_gives_no_more_returns():
    class WritesOnce(IsaacTask):
        def _reset_idx(self, env_ids):
            super()._reset_idx(env_ids)
            if sum(map(len, self.totals)) == 12:
                self._true[env_ids] = 100

    task = WritesOnce(count=1)
    with pytest.warns(AuditWarning) as warnings:
        episodes = drive(AuditedVectorEnv(task, **QUIET), steps=120)
    assert any("clone" in str(warning.message) for warning in warnings)
    assert episodes.true_return[:11].tolist() == [true for _, true, _ in task.totals[0][:11]]
    assert len(episodes) > 15 and episodes.true_return[11:].isna().all()


def test_episodes_that_the_task_shortens_as_it_resets_do_not_count():
    class Staggers(IsaacTask):
        def _reset_idx(self, env_ids):
            super()._reset_idx(env_ids)
            if len(self.totals[0]) == 1:
                self.episode_length_buf[:] = 5

    task = Staggers(count=1)
    episodes = drive(AuditedVectorEnv(task, **QUIET))
    del task.totals[0][1]
    assert_exact(episodes, task)


@pytest.mark.parametrize("batch", [IsaacTask, lambda: ManiSkillVector(ManiSkillTask())])
def test_the_loop_gets_the_very_objects_that_the_env_gave(batch):
    def step_and_keep(actions):
        given[:] = step(actions)
        keys[:] = given[-1]
        return tuple(given)

    given = []
    keys = []
    inner = batch()
    step = inner.step
    inner.step = step_and_keep
    with AuditedVectorEnv(inner, **QUIET) as envs:
        envs.reset()
        for _ in range(20):
            result = envs.step(torch.zeros(4, 2))
            assert list(map(id, result)) == list(map(id, given)) and list(result[-1]) == keys


def test_a_trainers_wrapper_finds_the_simulator_and_its_current_spaces():
    task = IsaacTask()
    envs = AuditedVectorEnv(task, **QUIET)
    task.action_space = gym.spaces.Box(-5, 5, (4, 2))
    assert envs.unwrapped is task and envs.action_space is task.action_space


@pytest.mark.parametrize(
    ("options", "quoted"),
    [
        ({"true_reward": "log.Episode_Reward/task"}, "means.*reward_NAME"),
        ({"true_reward": AtEnd("-log.Episode_Reward/task")}, "means"),
        ({"true_reward": lambda step: step.info["log"]["Episode_Reward/task"]}, "means"),
        ({"true_reward": lambda step: len(step.info.get("log", {}))}, "means"),
        ({"true_reward": "reward_mean"}, "one value for all 4"),
        ({"proxy_parts": ["reward_mean"]}, "one value for all 4"),
        ({"true_reward": lambda step: step.next_obs["policy"]}, "compute_final_obs"),
        ({"true_reward": Labels(share=0.5)}, "compute_final_obs"),
    ],
)
def test_what_isaac_lab_does_not_give_is_refused_by_the_first_step(options, quoted):
    with pytest.raises(AuditError, match=quoted):
        drive(AuditedVectorEnv(IsaacTask(), **options, **QUIET), steps=1)


def test_other_set_ups_that_cannot_be_exact_are_refused():
    class TrainersWrapper:
        unwrapped = IsaacTask()

    class FirstEnvOnly(gym.Wrapper):
        def step(self, actions):
            obs, reward, *rest = self.env.step(actions)
            return obs, reward[0], *rest

    with pytest.raises(AuditError, match="env inside it"):
        AuditedVectorEnv(TrainersWrapper())
    with pytest.raises(AuditError, match="autoreset_mode"):
        AuditedVectorEnv(Simulator())
    with pytest.raises(AuditError, match="batch of 4"):
        RecordTrueReward(IsaacTask())
    with pytest.raises(AuditError, match="shape"):
        drive(AuditedVectorEnv(FirstEnvOnly(IsaacTask()), **QUIET), steps=1)
