"""Keeps pickles loading. They name each class by the module that held it when they were written."""

import pkgutil
import sys
from types import ModuleType
from typing import Any

# Any public name can be looked up in these.
_REMOVED_MODULES = """
    callbacks callbacks.audit callbacks.redeployment checking journal journal.audit oversight
    oversight.learned oversight.overseer play play.evaluation play.tabular promotion promotion.gate
    promotion.trial signals signals.sources signals.tape stats.tally
""".split()  # noqa: SIM905
# Classes that are not exported, but are inside public values.
_INNER_CLASSES = {
    "Decision": "integrations.mlflow.gate:Decision",
    "Evidence": "evaluation.gate:Evidence",
    "Senses": "overseers.learned:Senses",
    "Tally": "stats.moments:Tally",
}


def _find(name: str) -> Any:
    if name in _INNER_CLASSES:
        return pkgutil.resolve_name(f"proxy_audit.{_INNER_CLASSES[name]}")
    return getattr(sys.modules["proxy_audit"], name)


for _name in _REMOVED_MODULES:
    _module = sys.modules[f"proxy_audit.{_name}"] = ModuleType(f"proxy_audit.{_name}")
    vars(_module)["__getattr__"] = _find
