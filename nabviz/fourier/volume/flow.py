"""Chunks through stages that overlap: on a GPU each has a stream, and on the host a thread."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from queue import SimpleQueue
from typing import NamedTuple

from nabviz.fourier.volume.cpu import Mark, Worker


class Stage(NamedTuple):
    name: str
    #: Takes the chunk's number.
    work: Callable[[int], None]
    #: Whether the host does the work itself, even for a worker on a GPU.
    on_host: bool = False


class Line(NamedTuple):
    """One worker's stages, and how many chunks pass through them."""

    worker: Worker
    stages: Sequence[Stage]
    chunks: int


#: A worker, a stage, a chunk, and when that was.
Step = tuple[int, str, int, Mark]


def flow(lines: Sequence[Line], depth: int) -> list[Step]:
    """Run all lines at once and wait for them. The first failure stops every stage, and is raised.

    Chunk k starts only when chunk k − depth has left the last stage, and may take its buffers. So
    a depth of 1 overlaps nothing.
    """
    steps: list[Step] = []

    def step(line: Line, k: int, chunk: int, after: Mark | None) -> Mark:
        name, work, on_host = line.stages[k]
        mark = line.worker.run(lambda: work(chunk), after, None if on_host else k)
        steps.append((line.worker.number, name, chunk, mark))
        return mark

    waits = any(s.on_host or not line.worker.device.is_gpu for line in lines for s in line.stages)
    with ExitStack() as ending:
        for line in lines:  # Also after a failure: a copy must not outlive its arrays.
            ending.callback(line.worker.finish)
        (_on_threads if waits else _queued)(lines, depth, step)
    return steps


_Stepper = Callable[[Line, int, int, Mark | None], Mark]


def _queued(lines: Sequence[Line], depth: int, step: _Stepper) -> None:
    """Where nothing makes the host wait, threads would only contend for the interpreter."""
    last: dict[tuple[int, int], Mark | None] = {}
    for chunk in range(max(line.chunks for line in lines)):
        for line in (each for each in lines if chunk < each.chunks):
            slot = line.worker.number, chunk % depth
            for k in range(len(line.stages)):
                last[slot] = step(line, k, chunk, last.get(slot))


def _on_threads(lines: Sequence[Line], depth: int, step: _Stepper) -> None:
    """A line's queues form a ring, with `depth` tokens in it."""
    rings: list[list[SimpleQueue[Mark | None]]] = [
        [SimpleQueue() for _ in line.stages] for line in lines
    ]
    failures: list[BaseException] = []
    ended = threading.Semaphore(0)

    def fail(error: BaseException) -> None:
        failures.append(error)
        for ring in rings:
            for queue in ring:
                queue.put(None)

    def serve(line: Line, ring: list[SimpleQueue[Mark | None]], k: int) -> None:
        try:
            for chunk in range(line.chunks):
                after = ring[k].get()
                if failures:
                    return
                ring[(k + 1) % len(ring)].put(step(line, k, chunk, after))
        except BaseException as error:
            fail(error)
        finally:
            ended.release()

    threads = []
    for line, ring in zip(lines, rings, strict=True):
        for k in range(len(ring)):
            threads.append(threading.Thread(None, serve, "nabviz-fft3d", (line, ring, k)))
        for _ in range(depth):
            ring[0].put(None)
    try:
        for thread in threads:
            thread.start()
        for _ in threads:  # Not by `join`: if that is interrupted, a live thread passes for dead.
            ended.acquire()
    except BaseException as error:  # An interrupt.
        fail(error)
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()
    if failures:
        raise failures[0]
