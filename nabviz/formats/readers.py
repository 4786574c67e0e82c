"""Readers, which fetch samples. A reader does not interpret them, and any thread may use it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask, is_device_array
from nabviz.formats.stored import ByteRanges, StoredFile

if TYPE_CHECKING:
    from nabviz.formats.cuda import Uploader

#: Row numbers in increasing order. A range has a step of 1.
Rows = range | Integers

_BLOCK_BYTES = 1 << 17


def as_array(rows: Rows) -> Integers:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def as_index(rows: Rows) -> slice | Integers:
    """Return `rows` as a NumPy index. A range becomes a slice, which copies nothing."""
    return slice(rows.start, rows.stop) if isinstance(rows, range) else rows


def pick(values: Rows, rows: Rows) -> Rows:
    """Return `values[rows]`. The result is a range if both arguments are ranges."""
    if isinstance(rows, range):
        return values[rows.start : rows.stop]
    return values.start + rows * values.step if isinstance(values, range) else values[rows]


def groups(keys: NDArray[Any]) -> Iterator[slice]:
    """Return a slice for each run of equal neighbours in `keys`."""
    edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]
    return map(slice, edges[:-1], edges[1:]) if len(keys) else iter(())


class Reader(ABC):
    """`count` records of `length` samples."""

    #: How the samples are stored, in a few words.
    storage = "plain"
    #: True if the headers lie between the samples, so that reading the samples also reads them.
    headers_with_samples = False

    def __init__(self, count: int, length: int, dtype: np.dtype[Any], block_rows: int = 1) -> None:
        self.count, self.length = count, length
        self.dtype = np.dtype(np.float32) if dtype.str[1:] == "f2" else dtype.newbyteorder("=")
        #: Rows that are stored together, and cost the same to read as one of them.
        self.block_rows = block_rows

    @abstractmethod
    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        """Fill `out` with the rows from `start` on, and set `damaged` for each damaged row."""

    def read(self, rows: Rows, out: NDArray[Any], damaged: Mask) -> None:
        """Do what `read_span` does, for any `rows`. Rows that lie close together share a read."""
        if isinstance(rows, range):
            return self.read_span(rows.start, out, damaged)
        block = max(self.block_rows, _BLOCK_BYTES // (self.length * self.dtype.itemsize))
        for group in groups(rows // block):
            near = rows[group] - rows[group][0]
            span = np.empty((near[-1] + 1, self.length), self.dtype)
            bad = np.zeros(len(span), bool)
            self.read_span(int(rows[group][0]), span, bad)
            out[group], damaged[group] = span[near], bad[near]
        return None

    def byte_ranges(self, rows: Rows) -> ByteRanges | None:
        """Return where the bytes of `rows` lie, or None if they need decoding first."""
        return None

    def uploader(self) -> "type[Uploader] | None":
        """Return the class that sends the stored bytes to a GPU and unpacks them, if any can."""
        return None

    def device_array(self) -> Any:
        """Return the CuPy array that holds the samples, or None if they are not on a GPU."""
        return None


class ArrayReader(Reader):
    """A NumPy or CuPy array, in any memory order."""

    def __init__(self, array: Any, storage: str = "in memory") -> None:
        super().__init__(array.shape[0], array.shape[1], array.dtype)
        self.array = array
        self.storage = "on the GPU" if is_device_array(array) else storage

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        self.read(range(start, start + len(out)), out, damaged)

    def read(self, rows: Rows, out: NDArray[Any], damaged: Mask) -> None:
        wanted = as_index(rows)
        if is_device_array(self.array):
            with self.array.device:
                out[:] = self.array[wanted].get()
        else:
            out[:] = self.array[wanted]

    def device_array(self) -> Any:
        return self.array if is_device_array(self.array) else None

    def view(self, rows: range) -> NDArray[Any] | None:
        """Return the rows without a copy, or None unless they are contiguous in host memory."""
        part = self.array[rows.start : rows.stop]
        usable = not is_device_array(part) and part.flags.c_contiguous and part.dtype == self.dtype
        return np.asarray(part) if usable else None

    def byte_ranges(self, rows: Rows) -> ByteRanges | None:
        part = self.view(rows) if isinstance(rows, range) else None
        return None if part is None else ByteRanges.of_array(part)


class MappedReader(Reader):
    """A 2-D or 3-D array that is mapped from a file, in any byte order and memory order."""

    def __init__(self, file: StoredFile, array: NDArray[Any]) -> None:
        self._file, self._array = file, array if array.ndim == 3 else array[:, None]
        events, channels, length = self._array.shape
        super().__init__(events * channels, length, array.dtype)

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        with self._file.opened():  # Reading the map of a file that has shrunk would crash Python.
            channels = max(1, self._array.shape[1])
            events = self._array[start // channels : -(-(start + len(out)) // channels)]
            rows = events.reshape(len(events) * channels, self.length)
            out[:] = rows[start % channels :][: len(out)]


class ExtentReader(Reader):
    """Reads rows that lie end to end in a file, in native byte order, in one or more extents."""

    def __init__(
        self,
        file: StoredFile,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        offsets: Integers,
        extent_rows: int,
    ) -> None:
        """Extent i starts at byte `offsets[i]` and holds `extent_rows` rows."""
        super().__init__(*shape, dtype)
        self._file = file
        gaps = np.diff(offsets, prepend=-1) != extent_rows * self.length * dtype.itemsize
        gaps[:1] = True
        self._offsets, self._first_rows = offsets[gaps], np.flatnonzero(gaps) * extent_rows

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        self.read(range(start, start + len(out)), out, damaged)

    def read(self, rows: Rows, out: NDArray[Any], damaged: Mask) -> None:
        with self._file.opened() as stream:
            self.byte_ranges(rows).read(stream, out)

    def byte_ranges(self, rows: Rows) -> ByteRanges:
        row_bytes = self.length * self.dtype.itemsize
        counts: Integers | int = 1
        if isinstance(rows, range):  # A range of rows is split only where an extent ends.
            low, high = self._first_rows.searchsorted([rows.start + 1, rows.stop])
            edges = np.concatenate([[rows.start], self._first_rows[low:high], [rows.stop]])
            rows, counts = edges[:-1], edges[1:] - edges[:-1]
        extents = self._first_rows.searchsorted(rows, "right") - 1
        offsets = self._offsets[extents] + (rows - self._first_rows[extents]) * row_bytes
        return ByteRanges.merged(self._file, offsets, counts * row_bytes)


class NoReader(Reader):
    """The reader of an empty or unreadable table, whose record length may be unknown."""

    storage = "empty"

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        assert not len(out)


def holds_samples(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iuf" and dtype.itemsize <= 8
