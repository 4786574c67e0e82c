"""The primitives on the CPU, where NumPy provides them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def scan(a: NDArray[Any], inclusive: bool) -> NDArray[Any]:
    wide = np.float64 if a.dtype.kind == "f" else a.dtype.type
    with np.errstate(over="ignore", invalid="ignore"):  # A GPU does not warn either.
        sums = np.cumsum(a, dtype=wide).astype(a.dtype, copy=False)
    if not inclusive:
        sums[1:], sums[:1] = sums[:-1], 0
    return sums


def compact(a: NDArray[Any], keep: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(a[keep.astype(bool, copy=False)])


def radix_sort(keys: NDArray[Any], values: NDArray[Any] | None = None) -> Any:
    if values is None:  # Equal integers cannot be told apart, so any sort of them is stable.
        return np.sort(keys, stable=keys.dtype.kind == "f")
    order = np.argsort(keys, stable=True)
    return keys[order], values[order]
