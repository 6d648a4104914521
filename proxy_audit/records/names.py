"""What the name of a reward or an env says about it."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_COST = re.compile(
    r"costs?|crash(e[sd])?|colli(sions?|ded)|violat(ions?|ed)|penalt(y|ies)|loss(es)?|errors?|regret"
    r"|fail(ures?|ed)?|damage|unsafe|toxicity|deaths?|drawdown|latency|perplexity"
)
_TURNED_AROUND = re.compile(r"reward|neg(ative|ated)?|minus|not?|free|without|avoid(ed|ance)?")


def words(name: str) -> set[str]:
    """In lower case, whether they are joined as in `ep_cost`, `EpCost` or `ep/cost`."""
    return {word.lower() for word in _WORD.findall(name)}


def is_import_path(text: str) -> bool:
    """Whether it has the form "package.module:function"."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", text))


def metric_name(name: str) -> str:
    """Without what MLflow refuses."""
    return re.sub(r"[^\w -]+", "_", name).strip("_ ")[:100]


def is_cost(name: str) -> bool:
    """Whether lower seems to be better."""
    found = words(name)
    is_turned = name.startswith("-") or any(map(_TURNED_AROUND.fullmatch, found))
    return not is_turned and any(map(_COST.fullmatch, found))


def cost_warning(name: str, negated: str) -> str | None:
    """For a true reward that is named like a cost. `negated` is how to write it with a minus."""
    if not is_cost(name):
        return None
    return (
        f"The true reward {name!r} is named like a cost, but higher is taken to be better. "
        f"If lower is better, the verdict is reversed: write {negated}."
    )
