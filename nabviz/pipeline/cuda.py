"""Workers for a GPU: reader threads that share a few CUDA streams.

Each thread owns a `Slot`, which has pinned buffers and room for one batch on the device. The thread
reads its batch piece by piece, and each piece is uploaded while the next is read. Several slots
share a `Lane`, which is one stream with the filter's buffers. The thread waits for its turn at the
lane, launches the filter, and waits for the results to be downloaded. Work on different streams
overlaps, so one batch is uploaded while the kernels of another batch run.
"""

# A lesson of the course quotes the marked regions of this file. Keep the markers.

import threading
from collections.abc import Callable
from itertools import cycle, islice
from time import perf_counter
from typing import Any

import cupy
import numpy as np

from nabviz.filters.plan import DAMAGED
from nabviz.filters.sums.cuda import Analyser
from nabviz.filters.sweep.cuda import swept
from nabviz.formats import Waveforms
from nabviz.formats.cuda import Uploader, uploader_for
from nabviz.gpu import Device, cpu_cores
from nabviz.gpu.memory import (
    borrowed_stream,
    device_bytes,
    free_bytes,
    is_out_of_memory,
    on_device,
    pinned,
    upload,
)
from nabviz.gpu.staging import Staging
from nabviz.pipeline.job import Batch, Job, Stages, device_array_of, plan_for
from nabviz.settings import Settings

#: The bytes in a batch and the number of streams, for samples that are already on the device.
_ON_DEVICE = 1 << 30, 2
_MOST_READERS = 16
_LEAST_BATCH_BYTES = 2 << 20


def analyser_for(job: Job, rows: int) -> Analyser:
    engine = Analyser
    if job.plan.engine == "fft":
        from nabviz.filters.fft.cuda import Convolver

        engine = Convolver
    return engine(job.plan, job.waves.dtype, rows, job.with_traces)


class Lane:
    """A CUDA stream, and the filter's buffers for one batch at a time."""

    def __init__(self, job: Job, rows: int) -> None:
        self.stream, self.turn = borrowed_stream(self), threading.Lock()
        self.marks = [cupy.cuda.Event() for _ in range(3)]
        self.analyser = analyser_for(job, rows)
        #: What the measurements keep from one batch to the next.
        self.store: dict[Any, Any] = {}


class Slot:
    """The buffers that one thread needs to send batches of up to `rows` rows through a lane."""

    def __init__(
        self, job: Job, lane: Lane, rows: int, staging: Staging | None, uploader: Uploader | None
    ) -> None:
        """`staging` and `uploader` are None for samples that are already on the device."""
        self._job, self._lane, self._staging, self._uploader = job, lane, staging, uploader
        needs_samples = staging is not None and job.keep is None
        self._samples = device_bytes(rows * job.row_bytes) if needs_samples else None
        # Each waveform's row of `Plan.filters`, or DAMAGED.
        self._host_index, self._device_index = (
            pinned(rows, np.int32),
            device_bytes(rows, np.int32),
        )

    def __call__(self, start: int, stop: int) -> Batch:
        with on_device(self._job.device), self._lane.stream:
            try:
                return self._run(start, stop)
            except BaseException:
                self._lane.stream.synchronize()  # No copy may be running when buffers are freed.
                raise

    def _run(self, start: int, stop: int) -> Batch:
        job, lane, count, began = self._job, self._lane, stop - start, perf_counter()
        samples = self._samples if job.keep is None else job.keep[start:stop]
        damaged, uploading = None, 0.0
        if self._uploader and self._staging:
            uploading, damaged = self._uploader.send(start, stop, self._staging, samples)
        else:
            samples = device_rows(job, start, stop)
        job.write_settings_index(self._host_index[:count], start, damaged)
        upload(self._device_index, self._host_index[:count])
        read = perf_counter() - began
        # region stages
        with lane.turn:
            launched, computed, downloaded = lane.marks
            launched.record()
            if self._uploader:
                self._uploader.launch(samples, self._device_index, DAMAGED)
            lane.analyser.launch(samples, count, self._device_index)
            computed.record()
            lane.analyser.download(count)
            downloaded.record()
            measured = self._measure(start, count, samples)  # Further columns, if there are any.
            downloaded.synchronize()
            features = lane.analyser.collect(count)._replace(measured=measured)
            # endregion
            compute = cupy.cuda.get_elapsed_time(launched, computed) / 1e3
            download = cupy.cuda.get_elapsed_time(computed, downloaded) / 1e3
            if job.stage:  # The measurements have no marks, so they get the rest of the time.
                compute = max(compute, perf_counter() - began - read - download)
            cells = job.sweep and swept(
                job.sweep,
                job.plan,
                start,
                features,
                samples,
                self._device_index,
                job.waves.dtype,
            )
        return Batch(start, features, Stages(read, uploading, compute, download), cells)

    def _measure(self, start: int, count: int, samples: Any) -> Any:
        """Queue the measurements behind the filter, while that still runs, and wait for them."""
        job, analyser = self._job, self._lane.analyser
        if not job.stage:
            return {}
        rows = cupy.ndarray((count, job.plan.length), job.waves.dtype, samples.data)
        found = rows, self._device_index.view(np.int32)[:count], analyser.levels[:count]
        return job.measure(cupy, start, *found, analyser.energies(count), self._lane.store)


class CudaWorkers:
    def __init__(self, job: Job) -> None:
        self._job, readers = job, 0
        self._uploader = uploader_for(job.waves) if device_array_of(job.waves) is None else None
        target, streams = _ON_DEVICE
        if self._uploader:
            target, streams = self._uploader.batch_bytes, self._uploader.streams
            readers = min(job.threads_from(cpu_cores()), _MOST_READERS)
        streams = job.streams or streams
        threads = max(readers, job.streams or (1 if readers else streams))
        with on_device(job.device):
            if readers:  # Give each thread at least two batches, within a part of the free memory.
                room = min(job.waves.stored_rows * job.row_bytes, free_bytes(job.device.index) // 2)
                # Jobs that share the machine keep it busy together, so each can use larger batches.
                least = _LEAST_BATCH_BYTES if job.share == 1 else min(room // 2, target // 2)
                if job.share > 1 and room <= target:  # One batch needs no thread of its own.
                    least = room
                target = min(target, max(room // (2 * threads), least, _LEAST_BATCH_BYTES))
            elif not _in_place(job) or job.plan.length > 1 << 14:
                target //= 8  # Such batches need device memory of their own.
            rows = job.rows_for(target)
            while not self._allocate(rows, streams, threads):
                cupy.get_default_memory_pool().free_all_blocks()
                if rows == threads == 1:
                    raise MemoryError("there is no free memory for even one waveform")
                # Using fewer threads loses less speed than using very small batches.
                if threads > 1 and (rows == 1 or rows * job.row_bytes <= _LEAST_BATCH_BYTES):
                    threads = (threads + 1) // 2
                else:
                    rows = (rows + 1) // 2
            cupy.cuda.get_current_stream().synchronize()  # The lanes were set up on this stream.

    def _allocate(self, size: int, streams: int, threads: int) -> bool:
        """Allocate all the memory that the run will use. Return False if there is not enough."""
        job, uploader = self._job, self._uploader
        self.spans = job.waves.spans(size)
        self.threads = min(threads, len(self.spans))
        rows = max(stop - start for start, stop in self.spans)

        def slot(lane: Lane) -> Slot:
            if uploader is None:
                return Slot(job, lane, rows, None, None)
            return Slot(job, lane, rows, Staging(), uploader(job.waves, size))

        try:
            lanes = [Lane(job, rows) for _ in range(min(streams, self.threads))]
            self._slots = [slot(lane) for lane in islice(cycle(lanes), self.threads)]
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return False
            raise
        return True

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        return self._slots[index]


def compile_filter(device: Device, waves: Waveforms) -> None:
    """Compile the filter's kernels for records of this length and type."""
    any_settings = Settings(
        rise=1, flat_top=0, decay=1, polarity="positive", trigger_rise=1, trigger_flat_top=0,
        threshold=1,
    )  # fmt: skip
    with on_device(device):
        Analyser(plan_for(waves, any_settings, "sums"), waves.dtype, 1, with_traces=False)


def _in_place(job: Job) -> bool:
    """Whether the kernel can read the job's CuPy array directly, without a copy."""
    array = device_array_of(job.waves)
    laid_out = array.flags.c_contiguous and array.dtype == job.waves.dtype
    return bool(laid_out and isinstance(job.waves.index, range))


def device_rows(job: Job, start: int, stop: int) -> Any:
    index = job.waves.index[start:stop]
    rows = slice(index.start, index.stop) if isinstance(index, range) else cupy.asarray(index)
    return cupy.ascontiguousarray(device_array_of(job.waves)[rows], job.waves.dtype)
