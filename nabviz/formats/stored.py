"""A file as bytes, apart from what they mean. It must stay the file that was first seen."""

import copy
import os
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.compiled import compiled, pread
from nabviz.errors import InputError, first_line

_END_BYTES = 4096
#: Python reads so many itself, so that a first look at a file does not wait for numba to start.
_FEW_STRETCHES = 16


class Stretches(NamedTuple):
    """Bytes that make up some rows when put end to end. With no file, offsets are addresses."""

    file: "StoredFile | None"
    offsets: Integers
    sizes: Integers

    @classmethod
    def merged(cls, file: "StoredFile", offsets: Integers, sizes: Integers | int) -> Self:
        """Without the empty stretches, and with those that touch made into one."""
        sizes = np.broadcast_to(sizes, offsets.shape)
        offsets, sizes = offsets[sizes > 0], sizes[sizes > 0]
        firsts = np.flatnonzero(offsets != np.append(-1, (offsets + sizes)[:-1]))
        return cls(file, offsets[firsts], np.add.reduceat(sizes, firsts))

    @classmethod
    def of_array(cls, array: NDArray[Any]) -> Self:
        """All of a contiguous array, which the caller must keep alive."""
        return cls(None, np.array([array.ctypes.data]), np.array([array.nbytes]))

    def read(self, stream: FileIO, out: NDArray[Any]) -> None:
        """From the open file into the start of the contiguous array `out`."""
        rest, done = out.reshape(-1).view(np.uint8), 0
        if len(self.sizes) > _FEW_STRETCHES:
            done, filled = _read_many(stream.fileno(), self.offsets, self.sizes, rest)
            rest = rest[filled:]
        # This also raises the system's error for a stretch at which the compiled loop stopped.
        for offset, size in zip(self.offsets[done:], self.sizes[done:], strict=True):
            fill(stream, offset, rest[:size])
            rest = rest[size:]


@compiled
def _read_many(
    descriptor: int, offsets: Integers, sizes: Integers, out: NDArray[np.uint8]
) -> tuple[int, int]:
    """Read until a stretch does not come whole. Returns the stretches and the bytes that did."""
    address, filled = np.int64(out.ctypes.data), 0
    for k in range(len(sizes)):
        size = min(sizes[k], len(out) - filled)
        if pread(np.int32(descriptor), address + filled, size, offsets[k]) != size:
            return k, filled
        filled += size
    return len(sizes), filled


class StoredFile:
    """A file that is opened afresh for each read, and must be the one that was first seen."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._stamp = self._stamp_of(path.stat())
        self.size = self._stamp[0]
        #: Of a file that may grow: the first and last bytes of what it held when first seen.
        self._ends: bytes | None = None
        #: What formats have found out about it, and need not find out again when it has grown.
        self.notes: dict[Hashable, Any] = {}

    @staticmethod
    def _stamp_of(status: os.stat_result) -> tuple[int, int, int]:
        return status.st_size, status.st_mtime_ns, status.st_ino

    def growing(self, earlier: "StoredFile | None" = None) -> "StoredFile":
        """The same, but it may be added to. `size` stays what it was.

        If it is what the file `earlier` has grown into, it takes over the notes of that one.
        """
        file = copy.copy(self)
        with FileIO(self.path) as stream:
            file._ends = self._ends_in(stream)
            if earlier and earlier._is_in(stream):
                is_extended = self.size > earlier.size or self._stamp == earlier._stamp
                file.notes = dict(earlier.notes) if is_extended else {}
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
