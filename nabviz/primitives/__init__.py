"""Scan, compaction and radix sort of flat arrays of 32- and 64-bit integers and floats.

NumPy does the work for a NumPy array. For a CuPy array, the kernels in this package do the work, on
the array's device and the current stream, and the result is a CuPy array. Inputs are never changed.
"""

from importlib import import_module
from typing import Any

from nabviz.arrays import Array, flat_array, is_device_array
from nabviz.errors import InputError

__all__ = ["compact", "radix_sort", "scan"]

MAX_LENGTH = 1 << 30


def scan(a: Array, inclusive: bool = True) -> Array:
    """Return the running sums of an array.

    Parameters
    ----------
    a : numpy.ndarray or cupy.ndarray
        A flat array of 32- or 64-bit integers or floats, with at most 2**30 elements.
    inclusive : bool, default True
        If True, element i is the sum of a[: i + 1]. If False, it is the sum of a[:i].

    Returns
    -------
    numpy.ndarray or cupy.ndarray
        The sums, with the dtype of `a` and on its device. Integers wrap around when they overflow.
        Floats equal a float64 sum to within rounding.

    Examples
    --------
    >>> from nabviz.primitives import scan
    >>> scan([3, 1, 4]).tolist()
    [3, 4, 8]
    >>> scan([3, 1, 4], inclusive=False).tolist()
    [0, 3, 4]
    """
    return _on_its_device("scan", _checked("a", a), inclusive=bool(inclusive))


def compact(a: Array, keep: Array) -> Array:
    """Return the chosen elements of an array, in their original order.

    Parameters
    ----------
    a : numpy.ndarray or cupy.ndarray
        A flat array of 32- or 64-bit integers or floats, with at most 2**30 elements.
    keep : numpy.ndarray or cupy.ndarray
        Booleans or integers, as many as `a` has and on the same device. An element of `a` is kept
        where `keep` is True or not zero.

    Returns
    -------
    numpy.ndarray or cupy.ndarray
        The kept elements, with the dtype of `a` and on its device.

    Examples
    --------
    >>> from nabviz.primitives import compact
    >>> compact([3, -1, 4], [True, False, True]).tolist()
    [3, 4]
    """
    a, keep = _checked("a", a), _checked("keep", keep, is_mask=True)
    _check_alike("a", a, "keep", keep)
    return _on_its_device("compact", a, keep)


def radix_sort(keys: Array, values: Array | None = None) -> Any:
    """Sort keys in rising order, and optionally reorder values with them.

    The sort is stable: equal keys keep their order. As in NumPy, −0.0 equals 0.0 and NaN comes
    last.

    Parameters
    ----------
    keys : numpy.ndarray or cupy.ndarray
        A flat array of 32- or 64-bit integers or floats, with at most 2**30 elements.
    values : numpy.ndarray or cupy.ndarray, optional
        An array of the same kind, with the same length and on the same device. Its dtype may
        differ from that of the keys.

    Returns
    -------
    array or tuple of two arrays
        The sorted keys. If `values` is given, the sorted keys and the values in the same order.

    Examples
    --------
    >>> from nabviz.primitives import radix_sort
    >>> keys, order = radix_sort([30, 10, 20], [0, 1, 2])
    >>> keys.tolist(), order.tolist()
    ([10, 20, 30], [1, 2, 0])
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
