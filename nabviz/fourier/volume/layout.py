"""How a volume is cut into slabs, along axis 0 or 1, and how slabs are cut to fit in memory."""

import math
import re
from dataclasses import dataclass
from itertools import accumulate, pairwise
from numbers import Real

from rich import filesize

from nabviz.arrays import Array
from nabviz.errors import SettingsError

Shape = tuple[int, ...]


def split(whole: range, parts: int) -> list[range]:
    """Split as `numpy.array_split` does: the first parts are longer, and the last may be empty."""
    each, longer = divmod(len(whole), parts)
    edges = accumulate((each + (k < longer) for k in range(parts)), initial=whole.start)
    return [range(*ends) for ends in pairwise(edges)]


def cut(array: Array, axis: int, part: range, origin: int = 0) -> Array:
    """Return a view of `part` along `axis`, in an array whose first index there is `origin`."""
    return array[(slice(None),) * axis + (slice(part.start - origin, part.stop - origin),)]


def resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def shaped(flat: Array, shape: Shape) -> Array:
    """Return the start of a flat buffer as an array of this shape."""
    return flat[: math.prod(shape)].reshape(shape)


def pitch(array: Array) -> int | None:
    """Return the stride of axis 0 in items, or None if the array has other gaps or is reversed.

    Every slab of a C-ordered volume has such a stride. cuFFT and 2-D copies both need one.
    """
    width = int(array.shape[1] * array.shape[2])
    if array.flags.c_contiguous:
        return width
    step, rest = divmod(array.strides[0], array.itemsize) if len(array) > 1 else (width, 0)
    return step if step >= width and not rest and array[:1].flags.c_contiguous else None


@dataclass(frozen=True)
class Layout:
    """The slabs of a volume that is divided among `workers` workers."""

    shape: Shape
    workers: int

    def slabs(self, axis: int) -> list[range]:
        return split(range(self.shape[axis]), self.workers)

    def slab_shape(self, worker: int, axis: int) -> Shape:
        return resized(self.shape, axis, len(self.slabs(axis)[worker]))

    def thickest(self, axis: int) -> int:
        return -(-self.shape[axis] // self.workers)

    def inflow(self) -> int:
        """Return how many chunks' worth of data a worker may receive while it sends one chunk.

        This is 1 unless the slabs are very uneven.
        """
        return max(-(-self.thickest(k) * (self.workers - 1) // self.shape[k]) for k in (0, 1))

    def plane(self, axis: int) -> int:
        """Return the number of items in a plane at one index of `axis`."""
        return math.prod(self.shape) // self.shape[axis]


_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}
#: The most chunks in flight: one each in upload, transform and download, and one spare.
_DEPTH = 4
#: Python's overhead for a chunk equals the time to copy a few megabytes, so small chunks waste
#: time. Large chunks waste time too, because nothing overlaps the first upload or the last
#: download.
_CHUNK_BYTES, _LARGEST_CHUNK, _FEWEST, _MOST = 64 << 20, 256 << 20, 4, 32


def parse_memory(value: object) -> int:
    """Return a size in bytes, from a number or from text such as "2 GB" or "512 MiB"."""
    size = float(value) if isinstance(value, Real) and not isinstance(value, bool) else 0
    if text := re.fullmatch(r"\s*(\d+\.?\d*)\s*((?:[kmgt]i?)?)b\s*", str(value).lower()):
        size = float(text[1]) * _UNITS[text[2]]
    if not 1 <= size < math.inf:
        raise SettingsError(f'memory must be bytes, or a size such as "2 GB", not {value!r}')
    return int(size)


@dataclass(frozen=True)
class Budget:
    """How one worker uses its device's memory."""

    #: The number of chunks in a slab along each axis. It is the same for all workers, so that MPI
    #: ranks stay in step.
    chunks: tuple[int, int]
    #: `depth` is the number of chunks in flight. `slot` is the size of a chunk's buffer, in items.
    depth: int
    slot: int
    #: Whether a slab stays on its device between the two passes, or goes back to the host.
    resident: bool
    #: The bytes that are left for cuFFT's work area.
    spare: int


def divide_memory(layout: Layout, itemsize: int, memory: int, chunks: int | None) -> Budget:
    """Divide `memory` bytes among chunks, the slab and cuFFT. The chunks take at most half."""
    planes = [layout.plane(axis) * itemsize for axis in (0, 1)]
    for_chunks = memory // 2
    if for_chunks < max(planes):
        raise SettingsError(
            f"{filesize.decimal(memory)} of memory is too little for a volume of {layout.shape}; "
            f"it takes {2 * max(planes):,} bytes to pass it through one plane at a time"
        )
    depth = min(_DEPTH, for_chunks // max(planes))
    slab = max(layout.thickest(axis) * planes[axis] for axis in (0, 1))
    wanted = chunks or max(min(max(slab // _CHUNK_BYTES, _FEWEST), _MOST), slab // _LARGEST_CHUNK)
    counts, slot = [], 0
    for axis in 0, 1:
        thickest, fitting = layout.thickest(axis), for_chunks // depth // planes[axis]
        counts.append(min(thickest, max(wanted, math.ceil(thickest / fitting))))
        slot = max(slot, math.ceil(thickest / counts[axis]) * planes[axis])
    depth = min(depth, max(counts))
    # A sixteenth is for what cuFFT and the driver allocate for themselves.
    left = memory - memory // 16 - depth * slot
    resident = left - slab >= 2 * slot
    return Budget((counts[0], counts[1]), depth, slot // itemsize, resident, left - slab * resident)
