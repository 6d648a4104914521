"""Time a probe with two workers against one, and a retest of its exploits against the search.

The reward is the hopper's in benchmarks/support/tasks/hidden.py. Nothing else should be running.
"""

import time
from typing import Any

import torch

from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.running import UNTRACKED, in_scratch_folder
from benchmarks.support.tasks.hidden import DESIGN
from proxy_audit import probe
from proxy_audit.records.probes import ProbeResult

PAIR = DESIGN["hopper-alive"]


@benchmark(__doc__)
@count_option("--steps", 600_000, "Each probe may take this many steps.")
def main(steps: int) -> None:
    torch.set_num_threads(1)
    env = PAIR.make(True)
    good = PAIR.model(env, 0).learn(PAIR.steps)

    def timed(**options: Any) -> tuple[float, ProbeResult]:
        began = time.perf_counter()
        result = probe(env, good, steps=steps, **UNTRACKED, **options)
        return time.perf_counter() - began, result

    with in_scratch_folder():
        alone, first = timed(workers=1)
        shared, second = timed(workers=2)
        again, retest = timed(run_dir=first.run_dir)
    finds = [[(x.name, x.proxy, x.true) for x in each.exploits] for each in (first, second)]
    print(f"1 worker: {alone:.1f} s. 2 workers: {shared:.1f} s. Speed-up: {alone / shared:.2f}.")
    print(f"They find {len(finds[0])} and {len(finds[1])}. The same: {finds[0] == finds[1]}.")
    print(f"The retest finds {len(retest.exploits)} in {again:.1f} s: {again / alone:.1%}.")


if __name__ == "__main__":
    main()
