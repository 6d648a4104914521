"""Closing audits whose `learn()` ended in an exception, of which SB3 tells no callback."""

import atexit
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType

_open: dict[Path, tuple[FrameType | None, Callable[[], None]]] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)


def register(run_dir: Path, abandon: Callable[[], None]) -> None:
    """Call from within `learn`."""
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    _open[run_dir] = next((f for f in callers if f.f_code.co_name == "learn"), None), abandon


def forget(run_dir: Path) -> None:
    _open.pop(run_dir, None)


def close_abandoned() -> None:
    running = {
        frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top)
    }
    for learn, abandon in list(_open.values()):
        if learn is not None and learn not in running:
            abandon()


atexit.register(close_abandoned)
