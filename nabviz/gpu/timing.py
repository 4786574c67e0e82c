"""How long work takes on the device, by the device's own clock."""

import statistics
from collections.abc import Callable

import cupy


def device_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time between CUDA events around `work`, after a call that compiles and warms up.

    A launch returns before its kernel ends, so the host's clock would not do. Where the kernels are
    shorter than the gaps between their launches, this times the gaps.
    """
    began, ended, seconds = cupy.cuda.Event(), cupy.cuda.Event(), []
    for _ in range(repeats + 1):
        began.record()
        work()
        ended.record()
        ended.synchronize()
        seconds.append(cupy.cuda.get_elapsed_time(began, ended) / 1e3)
    return float(statistics.median(seconds[1:]))
