"""The primitives on a GPU: the buffers and launches around the three `.cu` files."""

from pathlib import Path
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike

from nabviz.gpu.kernels import kernel
from nabviz.primitives.builds import compact_macros, scan_macros, sort_macros

_SCAN, _COMPACT, _SORT = (
    Path(__file__).with_name(f"{name}.cu") for name in ("scan", "compact", "radix_sort")
)
_COMPACT_WARPS, _DIGITS = 8, 256


class Scanner:
    """Scans up to `capacity` elements at a time. A launch neither allocates memory nor waits."""

    def __init__(self, dtype: DTypeLike, capacity: int) -> None:
        macros = scan_macros(np.dtype(dtype))
        self._kernel, self._threads = kernel(_SCAN, "scan", **macros), macros["THREADS"]
        self._tile = self._threads * macros["ROWS"] * 16 // np.dtype(dtype).itemsize
        self._tile_status = cupy.empty(2 * (capacity // self._tile + 2), np.uint64)

    def launch(self, source: Any, target: Any, count: int, inclusive: bool) -> None:
        """Queue a scan. Both arrays must start on 16-byte boundaries, and they may be the same."""
        self._tile_status.data.memset_async(0, self._tile_status.nbytes)
        tiles = -(-count // self._tile)
        self._kernel(tiles, self._threads, source, target, count, int(inclusive), self._tile_status)


def scan(a: Any, inclusive: bool) -> Any:
    sums = cupy.empty(a.size, a.dtype)
    if not a.flags.c_contiguous or a.data.ptr % 16:
        sums[:] = a
        a = sums
    if a.size:
        Scanner(a.dtype, a.size).launch(a, sums, a.size, inclusive)
    return sums


def compact(a: Any, keep: Any) -> Any:
    if not a.size:
        return cupy.empty(0, a.dtype)
    a, keep = cupy.ascontiguousarray(a), cupy.ascontiguousarray(keep.astype(bool, copy=False))
    macros, threads = compact_macros(a.dtype), 32 * _COMPACT_WARPS
    blocks = -(-a.size // (threads * macros["ROWS"]))
    ends = cupy.empty(blocks * _COMPACT_WARPS, np.int32)
    kernel(_COMPACT, "count_kept", **macros)(blocks, threads, keep, a.size, ends)
    Scanner(ends.dtype, ends.size).launch(ends, ends, ends.size, inclusive=True)
    kept = cupy.empty(int(ends[-1:].get()[0]), a.dtype)
    kernel(_COMPACT, "move_kept", **macros)(blocks, threads, a, keep, a.size, ends, kept)
    return kept


def radix_sort(keys: Any, values: Any = None) -> Any:
    count, macros = keys.size, sort_macros(keys.dtype, None if values is None else values.dtype)
    threads, tiles = macros["THREADS"], -(-count // (macros["THREADS"] * macros["ROWS"]))
    now = [None if each is None else cupy.ascontiguousarray(each) for each in (keys, values)]
    # The passes alternate between two pairs of arrays, so the input is never written.
    pairs = [[None if each is None else cupy.empty_like(each) for each in now] for _ in range(2)]
    starts, scanner = cupy.empty(_DIGITS * tiles, np.int32), Scanner(np.int32, _DIGITS * tiles)
    for digit in range(keys.dtype.itemsize if count else 0):
        shift, then = 8 * digit, pairs[digit % 2]
        kernel(_SORT, "count_digits", **macros)(tiles, threads, now[0], count, shift, starts)
        scanner.launch(starts, starts, starts.size, inclusive=False)
        kernel(_SORT, "move_keys", **macros)(tiles, threads, *now, count, shift, starts, *then)
        now = then
    return pairs[1][0] if values is None else tuple(pairs[1])
