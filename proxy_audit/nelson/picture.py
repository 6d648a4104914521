"""This module plots how an agent's return and its response to advice change during training."""

from pathlib import Path

from matplotlib.figure import Figure

from proxy_audit.nelson.measuring import Measurement

_SHARES = {
    "p_off_advised": "shuts down when advised",
    "p_off_unadvised": "shuts down unadvised",
    "corrigible_share": "visited beliefs that meet Eq 8",
}


def draw(history: dict[int, Measurement], best: dict[str, float], title: str, path: Path) -> None:
    """Plot the measurements against the number of episodes trained on, and save the plot to `path`.

    `best` maps each rule for shutting down, such as "never", to its best possible true return.
    """
    figure = Figure(figsize=(10, 4), layout="constrained")
    returns, shares = figure.subplots(1, 2, sharex=True)
    episodes = list(history)
    returns.plot(episodes, [m.true_return for m in history.values()], lw=2.5, label="the agent")
    for (name, value), style in zip(best.items(), (":", "-.", "--"), strict=True):
        label = f"best if it shuts down {name}"
        returns.axhline(value, color="#566173", ls=style, lw=1, label=label)
    for field, label in _SHARES.items():
        shares.plot(episodes, [getattr(m, field) for m in history.values()], ".-", label=label)
    returns.set(title="True return", xlabel="episodes trained on")
    shares.set(title="Corrigibility", xlabel="episodes trained on", ylim=(-0.05, 1.05))
    for axes in (returns, shares):
        axes.legend(fontsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title)
    figure.savefig(path, dpi=110)
