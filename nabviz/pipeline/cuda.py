"""Workers for a GPU: reader threads with pinned buffers, sharing a few lanes.

A thread reads a batch into its own pinned buffer, then borrows a lane, which is a stream with its
device buffers. It queues upload, kernels and download there, waits for them, and hands the lane
back. Other lanes run meanwhile, so one batch's upload overlaps another's kernels.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from queue import SimpleQueue
from time import perf_counter
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from nabviz.errors import DeviceError, first_line
from nabviz.filters.plan import DAMAGED, Features
from nabviz.filters.sums.cuda import Analyser
from nabviz.formats.delta_rice.cuda import Decoder, Parcel, parcel_bytes
from nabviz.formats.delta_rice.reader import RiceReader
from nabviz.gpu import cpu_cores
from nabviz.gpu.memory import device_bytes, is_out_of_memory, pinned, upload
from nabviz.pipeline.job import Batch, Job, Stages, device_array_of

#: Bytes of samples in a batch, and streams, by where the samples come from. A batch is large
#: enough that Python's share of it, about a millisecond under one lock, does not set the pace.
#: Decoding is slow for one batch and fast for many.
_DEFAULTS = {"host": (32 << 20, 4), "packed": (100 << 20, 6), "device": (1 << 30, 2)}
_MOST_READERS = 16
_MOST_PINNED_BYTES = 640 << 20
_LEAST_BATCH_BYTES = 2 << 20


@contextmanager
def _on_device(job: Job) -> Iterator[None]:
    try:
        with cupy.cuda.Device(job.device.index):
            yield
    except (RuntimeError, MemoryError) as error:  # What CUDA's errors derive from.
        raise DeviceError(f"{job.device} failed: {first_line(error)}") from error


class Lane:
    """A stream and the buffers of the one batch that is in it."""

    def __init__(self, job: Job, rows: int, route: str, parcel_capacity: int) -> None:
        self._job = job
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._marks = [cupy.cuda.Event() for _ in range(4)]
        needs_samples = route != "device" and job.keep is None
        self._samples = device_bytes(rows * job.row_bytes) if needs_samples else None
        self._choices = device_bytes(rows, np.int32)
        self._decoder = Decoder(parcel_capacity) if route == "packed" else None
        engine = Analyser
        if job.plan.engine == "fft":
            from nabviz.filters.fft.cuda import Convolver

            engine = Convolver
        self._analyser = engine(job.plan, job.waves.dtype, rows, job.with_traces)

    def run(
        self, start: int, data: Any, choices: NDArray[np.int32]
    ) -> tuple[Features, list[float]]:
        """`data` is a Parcel, pinned samples or device samples. Also returns three stage times."""
        count, keep, marks = len(choices), self._job.keep, iter(self._marks)
        samples = self._samples if keep is None else keep[start : start + count]
        next(marks).record()
        upload(self._choices, choices)
        if self._decoder:
            self._decoder.upload(data)
        elif isinstance(data, np.ndarray):
            upload(samples, data)
        else:
            samples = data
        next(marks).record()
        if self._decoder:
            self._decoder.launch(data, samples, self._choices, DAMAGED)
        self._analyser.launch(samples, count, self._choices)
        next(marks).record()
        self._analyser.download(count)
        next(marks).record()
        self.stream.synchronize()
        seconds = [cupy.cuda.get_elapsed_time(*pair) / 1e3 for pair in pairwise(self._marks)]
        return self._analyser.collect(count), seconds


class CudaWorkers:
    def __init__(self, job: Job) -> None:
        self._job, self._route = job, _route(job)
        target, streams = _DEFAULTS[self._route]
        if self._route != "device":
            share = len(job.waves) * job.row_bytes // (4 * _MOST_READERS)
            target = min(target, max(share, _LEAST_BATCH_BYTES))
        elif not _in_place(job) or job.plan.length > 1 << 14:
            target //= 8  # Such batches need device memory of their own.
        rows, streams = job.rows_for(target), job.streams or streams
        with _on_device(job):
            while not self._allocate(rows, streams):
                cupy.get_default_memory_pool().free_all_blocks()
                if rows == streams == 1:
                    raise MemoryError("there is no free memory for even one waveform")
                # Fewer lanes cost less speed than very small batches do.
                if (streams > 1 and rows * job.row_bytes <= _LEAST_BATCH_BYTES) or rows == 1:
                    streams = (streams + 1) // 2
                else:
                    rows = (rows + 1) // 2
            cupy.cuda.get_current_stream().synchronize()  # The lanes' set-up ran on this one.

    def _allocate(self, rows: int, streams: int) -> bool:
        """Take all the memory that the run will use. False if there is not enough."""
        job = self._job
        self.spans = job.waves.spans(rows)
        size = rows * job.row_bytes * (self._route == "host")
        if self._route == "packed":
            size = max(parcel_bytes(*self._packed_rows(*span)) for span in self.spans)
        readers = min(cpu_cores(), _MOST_READERS, _MOST_PINNED_BYTES // size) if size else 0
        self.threads = min(max(readers, streams), len(self.spans))
        try:
            lanes = [Lane(job, rows, self._route, size) for _ in range(min(streams, self.threads))]
            self._buffers = [
                (pinned(size, np.uint8), pinned(rows, np.int32)) for _ in range(self.threads)
            ]
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return False
            raise
        self._lanes: SimpleQueue[Lane] = SimpleQueue()
        for lane in lanes:
            self._lanes.put(lane)
        return True

    def _packed_rows(self, start: int, stop: int) -> tuple[Any, range]:
        ((table, rows, _),) = self._job.waves.pieces(start, stop)
        assert isinstance(rows, range)
        return table, rows

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        job, (memory, all_choices) = self._job, self._buffers[index]

        def work(start: int, stop: int) -> Batch:
            began, choices = perf_counter(), all_choices[: stop - start]
            data: Any = None
            damaged = None
            if self._route == "packed":
                data = Parcel(*self._packed_rows(start, stop), memory)
                damaged = data.damaged
            elif self._route == "host":
                data = memory[: len(choices) * job.row_bytes].view(job.waves.dtype)
                damaged = job.waves.read_into(data.reshape(len(choices), -1), start)
            job.write_choices(choices, start, damaged)
            read = perf_counter() - began
            lane = self._lanes.get()
            try:
                with _on_device(job), lane.stream:
                    if data is None:
                        data = _device_rows(job, start, stop)
                    features, seconds = lane.run(start, data, choices)
            finally:
                self._lanes.put(lane)
            return Batch(start, features, Stages(read, *seconds))

        return work


def _route(job: Job) -> str:
    """How samples reach the device: already there, as compressed chunks, or as they are."""
    waves = job.waves
    if device_array_of(waves) is not None:
        return "device"
    readers = [table.reader for table in waves.tables if len(table)]
    packed = all(isinstance(reader, RiceReader) and reader.suits_gpu for reader in readers)
    return "packed" if packed and isinstance(waves.index, range) else "host"


def _in_place(job: Job) -> bool:
    """Whether the kernel can read a CuPy array where it lies."""
    array = device_array_of(job.waves)
    laid_out = array.flags.c_contiguous and array.dtype == job.waves.dtype
    return bool(laid_out and isinstance(job.waves.index, range))


def _device_rows(job: Job, start: int, stop: int) -> Any:
    index = job.waves.index[start:stop]
    rows = slice(index.start, index.stop) if isinstance(index, range) else cupy.asarray(index)
    return cupy.ascontiguousarray(device_array_of(job.waves)[rows], job.waves.dtype)
