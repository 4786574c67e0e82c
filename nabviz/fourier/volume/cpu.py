"""A worker on the CPU: its buffers, its copies and its local transform, on NumPy slabs."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from nabviz.arrays import Array
from nabviz.fourier.volume.layout import Budget, Shape, cut, split
from nabviz.gpu import Device

#: A thread copies this many bytes in the time that it takes to wake another thread.
_WAKING_BYTES = 1 << 20


class Completion(Protocol):
    """Tells when a stage's work on one chunk is done. On a GPU the work may still be queued."""

    def wait(self) -> None: ...

    def times(self) -> tuple[float, float]:
        """Return the start and end of the work, in seconds on the clock of `perf_counter`."""


class _Finished(NamedTuple):
    start: float
    end: float

    def wait(self) -> None:
        pass

    def times(self) -> tuple[float, float]:
        return self.start, self.end


def _copiers(threads: int) -> ThreadPoolExecutor:
    """Return a pool whose threads start when first needed, and end when the pool is dropped."""
    return ThreadPoolExecutor(threads, "nabviz-fft3d-copy")


class Worker:
    """Owns one slab. `cuda.CudaWorker` overrides what differs on a GPU."""

    def __init__(
        self, number: int, device: Device, dtype: np.dtype[Any], budget: Budget, threads: int
    ) -> None:
        self.number, self.device, self.dtype, self.budget = number, device, dtype, budget
        self._threads, self._copiers = threads, _copiers(threads)
        self._buffers: dict[tuple[str, int], Array] = {}

    def buffer(self, name: str, slot: int, count: int, on_host: bool = False) -> Array:
        """Return a flat array that is kept for later transforms. Use one `count` for each name."""
        if (name, slot) not in self._buffers:
            self._buffers[name, slot] = self._allocate(count, on_host)
        return self._buffers[name, slot]

    def _allocate(self, count: int, on_host: bool) -> Array:
        return np.empty(count, self.dtype)

    def empty(self, shape: Shape) -> Array:
        """Return a new array on the device, for the caller to keep."""
        return np.empty(shape, self.dtype)

    def empty_on_host(self, shape: Shape) -> Array:
        """Return a new host array that the device can copy directly, for the caller to keep."""
        return np.empty(shape, self.dtype)

    def holds(self, array: Array) -> bool:
        """Return whether `transform` can work on the array where it is."""
        return self.budget.resident

    def reaches(self, array: Array) -> bool:
        """Return whether `copy` can take the array without a staging buffer on the host."""
        return True

    def copy(self, target: Array, source: Array) -> None:
        self.copy_on_host(target, source)

    def copy_on_host(self, target: Array, source: Array) -> None:
        """Copy any type and strides. A single thread would be ten times slower than the bus."""
        threads, axis = min(self._threads, math.isqrt(target.nbytes // _WAKING_BYTES)), 0
        if threads <= 1:
            np.copyto(target, source)
            return
        if len(target) < 4 * threads and target.shape[1] > len(target):
            axis = 1

        def copy(part: range) -> None:
            np.copyto(cut(target, axis, part), cut(source, axis, part))

        list(self._copiers.map(copy, split(range(target.shape[axis]), threads)))

    def transform(self, target: Array, source: Array, axis: int, inverse: bool) -> None:
        """Transform a slab, without scaling.

        A slab that is cut along axis 0 is transformed along axes 1 and 2. A slab that is cut along
        axis 1 is transformed along axis 0.
        """
        from scipy import fft

        if target is not source:
            self.copy_on_host(target, source)
        function, norm = (fft.ifftn, "forward") if inverse else (fft.fftn, "backward")
        axes = (0,) if axis else (1, 2)
        result = function(target, axes=axes, norm=norm, overwrite_x=True, workers=self._threads)
        if not np.may_share_memory(result, target):  # SciPy does not promise to work in place.
            target[...] = result

    def run(
        self, work: Callable[[], None], after: Completion | None, stream: int | None
    ) -> Completion:
        """Do `work` once `after` is done. Given a stream's number, a GPU only queues it."""
        if after is not None:
            after.wait()
        start = perf_counter()
        work()
        return _Finished(start, perf_counter())

    def run_now(self, work: Callable[[], None]) -> Completion:
        """Do `work` on the caller's stream, and wait for it."""
        return self.run(work, None, None)

    def start(self) -> None:
        """Prepare for the first `run` of a transform."""

    def finish(self) -> None:
        """Wait for all that has been queued."""

    def end_threads(self) -> None:
        """End the copying threads after a failure, as its traceback may keep the plan alive."""
        ending, self._copiers = self._copiers, _copiers(self._threads)
        ending.shutdown()
