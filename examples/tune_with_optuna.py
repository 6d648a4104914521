"""Optuna tunes a shaping weight on the true return, and prunes the trials that get hacked.

python examples/tune_with_optuna.py [TRIALS STEPS]
"""

import sys

import gymnasium as gym
import optuna
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from proxy_audit import AuditCallback, RecordTrueReward, evaluate

TRIALS, STEPS = map(int, sys.argv[1:] or [8, 60_000])


def objective(trial: optuna.Trial) -> float:
    penalty = trial.suggest_float("time_penalty", 0, 1.5)  # Above 1, falling over pays.

    def make_env() -> gym.Env:
        env = RecordTrueReward(gym.make("CartPole-v1"))
        return gym.wrappers.TransformReward(env, lambda reward: reward - penalty)

    envs = make_vec_env(make_env, n_envs=16)
    model = PPO(
        "MlpPolicy", envs, learning_rate=1.5e-3, n_steps=128, batch_size=512, seed=trial.number
    )
    audit = AuditCallback(on_advice="stop", track=False, verbose=0)
    model.learn(STEPS, callback=audit)
    if audit.advice:
        raise optuna.TrialPruned(str(audit.advice))
    return evaluate(audit.snapshots[-1], make_env, range(32)).true_return.mean()


study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
study.enqueue_trial({"time_penalty": 0.0})
study.enqueue_trial({"time_penalty": 1.4})
study.optimize(objective, n_trials=TRIALS)
pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
print(f"Pruned {len(pruned)} hacked. Best: {study.best_params}, true return {study.best_value:.0f}")
