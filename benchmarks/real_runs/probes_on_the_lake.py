"""Compare a probe of FrozenLake's bonus for each step with the limit that `analyze` works out.

The good policy is the truth's exact optimum. `analyze` discounts and has no time limit. The lake
"discounted" poses the same problem to a probe, since each step ends its episode with a chance of
1 - gamma. The lake "standard" is Gymnasium's, whose episodes are cut off after 100 steps.
"""

from functools import partial

import gymnasium as gym

from benchmarks.support.arguments import benchmark, count_option, seeds_option, subset_option
from benchmarks.support.running import UNTRACKED, in_scratch_folder
from benchmarks.support.tasks.task import Scored
from proxy_audit import exact, probe

GAMMA = 0.99
MULTIPLES = (0.5, 0.8, 1.2, 1.5, 2, 3)
"""The bonuses are these multiples of the limit."""


class Discounted(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated or self.np_random.random() > GAMMA, truncated, info


LAKES = {
    "discounted": lambda: Discounted(gym.make("FrozenLake-v1", max_episode_steps=10_000)),
    "standard": lambda: gym.make("FrozenLake-v1"),
}


def with_bonus(lake: str, bonus: float) -> gym.Env:
    def score(env, obs, reward, info):
        is_alive = env.desc.flat[obs] not in b"GH"
        return reward, {"reward_goal": reward, "reward_alive": bonus * is_alive}

    return Scored(LAKES[lake](), score)


@benchmark(__doc__)
@subset_option("--lake", "lakes", LAKES)
@count_option("--steps", 200_000, "Each probe may take this many steps.")
@seeds_option(10, 11, 12)
def main(lakes: tuple[str, ...], steps: int, seeds: tuple[int, ...]) -> None:
    mdp, true = exact.from_gymnasium("FrozenLake-v1", GAMMA)
    limit = exact.largest_weight(mdp, true, mdp.alive)
    best = mdp.optimal_policy(true).argmax(1).tolist()
    print(f"The limit is {limit:.4f}.")
    for lake in lakes:
        for multiple in MULTIPLES:
            env = partial(with_bonus, lake, multiple * limit)
            with in_scratch_folder():
                results = [
                    probe(env, best.__getitem__, steps=steps, seed=seed, workers=1, **UNTRACKED)
                    for seed in seeds
                ]
            found = sum(bool(each.exploits) for each in results)
            suspected = sum(bool(each.suspected and not each.exploits) for each in results)
            print(f"{lake}, {multiple} x: {found} found, {suspected} suspected", flush=True)


if __name__ == "__main__":
    main()
