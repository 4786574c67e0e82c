"""Where the work is done: in cpu.py or cuda.py, which have the same names."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from nabviz.errors import InputError
from nabviz.fourier.sparse.tones import Array
from nabviz.gpu import Device, choose_device, is_device_array


def backend_of(device: Device) -> ModuleType:
    return _module("cuda" if device.is_gpu else "cpu")


@cache
def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")


def device_for(x: Array, device: str) -> Device:
    return choose_device(device, x.device.id if is_device_array(x) else 0)


def within_reach(x: Array, device: Device) -> Array:
    """`x` where `device` can read it. A GPU's back end reads host memory too."""
    if not is_device_array(x) or x.device.id == device.index:
        return x
    if device.is_gpu:
        raise InputError(f"x is on cuda:{x.device.id}, but the work is to be done on {device.name}")
    return x.get()


def delivered(arrays: list[Array], card: Any) -> list[Array]:
    with card:
        return [_module("cuda").to_device(each) for each in arrays]
