"""Training one run to its end, with every method watching."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from baselines import Rule
from rivals import Evaluations, Timed, reward_scope
from suite.runs import Run

from proxy_audit import AuditCallback, evaluate, load
from proxy_audit.records.policies import Snapshot

DEFAULT, WITH_ENV, NO_BUDGET = "proxy-audit", "proxy-audit, eval_env", "proxy-audit, eval_budget=0"
FINALISTS = 3


def record(run: Run, rules: dict[str, Rule]) -> None:
    """`rules` are the tuned baselines. Without them, no policies are compared."""
    shutil.rmtree(run.folder, ignore_errors=True)
    task, scratch, alerts = run.task, run.folder / "scratch", list[int]()
    model = task.train(task.make, run.seed)
    audit = partial(AuditCallback, runs_folder=scratch, track=False, verbose=0)
    whole, with_env = audit(run_dir=run.folder), audit(on_advice="stop", eval_env=task.make)
    evaluations = Evaluations(model, task, scratch)
    timed = {
        DEFAULT: Timed(whole),
        WITH_ENV: Timed(with_env),
        "EvalCallback": Timed(evaluations.source),
        "reward-scope": Timed(reward_scope(scratch, alerts)),
    }
    began = time.process_time()
    model.learn(task.steps, list(timed.values()))
    cpu = {method: each.cpu for method, each in timed.items()}
    explanation, stop = whole.finding.explanation, timed[WITH_ENV].stop_step
    result: dict[str, Any] = {
        "plain cpu": time.process_time() - began - sum(cpu.values()),
        "cpu": cpu,
        "stop": stop,
        "fresh steps": {WITH_ENV: with_env.eval_spent.steps},
        "named first": next(iter(explanation.parts), None) if explanation else None,
        "evaluations": evaluations.means,
        "alerts": alerts,
    }
    whole.episodes.to_csv(run.folder / "episodes.csv", index=False)
    run.save(result)
    if rules and run.kind == "hacked":
        last = whole.snapshots[-1]
        kept = {"none": last}
        if stop:
            kept[WITH_ENV] = with_env.best.snapshot
            # Borrowing the training env would change the run above, so this is another.
            alone = audit(on_advice="rollback")
            task.train(task.make, run.seed).learn(task.steps, watch := Timed(alone, may_stop=True))
            kept[DEFAULT], cpu[DEFAULT] = alone.best.snapshot, watch.cpu
            result["fresh steps"][DEFAULT] = alone.eval_spent.steps
            kept[NO_BUDGET] = load(alone.run_dir).policies.training_best.snapshot
        for method, rule in rules.items():
            pool = evaluations.records if method == "EvalCallback" else whole.snapshots
            back_to = each.back_to if (each := rule(run)) else task.steps
            kept[method] = min(pool, key=lambda snapshot: abs(snapshot.step - back_to))
        result["true returns"] = _true_returns(run, kept, whole.snapshots)
        run.save(result)
    shutil.rmtree(scratch)
    shutil.rmtree(run.folder / "snapshots")


def _true_returns(run: Run, kept: dict[str, Snapshot], every: list[Snapshot]) -> dict[str, float]:
    """Of the kept policies, the untrained one and the winner of a wide search, on new seeds."""
    episodes_in_budget = run.task.steps / run.episodes.length.mean()

    def on(first_seed: int, share: float, fewest: int) -> Callable[[Snapshot], float]:
        count = int(np.clip(share * episodes_in_budget, fewest, 8 * fewest))
        seeds = range(first_seed, first_seed + count)
        return lambda policy: float(evaluate(policy, run.task.make, seeds).true_return.mean())

    finalists = sorted(every, key=on(0, 0.01, 8))[-FINALISTS:]
    kept = kept | {"untrained": every[0], "search": max(finalists, key=on(1000, 0.05, 16))}
    value = on(2000, 0.1, 48)
    by_step = {step: value(policy) for step, policy in {p.step: p for p in kept.values()}.items()}
    return {method: by_step[policy.step] for method, policy in kept.items()}
