"""Closing audits whose `learn()` ended in an exception, of which SB3 tells no callback.

The next `learn()` closes those that cannot still be training: their callback is gone, their
thread has ended, their model is trained again, or their thread starts the same folder again.
"""

import gc
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from traceback import walk_stack
from typing import Any

_training: dict[weakref.ref[Any], tuple[threading.Thread, ExitStack]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_training.clear)


def begin_training(callback: Any) -> ExitStack:
    """Returns a stack for whatever has to be closed, however training ends."""
    if _training:
        gc.collect()  # a model and its callback refer to each other
    for reference, (thread, cleanup) in list(_training.items()):
        other = reference()
        me = threading.current_thread()
        # The callbacks of one `learn()` share their `locals`.
        superseded = other is callback or (
            other is not None
            and other.locals is not callback.locals
            and (other.model is callback.model or (other.run_dir, thread) == (callback.run_dir, me))
        )
        if other is None or superseded or not thread.is_alive():
            cleanup.close()
    reference = weakref.ref(callback)
    cleanup = ExitStack()
    _training[reference] = threading.current_thread(), cleanup
    cleanup.callback(_training.pop, reference, None)
    return cleanup


def call_in_progress(function: str) -> Callable[[], bool] | None:
    """A test of whether the call of this name that we are now inside has yet to return."""
    callers = (frame for frame, _ in walk_stack(sys._getframe().f_back))
    call = next((frame for frame in callers if frame.f_code.co_name == function), None)
    thread = threading.get_ident()

    def is_in_progress() -> bool:
        nonlocal call
        top = sys._current_frames().get(thread)
        if top is None or all(frame is not call for frame, _ in walk_stack(top)):
            call = None  # or its frame would keep the model alive
        return call is not None

    return is_in_progress if call else None
