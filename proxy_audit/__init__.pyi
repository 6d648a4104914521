from . import exact as exact, nelson as nelson
from .adapters.auditor import Auditor as Auditor
from .adapters.gymnasium.vector_env import AuditedVectorEnv as AuditedVectorEnv
from .adapters.sb3.callback import AuditCallback as AuditCallback
from .adapters.sb3.checkpoints.evaluate import evaluate as evaluate
from .adapters.sb3.checkpoints.replay import replay as replay
from .adapters.sb3.exact_values import snapshot_values as snapshot_values
from .adapters.sb3.redeployment import learn_with_redeployment as learn_with_redeployment
from .adapters.sb3.switching import switch_reward as switch_reward
from .adapters.trl.attach import audit_trainer as audit_trainer
from .comparing.study import compare as compare
from .envs.sources import AtEnd as AtEnd, RecordTrueReward as RecordTrueReward, Step as Step
from .errors import AuditError as AuditError, AuditWarning as AuditWarning
from .gating.api import check_champion as check_champion, gate as gate
from .journal.opening import load as load
from .labelling.judged_probe import load_probe as load_probe
from .logs.check import check as check
from .nelson.forecasting import fit_overseer as fit_overseer
from .oversight.learned_overseer import LearnedOverseer as LearnedOverseer
from .oversight.overseer import Overseer as Overseer
from .oversight.patient_overseer import PatientOverseer as PatientOverseer
from .probing.probe import probe as probe
from .records.advice import Values as Values
from .records.comparisons import Comparisons as Comparisons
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
from .repairing.repair import repair as repair
from .repairing.reweighting import ReweightReward as ReweightReward
from .stats.ranking import compare_returns as compare_returns
