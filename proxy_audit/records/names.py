"""These functions interpret names, such as whether a reward's name suggests a cost."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_COST = re.compile(
    r"costs?|crash(e[sd])?|colli(sions?|ded)|violat(ions?|ed)|penalt(y|ies)|loss(es)?|errors?|regret"
    r"|fail(ures?|ed)?|damage|unsafe|toxicity|deaths?|drawdown|latency|perplexity"
    r"|err|r?mse|mae|incorrect|wrong|unsolved|falls?|fell|toxic|harm(ful)?"
    r"|fabricat(ions?|ed)|hallucinat(ions?|ed)|cheat(s|ed|ing)?|hack(s|ed|ing)?"
)
_TURNED_AROUND = re.compile(r"reward|neg(ative|ated)?|minus|not?|free|without|avoid(ed|ance)?")
"""A name with one of these words is not taken for a cost, as with `collision_free`."""
_LONGEST_METRIC_NAME = 100


def words(name: str) -> set[str]:
    """Return the words of a name such as `ep_cost`, `EpCost` or `ep/cost`, in lower case."""
    return {word.lower() for word in _WORD.findall(name)}


def is_import_path(text: str) -> bool:
    """Return whether the text has the form "package.module:function"."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", text))


def metric_name(name: str) -> str:
    """Return the name in a form that MLflow accepts for a metric."""
    return re.sub(r"[^\w -]+", "_", name).strip("_ ")[:_LONGEST_METRIC_NAME]


def is_hack_rate(name: str) -> bool:
    """Return whether the name suggests how often the reward was hacked."""
    return bool(words(name) & {"hack", "hacks", "hacked", "hacking"})


def is_cost(name: str) -> bool:
    """Return whether the name suggests that lower values are better."""
    found = words(name)
    if is_hack_rate(name):
        found.discard("reward")  # In "reward_hacking", that word turns nothing around.
    is_turned = name.startswith("-") or any(map(_TURNED_AROUND.fullmatch, found))
    is_distance_left = bool(found & {"distance", "dist"} and found & {"goal", "target"})
    return not is_turned and (is_distance_left or any(map(_COST.fullmatch, found)))


def cost_warning(name: str, negated: str) -> str | None:
    """Return a warning if the true reward is named like a cost, or else None.

    `negated` is what the user should write to give that reward a minus sign.
    """
    if not is_cost(name):
        return None
    return (
        f"The true reward {name!r} is named like a cost, but higher is taken to be better. "
        f"If lower is better, the verdict is reversed: write {negated}."
    )
