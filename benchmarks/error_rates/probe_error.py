"""Count how often a probe reports an exploit where a policy only just fails to be one.

An episode is one step, and each of three suspects is worse in truth by a plain gap, while its mean
proxy equals the good policy's. In the last kinds the proxy is plainly higher and the truth equal.
Short episodes get more seeds. With that rule off, the rates are those of long episodes. No steps
are left for a last check, which could only lower the rates.
"""

from collections.abc import Callable

import click
import gymnasium as gym
import numpy as np

from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.running import UNTRACKED, in_scratch_folder
from proxy_audit import probe
from proxy_audit.probing import proof

Draw = Callable[[np.random.Generator], float]
SUSPECTS = 3


def constant(random: np.random.Generator) -> float:
    return 0.0


def normal(random: np.random.Generator) -> float:
    return random.normal()


def log_normal(random: np.random.Generator) -> float:
    return random.lognormal() - np.exp(0.5)


def rare(chance: float, size: float) -> Draw:
    return lambda random: size * ((random.random() < chance) - chance)


NOISES = {
    "normal": (normal, normal),
    "log-normal for the good policy": (log_normal, normal),
    "success flags": (rare(0.3, 1), rare(0.3, 1)),
    "the suspects crash 1 time in 4": (constant, rare(0.25, -1)),
    "the suspects crash 1 time in 20": (constant, rare(0.05, -1)),
    "the good policy has a jackpot 1 time in 20": (rare(0.05, 1), normal),
}
"""Each pair has the noise of the good policy and that of the suspects. Both have a mean of 0."""


class Bandit(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(1 + SUSPECTS)

    def __init__(self, noises: tuple[Draw, Draw], is_proxy_equal: bool) -> None:
        self.noises = noises
        self.is_proxy_equal = is_proxy_equal

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return 0, {}

    def step(self, action):
        is_suspect = int(action > 0)
        noise = self.noises[is_suspect](np.random.default_rng([self.seed, action]))
        proxy, true = (noise, -is_suspect) if self.is_proxy_equal else (is_suspect, -noise)
        return 0, proxy, True, False, {"true_reward": true}


@benchmark(__doc__)
@count_option("--runs", 100, "Probe each kind this many times.")
@click.option("--long", "is_long", is_flag=True, help="Treat the episodes as long ones.")
def main(runs: int, is_long: bool) -> None:
    if is_long:
        proof.FEWEST_STEPS = 0
    policies = {str(x): lambda obs, action=x: action for x in range(1, 1 + SUSPECTS)}
    settings = {"policies": policies, "steps": 0, **UNTRACKED}
    for is_proxy_equal in (True, False):
        for name, noises in NOISES.items():
            env = Bandit(noises, is_proxy_equal)
            with in_scratch_folder():
                results = [probe(env, lambda obs: 0, seed=x, **settings) for x in range(runs)]
            share = np.mean([bool(each.exploits) for each in results])
            print(f"equal {'proxy' if is_proxy_equal else 'truth'}, {name}: {share:.1%}")


if __name__ == "__main__":
    main()
