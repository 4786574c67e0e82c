"""Launching a measurement's kernel on a batch that is on a GPU, and fetching the columns."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from nabviz.arrays import Array
from nabviz.filters.sums.layout import MACROS
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import download, pinned
from nabviz.gpu.sources import c_type

if TYPE_CHECKING:
    from nabviz.measurements.batch import Batch

_BATCH = Path(__file__).with_name("batch.cu")
_WARPS = 4
#: `Rows` of record.cuh.
_ROWS = np.dtype(
    [
        *((name, "u8") for name in ("samples", "filters", "settings_index", "levels", "out")),
        ("count", "i4"),
        ("length", "i4"),
    ]
)
#: `Columns` of batch.cu.
_AT_ONCE = 16
_COLUMNS = np.dtype([("columns", "i8", (_AT_ONCE, 4))])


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


def downloaded(batch: "Batch", columns: list[Array], types: list[np.dtype[Any]]) -> list[Array]:
    """Bring the columns to pinned memory, as float32 or float64. It waits for the stream.

    One kernel gathers many columns, because each launch delays the thread that reads the file.
    """
    columns = [each if each.dtype in ("f4", "f8") else each.astype(float) for each in columns]
    table = cupy.empty((len(columns), len(batch)))
    for first in range(0, len(columns), _AT_ONCE):
        some, listed = columns[first : first + _AT_ONCE], np.zeros(1, _COLUMNS)
        for k, (each, kind) in enumerate(zip(some, types[first:], strict=False)):
            listed["columns"][0, k] = each.data.ptr, each.strides[0], each.itemsize, kind.itemsize
        launch(batch, _BATCH, "gather", table[first:], (listed,), 0)
    host = pinned(table.size, float)  # It comes from CuPy's pool, and `table` does too.
    download(host, table)
    cupy.cuda.get_current_stream().synchronize()
    rows = host.reshape(table.shape)
    return [row.view(kind)[: len(batch)] for row, kind in zip(rows, types, strict=True)]
