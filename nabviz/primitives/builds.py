"""The macros that each kernel file is compiled with. This needs no GPU, so CI can use it."""

from typing import Any

import numpy as np

from nabviz.gpu.sources import bits_type, c_type

Macros = dict[str, Any]
COMPACT_ROWS = 16


def scan_macros(dtype: np.dtype[Any]) -> Macros:
    element, carry = (c_type(dtype), "double") if dtype.kind == "f" else (bits_type(dtype),) * 2
    return {"ELEMENT": element, "CARRY": carry, "THREADS": 256, "ROWS": 24}


def compact_macros(dtype: np.dtype[Any]) -> Macros:
    return {"ELEMENT": bits_type(dtype), "ROWS": COMPACT_ROWS}


def sort_macros(keys: np.dtype[Any], values: np.dtype[Any] | None) -> Macros:
    carried = keys if values is None else values
    return {
        "KEY": bits_type(keys),
        "VALUE": bits_type(carried),
        "WITH_VALUES": int(values is not None),
        "KIND": f"'{keys.kind}'",
        "THREADS": 256,
        "ROWS": 16 if keys.itemsize == 4 else 12,
    }
