"""What a user passes: checked, and brought within reach of the back end that does the work."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from nabviz.arrays import Array, flat_array, is_device_array
from nabviz.errors import InputError
from nabviz.gpu import Device, choose_device

SHORTEST, MAX_LENGTH = 1 << 12, 1 << 30


def signal(x: Any) -> Array:
    """`x` as a flat NumPy or CuPy array that the kernels can read, copied only if it must be."""
    x = flat_array("x", x)
    if x.dtype.kind not in "iufc" or x.dtype.char in "gG":
        raise InputError(f"x must hold integers, or real or complex floats, not {x.dtype}")
    if not x.size:
        raise InputError("x is empty")
    if x.dtype.char == "e":
        return x.astype(np.float32)
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def precision_of(x: Array) -> type:
    return np.complex64 if x.dtype.char in "fF" else np.complex128


def device_for(x: Array, device: str) -> Device:
    return choose_device(device, x.device.id if is_device_array(x) else 0)


def backend_of(device: Device) -> ModuleType:
    """cpu.py or cuda.py, which have the same names."""
    return _module("cuda" if device.is_gpu else "cpu")


def within_reach(x: Array, device: Device) -> Array:
    """`x` where `device` can read it. A GPU's back end reads host memory too."""
    if not is_device_array(x) or x.device.id == device.index:
        return x
    if device.is_gpu:
        raise InputError(f"x is on cuda:{x.device.id}, but the work is to be done on {device.name}")
    return x.get()


@cache
def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")


def delivered(arrays: list[Array], card: Any) -> list[Array]:
    """Copies on the card that the signal came from."""
    with card:
        return [_module("cuda").to_device(each) for each in arrays]
