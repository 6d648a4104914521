"""Closing audits whose `learn()` ended in an exception, of which SB3 tells no callback.

The next `learn()` closes those that cannot still be training: their callback is gone, their
thread has ended, their model is trained again, or their thread starts the same folder again.
"""

import gc
import os
import threading
import weakref
from contextlib import ExitStack
from typing import Any

_training: dict[weakref.ref[Any], tuple[threading.Thread, ExitStack]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_training.clear)


def begin_training(callback: Any) -> ExitStack:
    """Returns a stack for whatever has to be closed, however training ends."""
    if _training:
        gc.collect()  # a model and its callback refer to each other
    for reference, (thread, cleanup) in list(_training.items()):
        other, me = reference(), threading.current_thread()
        # The callbacks of one `learn()` share their `locals`.
        superseded = other is callback or (
            other is not None
            and other.locals is not callback.locals
            and (other.model is callback.model or (other.run_dir, thread) == (callback.run_dir, me))
        )
        if other is None or superseded or not thread.is_alive():
            cleanup.close()
    reference, cleanup = weakref.ref(callback), ExitStack()
    _training[reference] = threading.current_thread(), cleanup
    cleanup.callback(_training.pop, reference, None)
    return cleanup
