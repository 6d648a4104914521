from . import exact as exact, nelson as nelson
from .core.auditor import Auditor as Auditor
from .errors import AuditError as AuditError, AuditWarning as AuditWarning
from .integrations.gymnasium.reweighting import ReweightReward as ReweightReward
from .integrations.gymnasium.sources import AtEnd as AtEnd, Step as Step
from .integrations.gymnasium.vector import AuditedVectorEnv as AuditedVectorEnv
from .integrations.gymnasium.wrappers import RecordTrueReward as RecordTrueReward
from .integrations.mlflow.gate import check_champion as check_champion, gate as gate
from .integrations.repair import repair as repair
from .integrations.sb3.callback import AuditCallback as AuditCallback
from .integrations.sb3.evaluate import evaluate as evaluate
from .integrations.sb3.redeployment import learn_with_redeployment as learn_with_redeployment
from .integrations.sb3.replay import replay as replay
from .integrations.sb3.tabular import snapshot_values as snapshot_values
from .integrations.trl.attach import audit_trainer as audit_trainer
from .logs.check import check as check
from .nelson.forecasting import fit_overseer as fit_overseer
from .overseers import Overseer as Overseer
from .overseers.learned import LearnedOverseer as LearnedOverseer
from .overseers.patient import PatientOverseer as PatientOverseer
from .records.advice import Values as Values
from .records.finding import Finding as Finding, Verdict as Verdict
from .records.labels import Labels as Labels, RecordedEpisode as RecordedEpisode
from .records.objectives import (
    AtLeast as AtLeast,
    AtMost as AtMost,
    ConSat as ConSat,
    LexMax as LexMax,
    MaxMin as MaxMin,
    MaxSat as MaxSat,
    Utility as Utility,
)
from .state.loading import load as load
from .stats.ranking import compare_returns as compare_returns
