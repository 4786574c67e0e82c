"""Calibrating and counting energies on the GPU that holds them. The kernels are in `spectra.cu`."""

from pathlib import Path
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Floats, Integers
from nabviz.filters.flags import Flag, FlagBits
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import to_device
from nabviz.gpu.sources import c_type

_KERNELS = Path(__file__).with_name("spectra.cu")
_MACROS = {"UNTRUSTED": int(Flag.UNTRUSTED), "FLAGS": c_type(FlagBits)}
_THREADS, _MOST_BLOCKS = 256, 512


def count(energy: Array, flags: Array, low: float, scale: float, counts: Integers) -> int:
    """Fill `counts`, which may have up to 10,000 bins. Return the number that were left out."""
    with energy.device:
        found = cupy.zeros(len(counts) + 1, np.int64)
        kernel(_KERNELS, "count", **_MACROS)(
            min(len(energy) // _THREADS + 1, _MOST_BLOCKS), _THREADS,
            energy, flags, len(energy), float(low), float(scale), len(counts), found,
            shared=4 * len(found),
        )  # fmt: skip
        on_host = found.get()
    counts[:] = on_host[:-1]
    return int(on_host[-1])


def to_kev(energy: Array, channels: Array | None, known: Integers, curves: Floats) -> Array:
    with energy.device:
        kev = cupy.empty_like(energy)
        kernel(_KERNELS, "to_kev", **_MACROS)(
            len(energy) // _THREADS + 1, _THREADS,
            energy, channels, len(energy), to_device(known), to_device(curves), len(curves), kev,
        )  # fmt: skip
    return kev


def downloaded(values: Array) -> NDArray[Any]:
    with values.device:
        return np.asarray(values.get())
