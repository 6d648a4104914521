"""Trying at the start of training what will be needed at its end."""

from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.core.auditor import Auditor
from proxy_audit.errors import AuditError
from proxy_audit.integrations.sb3.rollback import saved_state
from proxy_audit.integrations.sb3.snapshots import ModelSaver, load_model


def check_snapshot(auditor: Auditor, model: BaseAlgorithm, saver: ModelSaver) -> None:
    """Loads the snapshot that was just taken. If none could be, that has had its warning."""
    recorder, snapshots = auditor.recorder, auditor.snapshots
    if not snapshots or snapshots[-1].step != recorder.state.step:
        return
    if auditor.on_advice == "rollback":
        try:
            saved_state(model, snapshots[-1])
        except Exception as error:
            raise AuditError(
                f"This model could not be rolled back: {error} "
                'Use on_advice="stop", or make its save() and set_parameters() whole.'
            ) from error
        if auditor.best:
            with recorder.warn_on_failure("Checking the folder's earlier snapshots"):
                saved_state(model, auditor.best.snapshot)
    if auditor.evaluator.player is None:  # otherwise trying eval_env loads it
        with recorder.warn_on_failure("Loading a snapshot, as the gate will have to,"):
            load_model(snapshots[-1])
    for name, cause in saver.unpackaged.items():
        recorder.warn(
            "packaging",
            f"The model's {name} cannot be stored with its code ({cause}). The gate will "
            "need the modules that define it, so it must not be defined in the main script.",
        )
