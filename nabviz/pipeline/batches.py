"""Threads that share out a job's batches, and hand them back in order."""

import threading
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Protocol

from nabviz.pipeline.job import Batch, Job


class Workers(Protocol):
    """All that a job needs on its device, ready to run."""

    spans: list[tuple[int, int]]
    threads: int

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        """What thread `index` calls with each span that it takes."""


def workers_for(job: Job) -> Workers:
    """Compile and allocate for a job that is not empty."""
    if job.device.is_gpu:
        from nabviz.pipeline.cuda import CudaWorkers

        return CudaWorkers(job)
    from nabviz.pipeline.cpu import CpuWorkers

    return CpuWorkers(job)


def run_batches(workers: Workers, stop: threading.Event) -> Generator[Batch, None, None]:
    """Every batch in order. After `stop` or an error, those before the first gap still come."""
    spans = enumerate(workers.spans)
    taking, over = threading.Lock(), threading.Event()
    # Batches may get only so far ahead of their reader, or they would pile up in memory.
    room = threading.Semaphore(4 * workers.threads)
    outcomes: SimpleQueue[tuple[int, Batch | BaseException] | None] = SimpleQueue()

    def serve(index: int) -> None:
        number, work = -1, None
        try:
            while room.acquire() and not (stop.is_set() or over.is_set()):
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
        threading.Thread(target=serve, args=(k,), name=f"nabviz-worker-{k}")
        for k in range(workers.threads)
    ]
    early: dict[int, Batch | BaseException] = {}
    running = due = 0
    try:
        for thread in threads:
            thread.start()
            running += 1
        while running:
            if (outcome := outcomes.get()) is None:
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
