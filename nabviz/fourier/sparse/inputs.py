"""Checking what a user passes."""

import math
from typing import Any

import numpy as np

from nabviz.errors import InputError, SettingsError
from nabviz.fourier.sparse.tones import Array
from nabviz.gpu import is_device_array
from nabviz.units import parse_number

SHORTEST, MAX_LENGTH = 1 << 12, 1 << 30


def signal(x: Any) -> Array:
    """`x` as a flat NumPy or CuPy array that the kernels can read, copied only if it must be."""
    if not is_device_array(x):
        try:
            if np.ma.is_masked(x):
                raise ValueError
            x = np.asarray(x)
        except (ValueError, TypeError):
            raise InputError("x must be a flat array of numbers, with none masked") from None
    if x.dtype.kind not in "iufc" or x.dtype.char in "gG":
        raise InputError(f"x must hold integers, or real or complex floats, not {x.dtype}")
    if x.ndim != 1 or not x.size:
        raise InputError(f"x must be one continuous record, and has the shape {x.shape}")
    if x.dtype.char == "e":
        return x.astype(np.float32)
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def precision_of(x: Array) -> type:
    return np.complex64 if x.dtype.char in "fF" else np.complex128


def whole(name: str, value: Any, least: int, most: int) -> int:
    number = value if type(value) is int else parse_number(name, value)
    if not (least <= number <= most and number == int(number)):
        raise SettingsError(f"{name} must be a whole number from {least} to {most:,}, not {value}")
    return int(number)


def positive(name: str, value: Any) -> float:
    number = value if type(value) is float else parse_number(name, value)
    if not 0 < number < math.inf:
        raise SettingsError(f"{name} must be a positive number, not {value}")
    return number
