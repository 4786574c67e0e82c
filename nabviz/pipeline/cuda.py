"""Workers for a GPU: reader threads that share a few streams.

A thread owns a slot: pinned buffers, and room for one batch on the device. It reads the batch a
piece at a time, and each piece goes up on the slot's stream while the next is read. Then it takes
its turn at that stream's lane, which holds the filter, and waits for the features to come down.
Work on different streams overlaps, so one batch's upload runs beside another's kernels.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from itertools import cycle, islice
from time import perf_counter
from typing import Any

import cupy
import numpy as np

from nabviz.filters.plan import DAMAGED
from nabviz.filters.sums.cuda import Analyser
from nabviz.filters.sweep.cuda import swept
from nabviz.formats.delta_rice.cuda import Decoder, Room, room_for
from nabviz.formats.delta_rice.reader import RiceReader
from nabviz.formats.records import RecordReader
from nabviz.formats.records.cuda import Unpacker
from nabviz.formats.stored import Stretches
from nabviz.formats.table import Table
from nabviz.gpu import cpu_cores
from nabviz.gpu.memory import device_bytes, free_bytes, is_out_of_memory, on_device, pinned, upload
from nabviz.gpu.staging import Staging
from nabviz.pipeline.job import Batch, Job, Stages, device_array_of

#: Bytes of samples in a batch, and streams, by where the samples come from. A batch is large
#: enough that Python's share of it, a millisecond or two under one lock, does not set the pace.
#: Decoding is slow for one batch and fast for many.
_DEFAULTS = {
    "device": (1 << 30, 2),
    "packed": (256 << 20, 16),
    "direct": (96 << 20, 4),
    "records": (96 << 20, 4),
    "gathered": (16 << 20, 4),
}
_MOST_READERS = 16
_LEAST_BATCH_BYTES = 2 << 20


class Lane:
    """A stream, and the filter's buffers for the one batch whose turn it is."""

    def __init__(self, job: Job, rows: int) -> None:
        self.stream, self.turn = cupy.cuda.Stream(non_blocking=True), threading.Lock()
        self.marks = [cupy.cuda.Event() for _ in range(3)]
        engine = Analyser
        if job.plan.engine == "fft":
            from nabviz.filters.fft.cuda import Convolver

            engine = Convolver
        self.analyser = engine(job.plan, job.waves.dtype, rows, job.with_traces)


class Slot:
    """What one thread needs to take batches of up to `rows` through a lane."""

    def __init__(
        self, job: Job, lane: Lane, rows: int, staging: Staging | None, room: Room | None
    ) -> None:
        """`staging` is None for samples that are already on the device."""
        self._job, self._lane, self._staging = job, lane, staging
        self._decoder = Decoder(room) if room else None
        self._unpacker = None
        if staging and (readers := _record_readers(job)):
            header_bytes = max(reader.header_bytes for reader in readers)
            self._unpacker = Unpacker(rows, header_bytes, job.row_bytes)
        needs_samples = staging is not None and job.keep is None
        self._samples = device_bytes(rows * job.row_bytes) if needs_samples else None
        self._choices, self._device_choices = pinned(rows, np.int32), device_bytes(rows, np.int32)

    def __call__(self, start: int, stop: int) -> Batch:
        with on_device(self._job.device), self._lane.stream:
            try:
                return self._run(start, stop)
            except BaseException:
                self._lane.stream.synchronize()  # Nothing may be in flight when buffers are freed.
                raise

    def _run(self, start: int, stop: int) -> Batch:
        job, lane, count, began = self._job, self._lane, stop - start, perf_counter()
        samples = self._samples if job.keep is None else job.keep[start:stop]
        damaged, uploading = None, 0.0
        if self._staging is None:
            samples = _device_rows(job, start, stop)
        elif self._decoder:
            uploading = self._decoder.upload(*_packed_rows(job, start, stop), self._staging)
        elif self._unpacker:
            rows = _packed_rows(job, start, stop)
            uploading, damaged = self._unpacker.send(*rows, self._staging, samples)
        else:
            if (stretches := job.waves.stretches(start, stop)) is None:
                gathered = np.empty((count, job.waves.length), job.waves.dtype)
                damaged = job.waves.read_into(gathered, start)
                stretches = Stretches(None, [gathered.ctypes.data], [gathered.nbytes])
            file, offsets, sizes = stretches
            with file.opened() if file else nullcontext() as stream:
                descriptor = stream.fileno() if stream else None
                uploading = self._staging.send(
                    descriptor, np.array(offsets), np.array(sizes), samples
                )
        job.write_choices(self._choices[:count], start, damaged)
        upload(self._device_choices, self._choices[:count])
        read = perf_counter() - began
        with lane.turn:
            launched, computed, downloaded = lane.marks
            launched.record()
            if self._decoder:
                self._decoder.launch(samples, self._device_choices, DAMAGED)
            lane.analyser.launch(samples, count, self._device_choices)
            computed.record()
            lane.analyser.download(count)
            downloaded.record()
            downloaded.synchronize()
            features = lane.analyser.collect(count)
            compute = cupy.cuda.get_elapsed_time(launched, computed) / 1e3
            download = cupy.cuda.get_elapsed_time(computed, downloaded) / 1e3
            cells = job.sweep and swept(
                job.sweep, job.plan, start, features, samples, self._device_choices, job.waves.dtype
            )
        return Batch(start, features, Stages(read, uploading, compute, download), cells)


class CudaWorkers:
    def __init__(self, job: Job) -> None:
        self._job, self._route = job, _route(job)
        target, streams = _DEFAULTS[self._route]
        streams = job.streams or streams
        readers = (
            0 if self._route == "device" else min(job.threads_from(cpu_cores()), _MOST_READERS)
        )
        threads = max(readers, job.streams or (1 if readers else streams))
        with on_device(job.device):
            if readers:  # A few batches for each thread, in a fraction of the free memory.
                room = min(len(job.waves) * job.row_bytes, free_bytes(job.device.index))
                # Jobs that share the machine keep it busy between them, with fewer, larger batches.
                least = _LEAST_BATCH_BYTES if job.share == 1 else min(room // 2, target // 2)
                target = min(target, max(room // (4 * threads), least, _LEAST_BATCH_BYTES))
            elif not _in_place(job) or job.plan.length > 1 << 14:
                target //= 8  # Such batches need device memory of their own.
            rows = job.rows_for(target)
            while not self._allocate(rows, streams, threads):
                cupy.get_default_memory_pool().free_all_blocks()
                if rows == threads == 1:
                    raise MemoryError("there is no free memory for even one waveform")
                # Fewer threads cost less speed than very small batches do.
                if threads > 1 and (rows == 1 or rows * job.row_bytes <= _LEAST_BATCH_BYTES):
                    threads = (threads + 1) // 2
                else:
                    rows = (rows + 1) // 2
            cupy.cuda.get_current_stream().synchronize()  # The lanes' set-up ran on this one.

    def _allocate(self, rows: int, streams: int, threads: int) -> bool:
        """Take all the memory that the run will use. False if there is not enough."""
        job, route = self._job, self._route
        self.spans = job.waves.spans(rows)
        self.threads = min(threads, len(self.spans))
        room = room_for(_packed_rows(job, *s) for s in self.spans) if route == "packed" else None
        try:
            lanes = [Lane(job, rows) for _ in range(min(streams, self.threads))]
            self._slots = [
                Slot(job, lane, rows, None if route == "device" else Staging(), room)
                for lane in islice(cycle(lanes), self.threads)
            ]
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return False
            raise
        return True

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        return self._slots[index]


def _packed_rows(job: Job, start: int, stop: int) -> tuple[Table, range]:
    ((table, rows, _),) = job.waves.pieces(start, stop)
    assert isinstance(rows, range)
    return table, rows


def _record_readers(job: Job) -> list[RecordReader]:
    """The job's readers, if all its rows can go up as whole records."""
    readers = [table.reader for table in job.waves.tables if len(table)]
    suited = [r for r in readers if isinstance(r, RecordReader) and r.dtype == r.layout.dtype]
    return suited if len(suited) == len(readers) and isinstance(job.waves.index, range) else []


def _route(job: Job) -> str:
    """How samples reach the device: already there, as compressed chunks, as whole records, straight
    from where they lie, or gathered in host memory first."""
    waves = job.waves
    if device_array_of(waves) is not None:
        return "device"
    readers = [table.reader for table in waves.tables if len(table)]
    packed = all(isinstance(reader, RiceReader) and reader.suits_gpu for reader in readers)
    if packed and isinstance(waves.index, range):
        return "packed"
    if _record_readers(job):
        return "records"
    return "direct" if waves.stretches(0, 1) else "gathered"


def _in_place(job: Job) -> bool:
    """Whether the kernel can read a CuPy array where it lies."""
    array = device_array_of(job.waves)
    laid_out = array.flags.c_contiguous and array.dtype == job.waves.dtype
    return bool(laid_out and isinstance(job.waves.index, range))


def _device_rows(job: Job, start: int, stop: int) -> Any:
    index = job.waves.index[start:stop]
    rows = slice(index.start, index.stop) if isinstance(index, range) else cupy.asarray(index)
    return cupy.ascontiguousarray(device_array_of(job.waves)[rows], job.waves.dtype)
