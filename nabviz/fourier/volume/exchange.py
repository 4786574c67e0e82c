"""The stages that move a chunk: onto its device, back to the host, or to the other workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nabviz.arrays import Array, is_device_array
from nabviz.fourier.volume.cpu import Worker
from nabviz.fourier.volume.flow import Stage
from nabviz.fourier.volume.layout import Layout, Shape, cut, resized, shaped, split
from nabviz.fourier.volume.ranks import Ranks

#: A chunk's number to an array that holds that chunk.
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
        #: By worker, the planes of each chunk.
        self.all_chunks = [split(slab, self.count) for slab in self.layout.slabs(self.axis)]
        self.chunks = self.all_chunks[self.worker.number]

    def within(self, slab: Array) -> Place:
        return lambda k: cut(slab, self.axis, self.chunks[k], self.chunks[0].start)

    def shape(self, k: int) -> Shape:
        return resized(self.layout.shape, self.axis, len(self.chunks[k]))

    def ring(self, name: str, count: int, on_host: bool) -> Place:
        """Flat buffers, one for each chunk in flight."""
        ring = [self.worker.buffer(name, slot, count, on_host) for slot in range(self.depth)]
        return lambda k: ring[k % self.depth]

    def buffers(self, on_host: bool = False) -> Place:
        ring = self.ring("pinned" if on_host else "chunk", self.worker.budget.slot, on_host)
        return lambda k: shaped(ring(k), self.shape(k))


def bring_in(sweep: Sweep, slab: Array) -> list[Stage]:
    """From the worker's slab, wherever that is, to its buffers."""
    worker, chunk, buffer = sweep.worker, sweep.within(slab), sweep.buffers()
    if worker.reaches(slab):
        return [Stage("upload", lambda k: worker.copy(buffer(k), chunk(k)))]
    staged = sweep.buffers(on_host=True)
    return [
        Stage("stage in", lambda k: worker.copy_on_host(staged(k), chunk(k)), on_host=True),
        Stage("upload", lambda k: worker.copy(buffer(k), staged(k))),
    ]


def send_back(sweep: Sweep, slab: Array) -> list[Stage]:
    """The reverse of `bring_in`."""
    chunk = sweep.within(slab)
    return _send(sweep, "download", [slab], lambda k, data: [(chunk(k), data)])


def between_devices(sweep: Sweep, slabs: Sequence[Array]) -> list[Stage]:
    """Each worker of this process gets its part of a chunk, in a slab along the other axis."""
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
    """`pieces` cuts a chunk up, and pairs each target in `slabs` with its source."""
    worker, buffer = sweep.worker, sweep.buffers()
    if all(map(worker.reaches, slabs)):
        return [Stage(name, lambda k: _each(worker.copy, pieces(k, buffer(k))))]
    staged = sweep.buffers(on_host=True)
    return [
        Stage(name, lambda k: worker.copy(staged(k), buffer(k))),
        Stage("stage out", lambda k: _each(worker.copy_on_host, pieces(k, staged(k))), True),
    ]


def between_ranks(sweep: Sweep, slab: Array, ranks: Ranks) -> list[Stage]:
    """As `between_devices`, by MPI, from contiguous pieces on the host. `slab` is this rank's."""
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
    """Arrays of the pieces' shapes, end to end in a buffer."""
    packed = []
    for piece in pieces:
        packed.append(shaped(flat, piece.shape))
        flat = flat[piece.size :]
    return packed


def _each(copy: Callable[[Array, Array], None], pairs: Sequence[tuple[Array, Array]]) -> None:
    for target, source in pairs:
        copy(target, source)
