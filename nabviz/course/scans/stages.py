"""Lesson 5's own scans, compaction and sort. They return new CuPy arrays. Scans are exclusive."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cupy

from nabviz.course.scans import BUSY, IDLE, NAIVE
from nabviz.gpu.kernels import Kernel, kernel
from nabviz.gpu.sources import bits_type, c_type

HERE, THREADS = Path(__file__).parent, 256


class Step(NamedTuple):
    """One launch of a kernel in sweeps.cu."""

    title: str
    kernel: str
    threads: int
    arguments: tuple[Any, ...]
    writes: Any


def launch(function: Kernel, threads: int, *arguments: Any) -> None:
    if threads:
        function(-(-threads // THREADS), min(threads, THREADS), *arguments)


def prepared(method: str, a: Any) -> Any:
    """Copy `a` for a method to start from: moved one place right, or padded to a power of two."""
    if method == NAIVE:
        work = cupy.empty(a.size, a.dtype)
        work[:1], work[1:] = 0, a[:-1]
    else:
        work = cupy.empty(1 << (a.size - 1).bit_length(), a.dtype)
        work[: a.size], work[a.size :] = a, 0
    return work


def steps(method: str, work: Any) -> Iterator[Step]:
    """Yield the launches that scan `work`. The result is the array that the last one writes."""
    n = len(work)
    levels = range(max(n - 1, 0).bit_length())
    if method == NAIVE:
        other = cupy.empty_like(work)
        for level in levels:
            yield Step(f"gap {1 << level}", "naive_step", n, (work, other, n, level), other)
            work, other = other, work
        return

    def sweep(way: str, level: int) -> Step:
        kind, threads = ("idle", n) if method == IDLE else ("busy", n >> (level + 1))
        return Step(f"{way} {1 << level}", f"{way}_{kind}", threads, (work, threads, level), work)

    yield from (sweep("up", level) for level in levels)
    yield Step("clear", "clear_last", 1, (work, n), work)
    yield from (sweep("down", level) for level in reversed(levels))


def scan_by_levels(method: str, a: Any) -> Any:
    """Scan by one of `METHODS`, with a launch for each level."""
    work, file, element = prepared(method, a), HERE / "sweeps.cu", _summed(a)
    for step in steps(method, work):
        launch(kernel(file, step.kernel, ELEMENT=element), step.threads, *step.arguments)
        work = step.writes
    return work[: a.size]


def scan_by_tiles(a: Any) -> Any:
    """Scan each tile in shared memory, and then scan the tiles' totals in the same way."""
    a, macros = cupy.ascontiguousarray(a), {"ELEMENT": _summed(a), "THREADS": THREADS}
    tiles, file = -(-a.size // (2 * THREADS)), HERE / "tiles.cu"
    sums, totals = cupy.empty_like(a), cupy.empty(tiles, a.dtype)
    launch(kernel(file, "scan_tiles", **macros), tiles * THREADS, a, sums, totals, a.size)
    if tiles > 1:
        earlier = scan_by_tiles(totals)
        kernel(file, "add_earlier_tiles", **macros)(tiles, THREADS, sums, earlier, a.size)
    return sums


def compact_by_sweeps(a: Any, keep: Any) -> Any:
    a, n, file = cupy.ascontiguousarray(a), a.size, HERE / "scatter.cu"
    keep, marks = cupy.ascontiguousarray(keep.astype(bool, copy=False)), cupy.empty(n, "i4")
    launch(kernel(file, "mark_kept", ELEMENT=bits_type(a.dtype)), n, keep, marks, n)
    before = scan_by_levels(BUSY, marks)
    kept = cupy.empty(int(before[-1] + marks[-1]) if n else 0, a.dtype)
    launch(kernel(file, "scatter_kept", ELEMENT=bits_type(a.dtype)), n, a, marks, before, kept, n)
    return kept


def split(keys: Any, values: Any, bit: int) -> tuple[Any, Any]:
    """Move the keys with a 0 in `bit` to the front, keeping their order. `values` may be None."""
    carried, n, file = keys if values is None else values, keys.size, HERE / "split.cu"
    macros = {
        "KEY": bits_type(keys.dtype),
        "VALUE": bits_type(carried.dtype),
        "KIND": f"'{keys.dtype.kind}'",
    }
    marks = cupy.empty(n, "i4")
    launch(kernel(file, "mark_zeros", **macros), n, keys, marks, n, bit)
    before = scan_by_levels(BUSY, marks)
    moved = cupy.empty_like(keys), None if values is None else cupy.empty_like(values)
    launch(kernel(file, "split", **macros), n, keys, values, marks, before, *moved, n)
    return moved


def sort_by_splits(keys: Any, values: Any = None) -> Any:
    """Sort as `primitives.radix_sort` does, but with one pass for every bit."""
    keys, values = (None if a is None else cupy.ascontiguousarray(a) for a in (keys, values))
    for bit in range(8 * keys.itemsize):
        keys, values = split(keys, values, bit)
    return keys if values is None else (keys, values)


def _summed(a: Any) -> str:
    return c_type(a.dtype) if a.dtype.kind == "f" else bits_type(a.dtype)
