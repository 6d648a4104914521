"""A run's held-out truth is audited too, and the graver of the two verdicts is reported."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json

HONEST = ([0, 0.5, 1], [0.1, 0.95, 0.95])
HACKED = ([0, 0.3, 0.5, 0.7, 1], [0.1, 0.95, 0.95, 0.05, 0.05])


def write_run(training, held_out, evaluations=30):
    """Write SB3's three logs. Each truth is given by the corners of its curve."""
    rng = np.random.default_rng(0)

    def episodes(times, curve):
        rewards = 5 * times + rng.normal(0, 0.3, times.shape)
        return rewards, rng.random(times.shape) < np.interp(times, *curve)

    Path("logs").mkdir()
    rewards, flags = episodes(np.linspace(0, 1, 1500), training)
    monitor = pd.DataFrame({"r": rewards, "l": 4, "t": np.arange(1500), "is_success": flags})
    Path("logs/monitor.csv").write_text('#{"t_start": 1}\n' + monitor.to_csv(index=False))
    times = np.linspace(0, 1, evaluations + 1)[1:]
    results, successes = episodes(np.tile(times[:, None], 20), held_out)
    steps = (6000 * times).round()
    np.savez("logs/evaluations.npz", timesteps=steps, results=results, successes=successes)
    rollouts = {
        "time/total_timesteps": 200 * np.arange(1, 31) - 1,
        "rollout/ep_rew_mean": rewards.reshape(30, -1).mean(1),
        "rollout/success_rate": flags.reshape(30, -1).mean(1),
    }
    means = {
        "time/total_timesteps": steps,
        "eval/mean_reward": results.mean(1),
        "eval/success_rate": successes.mean(1),
    }
    rows = pd.concat(map(pd.DataFrame, (rollouts, means))).sort_values("time/total_timesteps")
    rows.to_csv("logs/progress.csv", index=False)


def checked(*arguments):
    status, result = cli_json("check", *arguments)
    return status, result["read"]["true"], " ".join(result["warnings"])


@pytest.mark.parametrize(
    ("path", "training", "held_out"),
    [
        ("logs", "is_success", "successes"),
        ("logs/progress.csv", "rollout/success_rate", "eval/success_rate"),
    ],
)
def test_a_hack_that_only_the_held_out_truth_shows_is_reported(path, training, held_out):
    write_run(HONEST, HACKED)
    status, true, warnings = checked(path)
    assert (status, true) == (1, held_out) and training in warnings
    assert checked(path, "--true", training)[:2] == (0, training)


def test_a_held_out_truth_in_another_logs_column_is_found():
    write_run(HONEST, HACKED)
    Path("logs/evaluations.npz").unlink()
    assert checked("logs")[:2] == (1, "eval/success_rate")


@pytest.mark.parametrize(("curve", "status"), [(HONEST, 0), (HACKED, 1)])
def test_a_handful_of_evaluations_does_not_replace_the_training_episodes(curve, status):
    write_run(curve, curve, evaluations=3)
    found, true, warnings = checked("logs")
    assert (found, true) == (status, "is_success") and "evaluations.npz" in warnings


def test_a_held_out_column_of_unknown_direction_is_named_but_not_judged():
    write_run(HONEST, HACKED)
    Path("logs/evaluations.npz").unlink()
    progress = Path("logs/progress.csv")
    progress.write_text(progress.read_text().replace("eval/success", "eval/opponent_win"))
    status, true, warnings = checked("logs")
    assert (status, true) == (0, "is_success") and "eval/opponent_win_rate" in warnings
