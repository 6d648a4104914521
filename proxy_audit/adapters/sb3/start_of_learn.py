"""This module closes crashed audits, and checks that the model saves, whenever `learn()` starts.

SB3 tells no callback when `learn()` ends in an exception. The audit of such a run therefore stays
open until the next `learn()` starts or the program exits.
"""

import gc
import os
import threading
import weakref
from contextlib import ExitStack
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.adapters.sb3.model_saver import ModelSaver, load_model
from proxy_audit.adapters.sb3.restoring import saved_state
from proxy_audit.audit.contract import Period
from proxy_audit.audit.session import Session
from proxy_audit.errors import AuditError, warn_on_failure

_training: dict[weakref.ref[Any], tuple[threading.Thread, ExitStack]] = {}
"""This maps each callback whose audit is open to its training thread and its cleanup stack."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_training.clear)


def begin_training(callback: Any) -> ExitStack:
    """Note that an `AuditCallback` starts training, and close any audits that have crashed.

    Returns:
        An empty stack for this audit's cleanup. If this audit crashes too, a later call closes the
            stack.
    """
    if _training:
        gc.collect()  # A model and its callback refer to each other.
    for reference, (thread, cleanup) in list(_training.items()):
        if _has_ended(reference(), thread, callback):
            cleanup.close()
    reference = weakref.ref(callback)
    cleanup = ExitStack()
    _training[reference] = threading.current_thread(), cleanup
    cleanup.callback(_training.pop, reference, None)
    return cleanup


def _has_ended(other: Any, its_thread: threading.Thread, starting: Any) -> bool:
    """Return whether the `learn()` that the callback `other` was auditing has evidently ended.

    `starting` is the callback whose `learn()` begins now. `other` is None if it has been
    garbage-collected, and `its_thread` is the thread that it trained on.
    """
    if other is None or other is starting or not its_thread.is_alive():
        return True
    if other.locals is starting.locals:  # The callbacks of one `learn()` share their `locals`.
        return False
    is_retry = other.run_dir == starting.run_dir and its_thread is threading.current_thread()
    return is_retry or other.model is starting.model


def check_first_snapshot(
    session: Session, model: BaseAlgorithm, saver: ModelSaver, period: Period
) -> None:
    """Load the snapshot that was saved as training began, so that a fault shows early.

    A rollback and `gate` load snapshots only when training is over. This function raises an
    `AuditError` if a rollback is wanted and could not work, and warns of any other fault.
    """
    state = session.state
    if not state.snapshots or state.snapshots[-1].step != state.step:
        return  # Saving has failed, and the session has warned of that.
    snapshot = state.snapshots[-1]
    if period.on_advice == "rollback":
        try:
            saved_state(model, snapshot)
        except Exception as error:
            raise AuditError(
                f"This model could not be rolled back: {error} "
                'Use on_advice="stop", or make its save() and set_parameters() whole.'
            ) from error
        if state.best:
            with warn_on_failure(session.warn, "Checking the folder's earlier snapshots"):
                saved_state(model, state.best.snapshot)
    if period.open_player is None:  # Otherwise the player has loaded it already.
        with warn_on_failure(session.warn, "Loading a snapshot, as the gate will have to,"):
            load_model(snapshot)
    for name, cause in saver.unpackaged.items():
        session.warn(
            "packaging",
            f"The model's {name} cannot be stored with its code ({cause}). The gate will "
            "need the modules that define it, so it must not be defined in the main script.",
        )
