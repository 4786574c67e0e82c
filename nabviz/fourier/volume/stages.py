"""The stages that a chunk passes through, and how they run at the same time.

A stage moves a chunk to its device, transforms it, or sends it to the host or to other workers.
Each stage has a stream of its own on a GPU, and a thread of its own on the host.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from queue import SimpleQueue
from typing import NamedTuple

from nabviz.arrays import Array, is_device_array
from nabviz.fourier.volume.cpu import Completion, Worker
from nabviz.fourier.volume.layout import Layout, Shape, cut, resized, shaped, split
from nabviz.fourier.volume.ranks import Ranks


class Stage(NamedTuple):
    name: str
    #: The function that does the work. Its argument is the chunk's number.
    work: Callable[[int], None]
    #: Whether the host does the work itself, even for a worker on a GPU.
    on_host: bool = False


class Chain(NamedTuple):
    """One worker's stages, and how many chunks pass through them."""

    worker: Worker
    stages: Sequence[Stage]
    chunks: int


#: One finished step: the worker's number, the stage's name, the chunk's number, and its times.
Step = tuple[int, str, int, Completion]


def run_stages(chains: Sequence[Chain], depth: int) -> list[Step]:
    """Run all chains at once and wait for them. The first failure stops every stage and is raised.

    Chunk k starts only when chunk k − depth has left the last stage, because it reuses that chunk's
    buffers. With a depth of 1, nothing overlaps.
    """
    steps: list[Step] = []

    def step(chain: Chain, k: int, chunk: int, after: Completion | None) -> Completion:
        name, work, on_host = chain.stages[k]
        completion = chain.worker.run(lambda: work(chunk), after, None if on_host else k)
        steps.append((chain.worker.number, name, chunk, completion))
        return completion

    waits = any(
        s.on_host or not chain.worker.device.is_gpu for chain in chains for s in chain.stages
    )
    with ExitStack() as ending:
        for chain in chains:  # Wait even after a failure, so that no copy outlives its arrays.
            ending.callback(chain.worker.finish)
        (_on_threads if waits else _queued)(chains, depth, step)
    return steps


_Stepper = Callable[[Chain, int, int, Completion | None], Completion]


def _queued(chains: Sequence[Chain], depth: int, step: _Stepper) -> None:
    """Queue every step from this thread. No step blocks, so more threads would not help."""
    last: dict[tuple[int, int], Completion | None] = {}
    for chunk in range(max(chain.chunks for chain in chains)):
        for chain in (each for each in chains if chunk < each.chunks):
            slot = chain.worker.number, chunk % depth
            for k in range(len(chain.stages)):
                last[slot] = step(chain, k, chunk, last.get(slot))


def _on_threads(chains: Sequence[Chain], depth: int, step: _Stepper) -> None:
    """Run each stage on its own thread. A chain's queues form a ring that holds `depth` tokens."""
    rings: list[list[SimpleQueue[Completion | None]]] = [
        [SimpleQueue() for _ in chain.stages] for chain in chains
    ]
    failures: list[BaseException] = []
    ended = threading.Semaphore(0)

    def fail(error: BaseException) -> None:
        failures.append(error)
        for ring in rings:
            for queue in ring:
                queue.put(None)

    def serve(chain: Chain, ring: list[SimpleQueue[Completion | None]], k: int) -> None:
        try:
            for chunk in range(chain.chunks):
                after = ring[k].get()
                if failures:
                    return
                ring[(k + 1) % len(ring)].put(step(chain, k, chunk, after))
        except BaseException as error:
            fail(error)
        finally:
            ended.release()

    threads = []
    for chain, ring in zip(chains, rings, strict=True):
        for k in range(len(ring)):
            threads.append(threading.Thread(None, serve, "nabviz-fft3d", (chain, ring, k)))
        for _ in range(depth):
            ring[0].put(None)
    try:
        for thread in threads:
            thread.start()
        # Do not use `join` here: if it is interrupted, Python takes a live thread for dead.
        for _ in threads:
            ended.acquire()
    except BaseException as error:  # An interrupt.
        fail(error)
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()
    if failures:
        raise failures[0]


#: A function from a chunk's number to the array that holds that chunk.
Place = Callable[[int], Array]


@dataclass
class Sweep:
    """One worker's pass along its slab, a chunk at a time."""

    worker: Worker
    layout: Layout
    axis: int
    depth: int

    def __post_init__(self) -> None:
        self.count = self.worker.budget.chunks[self.axis]
        #: For each worker, the planes of each of its chunks.
        self.all_chunks = [split(slab, self.count) for slab in self.layout.slabs(self.axis)]
        self.chunks = self.all_chunks[self.worker.number]

    def within(self, slab: Array) -> Place:
        return lambda k: cut(slab, self.axis, self.chunks[k], self.chunks[0].start)

    def shape(self, k: int) -> Shape:
        return resized(self.layout.shape, self.axis, len(self.chunks[k]))

    def ring(self, name: str, count: int, on_host: bool) -> Place:
        """Return a function from a chunk to its flat buffer. Each chunk in flight has one."""
        ring = [self.worker.buffer(name, slot, count, on_host) for slot in range(self.depth)]
        return lambda k: ring[k % self.depth]

    def buffers(self, on_host: bool = False) -> Place:
        ring = self.ring("pinned" if on_host else "chunk", self.worker.budget.slot, on_host)
        return lambda k: shaped(ring(k), self.shape(k))


def bring_in(sweep: Sweep, slab: Array) -> list[Stage]:
    """Return the stages that copy each chunk from the worker's slab to its buffer."""
    worker, chunk, buffer = sweep.worker, sweep.within(slab), sweep.buffers()
    if worker.reaches(slab):
        return [Stage("upload", lambda k: worker.copy(buffer(k), chunk(k)))]
    staged = sweep.buffers(on_host=True)
    return [
        Stage("stage in", lambda k: worker.copy_on_host(staged(k), chunk(k)), on_host=True),
        Stage("upload", lambda k: worker.copy(buffer(k), staged(k))),
    ]


def send_back(sweep: Sweep, slab: Array) -> list[Stage]:
    """Return the stages that copy each chunk from its buffer back into the slab."""
    chunk = sweep.within(slab)
    return _send(sweep, "download", [slab], lambda k, data: [(chunk(k), data)])


def between_devices(sweep: Sweep, slabs: Sequence[Array]) -> list[Stage]:
    """Return the stages that send each worker of this process its part of every chunk.

    The parts arrive in `slabs`, which are cut along the other axis.
    """
    other, parts = 1 - sweep.axis, sweep.layout.slabs(1 - sweep.axis)

    def pieces(k: int, data: Array) -> list[tuple[Array, Array]]:
        return [
            (cut(slab, sweep.axis, sweep.chunks[k]), cut(data, other, part))
            for slab, part in zip(slabs, parts, strict=True)
        ]

    stays = sweep.worker.holds(slabs[sweep.worker.number])
    return _send(sweep, "exchange" if stays else "download", slabs, pieces)


def _send(
    sweep: Sweep,
    name: str,
    slabs: Sequence[Array],
    pieces: Callable[[int, Array], list[tuple[Array, Array]]],
) -> list[Stage]:
    """Return the stages that send a chunk. `pieces` gives (target, source) for each part of it."""
    worker, buffer = sweep.worker, sweep.buffers()
    if all(map(worker.reaches, slabs)):
        return [Stage(name, lambda k: _each(worker.copy, pieces(k, buffer(k))))]
    staged = sweep.buffers(on_host=True)
    return [
        Stage(name, lambda k: worker.copy(staged(k), buffer(k))),
        Stage("stage out", lambda k: _each(worker.copy_on_host, pieces(k, staged(k))), True),
    ]


def between_ranks(sweep: Sweep, slab: Array, ranks: Ranks) -> list[Stage]:
    """Return the stages that send each MPI rank its part of every chunk.

    The parts travel as contiguous host arrays. `slab` receives the parts that belong to this rank.
    """
    worker, layout, axis, other = sweep.worker, sweep.layout, sweep.axis, 1 - sweep.axis
    me, parts, buffer = worker.number, layout.slabs(other), sweep.buffers()
    peers = [rank for rank in range(layout.workers) if rank != me]
    outgoing = sweep.ring("outgoing", worker.budget.slot, on_host=True)
    incoming = sweep.ring("incoming", worker.budget.slot * layout.inflow(), on_host=True)

    def ours(k: int) -> list[Array]:
        return [cut(buffer(k), other, parts[rank]) for rank in peers]

    def theirs(k: int) -> list[Array]:
        return [cut(slab, axis, sweep.all_chunks[rank][k]) for rank in peers]

    def pack(k: int) -> None:
        _each(worker.copy, list(zip(_packed(outgoing(k), ours(k)), ours(k), strict=True)))
        worker.copy(cut(slab, axis, sweep.chunks[k]), cut(buffer(k), other, parts[me]))

    def swap(k: int) -> None:
        ranks.swap(peers, _packed(outgoing(k), ours(k)), _packed(incoming(k), theirs(k)))

    def unpack(k: int) -> None:
        pairs = list(zip(theirs(k), _packed(incoming(k), theirs(k)), strict=True))
        _each(worker.copy_on_host if on_host else worker.copy, pairs)

    on_host = not is_device_array(slab)
    return [Stage("pack", pack), Stage("exchange", swap, True), Stage("unpack", unpack, on_host)]


def _packed(flat: Array, pieces: Sequence[Array]) -> list[Array]:
    """Return arrays with the shapes of `pieces`, laid end to end in the buffer `flat`."""
    packed = []
    for piece in pieces:
        packed.append(shaped(flat, piece.shape))
        flat = flat[piece.size :]
    return packed


def _each(copy: Callable[[Array, Array], None], pairs: Sequence[tuple[Array, Array]]) -> None:
    for target, source in pairs:
        copy(target, source)
