"""Workers made of the pipeline's own parts, with any number of streams, that time every stage."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from time import perf_counter
from typing import Any, NamedTuple

import cupy
import numpy as np

from nabviz.arrays import Integers
from nabviz.course.streams import STAGES
from nabviz.formats.cuda import Uploader
from nabviz.gpu.staging import PIECE_BYTES, Staging
from nabviz.pipeline.batches import run_batches
from nabviz.pipeline.cuda import Lane, Slot
from nabviz.pipeline.job import Batch, Job


class InOneCopy(Staging):
    """Uploads a batch in one copy from where it is, whether that memory is pinned or not."""

    def __init__(self) -> None:
        self.began, self.sent = cupy.cuda.Event(), cupy.cuda.Event()
        self.called = 0.0

    def send(self, file: int | None, offsets: Integers, sizes: Integers, target: Any) -> float:
        self.called = perf_counter()
        (source,), (size,) = offsets.tolist(), sizes.tolist()
        copy, to_device = cupy.cuda.runtime.memcpyAsync, cupy.cuda.runtime.memcpyHostToDevice
        # region copy
        # From pinned memory, this only queues the copy. From pageable memory, it waits.
        stream = cupy.cuda.get_current_stream()
        self.began.record()
        copy(target.data.ptr, source, size, to_device, stream.ptr)
        self.sent.record()
        # endregion
        return 0.0  # The copy may not have run yet, so its time is unknown.


class Clock:
    """Puts the host's times and the device's events on one scale, in seconds."""

    def __init__(self) -> None:
        # The device stamps the event between two of the host's readings. Keep the closest pair.
        tries = []
        for _ in range(5):
            event, before = cupy.cuda.Event(), perf_counter()
            event.record()
            event.synchronize()
            tries.append((perf_counter() - before, before, event))
        uncertainty, before, self.origin = min(tries, key=lambda each: each[0])
        self.zero = before + uncertainty / 2

    def at(self, event: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(self.origin, event)) / 1e3


class TimedRun(NamedTuple):
    """One run of all the batches."""

    seconds: float
    batches: list[Batch]
    #: A row for each bar: its index in STAGES, its stream, and its start and end in seconds. There
    #: are no rows if threads share streams.
    bars: Any


class TimedWorkers:
    """Stands in for the pipeline's `CudaWorkers`.

    It allocates its memory once. Each run takes `count` batches, and starts again from the job's
    first row when it reaches the last.
    """

    def __init__(
        self, job: Job, rows: int, count: int, streams: int, threads: int, staged: bool
    ) -> None:
        self.threads, self._job, self._timed = threads, job, threads == streams
        self.spans = list(islice(cycle(job.waves.spans(rows)), count))
        self._lanes = [Lane(job, rows) for _ in range(streams)]
        self._senders = [Staging() if staged else InOneCopy() for _ in range(threads)]
        self._slots = [
            Slot(job, lane, rows, sender, Uploader(job.waves, rows))
            for lane, sender in zip(cycle(self._lanes), self._senders)
        ]
        self._pieces = -(-rows * job.row_bytes // PIECE_BYTES) if self._timed else 0
        cupy.cuda.get_current_stream().synchronize()
        for slot in self._slots[:streams]:  # A first batch loads the kernels.
            slot(*self.spans[0])

    def run(self) -> TimedRun:
        self._clock, self._bars = Clock(), list[tuple[int, int, float, float]]()
        self._calls: list[tuple[float, float]] = []
        for sender in self._senders:
            sender.log = np.empty((self._pieces, 2), np.float32)
            sender.origin = self._clock.origin.ptr
        batches = list(run_batches(self))
        first, last = min(began for began, _ in self._calls), max(end for _, end in self._calls)
        bars = np.reshape(self._bars, (-1, 4)) - (0, 0, first, first)
        return TimedRun(last - first, batches, bars)

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        return partial(self._work, index)

    def _work(self, index: int, start: int, stop: int) -> Batch:
        began = perf_counter() - self._clock.zero
        batch = self._slots[index](start, stop)
        ended = perf_counter() - self._clock.zero
        self._calls.append((began, ended))
        if self._timed:
            with cupy.cuda.Device(self._job.device.index):
                self._note(index, batch, began, ended)
        return batch

    def _note(self, stream: int, batch: Batch, began: float, ended: float) -> None:
        """Add the bars of the batch that has just ended.

        The thread has a stream to itself, so the stream's events still hold this batch's times.
        """
        clock, sender = self._clock, self._senders[stream]
        launched = clock.at(self._lanes[stream].marks[0])
        computed = launched + batch.stages.compute
        downloaded = computed + batch.stages.download
        if isinstance(sender, InOneCopy):
            read = sender.called - clock.zero
            uploads = [(clock.at(sender.began), clock.at(sender.sent))]
        else:
            read, uploads = began + batch.stages.read, (sender.log / 1e3).tolist()
        spans = (
            [(began, read)], uploads, [(launched, computed)], [(computed, downloaded)],
            [(downloaded, ended)],
        )  # fmt: skip
        self._bars += [(k, stream, a, b) for k in range(len(STAGES)) for a, b in spans[k]]
