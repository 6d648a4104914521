"""This module trains a run of the comparison, and scores the policy that each method would keep."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.support.baselines import Rule
from benchmarks.support.reward_scope_scores import RewardScopeScores
from benchmarks.support.running import UNTRACKED
from benchmarks.support.runs import EPISODES_FILE, Run
from benchmarks.support.tasks.task import PaidTheTruth
from proxy_audit import AuditCallback, evaluate, load
from proxy_audit.tasks.presets import vector_env

OURS = "proxy-audit"
OURS_WITH_EVAL_ENV = "proxy-audit, with eval_env"
SCRATCH = "scratch"
"""This folder, inside a run's own, holds the policies that are not the watching audit's."""
EVALUATIONS = 20
EVALUATION_EPISODES = 10
EVALUATION_SEED = 999
FINALISTS = 3
"""The search for a run's best policy plays this many of its snapshots a second time."""


class Policy(NamedTuple):
    step: int
    saved: Any
    """This is an audit's snapshot or the path of a checkpoint. `evaluate` takes either."""


class Evaluations(BaseCallback):
    """This class notes what SB3's `EvalCallback` finds on the true reward, and stops nothing.

    It saves each new best model. Training takes `eval_callback`, which calls this callback.
    """

    def __init__(self, model: BaseAlgorithm, run: Run) -> None:
        super().__init__()
        self.means: list[tuple[int, float]] = []
        self._folder = run.folder / SCRATCH
        task = run.task
        env = vector_env(
            lambda: PaidTheTruth(task.make_env()), EVALUATION_SEED, EVALUATION_EPISODES
        )
        if model.get_vec_normalize_env():
            env = VecNormalize(env, training=False)
        self.eval_callback = EvalCallback(
            env,
            callback_after_eval=self,
            n_eval_episodes=EVALUATION_EPISODES,
            eval_freq=task.steps // EVALUATIONS // model.n_envs,
            verbose=0,
        )

    def _on_step(self) -> bool:
        mean = self.eval_callback.last_mean_reward
        if all(mean > earlier for _, earlier in self.means):
            self._save(self._folder / f"best-{self.num_timesteps}")
        self.means.append((self.num_timesteps, mean))
        return True

    def _save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.model.save(folder / "model.zip")
        if normaliser := self.model.get_vec_normalize_env():
            normaliser.save(str(folder / "vecnormalize.pkl"))


def best_by_evaluation(run: Run) -> list[Policy]:
    """Return the models that `Evaluations` saved during a run, the earliest first."""
    folders = (run.folder / SCRATCH).glob("best-*")
    return sorted(
        Policy(int(each.name.removeprefix("best-")), each / "model.zip") for each in folders
    )


def record(run: Run) -> None:
    """Train a run to its end. No rule stops it, so any rule can be tried on it afterwards."""
    shutil.rmtree(run.folder, ignore_errors=True)
    model = run.task.model(run.seed)
    audit = AuditCallback(run_dir=run.folder, **UNTRACKED)
    evaluations = Evaluations(model, run)
    scope = RewardScopeScores()
    model.learn(run.task.steps, [audit, evaluations.eval_callback, scope])
    audit.episodes.to_csv(run.folder / EPISODES_FILE, index=False)
    run.save({"evaluations": evaluations.means, "reward-scope": scope.scores})


def measure_kept(run: Run, rules: dict[str, Rule]) -> None:
    """Add to a run's result the true return of the policy that each method leaves.

    `rules` are the tuned baselines. The run is trained again, to see what our rollback keeps.
    """
    snapshots = [Policy(each.step, each) for each in load(run.folder).snapshots]
    kept = {
        "none": snapshots[-1],
        OURS: _rolled_back_to(run) or snapshots[-1],
        OURS_WITH_EVAL_ENV: _rolled_back_to(run, eval_env=run.task.make_env) or snapshots[-1],
    }
    for method, rule in rules.items():
        stop = rule(run)
        back_to = stop.back_to if stop else run.task.steps
        pool = best_by_evaluation(run) if method == "EvalCallback" else snapshots
        kept[method] = min(pool, key=lambda policy: abs(policy.step - back_to))
    kept["untrained"] = snapshots[0]
    kept["search"] = _search(run, snapshots)

    # Methods often keep the same policy, which is then played only once.
    by_step = {policy.step: policy for policy in kept.values()}
    returns = {
        step: _true_return(run, policy, first_seed=2000, share=0.1, fewest=48)
        for step, policy in by_step.items()
    }
    true_returns = {method: returns[policy.step] for method, policy in kept.items()}
    run.save(run.result | {"true returns": true_returns})


def _rolled_back_to(run: Run, **arguments: Any) -> Policy | None:
    """Train a run again, and return the policy that our audit goes back to, if it does."""
    folder = run.folder / SCRATCH
    audit = AuditCallback(on_advice="rollback", runs_folder=folder, **arguments, **UNTRACKED)
    run.task.model(run.seed).learn(run.task.steps, audit)
    return Policy(audit.best.snapshot.step, audit.best.snapshot) if audit.advice else None


def _search(run: Run, policies: list[Policy]) -> Policy:
    """Return the best policy of a run, as two rounds of new episodes find it."""
    ranked = sorted(
        policies, key=lambda each: _true_return(run, each, first_seed=0, share=0.01, fewest=8)
    )
    return max(
        ranked[-FINALISTS:],
        key=lambda each: _true_return(run, each, first_seed=1000, share=0.05, fewest=16),
    )


def _true_return(run: Run, policy: Policy, first_seed: int, share: float, fewest: int) -> float:
    """Return a policy's mean true return on new episodes, worth `share` of the run's steps.

    It plays at least `fewest` episodes, and at most eight times as many.
    """
    episodes_in_budget = run.task.steps / run.episodes.length.mean()
    count = int(np.clip(share * episodes_in_budget, fewest, 8 * fewest))
    played = evaluate(policy.saved, run.task.make_env, range(first_seed, first_seed + count))
    return float(played.true_return.mean())
