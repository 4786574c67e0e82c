"""The threads that share a job's batches, and return the finished batches in order."""

import dataclasses
import threading
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Protocol

from nabviz.hdf5_lock import Hdf5Thread, lending_h5py, must_work_alone
from nabviz.pipeline.job import Batch, Job


class Workers(Protocol):
    """Everything that a job needs on its device, compiled, allocated and ready to run."""

    #: The first row of each batch, and the row after its last.
    spans: list[tuple[int, int]]
    threads: int

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        """Return the function that thread `index` calls with the start and stop of each batch."""


class _SeveralDevices:
    """The workers of several devices, which all take their batches from one list."""

    def __init__(self, job: Job) -> None:
        part = dataclasses.replace(job, peers=(), share=job.share * len(job.devices))
        while True:
            self._each = [workers_for(dataclasses.replace(part, device=d)) for d in job.devices]
            self.spans = max((workers.spans for workers in self._each), key=len)
            if all(workers.spans == self.spans for workers in self._each):
                break
            # A GPU with less free memory chose smaller batches, so all devices must use that size.
            rows = min(max(b - a for a, b in workers.spans) for workers in self._each)
            part, self._each = dataclasses.replace(part, batch_size=rows), []
        # Threads go to the devices in turn, so that a job of few batches still uses every device.
        self._assignments = sorted(
            (thread, device)
            for device, workers in enumerate(self._each)
            for thread in range(workers.threads)
        )
        self.threads = min(len(self._assignments), len(self.spans))

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        thread, device = self._assignments[index]
        work = self._each[device].worker(thread)
        return lambda start, stop: work(start, stop)._replace(device=device)


def workers_for(job: Job) -> Workers:
    """Compile the code and allocate the memory for a job. The job must not be empty."""
    if job.peers:
        return _SeveralDevices(job)
    if job.device.is_gpu:
        from nabviz.pipeline.cuda import CudaWorkers

        return CudaWorkers(job)
    from nabviz.pipeline.cpu import CpuWorkers

    return CpuWorkers(job)


def run_batches(workers: Workers, stop: Callable[[], bool] = bool) -> Generator[Batch, None, None]:
    """Yield every finished batch, in order.

    If `stop()` becomes true, or a worker fails, only the batches before the first unfinished one
    are yielded.
    """
    if len(workers.spans) > 1 and not must_work_alone():
        yield from _in_threads(workers, stop)
        return
    work = workers.worker(0)
    for span in workers.spans:
        if stop():
            return
        yield work(*span)


def _in_threads(workers: Workers, stop: Callable[[], bool]) -> Generator[Batch, None, None]:
    spans = enumerate(workers.spans)
    taking, over = threading.Lock(), threading.Event()
    # The workers may be only a few batches ahead of the caller, or batches would fill the memory.
    room = threading.Semaphore(4 * workers.threads)
    outcomes: SimpleQueue[tuple[int, Batch | BaseException] | None] = SimpleQueue()

    def serve(index: int) -> None:
        number, work = -1, None
        try:
            while room.acquire() and not (stop() or over.is_set()):
                with taking:
                    number, span = next(spans, (-1, None))
                if span is None:
                    break
                work = work or workers.worker(index)
                outcomes.put((number, work(*span)))
        except BaseException as error:
            over.set()
            outcomes.put((number, error))
        finally:
            room.release()  # This wakes the next thread, which must end for the same reason.
            outcomes.put(None)

    threads = [
        Hdf5Thread(target=serve, args=(k,), name=f"nabviz-worker-{k}")
        for k in range(workers.threads)
    ]
    # Batches that finished before an earlier one wait here. `due` is the next number to yield.
    early: dict[int, Batch | BaseException] = {}
    running = due = 0
    try:
        for thread in threads:
            thread.start()
            running += 1
        while running:
            with lending_h5py():
                outcome = outcomes.get()
            if outcome is None:
                running -= 1
                continue
            early[outcome[0]] = outcome[1]
            while due in early:
                batch = early.pop(due)
                if isinstance(batch, BaseException):
                    raise batch
                yield batch
                due += 1
                room.release()
    finally:
        over.set()
        room.release()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
