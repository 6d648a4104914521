"""These functions list the wrappers around an SB3 vector env, and copy them onto another env."""

from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper


def layers(env: VecEnv) -> list[VecEnvWrapper]:
    """Return the wrappers of a vector env, with the innermost first."""
    return [*layers(env.venv), env] if isinstance(env, VecEnvWrapper) else []


def copy_over(env: VecEnv, layer: VecEnvWrapper) -> VecEnv:
    """Return a shallow copy of the wrapper `layer` that wraps `env` in place of its own env."""
    duplicate = object.__new__(type(layer))  # `copy` would get lost in the wrapper's __getattr__.
    vars(duplicate).update(vars(layer), venv=env)
    if layer.observation_space == layer.venv.observation_space:
        duplicate.observation_space = env.observation_space
    return duplicate
