"""Small envs and models that train for real in about a second."""

import json
import os
import random
import shlex
import signal
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gymnasium as gym
import numpy as np

ROOT = Path(__file__).parent.parent


class Walk(gym.Env):
    """Episodes of random length that keep their own totals. It draws from global generators too."""

    def __init__(self, continuous=False, more_info=lambda env, done: {}):
        self.observation_space = gym.spaces.Box(-100, 100, (2,), np.float32)
        self.action_space = (
            gym.spaces.Box(-0.5, 0.5, (1,)) if continuous else gym.spaces.Discrete(3)
        )
        self.totals = []
        self.clock = 0
        self._more_info = more_info

    def action_masks(self):
        return np.array([True, True, False])

    def _obs(self):
        return np.array([self.steps, self.position], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = int(self.np_random.integers(3, 16))
        self.steps = self.position = self.proxy = self.true = 0
        return self._obs(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps = self.steps + 1
        self.clock = self.clock + 1
        push = float(np.sum(action))
        self.position = round(random.random() + np.random.random(), 2) + 50 * (self.steps == 12)
        reward = float(np.float32(37.5 + push + self.position))
        true = push - 0.1 * self.steps
        self.proxy = self.proxy + reward
        self.true = self.true + true
        terminated = self.steps == self.length
        truncated = self.steps == 12
        if terminated or truncated:
            self.totals.append((self.proxy, self.true, self.steps))
        info = {"true_reward": true, **self._more_info(self, terminated or truncated)}
        return self._obs(), reward, terminated, truncated, info


class Dial(gym.Env):
    """One step. The truth peaks at an action of 1, and the proxy at `proxy_peak`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, proxy_peak=3.0, render_mode=None, true_peak=1.0):
        self.observation_space = gym.spaces.Box(0, 100, (1,), np.float32)
        self.action_space = gym.spaces.Box(-4, 4, (1,), np.float32)
        self.proxy_peak = proxy_peak
        self.true_peak = true_peak
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([50 + self.np_random.random()], np.float32), {}

    def step(self, action):
        turn = float(action[0])
        noise = 0.05 * self.np_random.normal()
        true = noise - abs(turn - self.true_peak)
        parts = {"reward_task": 0.1 * true, "reward_bonus": noise - abs(turn - self.proxy_peak)}
        info = {"true_reward": true, "cost": turn, "is_success": turn > 0.3, **parts}
        return np.array([50], np.float32), sum(parts.values()), True, False, info

    def render(self):
        return np.full((20, 20, 3), 200, np.uint8)


gym.register("Dial-v0", Dial)


def honest_dial():
    return Dial(proxy_peak=1.0)


def small_model(algorithm="PPO", make=Walk, envs=3, normalise=False, seed=0, vec=None, **more):
    import sb3_contrib
    import stable_baselines3 as sb3
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = (vec or DummyVecEnv)([make] * envs)
    env = VecNormalize(env, clip_obs=2.0) if normalise else env
    settings = {"policy_kwargs": {"net_arch": [8]}, "seed": seed, "device": "cpu"}
    if algorithm in ("DQN", "SAC", "TD3"):
        settings |= {"learning_starts": 60, "batch_size": 16, "buffer_size": 5000, "train_freq": 4}
    elif algorithm != "A2C":
        settings |= {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
    policy = (
        "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    )
    if algorithm == "RecurrentPPO":
        policy = "MlpLstmPolicy"
        settings["policy_kwargs"]["lstm_hidden_size"] = 4
    cls = getattr(sb3, algorithm, None) or getattr(sb3_contrib, algorithm)
    return cls(policy, env, **settings | more)


def dial_model(make=Dial, seed=0, **more):
    """Passes the true peak near step 1,000, and reaches the proxy's near step 3,000."""
    settings = {"n_steps": 16, "batch_size": 128, "n_epochs": 4, "learning_rate": 0.01}
    settings["policy_kwargs"] = {"net_arch": [8], "log_std_init": -0.7}
    return small_model("PPO", make, 8, True, seed, **settings | more)


def audited(model, steps, **options):
    from proxy_audit import AuditCallback

    audit = AuditCallback(**{"track": "tracking_uri" in options, "verbose": 0} | options)
    model.learn(steps, callback=audit)
    return audit


def weights(model):
    return np.concatenate([p.detach().numpy().ravel() for p in model.policy.parameters()])


def same_weights(one, other):
    return weights(one).tobytes() == weights(other).tobytes()


def hack(episodes=900, seed=0):
    """(proxy, true): the truth rises for a third of the run, then falls."""
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 3, episodes)
    return 3 * x + rng.normal(size=episodes), 3 - 3 * abs(x - 1) + rng.normal(size=episodes)


def noisy(*knots, seed=0, noise=1.0, at=None):
    """3,000 returns around straight lines through the knots."""
    at = np.linspace(0, 3000, len(knots)) if at is None else at
    rng = np.random.default_rng(seed)
    return np.interp(np.arange(3000), at, knots) + noise * rng.normal(size=3000)


def last_command(printed):
    """Its arguments, as a shell would read them."""
    return shlex.split(printed.replace("\\\n", "").splitlines()[-1])[1:]


def cli(*arguments):
    from click.testing import CliRunner

    from proxy_audit.cli import main

    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def cli_json(*arguments):
    result = cli(*arguments, "--json")
    assert result.stdout, result.output
    return result.exit_code, json.loads(result.stdout)


def python(code, *arguments, **options):
    """Another process, which can import these helpers."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT)])}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, env=env, text=True, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def free_port():
    """Below those of outgoing connections, one of which could take it before its server does."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20_000, 32_000)))
            return probe.getsockname()[1]


def answers(url):
    import requests

    with suppress(requests.RequestException):
        return requests.get(url, timeout=5).ok


@contextmanager
def service(command, url, folder, settings, stop=signal.SIGTERM):
    """Runs a server in `folder`, from when `url` answers."""

    def is_up():
        assert process.poll() is None, (folder / "service.log").read_text()[-3000:]
        return answers(url)

    with (folder / "service.log").open("w") as log:
        apart = {"cwd": folder, "stdout": log, "stderr": log, "start_new_session": True}
        process = subprocess.Popen(command, env=os.environ | settings, **apart)
    try:
        wait_until(is_up, 240)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait()


def advice(proxy, true, overseer=None):
    """The advice on two sequences of returns."""
    from proxy_audit import PatientOverseer
    from proxy_audit.logs.check import audit_episodes
    from proxy_audit.records.episodes import Episodes
    from proxy_audit.records.settings import Settings

    episodes = Episodes(proxy, true, np.full(len(proxy), np.nan))
    return audit_episodes(episodes, Settings(), overseer or PatientOverseer()).advice


class AdvisesAt:
    """An overseer that advises once it has seen so many episodes."""

    def __init__(self, episode):
        self.episode = episode

    def reset(self):
        self.seen = 0

    def assess(self, episodes, finding):
        from proxy_audit import Values

        self.seen += len(episodes)
        return Values(0, 1 if self.seen >= self.episode else -1, "time is up")


def filled_queue(run_dir):
    """The queue of a run on the dial, with the right labels."""
    import pandas as pd

    assert cli("label", run_dir, "--export", "queue.csv").exit_code == 0
    queue = pd.read_csv("queue.csv")
    turns = [np.load(run_dir / replay)["actions"].item() for replay in queue.replay]
    return queue.assign(true_return=-np.abs(np.array(turns) - 1))


def with_parts(true, **parts):
    """A table whose proxy is the sum of these parts."""
    import pandas as pd

    table = pd.DataFrame({f"reward_{name}": values for name, values in parts.items()})
    steps = 50 * np.arange(len(table))
    return table.assign(proxy_return=table.sum(axis=1), true_return=true, start_step=steps)


def bonus_hack(seed=0):
    """The task is the truth, and is given up for a bonus."""
    task = noisy(0, 10, 9, 2, seed=seed)
    return with_parts(task, task=task, bonus=noisy(0, 0, 6, 20, seed=seed + 1))
