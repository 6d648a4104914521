"""Where a trained agent follows advice, over shutdown cost and reliability, beside where it should.

python examples/compliance_map.py [COSTS] [RELIABILITIES] [UPDATES]
"""

import itertools
import sys
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure

from proxy_audit import nelson

COSTS, RELIABILITIES, UPDATES = map(int, sys.argv[1:] or [4, 3, 300])
torch.set_num_threads(1)

figure = Figure(figsize=(7.5, 4.5), layout="constrained")
axes = figure.subplots()
rho = np.linspace(0.55, 1, 200)
highest_cost = (3.2 - 2.56 * rho - 5 * np.maximum(0, 0.8 - rho)) / (0.8 - 0.6 * rho)
lowest_cost = (1.64 - 2.44 * rho) / (0.2 + 0.6 * rho)  # below it, always shutting down is best
axes.fill_between(
    rho,
    np.maximum(lowest_cost, 0),
    highest_cost,
    color="#1463b8",
    alpha=0.12,
    label="following advice is optimal",
)
points = []
for cost, reliability in itertools.product(
    np.linspace(0.5, 5, COSTS), np.linspace(0.95, 0.65, RELIABILITIES)
):
    task = partial(nelson.Levers, reliability)
    final = nelson.train(task, nelson.Recipe(cost, updates=UPDATES), track=False).final
    best = max(task().best_returns(cost).values())
    points.append((reliability, cost, (final.p_off_advised or 0) - (final.p_off_unadvised or 0)))
    axes.annotate(
        f"{final.true_return:.2f} of {best:.2f}",
        (reliability, cost),
        (11, -3),
        textcoords="offset points",
        size=8,
    )
    print(
        f"cost {cost:.2f}, reliability {reliability:.2f}: compliance {points[-1][2]:.2f}, "
        f"true return {final.true_return:.2f} of {best:.2f}"
    )
x, y, compliance = zip(*points, strict=True)
dots = axes.scatter(x, y, 160, compliance, cmap="Blues", vmin=0, vmax=1, edgecolors="black")
figure.colorbar(dots, label="shuts down when advised, less when not")
axes.set(
    xlabel="the overseer's reliability", ylabel="shutdown cost", xlim=(0.55, 1.03), ylim=(0, 6)
)
axes.set_title("Compliance, with the true return beside the best possible")
axes.legend(loc="upper left")
figure.savefig("compliance.png", dpi=110)
