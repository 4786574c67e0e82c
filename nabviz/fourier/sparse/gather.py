"""Reading samples that are in host memory. Each is a cache miss, so all the cores take part."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers
from nabviz.compiled import compiled
from nabviz.fourier.sparse.readings import Gather
from nabviz.gpu import cpu_cores

#: Fewer samples than this are not worth waking a thread for.
SAMPLES_A_THREAD = 1 << 15


def gather_into(out: NDArray[np.complex128], x: NDArray[Any], gather: Gather) -> None:
    parts = max(1, gather.widest // 64)
    threads = max(1, min(cpu_cores(), parts, gather.samples // SAMPLES_A_THREAD))
    x = x.view()
    x.flags.writeable = False  # Or a read-only file's samples would be compiled for apart.

    def share(k: int) -> None:
        first, last = parts * k // threads, parts * (k + 1) // threads
        _fold(x, gather.rows, gather.windows, gather.tapered, first, last, parts, out)

    others = [_pool(os.getpid()).submit(share, k) for k in range(1, threads)]
    try:
        share(0)
        for other in others:
            other.result()
    except BaseException:  # After an interrupt, no thread may write into the next call's buffer.
        wait(others)
        raise


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Kept, as starting threads would take longer than the reading. A fork needs its own."""
    return ThreadPoolExecutor(cpu_cores(), "nabviz-gather")


@compiled
def _fold(
    x: NDArray[Any],
    rows: Integers,
    windows: Floats,
    tapered: bool,
    first: int,
    last: int,
    parts: int,
    out: NDArray[np.complex128],
) -> None:
    """A short part of every row in turn, because rows with near offsets share pages."""
    n = len(x)
    mask = n - 1 if n & (n - 1) == 0 else 0
    for part in range(first, last):
        for r in range(len(rows)):
            offset, stride, size = rows[r, 0], rows[r, 1], rows[r, 2]
            taps, window, start = rows[r, 3], rows[r, 4], rows[r, 5]
            low, high, even = size * part // parts, size * (part + 1) // parts, 1 / size
            for b in range(low, high):
                out[start + b] = 0
            for lap in range(0, taps, size):
                for i in range(lap + low, min(lap + high, taps)):
                    t = offset + stride * i
                    t = t & mask if mask else t % n
                    weight = even if window < 0 else windows[window + i]
                    if tapered:
                        weight *= np.sin(np.pi * t / n) ** 2
                    out[start + i - lap] += x[t] * weight
