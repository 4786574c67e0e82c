"""Rows that lie end to end in `flattened_data`, as samples or as a codec's bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats import hdf5
from nabviz.formats.lh5 import codecs
from nabviz.formats.readers import Reader, Rows, as_array, groups, holds_samples
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import MAX_LENGTH

_SIGN = 1 << 15
#: Rows that begin within so many stored values share a read.
_BLOCK = 1 << 20


class Coding(NamedTuple):
    """How the part of `flattened_data` that belongs to a row is decoded to its samples."""

    name: str
    dtype: np.dtype[Any]
    #: Fills row k of its last argument from `data[starts[k]:ends[k]]`. Returns the damaged rows.
    decode: Callable[[NDArray[Any], Integers, Integers, NDArray[Any]], Mask]
    #: The most stored values that a sample can take, and the most samples that a value can give.
    sparsest: int = 1
    densest: int = 1
    #: The most samples in a row.
    longest: int = MAX_LENGTH


def _coding_of(values: Any) -> Coding:
    """Return the coding of an encoded `values` group."""
    name = hdf5.text_attribute(values, "codec")
    if name == "uleb128_zigzag_diff":
        return Coding(name, np.dtype(np.int32), codecs.decode_varints, codecs.LONGEST_VARINT)
    if name != "radware_sigcompress":
        raise ValueError(f"its codec {name!r} is not uleb128_zigzag_diff or radware_sigcompress")
    shift = np.ravel(values.attrs.get("codec_shift", 0)).astype(float)
    if shift.size != 1 or not abs(shift[0]) <= 1 << 30 or shift[0] % 1:
        raise ValueError(f"its codec_shift is not valid: {shift}")
    # The code holds int16, so the shift tells the digitizer's range.
    dtype = np.dtype({0: "i2", -_SIGN: "u2"}.get(int(shift[0]), "i4"))
    decode = partial(_unshifted, int(shift[0]))
    return Coding(name, dtype, decode, sparsest=12, densest=1 << 13, longest=0xFFFF)


def _copy(data: NDArray[Any], starts: Integers, ends: Integers, out: NDArray[Any]) -> Mask:
    out[:] = np.lib.stride_tricks.sliding_window_view(data, out.shape[1])[starts]
    return np.zeros(len(out), bool)


def _unshifted(
    shift: int, data: NDArray[Any], starts: Integers, ends: Integers, out: NDArray[Any]
) -> Mask:
    coded = np.zeros(out.shape, np.uint16)
    damaged = codecs.decode_blocks(data, starts, ends, coded)
    np.subtract(coded.view(np.int16), shift, out=out, dtype=np.int32, casting="unsafe")
    return damaged


class Extents(NamedTuple):
    """Where each row lies in the dataset `name`. A row that cannot be found has an empty extent."""

    name: str
    starts: Integers
    ends: Integers


class RaggedReader(Reader):
    """Reads rows of one length. Its `count` and row numbers include the rows of other lengths."""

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
        with hdf5.opened(self._file) as root:
            flat = root[self._extents.name]
            for group in (group for group in groups(blocks) if blocks[group.start] >= 0):
                low, high = int(starts[group].min()), int(ends[group].max())
                data, holes = _load(flat, low, high)
                bad = coding.decode(data, starts[group] - low, ends[group] - low, out[group])
                for hole in holes:
                    bad |= (starts[group] < hole.stop) & (ends[group] > hole.start)
                damaged[group] = bad


def _load(flat: Any, low: int, high: int) -> tuple[NDArray[Any], list[slice]]:
    """Read the values from `low` to `high`. Also return the chunks that HDF5 cannot unpack."""
    try:
        return hdf5.read_values(flat, slice(low, high)), []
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


def rows_in(file: StoredFile, values: Any, count: int) -> tuple[Integers, Callable[[int], Reader]]:
    """Return the length of each row of a `values` group, and a function from length to reader.

    A row whose length is invalid is given the most common length, and reads as damaged.
    """
    encoded = "encoded_data" in values
    holder = values["encoded_data"] if encoded else values
    flat = _dataset(holder, "flattened_data")
    if flat.ndim != 1 or (encoded and flat.dtype != np.uint8):
        raise ValueError(f"its flattened_data is {flat.dtype} of shape {flat.shape}")
    hdf5.check_stored(file, flat)
    coding = _coding_of(values) if encoded else Coding("ragged", flat.dtype, _copy)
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
    # The factor of 2 lets the user read the good rows when some others are damaged.
    claimed = lengths.sum(dtype=float)
    if claimed > 2 * flat.size * coding.densest:
        raise ValueError(f"it claims {claimed:,.0f} samples, in only {flat.size:,} stored values")
    starts, ends = (np.where(lost | unknown, 0, each) for each in (starts, ends))
    return lengths, partial(RaggedReader, file, Extents(flat.name, starts, ends), coding)


def _dataset(group: Any, name: str) -> Any:
    node = group.get(name) if isinstance(group, h5py.Group) else None
    if not isinstance(node, h5py.Dataset) or not holds_samples(node.dtype):
        raise ValueError(f"its values are not 2-D, and have no numeric {name}")
    return node


def _integers(group: Any, name: str, count: int) -> Integers:
    """Read one integer for each row. A scalar dataset applies to all rows."""
    node = _dataset(group, name)
    if node.shape not in ((), (count,)) or node.dtype.kind == "f":
        found = f"{node.dtype} of shape {node.shape}"
        raise ValueError(f"it has {count:,} sample periods, but its {name} is {found}")
    return np.broadcast_to(hdf5.read_column(node, ()).astype(np.int64), count)
