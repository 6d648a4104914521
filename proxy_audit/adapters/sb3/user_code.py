"""This module pickles the user's classes and functions with their code.

A saved policy can then be loaded on a machine that has none of the user's source files.
"""

import io
import site
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from proxy_audit.adapters.sb3.portable.loading import LIBRARIES

_STANDARD_LIBRARY = sys.stdlib_module_names - {"__main__"}
_ALWAYS_INSTALLED = {*LIBRARIES, "torch", "gymnasium", "numpy", "cloudpickle", *_STANDARD_LIBRARY}
_INSTALLED_IN = [*site.getsitepackages(), site.getusersitepackages()]


def pickle_with_user_code(value: Any) -> tuple[bytes, bool]:
    """Pickle `value` with any of the user's code that it needs.

    Returns:
        The pickle, and whether it holds any of the user's code.
    """
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue(), pickler.met_user_code


def is_users(module: ModuleType) -> bool:
    """Return whether `module` counts as the user's code, which a serving machine will not have.

    That covers the main script, Python files outside site-packages, and proxy-audit itself.
    """
    package = module.__name__.partition(".")[0]
    file = getattr(module, "__file__", None)
    if package in ("__main__", "proxy_audit"):
        return True
    if package in _ALWAYS_INSTALLED or not file or not file.endswith(".py"):
        return False
    return not any(Path(file).is_relative_to(folder) for folder in _INSTALLED_IN)


class _Pickler(cloudpickle.Pickler):
    """This pickler stores classes and functions from the user's modules by value, not by name."""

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
        """Have cloudpickle store `module` with its code, and note it for later unregistering."""
        if module is None or module.__name__ not in sys.modules:
            return
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)
