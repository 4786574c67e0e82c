"""Which samples a method reads, and how the CPU reads them.

Every method reads only rows of evenly spaced samples. gather.cu does the same reading on a GPU.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Floats, Integers
from nabviz.compiled import compiled
from nabviz.gpu import cpu_cores


@dataclass(frozen=True)
class Reading:
    """Rows of evenly spaced samples, each row folded into `size` buckets.

    Bucket b of row r is the sum of window[i] · x[(offsets[r] + strides[r] · i) mod n] over all i ≡
    b mod `size`. With no window, a row has `size` terms in all, each weighted by 1 / size.
    """

    offsets: Integers
    strides: Integers
    size: int
    window: Floats | None = None


class Gather:
    """The tables for reading several `Reading`s in one launch, which writes their rows end to end.

    If `tapered` is True, sample t of n is first multiplied by the Hann taper, sin²(π t / n).
    """

    def __init__(self, readings: Sequence[Reading], tapered: bool = False) -> None:
        rows, windows, self._places = [], [np.zeros(1)], []
        self.tapered, self.length, self.samples = tapered, 0, 0
        for each in readings:
            taps, window = each.size, -1
            if each.window is not None:
                taps, window = len(each.window), sum(map(len, windows))
                windows.append(each.window)
            start = self.length
            for offset, stride in zip(each.offsets, each.strides, strict=True):
                rows.append((offset, stride, each.size, taps, window, self.length))
                self.length, self.samples = self.length + each.size, self.samples + taps
            self._places.append((start, self.length, each.size))
        #: Each row of this table has the layout of `Row` in gather.cu.
        self.rows: Integers = np.array(rows, np.int64)
        self.windows = np.concatenate(windows)
        self.widest = max(each.size for each in readings)

    def split(self, flat: Array) -> list[Array]:
        """Return a view of the output for each reading, with the dimensions (row, bucket)."""
        return [flat[start:end].reshape(-1, size) for start, end, size in self._places]


def odd_numbers(rng: np.random.Generator, n: int, count: int) -> Integers:
    """Return random odd strides. If n is a power of two, an odd stride visits every sample."""
    return rng.integers(n, size=count) | 1


def power_of_two_from(number: float) -> int:
    """Return the smallest power of two that is at least `number`."""
    return 1 << (max(1, int(np.ceil(number))) - 1).bit_length()


def power_of_two_to(number: float) -> int:
    """Return the largest power of two that is at most `number`, or 1 if there is none."""
    return 1 << max(1, int(number)).bit_length() - 1


def fresh_samples(n: int, rng: np.random.Generator) -> Reading:
    """Choose the random samples against which an answer is checked.

    All rows have the same stride, so the answer's values at these samples are a matrix product.
    """
    return Reading(rng.integers(n, size=32), odd_numbers(rng, n, 1).repeat(32), 16, np.ones(16))


#: A thread is used only if it has at least this many samples to read.
SAMPLES_PER_THREAD = 1 << 15


def gather_into(out: NDArray[np.complex128], x: NDArray[Any], gather: Gather) -> None:
    """Read samples from host memory into `out`. Each read is a cache miss, so all cores help."""
    parts = max(1, gather.widest // 64)
    threads = max(1, min(cpu_cores(), parts, gather.samples // SAMPLES_PER_THREAD))
    x = x.view()
    # Otherwise numba would compile `_fold` twice, for writable and for read-only arrays.
    x.flags.writeable = False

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
    """Return the thread pool of this process. A forked process needs a pool of its own.

    The pool is kept, because starting threads would take longer than reading the samples.
    """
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
    """Fill the parts from `first` to `last` of every row.

    The inner loop is over rows, because rows with similar offsets read the same pages of memory.
    """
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
