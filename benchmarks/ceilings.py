"""What the machine can do with no filter at all. Shares no code with nabviz."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.common import median_seconds

_BUFFER_BYTES = 8 << 20


@cache
def pinned_upload() -> float:
    """GB/s from pinned memory to the device. No uncompressed input can arrive faster."""
    import cupy
    import cupyx

    host, device = cupyx.empty_pinned(1 << 28, np.uint8), cupy.empty(1 << 28, np.uint8)
    host[:] = 1

    def work() -> None:
        for _ in range(8):
            device.set(host)
        cupy.cuda.Device().synchronize()

    return 8 * host.nbytes / median_seconds(work) / 1e9


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())  # The kernel keeps pages that are not yet on the disk.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk(path: Path) -> float:
    """GB/s of reading a file that is not in the page cache, with the better of 1 and 16 threads."""
    size = path.stat().st_size

    def read(offsets: range) -> int:
        buffer = bytearray(_BUFFER_BYTES)
        with path.open("rb", buffering=0) as file:
            return sum(os.preadv(file.fileno(), [buffer], offset) for offset in offsets)

    def seconds(threads: int) -> float:
        offsets = range(0, size, _BUFFER_BYTES)
        share = -(-len(offsets) // threads)
        drop_from_cache(path)
        began = perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            counts = pool.map(read, (offsets[k * share :][:share] for k in range(threads)))
            assert sum(counts) == size
        return perf_counter() - began

    return size / min(map(seconds, (1, 16))) / 1e9
