"""Rows that lie end to end in `flattened_data`, as samples or as a codec's bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.formats import hdf5
from nabviz.formats.lh5.coding import Coding, Offsets, coding_of, unencoded
from nabviz.formats.readers import Mask, Reader, Rows, StoredFile, as_array, groups
from nabviz.formats.table import holds_samples

#: Rows that begin within so many stored values share a read.
_BLOCK = 1 << 20


class Extents(NamedTuple):
    """Where each row is in the dataset of this name. One that cannot be found is empty."""

    name: str
    starts: Offsets
    ends: Offsets


class RaggedReader(Reader):
    """Counts all the rows of a group, and is asked only for those of its own length."""

    def __init__(self, file: StoredFile, extents: Extents, coding: Coding, length: int) -> None:
        super().__init__(len(extents.starts), length, coding.dtype)
        self._file, self._extents, self._coding = file, extents, coding
        self.storage = coding.name

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        self.read(range(start, start + len(out)), out, damaged)

    def read(self, rows: Rows, out: NDArray[Any], damaged: Mask) -> None:
        starts, ends = (each[as_array(rows)] for each in self._extents[1:])
        sizes, coding = ends - starts, self._coding
        damaged[:] = (sizes * coding.densest < self.length) | (
            sizes > self.length * coding.sparsest
        )
        blocks = np.where(damaged, -1, starts // _BLOCK)
        with hdf5.reading(self._file) as root:
            flat = root[self._extents.name]
            for group in (group for group in groups(blocks) if blocks[group.start] >= 0):
                low, high = int(starts[group].min()), int(ends[group].max())
                data, holes = _load(flat, low, high)
                bad = coding.decode(data, starts[group] - low, ends[group] - low, out[group])
                for hole in holes:
                    bad |= (starts[group] < hole.stop) & (ends[group] > hole.start)
                damaged[group] = bad


def _load(flat: Any, low: int, high: int) -> tuple[NDArray[Any], list[slice]]:
    """The values from `low` to `high`, and the chunks among them that HDF5 cannot unpack."""
    try:
        return hdf5.read_column(flat, slice(low, high)), []
    except OSError:
        if not flat.chunks:
            raise
    data, holes, step = np.zeros(high - low, flat.dtype), [], flat.chunks[0]
    for start in range(low - low % step, high, step):
        part = slice(max(start, low), min(start + step, high))
        try:
            data[part.start - low : part.stop - low] = flat[part]
        except OSError:
            holes.append(part)
    return data, holes


def rows_in(file: StoredFile, values: Any, count: int) -> tuple[Offsets, Callable[[int], Reader]]:
    """The length of each of `count` rows in a `values` group, and the reader for a length.

    A row whose length cannot be right is given the commonest, and reads as damaged.
    """
    encoded = "encoded_data" in values
    holder = values["encoded_data"] if encoded else values
    flat = _dataset(holder, "flattened_data")
    if flat.ndim != 1 or (encoded and flat.dtype != np.uint8):
        raise ValueError(f"its flattened_data is {flat.dtype} of shape {flat.shape}")
    hdf5.check_stored(file, flat)
    coding = coding_of(values) if encoded else unencoded(flat.dtype)
    ends = _integers(holder, "cumulative_length", count)
    starts = np.concatenate([[0], ends])[:-1]
    lost = (starts < 0) | (starts > ends) | (ends > flat.size)
    if encoded:
        lengths = _integers(values, "decoded_size", count)
        unknown = (lengths < 0) | (lengths > coding.longest)
    else:
        lengths, unknown = ends - starts, lost
    if unknown.any():
        usual, counts = np.unique(lengths[~unknown & (lengths > 0)], return_counts=True)
        if not len(usual):
            limit = f"the limit is {coding.longest:,}, and it holds {flat.size:,} values"
            raise ValueError(f"its first row claims {lengths[0]:,} samples; {limit}")
        lengths = np.where(unknown, usual[counts.argmax()], lengths)
    # Twice, so that damage to some of the rows does not cost the user the rest.
    if (claimed := lengths.sum(dtype=float)) > 2 * flat.size * coding.densest:
        raise ValueError(f"it claims {claimed:,.0f} samples, in only {flat.size:,} stored values")
    starts, ends = (np.where(lost | unknown, 0, each) for each in (starts, ends))
    return lengths, partial(RaggedReader, file, Extents(flat.name, starts, ends), coding)


def _dataset(group: Any, name: str) -> Any:
    node = group.get(name) if isinstance(group, h5py.Group) else None
    if not isinstance(node, h5py.Dataset) or not holds_samples(node.dtype):
        raise ValueError(f"its values are not 2-D, and have no numeric {name}")
    return node


def _integers(group: Any, name: str, count: int) -> Offsets:
    """One for each row. A single number stands for them all."""
    node = _dataset(group, name)
    if node.shape not in ((), (count,)) or node.dtype.kind == "f":
        found = f"{node.dtype} of shape {node.shape}"
        raise ValueError(f"it has {count:,} sample periods, but its {name} is {found}")
    return np.broadcast_to(hdf5.read_column(node, ()).astype(np.int64), count)
