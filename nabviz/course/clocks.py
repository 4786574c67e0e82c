"""Two ways to time work that may take a microsecond or a second."""

import statistics
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import cupy

from nabviz.gpu.kernels import kernel

#: The GPU waits for this many clock cycles, about 1 ms. In that time, Python can queue many more
#: than `_QUEUED` launches.
_HOLD_CYCLES, _QUEUED = 2_000_000, 10


def hold(cycles: int) -> None:
    """Keep the current stream busy for this many of the GPU's clock cycles."""
    kernel(Path(__file__).with_name("hold.cu"), "hold")(1, 1, cycles)


def queued_seconds(work: Callable[[], object]) -> float:
    """Return the seconds that the GPU spends on `work`, without Python's time between launches.

    The launches are queued behind a kernel that only waits, so that they run back to back. A CUDA
    graph would do the same, but CuPy cannot capture cuBLAS calls in a graph. Call `work` once
    beforehand, so that its kernels are already compiled.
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

    once = timed(1)
    if once > 0.02:
        return once
    return statistics.median(timed(_QUEUED if once < 1e-3 else 1) for _ in range(3))


def waited_seconds(work: Callable[[], object]) -> float:
    """Return the median seconds that Python waits for `work`, over at least 3 calls and 20 ms."""
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 0.02:
        began = perf_counter()
        work()
        seconds.append(perf_counter() - began)
    return statistics.median(seconds)
