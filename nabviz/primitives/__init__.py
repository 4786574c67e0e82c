"""Scan, compaction and radix sort of flat arrays of 32- and 64-bit integers and floats.

A NumPy array is done by NumPy. A CuPy array is done by the kernels here, on its own device and the
current stream, and gives a CuPy array. Inputs are never changed.
"""

from importlib import import_module
from typing import Any

from nabviz.arrays import Array, flat_array, is_device_array
from nabviz.errors import InputError

__all__ = ["compact", "radix_sort", "scan"]

MAX_LENGTH = 1 << 30


def scan(a: Array, inclusive: bool = True) -> Array:
    """Running sums: of a[: i + 1] at i, or if not `inclusive` of a[:i].

    The dtype is kept. Integers wrap, and floats are within rounding of a float64 sum.
    """
    return _on_its_device("scan", _checked("a", a), inclusive=bool(inclusive))


def compact(a: Array, keep: Array) -> Array:
    """The elements of `a` where `keep`, of the same length, is true or not zero. In order."""
    a, keep = _checked("a", a), _checked("keep", keep, is_mask=True)
    _check_alike("a", a, "keep", keep)
    return _on_its_device("compact", a, keep)


def radix_sort(keys: Array, values: Array | None = None) -> Any:
    """`keys` in rising order; with `values`, the pair of both in that order.

    Equal keys keep their order. As in NumPy, −0.0 equals 0.0 and NaN comes last.
    """
    arrays = [_checked("keys", keys)]
    if values is not None:
        arrays.append(_checked("values", values))
        _check_alike("keys", arrays[0], "values", arrays[1])
    return _on_its_device("radix_sort", *arrays)


def _on_its_device(name: str, first: Array, *others: Array, **options: Any) -> Any:
    if not is_device_array(first):
        return getattr(import_module(f"{__name__}.cpu"), name)(first, *others, **options)
    with first.device:
        return getattr(import_module(f"{__name__}.cuda"), name)(first, *others, **options)


def _checked(name: str, array: Array, is_mask: bool = False) -> Array:
    array = flat_array(name, array)
    kind, size = array.dtype.kind, array.dtype.itemsize
    if is_mask and kind not in "biu" and array.size:
        raise InputError(f"{name} must hold booleans or integers, not {array.dtype}")
    if not is_mask and (kind not in "iuf" or size not in (4, 8)):
        raise InputError(f"{name} must hold 32- or 64-bit integers or floats, not {array.dtype}")
    if array.size > MAX_LENGTH:
        raise InputError(f"{name} has {array.size:,} elements, and the limit is {MAX_LENGTH:,}")
    return array


def _check_alike(name: str, first: Array, other_name: str, other: Array) -> None:
    if first.size != other.size:
        raise InputError(f"{name} has {first.size:,} elements but {other_name} has {other.size:,}")
    places = [f"cuda:{a.device.id}" if is_device_array(a) else "the host" for a in (first, other)]
    if places[0] != places[1]:
        raise InputError(f"{name} is on {places[0]} but {other_name} is on {places[1]}")
