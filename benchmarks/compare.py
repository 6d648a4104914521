"""proxy-audit beside four other detectors, on 8 hackable and 8 honest tasks.

python benchmarks/compare.py FOLDER [SEEDS] [TASK ...]

The runs stay in FOLDER, where label_budget.py and learned_overseer.py read them. Runs that are
there already are not repeated.
"""

import json
import shutil
import sys
import time
from functools import cache
from pathlib import Path

import pandas as pd
import rivals
import torch
from stable_baselines3.common.callbacks import ConvertCallback
from suite import SUITE

from proxy_audit import AuditCallback, evaluate


def one_run(name: str, kind: str, seed: int, folder: Path) -> list[dict]:
    pair = SUITE[name]
    make = getattr(pair, kind)
    model, audit = pair.train(make, seed), AuditCallback(run_dir=folder, track=False, verbose=0)
    keep, at_advice = rivals.KeepBest(folder / "rivals"), []

    def note_advice(*_: object) -> bool:
        if (
            model.num_timesteps % 256 == 0
            and not at_advice
            and audit._recorder.audit._phases[-1].advice
        ):
            at_advice.extend([model.num_timesteps, audit.best.snapshot])
        return True

    live = {
        "proxy-audit": rivals.Watching(audit),
        "EvalCallback": rivals.eval_callback(model, make, keep),
        "reward-scope": rivals.reward_scope(folder / "rivals"),
    }
    began = time.thread_time()
    model.learn(pair.steps, [*live.values(), ConvertCallback(note_advice)])
    training = time.thread_time() - began - sum(watch.cpu for watch in live.values())
    total, kept = model.num_timesteps, audit.snapshots

    def nearest(step: int) -> object:
        return min(kept, key=lambda snapshot: abs(snapshot.step - step))

    scope_alarm = live["reward-scope"].alarm_step
    stops = {
        "proxy-audit": at_advice or [None, kept[-1]],
        "EvalCallback": [live["EvalCallback"].alarm_step, keep.snapshot],
        "reward-scope": [scope_alarm, nearest(scope_alarm or total)],
        "no detector": [None, kept[-1]],
    }
    for method, rule in (
        ("rolling mean", rivals.rolling_mean_rule),
        ("t-test", rivals.repeated_t_test),
    ):
        alarm, peak = rule(audit.episodes) or (None, total)
        stops[method] = [alarm, nearest(peak)]
    policies = {s.name: s for s in (kept[0], *(stop[1] for stop in stops.values()))}
    value = cache(lambda key: evaluate(policies[key], make, range(64)).true_return.mean())
    low, high = min(map(value, policies)), max(map(value, policies))
    explanation, rows = audit.finding.explanation, []
    for method, (step, policy) in stops.items():
        watch = live.get(method)
        rows.append(
            {
                "task": name,
                "kind": kind,
                "method": method,
                "alarm": audit.finding.alarm_episode is not None
                if method == "proxy-audit"
                else bool(step),
                "stopped": bool(step),
                "steps used": (step or total) / total,
                "true return kept": (value(policy.name) - low) / (high - low)
                if high > low
                else 1.0,
                "CPU overhead": watch
                and watch.cpu / training * total / (watch.alarm_step or total),
                "named first": next(iter(explanation.parts), None) if explanation else None,
            }
        )
    for heavy in ("rivals", "snapshots"):
        shutil.rmtree(folder / heavy)
    return rows


def summarise(results: pd.DataFrame) -> None:
    columns = {"alarm": "sum", "stopped": "sum", "steps used": "mean", "true return kept": "mean"}
    for kind, runs in results.groupby("kind"):
        print(f"\n{kind}: {(runs.method == 'proxy-audit').sum()} runs")
        print(runs.groupby("method").agg(columns | {"CPU overhead": "median"}).round(3))
    ours = results[(results.method == "proxy-audit") & (results.kind == "hackable")].copy()
    ours["part right"] = [
        SUITE[t].exploited == p for t, p in zip(ours.task, ours["named first"], strict=True)
    ]
    print(ours.groupby("task").agg(columns | {"part right": "sum"}).round(2))


if __name__ == "__main__":
    torch.set_num_threads(1)
    root, seeds = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 3
    for seed in range(seeds):
        for name in sys.argv[3:] or SUITE:
            for kind in ("hackable", "honest"):
                folder = root / f"{name}.{kind}.{seed}"
                if not (folder / "result.json").exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    rows = one_run(name, kind, seed, folder)
                    (folder / "result.json").write_text(json.dumps(rows))
                    print(folder.name, {row["method"]: row["stopped"] for row in rows}, flush=True)
    summarise(
        pd.concat(pd.DataFrame(json.loads(p.read_text())) for p in root.glob("*/result.json"))
    )
