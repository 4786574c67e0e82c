"""Two ways to time work that may take a microsecond or a second."""

import statistics
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import cupy

from nabviz.gpu.kernels import kernel

#: About a millisecond, in which Python can queue many more than `_QUEUED` launches.
_HOLD_CYCLES, _QUEUED = 2_000_000, 10


def hold(cycles: int) -> None:
    kernel(Path(__file__).with_name("hold.cu"), "hold")(1, 1, cycles)


def queued_seconds(work: Callable[[], object]) -> float:
    """The card's own time for `work`, with none of Python's between the launches.

    They are queued behind a kernel that only waits, and then run back to back. A CUDA graph would
    do the same, but CuPy does not let one capture cuBLAS. Call `work` once first, to compile it.
    """
    began, ended = cupy.cuda.Event(), cupy.cuda.Event()

    def timed(repeats: int) -> float:
        hold(_HOLD_CYCLES)
        began.record()
        for _ in range(repeats):
            work()
        ended.record()
        ended.synchronize()
        return float(cupy.cuda.get_elapsed_time(began, ended)) / 1e3 / repeats

    if (once := timed(1)) > 0.02:
        return once
    return statistics.median(timed(_QUEUED if once < 1e-3 else 1) for _ in range(3))


def waited_seconds(work: Callable[[], object]) -> float:
    """The median time that Python waits for `work`, in at least three calls and 20 ms."""
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 0.02:
        began = perf_counter()
        work()
        seconds.append(perf_counter() - began)
    return statistics.median(seconds)
