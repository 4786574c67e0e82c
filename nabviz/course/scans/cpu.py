"""Scan and compaction on one CPU core. If given output arrays, they allocate nothing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.compiled import compiled
from nabviz.errors import InputError

Array = NDArray[Any]


def serial_scan(a: Array, out: Array | None = None) -> Array:
    """Return the sum of a[:i] for each i. Integers wrap, and floats are added in float64."""
    out = np.empty_like(a) if out is None else out
    _check_lengths(a, out)
    if a.dtype.kind == "f":
        _scan(a, out, 0.0)
    else:
        _scan(_bits(a), _bits(out), np.uint64(0))
    return out


def serial_compact(a: Array, keep: Array, out: Array | None = None) -> Array:
    """Return a[keep] from one loop, with a counter that says where the next element goes."""
    out = np.empty_like(a) if out is None else out
    _check_lengths(a, keep, out)
    return out[: _append(_bits(a), keep, _bits(out))]


def serial_compact_by_scan(
    a: Array, keep: Array, out: Array | None = None, before: Array | None = None
) -> Array:
    """Return a[keep] as a GPU computes it: mark, scan the marks into `before`, and scatter."""
    out = np.empty_like(a) if out is None else out
    before = np.empty(a.size, np.int32) if before is None else before
    _check_lengths(a, keep, out, before)
    np.not_equal(keep, False, out=before)
    serial_scan(before, before)
    _scatter(_bits(a), keep, before, _bits(out))
    return out[: before[-1] + bool(keep[-1]) if a.size else 0]


def _bits(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


def _check_lengths(*arrays: Array) -> None:
    if any(each.shape != (arrays[0].size,) for each in arrays):
        raise InputError(f"Needs flat arrays of one length, not {[a.shape for a in arrays]}")


@compiled
def _scan(a: Array, out: Array, total: Any) -> None:
    for i in range(a.size):
        value = a[i]
        out[i] = total
        total += value


@compiled
def _append(a: Array, keep: Array, out: Array) -> int:
    count = 0
    for i in range(a.size):
        if keep[i]:
            out[count] = a[i]
            count += 1
    return count


@compiled
def _scatter(a: Array, keep: Array, before: Array, out: Array) -> None:
    for i in range(a.size):
        if keep[i]:
            out[before[i]] = a[i]
