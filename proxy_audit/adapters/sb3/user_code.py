"""Pickling the user's classes and functions whole, so that loading needs none of their files."""

import io
import site
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from proxy_audit.adapters.sb3.portable.loading import LIBRARIES

_ALWAYS_INSTALLED = {*LIBRARIES, "torch", "gymnasium", "numpy", "cloudpickle"}
_ALWAYS_INSTALLED |= sys.stdlib_module_names - {"__main__"}
_INSTALLED_IN = [*site.getsitepackages(), site.getusersitepackages()]


def is_users(module: ModuleType) -> bool:
    """Whether a serving machine cannot be expected to install it."""
    package = module.__name__.partition(".")[0]
    file = getattr(module, "__file__", None)
    if package in ("__main__", "proxy_audit"):
        return True
    if package in _ALWAYS_INSTALLED or not file or not file.endswith(".py"):
        return False
    return not any(Path(file).is_relative_to(folder) for folder in _INSTALLED_IN)


class _Pickler(cloudpickle.Pickler):
    """Asks cloudpickle to store each of the user's modules by value, as it meets them."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.met_user_code = False
        self.registered = list[ModuleType]()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type | FunctionType | ModuleType):
            module = obj if isinstance(obj, ModuleType) else sys.modules.get(obj.__module__)
            if module is None or is_users(module):
                self.met_user_code = True
                self._register(module)
        return super().reducer_override(obj)

    def _register(self, module: ModuleType | None) -> None:
        if (
            module
            and module.__name__ in sys.modules.keys() - cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)


def pickle_with_user_code(value: Any) -> tuple[bytes, bool]:
    """The pickle, and whether it holds any of the user's code."""
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue(), pickler.met_user_code
