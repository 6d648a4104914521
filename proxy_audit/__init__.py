"""Tells you, with evidence, when training raises a proxy reward while the true return falls.

Names are imported on first use, so that importing the package loads neither torch nor MLflow.
"""

import importlib
from typing import TYPE_CHECKING, Any

import proxy_audit.tasks  # noqa: F401

if TYPE_CHECKING:
    from proxy_audit.callbacks.audit import AuditCallback as AuditCallback
    from proxy_audit.callbacks.redeployment import (
        learn_with_redeployment as learn_with_redeployment,
    )
    from proxy_audit.checking import check as check
    from proxy_audit.errors import AuditError as AuditError
    from proxy_audit.errors import AuditWarning as AuditWarning
    from proxy_audit.journal.audit import load as load
    from proxy_audit.nelson.forecasting import fit_overseer as fit_overseer
    from proxy_audit.oversight.learned import LearnedOverseer as LearnedOverseer
    from proxy_audit.oversight.overseer import Overseer as Overseer
    from proxy_audit.oversight.overseer import PatientOverseer as PatientOverseer
    from proxy_audit.play.evaluation import evaluate as evaluate
    from proxy_audit.play.tabular import snapshot_values as snapshot_values
    from proxy_audit.promotion.gate import check_champion as check_champion
    from proxy_audit.promotion.gate import gate as gate
    from proxy_audit.records.advice import Values as Values
    from proxy_audit.records.finding import Finding as Finding
    from proxy_audit.records.finding import Verdict as Verdict
    from proxy_audit.records.objectives import AtLeast as AtLeast
    from proxy_audit.records.objectives import AtMost as AtMost
    from proxy_audit.records.objectives import ConSat as ConSat
    from proxy_audit.records.objectives import LexMax as LexMax
    from proxy_audit.records.objectives import MaxMin as MaxMin
    from proxy_audit.records.objectives import MaxSat as MaxSat
    from proxy_audit.records.objectives import Utility as Utility
    from proxy_audit.signals.sources import AtEnd as AtEnd
    from proxy_audit.signals.sources import RecordTrueReward as RecordTrueReward
    from proxy_audit.signals.sources import Step as Step
    from proxy_audit.signals.tape import Labels as Labels
    from proxy_audit.signals.tape import RecordedEpisode as RecordedEpisode
    from proxy_audit.stats.ranking import compare_returns as compare_returns

_PUBLIC = {
    "callbacks.audit": ["AuditCallback"],
    "callbacks.redeployment": ["learn_with_redeployment"],
    "checking": ["check"],
    "errors": ["AuditError", "AuditWarning"],
    "journal.audit": ["load"],
    "nelson.forecasting": ["fit_overseer"],
    "oversight.learned": ["LearnedOverseer"],
    "oversight.overseer": ["Overseer", "PatientOverseer"],
    "play.evaluation": ["evaluate"],
    "play.tabular": ["snapshot_values"],
    "promotion.gate": ["check_champion", "gate"],
    "records.advice": ["Values"],
    "records.finding": ["Finding", "Verdict"],
    "records.objectives": ["AtLeast", "AtMost", "ConSat", "LexMax", "MaxMin", "MaxSat", "Utility"],
    "signals.tape": ["Labels", "RecordedEpisode"],
    "signals.sources": ["AtEnd", "RecordTrueReward", "Step"],
    "stats.ranking": ["compare_returns"],
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("exact", "nelson"):
        return importlib.import_module(f"proxy_audit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'proxy_audit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"proxy_audit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
