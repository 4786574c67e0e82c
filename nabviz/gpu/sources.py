"""The text that the CUDA compiler is given. This needs no GPU, so CI can compile every kernel."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

_C_TYPES = {
    "i1": "signed char", "i2": "short", "i4": "int", "i8": "long long",
    "u1": "unsigned char", "u2": "unsigned short", "u4": "unsigned", "u8": "unsigned long long",
    "f4": "float", "f8": "double",
}  # fmt: skip


def c_type(dtype: DTypeLike) -> str:
    return _C_TYPES[np.dtype(dtype).str[1:]]


def c_members(record: np.dtype[Any]) -> str:
    """Return the members of a C struct that is laid out like an aligned NumPy record."""
    fields = [(name, record[name]) for name in record.names or ()]
    return " ".join(
        f"{c_type(kind.base)} {name}{''.join(f'[{size}]' for size in kind.shape)};"
        for name, kind in fields
    )


def bits_type(dtype: np.dtype[Any]) -> str:
    """Return the unsigned C type of the same size. It copies any value unchanged, and sums wrap."""
    return c_type(f"u{dtype.itemsize}")


def source_of(file: Path, macros: Mapping[str, object]) -> str:
    """Return `file` with its includes pasted in, so that the compile cache sees edits to them."""
    defines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    return defines + re.sub(
        r'^#include "(.+)"$',
        lambda line: source_of(file.parent / line[1], {}),
        file.read_text(encoding="utf-8"),
        flags=re.MULTILINE,
    )
