"""This module unpickles saved policies without changing the classes of the running program."""

import io
import os
import pickle
from typing import Any

import torch


class SeparateUnpickler:
    """This class loads the pickles of one saved policy, and notes their imports in `modules`.

    cloudpickle gives an id to each class that it pickles with its code. If the same process loads
    that pickle, cloudpickle finds the live class by its id, and overwrites its methods with copies.
    That would change the model being trained. This class therefore gives the ids a prefix, so the
    loaded policy gets its own classes. It also puts tensors on the CPU, wherever they were saved.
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
        """Return what to use for `found`, the object that a pickle names as `module` and `name`.

        cloudpickle's functions that make classes are wrapped to prefix the class id, and its
        function that imports modules is wrapped to add their names to `modules`. torch's function
        that reads tensors is replaced. Any other object is returned as it is.
        """

        def make_class(*arguments: Any) -> Any:
            *definition, class_id, extra = arguments
            return found(*definition, f"{self._prefix}{class_id}", extra)

        def import_module(imported: str) -> Any:
            self.modules.add(imported)
            return found(imported)

        self.modules.add(module)
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return _storage_on_cpu
        if not module.startswith("cloudpickle"):
            return found
        if name in ("_make_skeleton_class", "_make_skeleton_enum"):
            return make_class
        return import_module if name == "subimport" else found


def _storage_on_cpu(saved: bytes) -> Any:
    """Read the data of a pickled tensor onto the CPU. The pickle around it is trusted already."""
    return torch.load(io.BytesIO(saved), map_location="cpu", weights_only=False)
