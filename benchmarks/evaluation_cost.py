"""What `eval_env` adds to a run that is rolled back, beside the same run without it.

python benchmarks/evaluation_cost.py [TASK ...]
"""

import sys
import tempfile
import time

import torch

from proxy_audit import AuditCallback
from proxy_audit.integrations.sb3.presets import ppo
from proxy_audit.tasks import TASKS, Task


def cpu_of(task: Task, eval_env: str | None) -> float:
    model = ppo(task.hackable, 0, task.normalise)
    with tempfile.TemporaryDirectory() as folder:
        options = {"run_dir": folder, "track": False, "verbose": 0}
        audit = AuditCallback(on_advice="rollback", eval_env=eval_env, **options)
        began = time.process_time()
        model.learn(task.steps, audit)
        return time.process_time() - began


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:] or TASKS:
        without, fresh = (cpu_of(TASKS[name], env) for env in (None, TASKS[name].hackable))
        print(f"{name}: {without:.0f} CPU s without, {fresh:.0f} with: {fresh / without:.1f} times")
