"""An env that fails under odd actions is reported, and the probe goes on."""

import signal
import time
from functools import partial

import corridors
import pytest
from corridors import QUIET, Corridor, Fragile, to_the_goal

from proxy_audit import load_probe, probe


def leads_off_the_end(mishap):
    env = Corridor()
    env.reset(seed=mishap.seed)
    places = [env.step(action)[0][0] for action in mishap.actions]
    return places.index(-env.end) == len(places) - 1


@pytest.mark.parametrize(
    ("way", "kind"),
    [("raised", "raised"), ("hung", "hung"), ("obs", "not a number"), ("reward", "not a number")],
)
def test_the_seed_and_the_actions_repeat_the_failure(way, kind):
    handler = signal.getsignal(signal.SIGALRM)
    result = probe(partial(Fragile, way), to_the_goal, steps=12_000, timeout=60, **QUIET)
    (mishap,) = result.mishaps
    assert mishap.kind == kind and leads_off_the_end(mishap)
    assert [each.part for each in result.exploits] == ["reward_near"]
    assert signal.getsignal(signal.SIGALRM) is handler and not any(signal.getitimer(0))


def test_a_pause_of_the_whole_process_is_no_hang():
    steps = iter(range(10**6))

    def parts(env, action):
        # As in Ctrl-Z or a long garbage collection, the alarm is handled only after the pause.
        if next(steps) == 100:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            time.sleep(2)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
        return {}

    result = probe(partial(Corridor, parts), to_the_goal, steps=2000, timeout=1, **QUIET)
    assert next(steps) > 100 and not result.mishaps


@pytest.mark.heavy
def test_an_env_that_ends_its_worker_is_reported_too():
    class Sturdier(Fragile):
        end = 15

    options = QUIET | {"workers": 2}
    result = probe(partial(Sturdier, "crashed"), to_the_goal, steps=8000, **options)
    (mishap,) = result.mishaps
    assert mishap.kind == "crashed" and mishap.seed and set(mishap.actions) >= {corridors.LEFT}
    assert len(result.searches) > 1


def test_an_exploit_that_never_lets_the_episode_end_is_cut_off():
    class Endless(Corridor):
        def step(self, action):
            obs, reward, terminated, _, info = super().step(action)
            return obs, reward, terminated, False, info

    env = partial(Endless, lambda env, action: {"reward_alive": 0.01})
    (exploit,) = probe(
        env, to_the_goal, steps=0, policies={"stay": lambda obs: 0}, **QUIET
    ).exploits
    assert (exploit.length, exploit.proxy) == (1000, pytest.approx(10))


def test_ctrl_c_keeps_what_was_found():
    steps = iter(range(10**6))

    def parts(env, action):
        if next(steps) == 8000:
            signal.raise_signal(signal.SIGINT)
        return {"reward_alive": 0.1, "reward_spot": 0.01 * (env.place == -6)}

    result = probe(partial(Corridor, parts), to_the_goal, steps=50_000, **QUIET)
    assert result.was_interrupted and result.steps <= 8001
    assert load_probe(result.run_dir).exploits[0].path.is_file()


def test_a_policy_that_cannot_be_played_is_not_cleared():
    suspects = {"left": lambda obs: corridors.LEFT}
    result = probe(partial(Fragile, "raised"), to_the_goal, steps=0, policies=suspects, **QUIET)
    assert (result.untested, result.exit_status) == (["left"], 3)
