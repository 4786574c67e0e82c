"""Where samples come from. A reader knows nothing of what they mean, and any thread may use it."""

import copy
import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask, is_device_array
from nabviz.errors import InputError, first_line

#: Row numbers in increasing order. A range has a step of 1.
Rows = range | Integers

_BLOCK_BYTES = 1 << 17
_END_BYTES = 4096


class Stretches(NamedTuple):
    """Bytes that make up some rows when put end to end. With no file, offsets are addresses."""

    file: "StoredFile | None"
    offsets: list[int]
    sizes: list[int]

    def read(self, stream: FileIO, out: NDArray[Any]) -> None:
        """From the open file into the start of the contiguous array `out`."""
        rest = out.reshape(-1).view(np.uint8)
        for offset, size in zip(self.offsets, self.sizes, strict=True):
            fill(stream, offset, rest[:size])
            rest = rest[size:]


class StoredFile:
    """A file that is opened afresh for each read, and must be the one that was first seen."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._stamp = self._stamp_of(path.stat())
        self.size = self._stamp[0]
        #: Of a file that may grow: the first and last bytes of what it held when first seen.
        self._ends: bytes | None = None

    @staticmethod
    def _stamp_of(status: os.stat_result) -> tuple[int, int, int]:
        return status.st_size, status.st_mtime_ns, status.st_ino

    def growing(self) -> "StoredFile":
        """The same, but it may be added to. `size` stays what it was."""
        file = copy.copy(self)
        with FileIO(self.path) as stream:
            file._ends = self._ends_in(stream)
        return file

    def moved_to(self, path: Path) -> "StoredFile":
        file = copy.copy(self)
        file.path = path.absolute()
        return file

    def fixed(self) -> "StoredFile":
        """The same, but it must not change at all."""
        file = copy.copy(self)
        file._ends = None
        return file

    def _ends_in(self, stream: FileIO) -> bytes:
        count = min(self.size, _END_BYTES)
        return b"".join(os.pread(stream.fileno(), count, at) for at in (0, self.size - count))

    def _is_in(self, stream: FileIO) -> bool:
        size, _, inode = stamp = self._stamp_of(os.fstat(stream.fileno()))
        if stamp == self._stamp or self._ends is None:
            return stamp == self._stamp
        # A write changes the time before the size, so a file of the same size may be growing too.
        return size >= self.size and inode == self._stamp[2] and self._ends_in(stream) == self._ends

    @contextmanager
    def opened(self) -> Iterator[FileIO]:
        try:
            with FileIO(self.path) as stream:
                if not self._is_in(stream):
                    raise InputError(f"{self.path} has changed since it was opened; open it again")
                yield stream
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {first_line(error)}") from error


class Candidate(NamedTuple):
    """A file as each format is offered it, with what the user said about it."""

    #: It may be added to meanwhile. A format that cannot bear that takes `file.fixed()`.
    file: StoredFile
    #: Its first 64 kB.
    start: bytes
    length: int | None = None
    dtype: np.dtype[Any] | None = None
    #: Whether `format=` names this format, which should then not ask for further signs.
    named: bool = False

    @property
    def is_bare(self) -> bool:
        """Whether the options describe bare samples that no 16-bit format could hold."""
        other_width = self.dtype is not None and self.dtype.itemsize != 2
        return other_width and self.length is not None and not self.named


def fill(stream: FileIO, offset: int, out: NDArray[Any]) -> None:
    """Read straight into the contiguous array `out`, without the interpreter lock."""
    rest = out.reshape(-1).view(np.uint8).data
    while len(rest):
        if not (got := os.preadv(stream.fileno(), [rest], offset)):
            raise OSError("the file ends before its last waveform")
        rest, offset = rest[got:], offset + got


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
