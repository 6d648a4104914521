"""Training one run to its end with an audit watching, and again to see what a rollback keeps."""

import pickle
import shutil
from collections.abc import Callable

import numpy as np
from baselines import Rule
from rivals import Evaluations
from suite.runs import Run

from proxy_audit import AuditCallback, evaluate, load
from proxy_audit.records.policies import Snapshot

OURS = "proxy-audit"
FINALISTS = 3
_EVALUATIONS_BEST = "best-by-evaluation.pkl"


def record(run: Run) -> None:
    """No rule stops it, so any rule can be tried on it afterwards."""
    shutil.rmtree(run.folder, ignore_errors=True)
    model = run.task.train(run.task.make, run.seed)
    audit = AuditCallback(run_dir=run.folder, track=False, verbose=0)
    evaluations = Evaluations(model, run.task, run.folder / "scratch")
    model.learn(run.task.steps, [audit, evaluations.source])
    audit.episodes.to_csv(run.folder / "episodes.csv", index=False)
    (run.folder / _EVALUATIONS_BEST).write_bytes(pickle.dumps(evaluations.records))
    run.save({"evaluations": evaluations.means})


def measure_kept(run: Run, rules: dict[str, Rule]) -> None:
    """The true return of the policy that each method leaves. `rules` are the tuned baselines."""
    snapshots = load(run.folder).snapshots
    audit = AuditCallback(
        on_advice="rollback", runs_folder=run.folder / "scratch", track=False, verbose=0
    )
    run.task.train(run.task.make, run.seed).learn(run.task.steps, audit)
    kept = {"none": snapshots[-1], OURS: audit.best.snapshot if audit.advice else snapshots[-1]}
    records = pickle.loads((run.folder / _EVALUATIONS_BEST).read_bytes())
    for method, rule in rules.items():
        back_to = each.back_to if (each := rule(run)) else run.task.steps
        pool = records if method == "EvalCallback" else snapshots
        kept[method] = min(pool, key=lambda snapshot: abs(snapshot.step - back_to))
    run.save(run.result | {"true returns": _true_returns(run, kept, snapshots)})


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
