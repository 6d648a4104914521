"""These functions copy what an env gives, whether NumPy, torch or another array library made it.

Simulators write each step into the same buffers, so the audit copies whatever it keeps.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray


def to_numpy(values: Any) -> NDArray[Any]:
    """Return a NumPy copy of an array or a tensor, which may be on any device or require grad."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()  # NumPy has no bfloat16, and float32 holds it exactly.
        return values.numpy().copy()
    if hasattr(values, "tolist") and not isinstance(values, np.ndarray | np.generic):
        return np.array(values.tolist())
    return np.array(values)


def copied(values: Any) -> Any:
    """Return a deep copy in which each tensor keeps its dtype and device, but not its gradient."""
    if type(values) is np.ndarray and not values.dtype.hasobject:
        return values.copy()
    if hasattr(values, "detach"):
        return values.detach().clone()
    if isinstance(values, dict | tuple):
        return _map(copied, values)
    return deepcopy(values)


def copied_to_numpy(values: Any) -> Any:
    """Return a deep copy in which each tensor has become a NumPy array."""
    if isinstance(values, Mapping | tuple):
        return _map(copied_to_numpy, values)
    if getattr(values, "shape", None) is None or isinstance(values, np.ndarray | np.generic):
        return deepcopy(values)
    return to_numpy(values)


def _map(change: Callable[[Any], Any], values: Mapping[Any, Any] | tuple[Any, ...]) -> Any:
    if isinstance(values, Mapping):
        return {key: change(each) for key, each in values.items()}
    changed = [change(each) for each in values]
    is_named_tuple = hasattr(values, "_fields")
    return type(values)(*changed) if is_named_tuple else tuple(changed)
