"""Telling, from another thread, that training has ended in an exception that nobody reported."""

import sys
import threading
from collections.abc import Callable
from traceback import walk_stack


def call_in_progress(function: str) -> Callable[[], bool] | None:
    """A test of whether the call of this name that we are now inside has yet to return.

    It keeps no frame, because that would keep the model alive.
    """
    callers = (frame.f_code for frame, _ in walk_stack(sys._getframe()))
    code = next((each for each in callers if each.co_name == function), None)
    thread = threading.get_ident()

    def is_in_progress() -> bool:
        top = sys._current_frames().get(thread)
        return top is not None and any(frame.f_code is code for frame, _ in walk_stack(top))

    return is_in_progress if code else None
