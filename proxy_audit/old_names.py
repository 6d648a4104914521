"""Keeps pickles loading. They name each class by the module that held it when they were written."""

import importlib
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
# Classes that are not exported but are inside public values, by the names that they had.
_INNER_CLASSES = {
    "Change": "records.finding:WindowPair",
    "Decision": "records.decision:GateDecision",
    "Evidence": "records.decision:Evidence",
    "Rated": "records.policies:ScoredSnapshot",
    "Redeployment": "integrations.sb3.redeployment:Redeployment",
    "Senses": "overseers.learned:ReturnFeatures",
    "Stretch": "records.finding:Window",
    "Tally": "stats.moments:RunningMoments",
    "Witness": "records.policies:SnapshotPair",
}


def _find(name: str) -> Any:
    package = sys.modules["proxy_audit"]
    if name not in (*_INNER_CLASSES, *package.__all__):
        raise AttributeError(name)
    path = _INNER_CLASSES.get(name)
    return pkgutil.resolve_name(f"proxy_audit.{path}") if path else getattr(package, name)


for _name in _REMOVED_MODULES:
    sys.modules[f"proxy_audit.{_name}"] = ModuleType(f"proxy_audit.{_name}")
for _name in (*_REMOVED_MODULES, "records.finding", "records.policies"):
    vars(importlib.import_module(f"proxy_audit.{_name}"))["__getattr__"] = _find
