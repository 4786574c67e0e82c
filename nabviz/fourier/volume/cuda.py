"""A worker on a GPU: cuFFT on CuPy slabs, a stream for each stage, and strided copies."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import cufft, runtime
from rich import filesize

from nabviz.arrays import Array, is_device_array
from nabviz.errors import DeviceError
from nabviz.fourier.volume.cpu import Completion, Worker
from nabviz.fourier.volume.layout import Budget, Shape, cut, pitch, split
from nabviz.gpu import Device
from nabviz.gpu.memory import is_out_of_memory, pinned, unpooled, unpooled_array

_LONGEST_PITCH = 2**31 - 1


class _Queued(NamedTuple):
    began: Any
    ended: Any
    #: An event, and the host's time when it was recorded.
    origin: tuple[Any, float]

    def wait(self) -> None:
        self.ended.synchronize()

    def times(self) -> tuple[float, float]:
        event, time = self.origin
        since = cupy.cuda.get_elapsed_time
        return time + since(event, self.began) / 1e3, time + since(event, self.ended) / 1e3


def card_of(index: int | None) -> str:
    """Return a GPU's PCI address, which is the same in every process, unlike its index."""
    return str(cupy.cuda.Device(index).pci_bus_id)


def connect(cards: Iterable[int | None]) -> None:
    """Let the GPUs copy directly to each other. If they cannot, the driver copies via the host."""
    distinct = set(cards)
    for card in distinct:
        for peer in distinct - {card}:
            # CUDA refuses a repeated request, or too many peers. Copies work in either case.
            with cupy.cuda.Device(card), suppress(runtime.CUDARuntimeError):
                if runtime.deviceCanAccessPeer(card, peer):
                    runtime.deviceEnablePeerAccess(peer)


def _timed_event(stream: Any) -> Any:
    """Record an event with timing. The default event of `stream.record()` has no timing."""
    return stream.record(cupy.cuda.Event())


def _address(array: Array) -> int:
    return int(array.data.ptr if is_device_array(array) else array.ctypes.data)


class CudaWorker(Worker):
    def __init__(
        self, number: int, device: Device, dtype: np.dtype[Any], budget: Budget, threads: int
    ) -> None:
        super().__init__(number, device, dtype, budget, threads)
        self._streams: dict[int, Any] = {}
        #: The cuFFT plans. A plan is None if its work area does not fit in the budget.
        self._plans: dict[tuple[Any, ...], Any] = {}
        self._area: Any = None

    def _card(self) -> Any:
        return cupy.cuda.Device(self.device.index)

    def _allocate(self, count: int, on_host: bool) -> Array:
        if not on_host:
            return unpooled_array(self.device, (count,), self.dtype)
        with self._card():
            return pinned(count, self.dtype)

    def empty(self, shape: Shape) -> Array:
        with self._card():
            return cupy.empty(shape, self.dtype)

    def empty_on_host(self, shape: Shape) -> Array:
        count = math.prod(shape)
        with self._card():  # CuPy's pool would round a volume up to a power of two.
            size = max(count, 1) * self.dtype.itemsize
            memory = cupy.cuda.PinnedMemory(size, runtime.hostAllocPortable)
        pointer = cupy.cuda.PinnedMemoryPointer(memory, 0)
        return np.frombuffer(pointer, self.dtype, count).reshape(shape)

    def holds(self, array: Array) -> bool:
        return is_device_array(array) and array.device.id == self.device.index

    def reaches(self, array: Array) -> bool:
        if is_device_array(array) or not array.size:
            return True
        if array.dtype != self.dtype or pitch(array) is None:
            return False
        with self._card():
            kind = runtime.pointerGetAttributes(_address(array)).type
        return bool(kind == runtime.memoryTypeHost)

    def copy(self, target: Array, source: Array) -> None:
        """Queue a copy on the current stream: upload, download, within a GPU or between GPUs."""
        if not target.size:
            return
        assert (target.shape, target.dtype) == (source.shape, source.dtype)
        into, start, width = _address(target), _address(source), target.nbytes // len(target)
        steps = [each.strides[0] if len(each) > 1 else width for each in (target, source)]
        how = runtime.memcpyDefault, cupy.cuda.get_current_stream().ptr
        if steps == [width, width]:
            runtime.memcpyAsync(into, start, target.nbytes, *how)
        elif max(steps) <= _LONGEST_PITCH:
            runtime.memcpy2DAsync(into, steps[0], start, steps[1], width, len(target), *how)
        else:
            for row in range(len(target)):
                runtime.memcpyAsync(into + row * steps[0], start + row * steps[1], width, *how)

    def transform(self, target: Array, source: Array, axis: int, inverse: bool) -> None:
        lengths = tuple(n for n in (target.shape[:1] if axis else target.shape[1:]) if n > 1)
        if not lengths:
            if target is not source:
                self.copy(target, source)
            return
        batch = target.size // math.prod(lengths)
        # Two strides, in items: within one transform, and from one transform to the next.
        steps = [(pitch(each), 1) if axis else (1, pitch(each)) for each in (source, target)]
        if plan := self._plan(lengths, batch, *steps):
            plan.fft(source, target, cufft.CUFFT_INVERSE if inverse else cufft.CUFFT_FORWARD)
        elif batch > 1:
            along = axis if target.shape[axis] > 1 else 2
            for half in split(range(target.shape[along]), 2):
                self.transform(cut(target, along, half), cut(source, along, half), axis, inverse)
        else:
            raise DeviceError(
                f"cuFFT needs more than the {filesize.decimal(self.budget.spare)} left on "
                f"{self.device} for a transform of {lengths}; pass a larger memory=, or avoid "
                "large prime factors"
            )

    def _plan(self, lengths: Shape, batch: int, reading: Any, writing: Any) -> Any:
        if (key := (lengths, batch, reading, writing)) not in self._plans:
            kind, plan = self.dtype, None
            try:
                with cupy.cuda.using_allocator(self._work_area):
                    plan = cufft.XtPlanNd(
                        lengths, lengths, *reading, kind, lengths, *writing, kind, batch, kind,
                        order="C", last_axis=-1, last_size=None,
                    )  # fmt: skip
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            self._plans[key] = plan
        return self._plans[key]

    def _work_area(self, size: int) -> Any:
        """Return the work area that all of this worker's cuFFT plans share, within the budget."""
        if size > self.budget.spare:
            raise MemoryError
        if self._area is None or size > self._area.mem.size:
            cupy.cuda.get_current_stream().synchronize()
            self._area = None
            self._plans = {key: None for key, plan in self._plans.items() if plan is None}
            self._area = unpooled(size)
        return self._area

    def run(
        self, work: Callable[[], None], after: Completion | None, stream: int | None
    ) -> Completion:
        with self._card():
            if stream is None:
                return super().run(work, after, None)
            with self._stream(stream) as queue:
                if isinstance(after, _Queued):
                    queue.wait_event(after.ended)
                began = _timed_event(queue)
                work()
                return _Queued(began, _timed_event(queue), self._origin)

    def run_now(self, work: Callable[[], None]) -> Completion:
        def all_of_it() -> None:
            try:
                work()
            finally:
                cupy.cuda.get_current_stream().synchronize()

        return super().run_now(all_of_it)

    def _stream(self, number: int) -> Any:
        if number not in self._streams:
            self._streams[number] = cupy.cuda.Stream(non_blocking=True)
        return self._streams[number]

    def start(self) -> None:
        with self._card():
            event = _timed_event(self._stream(0))
            event.synchronize()
            self._origin = event, perf_counter()

    def finish(self) -> None:
        with self._card():
            for stream in self._streams.values():
                stream.synchronize()
