"""How long work takes on the device, by the device's own clock."""

import statistics
from collections.abc import Callable

import cupy


def device_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """Return the median time of `work` in seconds, measured between CUDA events.

    A first call, which compiles and warms up, is not counted. The host's clock cannot be used,
    because a launch returns before its kernel ends. If the kernels are shorter than the gaps
    between their launches, the measured time is mostly the gaps.
    """
    began, ended, seconds = cupy.cuda.Event(), cupy.cuda.Event(), []
    for _ in range(repeats + 1):
        began.record()
        work()
        ended.record()
        ended.synchronize()
        seconds.append(cupy.cuda.get_elapsed_time(began, ended) / 1e3)
    return float(statistics.median(seconds[1:]))
