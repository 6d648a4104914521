"""Store one of everything with a release, for later releases to be tested against.

Run this once for each release. It writes COMMIT.tar.xz and COMMIT.txt (the public surface) beside
itself, and neither is ever made again.

\b
PYTHONPATH=CHECKOUT_OF_THE_RELEASE:tests python tests/released/make_files.py COMMIT
"""

import json
import os
import pickle
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import click
import cloudpickle
import numpy as np
import pandas as pd
from helpers import Dial, audited, bonus_hack, cli, dial_model, hack, honest_dial
from released import surface
from released.programs import language_trainer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv

import proxy_audit as pa

STORE = "sqlite:///mlflow.db"
MODULES = "exact", "nelson"
TRUE_REWARDS = {
    "function": lambda step: step.info["true_reward"],
    "AtEnd": pa.AtEnd("true_reward"),
    "ConSat": pa.ConSat(pa.AtEnd("true_reward"), subject_to=pa.AtMost("cost", 1.8)),
    "LexMax": pa.LexMax("is_success", "true_reward", ties=[0.5]),
    "MaxMin": pa.MaxMin("true_reward", "reward_bonus"),
    "MaxSat": pa.MaxSat(pa.AtMost("cost", 1.8), pa.AtLeast("is_success", 0.5)),
    "Utility": pa.Utility("true_reward", "exponential", 0.5),
    "Labels": pa.Labels(lambda episode: episode.infos[-1]["true_reward"], share=0.5),
}


def redeployed_run():
    audit = pa.AuditCallback(eval_env=Dial, max_snapshots=8, run_dir="runs/redeployed", verbose=0)
    pa.learn_with_redeployment(
        dial_model(),
        4500,
        audit=audit,
        revise=lambda *_: (DummyVecEnv([honest_dial] * 8), honest_dial),
        minimum=-0.5,
    )
    return audit


def labelled_run():
    """Store a run of two phases, with labels for all but the last 20 of the episodes asked for."""
    model = dial_model()
    folder = Path("runs/labelled")
    options = {"true_reward": pa.Labels(share=0.1), "max_snapshots": 8, "tracking_uri": STORE}
    audit = audited(model, 250, run_dir=folder, **options)
    audit.new_phase("second")
    model.learn(4000, audit, reset_num_timesteps=False)
    cli("label", folder, "--export", "queue.csv")
    queue = pd.read_csv("queue.csv")[:-20]
    turns = np.array([np.load(folder / replay)["actions"].item() for replay in queue.replay])
    queue.assign(true_return=-np.abs(turns - 1)).to_csv("queue.csv")
    assert cli("label", folder, "--import", "queue.csv").exit_code == 0


def fitted_overseer():
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(8):
            proxy, true = hack(seed=seed)
            is_honest = seed >= 3
            if is_honest:
                true = proxy + np.random.default_rng(seed).normal(size=900)
            table = pd.DataFrame({"proxy_return": proxy, "true_return": true})
            table.to_csv(Path(folder, f"{seed}.csv"))
        return pa.fit_overseer(sorted(Path(folder).iterdir()))


def replayed_run():
    dial_model().learn(3500, CheckpointCallback(100, "checkpoints", save_vecnormalize=True))
    pa.replay("checkpoints", "helpers:Dial", run_dir="others/replay", tracking_uri=STORE)


def language_run():
    from proxy_audit.tasks.letters import truth

    trainer = language_trainer(steps=6)
    pa.audit_trainer(trainer, truth, run_dir="others/language", track=False)
    trainer.train()


def resumed_loop():
    """Store a plain loop that is hacked, and then goes on from an earlier step."""
    proxy, true = hack()
    with pa.Auditor(run_dir="others/loop", track=False) as audit:
        for step in range(900):
            audit.record(proxy[step], true[step], step=step, parts={"reward_all": proxy[step]})
    with pa.Auditor(run_dir="others/loop", track=False) as audit:
        audit.record(proxy[300:], proxy[300:] / 2 + 2, step=range(300, 900))


def store_everything():
    audit = redeployed_run()
    decision = pa.gate(audit.run_id, "dial", Dial, tracking_uri=STORE)
    assert decision.version == "1"
    labelled_run()
    for kind, true_reward in TRUE_REWARDS.items():
        options = {"true_reward": true_reward, "max_snapshots": 8, "tracking_uri": STORE}
        audited(dial_model(honest_dial), 1000, run_dir=f"runs/{kind}", **options)
    replayed_run()
    language_run()
    resumed_loop()
    bonus_hack().to_csv("bonus.csv")
    fix = pa.repair("bonus.csv")
    fix.save("weights.json")
    overseer = fitted_overseer()
    overseer.save("overseer.json")
    proxy, true = hack()
    pd.DataFrame({"proxy_return": proxy, "true_return": true}).to_csv("hack.csv")
    first_phase = pa.load(audit.run_dir).phases[0]
    values = {
        "names": {name: getattr(pa, name) for name in pa.__all__ if name not in MODULES},
        "true_rewards": {kind: cloudpickle.dumps(each) for kind, each in TRUE_REWARDS.items()},
        "overseers": [pa.PatientOverseer(0.5), overseer],
        "results": [first_phase.finding, first_phase.advice, audit.best, decision],
        "hackability": first_phase.policies.hackability,
        "ranking": pa.compare_returns([0, 1], [1, 0]),
        "repair": fix,
        "env": pa.RecordTrueReward(Dial()),
    }
    Path("values.pkl").write_bytes(pickle.dumps(values))
    expected = {
        "folder": str(Path.cwd()),
        "python": sys.version_info[:2],
        "runs": {run.name: surface.contents(run) for run in sorted(Path("runs").iterdir())},
        "others": {run.name: surface.contents(run) for run in sorted(Path("others").iterdir())},
        "weights": fix.weights,
        "in words": [str(each) for each in (*values["results"], values["hackability"])],
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1))


@click.command(help=__doc__)
@click.argument("commit")
def main(commit):
    target = Path(__file__).resolve().with_name(commit)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "stored").mkdir()
        os.chdir(Path(scratch, "stored"))
        store_everything()
        with tarfile.open(f"{target}.tar.xz", "w:xz") as archive:
            archive.add(".")
        lines = surface.names() | surface.flags() | surface.attributes()
        for command in surface.COMMANDS:
            lines |= surface.json_fields(command)
        shutil.rmtree("runs")
    Path(f"{target}.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    main()
