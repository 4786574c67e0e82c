"""Threads that share out a job's batches, and hand them back in order."""

import dataclasses
import threading
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Protocol

from nabviz.hdf5_lock import Hdf5Thread, lending_h5py, must_work_alone
from nabviz.pipeline.job import Batch, Job


class Workers(Protocol):
    """All that a job needs on its device, ready to run."""

    spans: list[tuple[int, int]]
    threads: int

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        """What thread `index` calls with each span that it takes."""


class _SeveralDevices:
    """Each device's own workers, all taking from one list of spans."""

    def __init__(self, job: Job) -> None:
        part = dataclasses.replace(job, peers=(), share=job.share * len(job.devices))
        while True:
            self._each = [workers_for(dataclasses.replace(part, device=d)) for d in job.devices]
            self.spans = max((workers.spans for workers in self._each), key=len)
            if all(workers.spans == self.spans for workers in self._each):
                break
            # A card with less free memory took smaller batches, so all must.
            rows = min(max(b - a for a, b in workers.spans) for workers in self._each)
            part, self._each = dataclasses.replace(part, batch_size=rows), []
        # In turn, so that a job of few batches still reaches every device.
        self._seats = sorted((k, d) for d, w in enumerate(self._each) for k in range(w.threads))
        self.threads = min(len(self._seats), len(self.spans))

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        seat, device = self._seats[index]
        work = self._each[device].worker(seat)
        return lambda start, stop: work(start, stop)._replace(device=device)


def workers_for(job: Job) -> Workers:
    """Compile and allocate for a job that is not empty."""
    if job.peers:
        return _SeveralDevices(job)
    if job.device.is_gpu:
        from nabviz.pipeline.cuda import CudaWorkers

        return CudaWorkers(job)
    from nabviz.pipeline.cpu import CpuWorkers

    return CpuWorkers(job)


def run_batches(workers: Workers, stop: Callable[[], bool] = bool) -> Generator[Batch, None, None]:
    """Every batch in order. Once `stop` says so, or after an error, those before the first gap."""
    if not must_work_alone():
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
    # Batches may get only so far ahead of their reader, or they would pile up in memory.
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
            room.release()  # Wakes the next thread, which has the same reason to end.
            outcomes.put(None)

    threads = [
        Hdf5Thread(target=serve, args=(k,), name=f"nabviz-worker-{k}")
        for k in range(workers.threads)
    ]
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
                if isinstance(batch := early.pop(due), BaseException):
                    raise batch
                yield batch
                due += 1
                room.release()
    finally:
        over.set()
        room.release()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
