"""This module lets pickles that earlier releases wrote still be loaded.

A pickle names each class and function by the module that held it when the pickle was written.
`MOVED` says where each such class or function is now.
"""

import importlib
import pkgutil
import sys
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

# The map goes from an old module, to a name in it, to a public name or to "module:name".
MOVED = {
    # Pickles that hold version 1 of the formats use these names.
    "callbacks.audit": {"AuditCallback": "AuditCallback"},
    "callbacks.redeployment": {
        "learn_with_redeployment": "learn_with_redeployment",
        "Redeployment": "adapters.sb3.redeployment:Redeployment",
    },
    "checking": {"check": "check"},
    "journal.audit": {"load": "load"},
    "oversight.learned": {
        "LearnedOverseer": "LearnedOverseer",
        "Senses": "oversight.learned_overseer:ReturnFeatures",
    },
    "oversight.overseer": {"PatientOverseer": "PatientOverseer"},
    "play.evaluation": {"evaluate": "evaluate"},
    "play.tabular": {"snapshot_values": "snapshot_values"},
    "promotion.gate": {
        "check_champion": "check_champion",
        "gate": "gate",
        "Decision": "gating.decision:GateDecision",
    },
    "promotion.trial": {"Evidence": "gating.decision:Evidence"},
    "records.finding": {
        "Change": "records.finding:WindowPair",
        "Stretch": "records.finding:Window",
    },
    "records.policies": {
        "Rated": "records.policies:ScoredSnapshot",
        "Witness": "records.policies:SnapshotPair",
    },
    "signals.sources": {"AtEnd": "AtEnd", "RecordTrueReward": "RecordTrueReward", "Step": "Step"},
    "signals.tape": {"Labels": "Labels", "RecordedEpisode": "RecordedEpisode"},
    "stats.tally": {"Tally": "stats.moments:RunningMoments"},
    # Pickles that hold version 2 use these.
    "core.auditor": {"Auditor": "Auditor"},
    "integrations.gymnasium.reweighting": {
        "ReweightReward": "ReweightReward",
        "Reweighter": "repairing.reweighting:Reweighter",
    },
    "integrations.gymnasium.sources": {"AtEnd": "AtEnd", "Step": "Step"},
    "integrations.gymnasium.vector": {"AuditedVectorEnv": "AuditedVectorEnv"},
    "integrations.gymnasium.wrappers": {"RecordTrueReward": "RecordTrueReward"},
    "integrations.mlflow.gate": {"check_champion": "check_champion", "gate": "gate"},
    "integrations.repair": {"repair": "repair", "Repair": "repairing.repair:Repair"},
    "integrations.sb3.callback": {"AuditCallback": "AuditCallback"},
    "integrations.sb3.evaluate": {"evaluate": "evaluate"},
    "integrations.sb3.redeployment": {
        "learn_with_redeployment": "learn_with_redeployment",
        "Redeployment": "adapters.sb3.redeployment:Redeployment",
    },
    "integrations.sb3.replay": {"replay": "replay"},
    "integrations.sb3.tabular": {"snapshot_values": "snapshot_values"},
    "integrations.trl.attach": {"audit_trainer": "audit_trainer"},
    "overseers": {"Overseer": "Overseer"},
    "overseers.learned": {
        "LearnedOverseer": "LearnedOverseer",
        "ReturnFeatures": "oversight.learned_overseer:ReturnFeatures",
    },
    "overseers.patient": {"PatientOverseer": "PatientOverseer"},
    "records.decision": {
        "Comparison": "gating.decision:Comparison",
        "Evidence": "gating.decision:Evidence",
        "GateDecision": "gating.decision:GateDecision",
    },
    "records.spending": {"Spending": "records.policies:Spending"},
    "state.loading": {"load": "load"},
    "storage.weights": {"RewardWeights": "repairing.weights_file:RewardWeights"},
}


def _find(moved: dict[str, str], name: str) -> Any:
    """Return the class or function that an old module had under `name`, from its new place."""
    if name not in moved:
        raise AttributeError(name)
    place = moved[name]
    separator = "." if ":" in place else ":"
    return pkgutil.resolve_name(f"proxy_audit{separator}{place}")


def _module(name: str) -> ModuleType:
    """Import the module `name`, or return an empty module if that one no longer exists."""
    full_name = f"proxy_audit.{name}"
    path = Path(__file__).parent.joinpath(*name.split("."))
    if path.with_suffix(".py").exists() or (path / "__init__.py").exists():
        return importlib.import_module(full_name)
    package, _, _ = name.rpartition(".")
    if package:
        _module(package)  # Python imports a module's package before the module.
    return sys.modules.setdefault(full_name, ModuleType(full_name))


for _name, _moved in MOVED.items():
    vars(_module(_name))["__getattr__"] = partial(_find, _moved)
