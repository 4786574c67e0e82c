"""Sending any amount of data to the device through two small pinned buffers.

Pinning memory takes about a millisecond for each megabyte, so little of it is used, many times.
"""

from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from nabviz.gpu.memory import pinned, upload


class _Buffer:
    def __init__(self, size: int) -> None:
        self.memory = pinned(size, np.uint8)
        self.began, self.sent = cupy.cuda.Event(), cupy.cuda.Event()
        self.in_flight = False


class Staging:
    """One thread fills a buffer while the other buffer is on its way, on the current stream."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._buffers = [_Buffer(size), _Buffer(size)]
        self._seconds = 0.0

    def buffer(self) -> NDArray[np.uint8]:
        """The buffer to fill next, once the device has finished with it."""
        self._finish(self._buffers[0])
        return self._buffers[0].memory

    def send(self, size: int, target: Any, offset: int) -> None:
        """Queue the first `size` bytes of that buffer for byte `offset` of a device array."""
        buffer = self._buffers[0]
        buffer.began.record()
        upload(target, buffer.memory[:size], offset)
        buffer.sent.record()
        buffer.in_flight = True
        self._buffers.reverse()

    def seconds(self) -> float:
        """Wait for the uploads, and return how long those since the last call took."""
        for buffer in self._buffers:
            self._finish(buffer)
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _finish(self, buffer: _Buffer) -> None:
        if buffer.in_flight:
            if not buffer.sent.done:  # Asking, unlike waiting, keeps the interpreter lock.
                buffer.sent.synchronize()
            self._seconds += cupy.cuda.get_elapsed_time(buffer.began, buffer.sent) / 1e3
            buffer.in_flight = False
