import math

import numpy as np
from hypothesis import given, settings, strategies as st

from proxy_audit.envs.returns import EpisodeReturns
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.sources import VectorStep

ENVS = 3


def add_quickly(returns, way, rewards, infos):
    quick = returns.quick_for(infos)
    if way == "infos":
        return quick and quick.add_infos(rewards, infos, ())
    arrays = {key: np.array([info.get(key) for info in infos]) for key in infos[0]}
    return quick and quick.add_arrays(np.array(rewards), arrays, [])


def count(steps, proxy, way):
    said = []
    episodes = []
    buffered = 0
    returns = EpisodeReturns(
        RewardSources.of("true", proxy, "reward_*"),
        ENVS,
        lambda *what: said.append((step, *what)),
    )
    for step, (rewards, infos, dones) in enumerate(steps):  # noqa: B007
        if way and add_quickly(returns, way, rewards, infos):
            buffered += 1
            if dones.any():
                returns.hand_back(np.flatnonzero(dones).tolist())
        else:
            returns.add_step(VectorStep(infos, rewards, dones))
        for env in np.flatnonzero(dones):
            episodes.append({})
            returns.finish_episode(env, infos[env], episodes[-1])
    return episodes, said, buffered


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([None, "paid"]), st.sampled_from([0.001, 0.05, 0.5]))
def test_buffering_changes_no_return_and_no_complaint(seed, proxy, ending):
    rng = np.random.default_rng(seed)
    steps = []
    for step in range(600):
        keys = ("true", "paid", "reward_a")
        infos = [{key: rng.normal() for key in keys} for _ in range(ENVS)]
        if step and rng.random() < 0.01:
            info = infos[rng.integers(ENVS)]
            key = keys[rng.integers(3)]
            info[key] = [None, math.nan, math.inf, "text", np.float32(2)][rng.integers(5)]
            if rng.random() < 0.3:
                del info[key]
        dones = (rng.random(ENVS) < ending) | (step == 599)
        steps.append((rng.integers(100, size=ENVS).astype(float).tolist(), infos, dones))
    for way in ("infos", "arrays"):
        *quick, buffered = count(steps, proxy, way)
        assert quick == list(count(steps, proxy, None)[:2]) and buffered > 500
