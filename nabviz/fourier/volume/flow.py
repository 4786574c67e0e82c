"""Chunks through stages. Each stage has a thread, and on a GPU a stream, so that they overlap."""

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
    #: Whether the host does the work itself, rather than queue it on a stream.
    on_host: bool = False


class Line(NamedTuple):
    """One worker's stages, and how many chunks pass through them."""

    worker: Worker
    stages: Sequence[Stage]
    chunks: int


class Span(NamedTuple):
    """One chunk in one stage. Times are in seconds from the start of the transform."""

    worker: int
    stage: str
    chunk: int
    start: float
    end: float


def flow(lines: Sequence[Line], depth: int, origin: float) -> list[Span]:
    """Run all lines at once and wait for them. The first failure stops every stage, and is raised.

    A line's queues form a ring, with `depth` tokens in it. So chunk k starts only when chunk
    k − depth has left the last stage, and may take its buffers. A depth of 1 overlaps nothing.
    """
    rings: list[list[SimpleQueue[Mark | None]]] = [
        [SimpleQueue() for _ in line.stages] for line in lines
    ]
    done: list[tuple[int, str, int, Mark]] = []
    failures: list[BaseException] = []

    def fail(error: BaseException) -> None:
        failures.append(error)
        for ring in rings:
            for queue in ring:
                queue.put(None)

    def serve(line: Line, ring: list[SimpleQueue[Mark | None]], k: int) -> None:
        name, work, on_host = line.stages[k]
        try:
            with line.worker.lane(k, on_host) as run:
                for chunk in range(line.chunks):
                    after = ring[k].get()
                    if failures:
                        return
                    mark = run(work, chunk, after)
                    done.append((line.worker.number, name, chunk, mark))
                    ring[(k + 1) % len(ring)].put(mark)
        except BaseException as error:
            fail(error)

    jobs = []
    for line, ring in zip(lines, rings, strict=True):
        jobs += [(line, ring, k) for k in range(len(ring))]
        for _ in range(depth):
            ring[0].put(None)
    with ExitStack() as ending:
        for line in lines:  # Also after a failure: a copy must not outlive its arrays.
            ending.callback(line.worker.finish)
        try:
            threads = [threading.Thread(None, serve, "nabviz-fft3d", job) for job in jobs[1:]]
            for thread in threads:
                thread.start()
                ending.callback(thread.join)
            serve(*jobs[0])
            for thread in threads:
                thread.join()
        except BaseException as error:  # An interrupt.
            fail(error)
    if failures:
        raise failures[0]
    return [
        Span(worker, name, chunk, *(time - origin for time in mark.times()))
        for worker, name, chunk, mark in done
    ]
