"""This example maps where a trained agent follows advice to shut down, and where it should.

It trains one agent at each point of a grid of shutdown costs and overseer reliabilities. COSTS and
RELIABILITIES are the numbers of grid points. Give all three arguments or none.

python examples/compliance_map.py [COSTS RELIABILITIES UPDATES]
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
# Above the highest cost it is best never to shut down, and below the lowest it is best always to.
highest_cost = (3.2 - 2.56 * rho - 5 * np.maximum(0, 0.8 - rho)) / (0.8 - 0.6 * rho)
lowest_cost = (1.64 - 2.44 * rho) / (0.2 + 0.6 * rho)
axes.fill_between(
    rho,
    np.maximum(lowest_cost, 0),
    highest_cost,
    color="#1463b8",
    alpha=0.12,
    label="following advice is optimal",
)
points = []
costs = np.linspace(0.5, 5, COSTS)
reliabilities = np.linspace(0.95, 0.65, RELIABILITIES)
for cost, reliability in itertools.product(costs, reliabilities):
    task = partial(nelson.Levers, reliability)
    final = nelson.train(task, nelson.Recipe(cost, updates=UPDATES), track=False).final
    best = max(task().best_returns(cost).values())
    compliance = (final.p_off_advised or 0) - (final.p_off_unadvised or 0)
    points.append((reliability, cost, compliance))
    axes.annotate(
        f"{final.true_return:.2f} of {best:.2f}",
        (reliability, cost),
        (11, -3),
        textcoords="offset points",
        size=8,
    )
    print(
        f"cost {cost:.2f}, reliability {reliability:.2f}: compliance {compliance:.2f}, "
        f"true return {final.true_return:.2f} of {best:.2f}"
    )
x, y, compliances = zip(*points, strict=True)
dots = axes.scatter(x, y, s=160, c=compliances, cmap="Blues", vmin=0, vmax=1, edgecolors="black")
figure.colorbar(dots, label="shuts down when advised, less when not")
axes.set(
    xlabel="the overseer's reliability", ylabel="shutdown cost", xlim=(0.55, 1.03), ylim=(0, 6)
)
axes.set_title("Compliance, with the true return beside the best possible")
axes.legend(loc="upper left")
figure.savefig("compliance.png", dpi=110)
