"""Launching a measurement's kernel on a batch that is on a GPU."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from nabviz.arrays import Array
from nabviz.filters.sums.layout import MACROS
from nabviz.gpu.kernels import kernel
from nabviz.gpu.sources import c_type

if TYPE_CHECKING:
    from nabviz.measurements.batch import Batch

_WARPS = 4
#: `Rows` of record.cuh.
_ROWS = np.dtype(
    [
        *((name, "u8") for name in ("samples", "filters", "settings_index", "levels", "out")),
        ("count", "i4"),
        ("length", "i4"),
    ]
)


def launch(
    batch: "Batch", file: Path, name: str, out: Array, arguments: tuple[Any, ...], shared: int
) -> None:
    """Launch on the current stream. A float is passed as `double`, and an int as `int`."""
    dtype = batch.samples.dtype
    function = batch.kept((file, name), lambda: kernel(file, name, **MACROS, SAMPLE=c_type(dtype)))
    filters = batch.kept("filters", lambda: cupy.asarray(batch.plan.filters.view(np.uint8)))
    arrays = batch.samples, filters, batch.settings_index, batch.levels, out
    rows = np.array([(*(each.data.ptr for each in arrays), *batch.samples.shape)], _ROWS)
    function(-(-len(batch) // _WARPS), 32 * _WARPS, rows, *arguments, shared=_WARPS * shared)
