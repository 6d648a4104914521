"""Unpickling that leaves the running program's own classes alone."""

import io
import os
import pickle
from typing import Any


class SeparateUnpickler:
    """Loads the pickles of one snapshot, and notes in `modules` what they import.

    cloudpickle finds a class that this process pickled by its id, and overwrites its methods with
    copies whose globals are frozen. That would change the model being trained, so the ids get a
    prefix, and the snapshot gets classes of its own.
    """

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._prefix = os.urandom(8).hex()

    def loads(self, data: bytes) -> Any:
        adapt = self._adapted

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                return adapt(module, name, super().find_class(module, name))

        return Unpickler(io.BytesIO(data)).load()

    def _adapted(self, module: str, name: str, found: Any) -> Any:
        def make_class(*arguments: Any) -> Any:
            *definition, class_id, extra = arguments
            return found(*definition, f"{self._prefix}{class_id}", extra)

        def import_module(imported: str) -> Any:
            self.modules.add(imported)
            return found(imported)

        self.modules.add(module)
        if not module.startswith("cloudpickle"):
            return found
        if name in ("_make_skeleton_class", "_make_skeleton_enum"):
            return make_class
        return import_module if name == "subimport" else found
