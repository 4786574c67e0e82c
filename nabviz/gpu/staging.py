"""Sending byte ranges of a file, or of memory, to the device through two small pinned buffers.

Pinning memory takes about 1 ms for each MB, so only a little is pinned, and it is used many times.
With such small pieces, a Python loop would take longer than the copies, and would hold the
interpreter lock that all threads share. The loop is therefore compiled, and calls the C library and
the CUDA driver directly.
"""

# A lesson of the course quotes the marked regions of this file. Keep the markers.

import os
from typing import Any

import cupy
import numpy as np
from llvmlite.binding import load_library_permanently
from numba.types import ExternalFunction, int32, int64
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.compiled import compiled, memmove, pread
from nabviz.gpu.memory import pinned

PIECE_BYTES = 2 << 20

load_library_permanently("libcuda.so.1")
_copy = ExternalFunction("cuMemcpyHtoDAsync_v2", int32(int64, int64, int64, int64))
_record = ExternalFunction("cuEventRecord", int32(int64, int64))
_wait = ExternalFunction("cuEventSynchronize", int32(int64))
_elapsed = ExternalFunction("cuEventElapsedTime", int32(int64, int64, int64))


class Staging:
    """Two pinned buffers. One thread owns them, and fills one while the other is uploaded."""

    def __init__(self) -> None:
        self._buffers = pinned(2 * PIECE_BYTES, np.uint8).reshape(2, -1)
        self._events = [cupy.cuda.Event() for _ in range(4)]
        self._handles = np.array([event.ptr for event in self._events], np.int64).reshape(2, 2)
        #: For a timeline: each row gets a piece's start and end, in ms since the event `origin`.
        self.log, self.origin = np.empty((0, 2), np.float32), 0

    def send(self, file: int | None, offsets: Integers, sizes: Integers, target: Any) -> float:
        """Copy byte ranges, end to end, into a device array on the current stream, and wait.

        `file` is a file descriptor. If it is None, the offsets are addresses in memory. The return
        value is the time that the uploads took, in seconds.
        """
        assert sum(sizes.tolist()) <= target.nbytes
        status, unread, seconds = _send(
            -1 if file is None else file, offsets, sizes, target.data.ptr,
            cupy.cuda.get_current_stream().ptr, self._buffers, self._handles, self.log, self.origin,
        )  # fmt: skip
        if status:
            raise cupy.cuda.driver.CUDADriverError(status)
        if file is not None and unread >= 0:
            os.pread(file, 1, unread)  # Raises the system's own error, if it has one.
            raise OSError("the file ends before its last waveform")
        return seconds


@compiled
def _send(
    file: int,
    offsets: Integers,
    sizes: Integers,
    target: int,
    stream: int,
    buffers: NDArray[np.uint8],
    events: Integers,
    log: NDArray[np.float32],
    origin: int,
) -> tuple[int, int, float]:
    """Return the driver's first error or 0, the offset of a failed read or −1, and the seconds."""
    milliseconds, in_flight = np.zeros(1, np.float32), np.zeros(2, np.bool_)
    total, status, unread, turn, k, done, logged = 0.0, 0, -1, 0, 0, 0, 0
    while in_flight[0] or in_flight[1] or (k < len(sizes) and not status and unread < 0):
        began, sent, address = events[turn, 0], events[turn, 1], np.int64(buffers[turn].ctypes.data)
        if in_flight[turn]:
            status = status or _wait(sent)
            status = status or _elapsed(np.int64(milliseconds.ctypes.data), began, sent)
            total, in_flight[turn] = total + milliseconds[0], False
            if logged < len(log):
                status = status or _elapsed(np.int64(log[logged].ctypes.data), origin, began)
                log[logged, 1], logged = log[logged, 0] + milliseconds[0], logged + 1
        filled = 0
        while filled < buffers.shape[1] and k < len(sizes) and not status and unread < 0:
            size, source = min(sizes[k] - done, buffers.shape[1] - filled), offsets[k] + done
            # region fill
            if file < 0:
                memmove(address + filled, source, size)
            elif size:
                got = pread(np.int32(file), address + filled, size, source)
                size, unread = max(got, 0), -1 if got > 0 else source
            # endregion
            filled, done = filled + size, done + size
            if done == sizes[k]:
                k, done = k + 1, 0
        # region send
        if filled:
            status = _record(began, stream) or _copy(target, address, filled, stream)
            status = status or _record(sent, stream)
            target, in_flight[turn] = target + filled, True
        turn = 1 - turn
        # endregion
    return status, unread, total / 1e3
