"""The macros that each kernel file is compiled with. Needs no GPU, so that CI can compile them."""

from typing import Any

import numpy as np

from nabviz.gpu.sources import c_type

Macros = dict[str, Any]
COMPACT_ROWS = 16


def _bits(dtype: np.dtype[Any]) -> str:
    """The unsigned type of that size, which moves any value unchanged and wraps when added."""
    return c_type(f"u{dtype.itemsize}")


def scan_macros(dtype: np.dtype[Any]) -> Macros:
    element, carry = (c_type(dtype), "double") if dtype.kind == "f" else (_bits(dtype),) * 2
    return {"ELEMENT": element, "CARRY": carry, "THREADS": 256, "ROWS": 24}


def compact_macros(dtype: np.dtype[Any]) -> Macros:
    return {"ELEMENT": _bits(dtype), "ROWS": COMPACT_ROWS}


def sort_macros(keys: np.dtype[Any], values: np.dtype[Any] | None) -> Macros:
    carried = keys if values is None else values
    return {
        "KEY": _bits(keys),
        "VALUE": _bits(carried),
        "WITH_VALUES": int(values is not None),
        "KIND": f"'{keys.kind}'",
        "THREADS": 256,
        "ROWS": 16 if keys.itemsize == 4 else 12,
    }
