"""Lesson 5's measurements.

The first experiments look inside one scan or sort. The three whose names end in `_times` then time
every variant against the length of an array of random int32. Each of those returns `lengths`, and
the seconds for each variant, as arrays indexed by (even power of two, offset from that power). The
times include no copies between host and GPU, and no allocation of new memory for the results. A
length that does not fit on the GPU gives NaN.
"""

import statistics
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from nabviz import primitives
from nabviz.course.clocks import hold
from nabviz.course.scans import COMPACTIONS, METHODS, NAIVE, SCANS, SORTS, WAYS
from nabviz.course.scans.cpu import serial_compact, serial_compact_by_scan, serial_scan
from nabviz.course.scans.stages import (
    HERE,
    compact_by_sweeps,
    launch,
    prepared,
    scan_by_levels,
    scan_by_tiles,
    sort_by_splits,
    split,
    steps,
)
from nabviz.errors import DeviceError
from nabviz.gpu.kernels import Kernel, kernel
from nabviz.gpu.memory import free_bytes, to_device
from nabviz.gpu.timing import device_seconds
from nabviz.primitives import scan

_DIGITS = np.array([3, 1, 4, 1, 5, 2, 6, 5, 3, 5, 7, 2, 7, 0, 3, 2], np.int32)
_TWO = np.float32(2)


def scan_steps(method: str, length: int) -> dict[str, Any]:
    """Trace a short scan, and return the array after each launch.

    For each element, `sources` has the two indices that it came from, and `writers` has the thread
    that wrote it. Both have -1 for none.
    """
    a = _DIGITS[:length]
    start = prepared(method, cupy.asarray(a)).get()
    fresh = np.zeros((start.size, 4), np.int32)  # The fields of traced.cu.
    fresh[:, 0], fresh[:, 1] = start, 1 + np.arange(start.size)
    work = cupy.asarray(fresh)
    plan, states = list(steps(method, work)), []
    for step in plan:
        work.set(fresh)
        launch(kernel(HERE / "traced.cu", step.kernel), step.threads, *step.arguments)
        work = step.writes
        states.append(work.get())
        fresh[:, 0] = states[-1][:, 0]
    confirm(method, fresh[:length, 0], scan(a, inclusive=False))
    traced = np.array(states)
    writers = traced[..., 3] - 1
    return {
        "input": a,
        "start": start,
        "titles": [step.title for step in plan],
        "threads": [step.threads for step in plan],
        "states": traced[..., 0],
        "sources": np.where(writers[..., None] >= 0, traced[..., 1:3] - 1, -1),
        "writers": writers,
    }


def split_steps() -> dict[str, Any]:
    """Sort 3-bit keys. Return the keys after each pass, and where each was before that pass."""
    given = _DIGITS[:12]
    keys, places = cupy.asarray(given), cupy.asarray(np.arange(given.size, dtype=np.int32))
    states, sources = [], []
    for bit in range(3):
        keys, came_from = split(keys, places, bit)
        states.append(keys.get())
        sources.append(came_from.get())
    confirm("The split", states[-1], np.sort(given))
    return {"input": given, "states": states, "sources": sources}


def scan_launches(power: int) -> dict[str, Any]:
    """For each method, time every launch in a scan of 2^power int32, queued back to back."""
    if free_bytes(None) < 20 << power:
        return {method: [np.nan] for method in METHODS}
    host = random_ints(1 << power)
    a, expected = to_device(host), to_device(scan(host, inclusive=False))
    return {
        method: np.median([_each_launch(method, a, expected) for _ in range(5)], axis=0)
        for method in METHODS
    }


def _each_launch(method: str, a: Any, expected: Any) -> list[float]:
    plan = list(steps(method, prepared(method, a)))
    kernels = [kernel(HERE / "sweeps.cu", step.kernel, ELEMENT="unsigned") for step in plan]
    events = [cupy.cuda.Event() for _ in range(len(plan) + 1)]
    hold(10_000_000)
    events[0].record()
    for step, function, event in zip(plan, kernels, events[1:], strict=True):
        launch(function, step.threads, *step.arguments)
        event.record()
    events[-1].synchronize()
    confirm(method, plan[-1].writes, expected)
    return [cupy.cuda.get_elapsed_time(*pair) / 1e3 for pair in pairwise(events)]


def scan_powers(power: int = 24) -> dict[str, Any]:
    """Try each of WAYS to compute 2^d, for d up to 30.

    Also time a naive scan of 2^power int32 with each way, and count its wrong sums.
    """
    host = random_ints(1 << power)
    a, expected = to_device(host), to_device(scan(host, inclusive=False))
    exact = 2.0 ** np.arange(31)
    found: dict[str, Any] = {"cut": [], "error": [], "seconds": [], "wrong_sums": []}
    for way in range(len(WAYS)):
        raw, cut = cupy.empty(exact.size, "f8"), cupy.empty(exact.size, "i4")
        kernel(HERE / "powers.cu", "list_powers", WAY=way)(1, exact.size, raw, cut, _TWO)
        work = partial(_naive_with, kernel(HERE / "powers.cu", "power_step", WAY=way), a)
        found["cut"].append(cut.get())
        found["error"].append((raw.get() - exact) / exact)
        found["seconds"].append(device_seconds(work))
        found["wrong_sums"].append(differences(work(), expected))
        if found["wrong_sums"][-1] and (found["cut"][-1] == exact).all():
            raise DeviceError(f"The scan with {WAYS[way]} differs from NumPy's")
    return found | {"length": a.size}


def _naive_with(function: Kernel, a: Any) -> Any:
    work = prepared(NAIVE, a)
    for step in steps(NAIVE, work):
        launch(function, step.threads, *step.arguments, _TWO)
        work = step.writes
    return work


#: The bytes of GPU memory for each element: in total, and the part for the variants' own arrays.
_BYTES_PER_ELEMENT, _SCRATCH_PER_ELEMENT = 40, 28
#: From this length on a timing is long and steady, and is not repeated.
_LONG = 1 << 22


def scan_times(largest: int) -> dict[str, Any]:
    """Time each scan launched from Python, and as one CUDA graph (the key "graph <variant>")."""
    from cupy.cuda import cub

    exclusive: list[Callable[[Any], Any]] = [partial(scan_by_levels, each) for each in METHODS]
    exclusive += [scan_by_tiles, partial(primitives.scan, inclusive=False)]
    inclusive = [
        lambda a: cub.device_scan(a, cub.CUPY_CUB_CUMSUM),
        lambda a: cupy.cumsum(a, dtype=a.dtype),  # Or it would widen to int64.
    ]
    *on_gpu, on_cpu = SCANS
    table = _Table([*SCANS, *(f"graph {name}" for name in on_gpu)], largest, (-1, 0, 1))
    host = random_ints(table.longest)
    sums, out = np.zeros(host.size + 1, host.dtype), host.copy()
    np.cumsum(host, dtype=host.dtype, out=sums[1:])
    with cupy.cuda.Stream(non_blocking=True) as stream:  # A graph cannot capture stream 0.
        data, expected = to_device(host), to_device(sums)
        for at, n in table.places():
            table[on_cpu][at] = _host_seconds(partial(serial_scan, host[:n], out[:n]), n)
            confirm(on_cpu, out[:n], sums[:n])
            for name, variant in zip(on_gpu, exclusive + inclusive, strict=True):
                work, first = partial(variant, data[:n].copy()), int(variant in inclusive)
                confirm(name, work(), expected[first : first + n])
                table[name][at] = device_seconds(work, 5 if n < _LONG else 3)
                stream.begin_capture()
                try:
                    work()
                finally:
                    graph = stream.end_capture()
                table[f"graph {name}"][at] = device_seconds(graph.launch, 3)
    return table


def compact_times(largest: int) -> dict[str, Any]:
    """Time each compaction. About half of the elements are kept, at random."""
    table = _Table(COMPACTIONS, largest, (-1, 0))
    host = random_ints(table.longest)
    keep, out, before = host > 0, host.copy(), host.copy()
    kept = _kept_by_numpy(host, keep)
    data, mask, expected = map(to_device, (host, keep, kept))
    on_gpu = compact_by_sweeps, primitives.compact, lambda a, keep: a[keep]
    for at, n in table.places():
        count = np.count_nonzero(keep[:n])
        for name, variant in zip(COMPACTIONS, on_gpu, strict=False):
            table[name][at] = _checked_seconds(
                name, variant, (data[:n], mask[:n]), expected[:count]
            )
        on_cpu: Any = serial_compact, partial(serial_compact_by_scan, before=before[:n])
        for name, loop in zip(COMPACTIONS[len(on_gpu) :], on_cpu, strict=True):
            out[:count] = 0
            table[name][at] = _host_seconds(partial(loop, host[:n], keep[:n], out[:n]), n)
            confirm(name, out[:count], kept[:count])
    return table


def sort_times(largest: int) -> dict[str, Any]:
    """Time each sort, on keys without values. Every variant leaves its input as it was."""
    *on_gpu, on_cpu = SORTS
    table = _Table(SORTS, largest, (-1, 0))
    host = random_ints(table.longest)
    data, out = to_device(host), host.copy()
    for at, n in table.places():
        table[on_cpu][at] = _host_seconds(partial(_sort_into, host[:n], out[:n]), n)
        expected, variants = (
            to_device(out[:n]),
            (sort_by_splits, primitives.radix_sort, cupy.sort),
        )
        for name, variant in zip(on_gpu, variants, strict=True):
            repeats = 1 if variant is sort_by_splits else 5  # It makes thousands of launches.
            table[name][at] = _checked_seconds(name, variant, (data[:n],), expected, repeats)
    return table


def random_ints(count: int) -> NDArray[np.int32]:
    """Return random numbers from the whole range of int32."""
    return np.random.default_rng(5).bit_generator.random_raw(count // 2 + 1).view(np.int32)[:count]


def differences(found: Any, expected: Any) -> int:
    """Count where two contiguous int32 arrays differ. Both are on the host, or both on the GPU."""
    if not isinstance(found, cupy.ndarray):
        return int(np.count_nonzero(found != expected))
    count = cupy.zeros(1, "i4")
    compare = kernel(HERE / "compare.cu", "count_differences")
    launch(compare, found.size, found, expected, found.size, count)
    return int(count.get()[0])


def confirm(name: str, found: Any, expected: Any) -> None:
    if found.shape != expected.shape or differences(found, expected):
        raise DeviceError(f"{name} differs from NumPy on {expected.size:,} elements")


class _Table(dict[str, Any]):
    def __init__(self, names: Sequence[str], largest: int, offsets: Sequence[int]) -> None:
        lengths = np.add.outer(1 << np.arange(6, largest + 1, 2), offsets)
        super().__init__({name: np.full(lengths.shape, np.nan) for name in names}, lengths=lengths)
        self.longest = int(lengths[lengths * _BYTES_PER_ELEMENT < free_bytes(None)].max(initial=0))

    def places(self) -> Iterator[tuple[tuple[int, ...], int]]:
        # Give CuPy's memory pool one large block to divide, because it cannot join small blocks.
        cupy.empty(self.longest * _SCRATCH_PER_ELEMENT, "u1")
        for at, n in np.ndenumerate(self["lengths"]):
            if n <= self.longest:
                yield at, int(n)


def _checked_seconds(
    name: str, variant: Callable[..., Any], inputs: Sequence[Any], expected: Any, repeats: int = 5
) -> float:
    confirm(name, variant(*inputs), expected)
    return device_seconds(lambda: variant(*inputs), repeats)


def _host_seconds(work: Callable[[], object], length: int) -> float:
    """Return the median time of `work`, which leaves out the compiling in its first call."""
    return statistics.median(timeit.repeat(work, number=1, repeat=5 if length < _LONG // 4 else 1))


def _kept_by_numpy(a: NDArray[Any], keep: NDArray[Any]) -> NDArray[Any]:
    """Return a[keep]. Working in pieces that stay in the cache is quicker than indexing."""
    pieces = zip(*(np.array_split(each, 1 + a.size // 65536) for each in (a, keep)), strict=True)
    return np.concatenate([piece.compress(wanted) for piece, wanted in pieces])


def _sort_into(keys: NDArray[Any], out: NDArray[Any]) -> None:
    out[:] = keys
    out.sort()
