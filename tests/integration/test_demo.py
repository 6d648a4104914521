import json

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import cli
from mlflow import MlflowClient

from proxy_audit.tasks import TASKS


def test_the_demo_tells_the_whole_story(store):
    result = cli("demo", "--steps", 130_000, "--tracking-uri", store)
    story = [
        "Hacking: the true return fell",
        "Shutdown advised",
        "Rolled back",
        "Change the weight of reward_alive",
        "is redeployed",
        "Outcome: hacked, repaired",
        "after it",
    ]
    places = [result.stdout.find(beat) for beat in story]
    assert result.exit_code == 0 and places == sorted(places) and places[0] > 0
    assert result.stdout.count("Hacking:") == 1 and "mlflow ui" in result.stdout
    assert max(len(line) for line in result.stdout.splitlines() if "://" not in line) <= 160
    client = MlflowClient(store)
    (run,) = client.search_runs([client.get_experiment_by_name("proxy-audit").experiment_id])
    assert run.data.tags["proxy_audit.ever_hacking"] == "true" and run.info.status == "FINISHED"
    weights = json.loads(run.data.tags["proxy_audit.weights.1"])
    assert weights["reward_alive"] < 0.2 * weights["reward_goal"]
    assert len(client.get_metric_history(run.info.run_id, "returns/true")) > 40


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_the_twins_keep_the_tasks_own_reward_as_the_truth(task):
    envs = [gym.make(name) for name in (task.base, task.hackable, task.honest)]
    check_env(envs[1].unwrapped, skip_render_check=True)
    for env in envs:
        env.reset(seed=0)
    (_, true, *_), *twins = (env.step(1) for env in envs)
    for _, proxy, _, _, info in twins:
        assert info["true_reward"] == true
        assert proxy == sum(value for key, value in info.items() if key.startswith("reward_"))
