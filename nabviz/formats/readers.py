"""Where samples come from. A reader knows nothing of what they mean, and any thread may use it."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask, is_device_array
from nabviz.formats.stored import StoredFile, Stretches

#: Row numbers in increasing order. A range has a step of 1.
Rows = range | Integers

_BLOCK_BYTES = 1 << 17


def as_array(rows: Rows) -> Integers:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def groups(keys: NDArray[Any]) -> Iterator[slice]:
    """The runs of equal neighbours in `keys`."""
    edges = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]
    return map(slice, edges[:-1], edges[1:]) if len(keys) else iter(())


class Reader(ABC):
    """`count` records of `length` samples."""

    #: How the samples are stored, in a few words.
    storage = "plain"

    def __init__(self, count: int, length: int, dtype: np.dtype[Any], block_rows: int = 1) -> None:
        self.count, self.length = count, length
        self.dtype = np.dtype(np.float32) if dtype.str[1:] == "f2" else dtype.newbyteorder("=")
        #: Rows that are stored together, and cost the same to read as one of them.
        self.block_rows = block_rows

    @abstractmethod
    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        """Fill `out` with the rows from `start` on, and set `damaged` for those that are."""

    def read(self, rows: Rows, out: NDArray[Any], damaged: Mask) -> None:
        """As `read_span`, for any `rows`. Rows that lie close together share a read."""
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

    def stretches(self, rows: range) -> Stretches | None:
        """Where `rows` lie, if they can be copied from there as they are."""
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
        wanted = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        if is_device_array(self.array):
            with self.array.device:
                out[:] = self.array[wanted].get()
        else:
            out[:] = self.array[wanted]

    def view(self, rows: range) -> NDArray[Any] | None:
        """The rows themselves, if they are on the host and laid out as the filters need."""
        part = self.array[rows.start : rows.stop]
        usable = not is_device_array(part) and part.flags.c_contiguous and part.dtype == self.dtype
        return np.asarray(part) if usable else None

    def stretches(self, rows: range) -> Stretches | None:
        part = self.view(rows)
        return None if part is None else Stretches(None, [part.ctypes.data], [part.nbytes])


class MappedReader(Reader):
    """An array that is mapped from a file, in any byte order and memory order."""

    def __init__(self, file: StoredFile, array: NDArray[Any]) -> None:
        super().__init__(array.shape[0], array.shape[1], array.dtype)
        self._file, self._array = file, array

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        with self._file.opened():  # To touch the map of a file that has shrunk is fatal.
            out[:] = self._array[start : start + len(out)]


class ExtentReader(Reader):
    """Rows that lie end to end in a file, as this machine's numbers, in one stretch or several."""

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
        self._offsets: list[int] = offsets[gaps].tolist()
        self._starts: list[int] = [*(np.flatnonzero(gaps) * extent_rows).tolist(), self.count]

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        with self._file.opened() as stream:
            self.stretches(range(start, start + len(out))).read(stream, out)

    def stretches(self, rows: range) -> Stretches:
        found, row_bytes = Stretches(self._file, [], []), self.length * self.dtype.itemsize
        row, extent = rows.start, bisect_right(self._starts, rows.start) - 1
        while row < rows.stop:
            end = min(self._starts[extent + 1], rows.stop)
            found.offsets.append(self._offsets[extent] + (row - self._starts[extent]) * row_bytes)
            found.sizes.append((end - row) * row_bytes)
            row, extent = end, extent + 1
        return found


class NoReader(Reader):
    """An empty table, which may not even know its record length."""

    storage = "empty"

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        assert not len(out)


def holds_samples(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iuf" and dtype.itemsize <= 8
