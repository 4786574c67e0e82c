"""What the machine can do with no filter at all. Shares no code with the pipeline."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy
import cupyx
import numpy as np

from benchmarks.common import median_seconds

_THREADS, _BUFFER_BYTES = 14, 8 << 20


def pinned_upload() -> float:
    """GB/s from pinned memory to the device."""
    host, device = cupyx.empty_pinned(1 << 28, np.uint8), cupy.empty(1 << 28, np.uint8)
    host[:] = 1

    def work() -> None:
        for _ in range(8):
            device.set(host)
        cupy.cuda.Device().synchronize()

    return 8 * host.nbytes / median_seconds(work) / 1e9


def file_ceiling(path: Path) -> float:
    """GB/s from the page cache to the device: 14 threads, each with two buffers and a stream."""
    size = path.stat().st_size // _BUFFER_BYTES * _BUFFER_BYTES
    lanes = [
        (
            cupy.cuda.Stream(non_blocking=True),
            cupy.empty(_BUFFER_BYTES, np.uint8),
            [(cupyx.empty_pinned(_BUFFER_BYTES, np.uint8), cupy.cuda.Event()) for _ in range(2)],
        )
        for _ in range(_THREADS)
    ]

    def copy(index: int) -> None:
        stream, device, buffers = lanes[index]
        for k, offset in enumerate(range(index * _BUFFER_BYTES, size, _THREADS * _BUFFER_BYTES)):
            host, free = buffers[k % 2]
            free.synchronize()
            assert os.preadv(file.fileno(), [host], offset) == _BUFFER_BYTES
            device.set(host, stream)
            free.record(stream)
        stream.synchronize()

    with path.open("rb") as file, ThreadPoolExecutor(_THREADS) as pool:
        return size / median_seconds(lambda: list(pool.map(copy, range(_THREADS)))) / 1e9
