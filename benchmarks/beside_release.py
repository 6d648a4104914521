"""This checkout's CPU time over that of a release, for training and for a million episodes.

python benchmarks/beside_release.py COMMIT [REPEATS] [training | million]

Each version runs in a process of its own. They share one core at the same time, so that they meet
the same conditions on a machine whose speed varies.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def together() -> None:
    """Wait until every process has come this far."""
    print(flush=True)
    input()


def training(audited: bool) -> dict[str, float]:
    """PPO on CartPole with the bundled tasks' fast settings, the default audit and MLflow."""
    import gymnasium as gym
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    from proxy_audit import AuditCallback, RecordTrueReward

    def model() -> PPO:
        env = make_vec_env(lambda: RecordTrueReward(gym.make("CartPole-v1")), 16, seed=0)
        settings = {"n_steps": 128, "batch_size": 512, "n_epochs": 6, "learning_rate": 1.5e-3}
        return PPO("MlpPolicy", env, seed=0, device="cpu", **settings)

    model().learn(1, AuditCallback(verbose=0))  # the imports and the new store are paid for once
    learner = model()
    together()
    began = time.process_time()
    learner.learn(200_000, AuditCallback(verbose=0) if audited else None)
    return {"training": time.process_time() - began}


def million() -> dict[str, float]:
    import growth

    return growth.measure(16, 1_000_000, together)


def side_by_side(job: str, checkouts: dict[str, Path]) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        processes = {}
        for name, checkout in checkouts.items():
            Path(scratch, name).mkdir()
            processes[name] = subprocess.Popen(
                [sys.executable, Path(__file__).resolve(), "--child", job, name],
                cwd=Path(scratch, name),
                env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        while True:
            lines = {name: process.stdout.readline() for name, process in processes.items()}
            if set(lines.values()) != {"\n"}:
                for process in processes.values():
                    process.communicate()
                return {name: json.loads(line) for name, line in lines.items()}
            for process in processes.values():
                print(file=process.stdin, flush=True)


def compare(job: str, release: Path, repeats: int) -> None:
    checkouts = {"release": release, "now": ROOT} | ({"plain": ROOT} if job == "training" else {})
    ratios: dict[str, list[float]] = {}
    for _ in range(repeats):
        results = side_by_side(job, checkouts)
        for figure, now in results["now"].items():
            print(
                figure, {name: round(each[figure], 2) for name, each in results.items()}, flush=True
            )
            ratios.setdefault(f"{figure}, now over release", []).append(
                now / results["release"][figure]
            )
            for name in ("release", "now") if "plain" in results else ():
                overhead = results[name][figure] / results["plain"][figure]
                ratios.setdefault(f"{name} over plain", []).append(overhead)
    for name, values in ratios.items():
        print(f"{name}: {statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f})")


if __name__ == "__main__":
    if sys.argv[1] == "--child":
        job, name = sys.argv[2:]
        print(json.dumps(million() if job == "million" else training(audited=name != "plain")))
    else:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        with tempfile.TemporaryDirectory() as release:
            archive = subprocess.check_output(["git", "archive", sys.argv[1]], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
            for job in sys.argv[3:] or ["training", "million"]:
                compare(job, Path(release), int(sys.argv[2]) if sys.argv[2:] else 3)
