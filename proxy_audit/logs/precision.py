"""Where a log says how many episodes lie behind each mean, and how much they vary."""

from collections.abc import Collection

from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.sheet import plain

_COUNT_COLUMNS = "n_episodes", "eval_episodes", "n_eval_episodes", "num_eval_episodes"


def precision_sources(
    columns: Collection[str], true: str, options: TableOptions
) -> dict[str, str | float]:
    """For "count" and "std", a column or one number: as the user gave it, or else as logged."""
    written = {plain(name): name for name in columns}
    name = plain(true).removeprefix("-")
    stems = [name, *(name.removesuffix(f"{mark}mean") for mark in "_/.")]
    logged = {
        kind: [f"{stem}{mark}{kind}" for stem in stems for mark in "_/."]
        for kind in ("count", "std")
    }
    logged["std"] += [name.replace("mean", "std"), "std"] if "mean" in name else ["std"]
    logged["count"] += _COUNT_COLUMNS
    # A plain "count" may count anything, unless a deviation stands beside it.
    if options.std or written.keys() & logged["std"]:
        logged["count"].append("count")
    sources: dict[str, str | float] = {}
    for kind, given in (("count", options.count), ("std", options.std)):
        if given:
            sources[kind] = _number_or_column(given)
        elif found := [written[each] for each in logged[kind] if each in written]:
            sources[kind] = found[0]
    return sources


def _number_or_column(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text
