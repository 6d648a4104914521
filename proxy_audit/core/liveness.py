"""Telling, from another thread, that training has ended in an exception that nobody reported."""

import sys
import threading
from collections.abc import Callable
from traceback import walk_stack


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
