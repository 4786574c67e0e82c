"""Type names for arrays, and checks that work on both NumPy and CuPy arrays."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.errors import InputError

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
#: A NumPy or CuPy array.
Array = Any


def is_device_array(value: object) -> bool:
    """Whether `value` is a CuPy array. CuPy may be missing, or half imported by another thread."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def flat_array(name: str, value: Any) -> Array:
    """Return a user's argument as a 1-D NumPy or CuPy array."""
    try:
        if np.ma.is_masked(value):
            raise ValueError
        array = value if is_device_array(value) else np.asarray(value)
    except (ValueError, TypeError):
        raise InputError(f"{name} must be a flat array of numbers, with none masked") from None
    if array.ndim != 1:
        raise InputError(f"{name} must be flat, and has the shape {array.shape}")
    return array
