"""Which planes of a volume each worker holds. Slabs are cut along axis 0 or axis 1."""

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise

from nabviz.arrays import Array

Shape = tuple[int, ...]


def split(whole: range, parts: int) -> list[range]:
    """As `numpy.array_split`: the first parts are one longer, and the last may be empty."""
    each, longer = divmod(len(whole), parts)
    edges = accumulate((each + (k < longer) for k in range(parts)), initial=whole.start)
    return [range(*ends) for ends in pairwise(edges)]


def cut(array: Array, axis: int, part: range, origin: int = 0) -> Array:
    """A view of `part`, in an array that starts at `origin` along `axis`."""
    return array[(slice(None),) * axis + (slice(part.start - origin, part.stop - origin),)]


def resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def shaped(flat: Array, shape: Shape) -> Array:
    """The start of a buffer, as an array of this shape."""
    return flat[: math.prod(shape)].reshape(shape)


def pitch(array: Array) -> int | None:
    """Items from one index of axis 0 to the next, if there are no other gaps or reversals.

    Any cut of a C-ordered volume is like that, and it is what cuFFT and a 2-D copy can follow.
    """
    width = int(array.shape[1] * array.shape[2])
    if array.flags.c_contiguous:
        return width
    step, rest = divmod(array.strides[0], array.itemsize) if len(array) > 1 else (width, 0)
    return step if step >= width and not rest and array[:1].flags.c_contiguous else None


@dataclass(frozen=True)
class Layout:
    shape: Shape
    workers: int

    def slabs(self, axis: int) -> list[range]:
        return split(range(self.shape[axis]), self.workers)

    def slab_shape(self, worker: int, axis: int) -> Shape:
        return resized(self.shape, axis, len(self.slabs(axis)[worker]))

    def thickest(self, axis: int) -> int:
        return -(-self.shape[axis] // self.workers)

    def inflow(self) -> int:
        """Chunks that hold what a worker gets while it sends one: 1, unless very uneven."""
        return max(-(-self.thickest(k) * (self.workers - 1) // self.shape[k]) for k in (0, 1))

    def plane(self, axis: int) -> int:
        """The items at one index of `axis`."""
        return math.prod(self.shape) // self.shape[axis]
