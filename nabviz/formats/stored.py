"""A file as bytes, apart from what they mean. It must stay the file that was first seen."""

import copy
import os
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.compiled import compiled, pread
from nabviz.errors import InputError, first_line, refuse_windows

_END_BYTES = 4096
#: Python reads so many itself, so that a first look at a file does not wait for numba to start.
_FEW_RANGES = 16


class ByteRanges(NamedTuple):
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
        if len(self.sizes) > _FEW_RANGES:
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


class HeldFile(os.PathLike[str]):
    """A path whose file is kept open, so that it can be read after it is moved or deleted."""

    def __init__(self, path: Path) -> None:
        self.path, descriptor = path, os.open(path, os.O_RDONLY)
        self.close = weakref.finalize(self, os.close, descriptor)
        self._link = Path(f"/proc/self/fd/{descriptor}")
        self.inode = self._link.stat().st_ino

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def location(self) -> Path:
        """A name by which the file can be opened again. After `close`, that is only its path."""
        return self._link if self.close.alive else self.path


def location_of(file: Path | HeldFile) -> Path:
    return file.location if isinstance(file, HeldFile) else file


class StoredFile:
    """A file that is opened afresh for each read, and must be the one that was first seen."""

    def __init__(self, source: Path | HeldFile) -> None:
        refuse_windows()
        self.path = Path(source).absolute()
        self._source = source if isinstance(source, HeldFile) else self.path
        self._stamp = self._stamp_of(location_of(source).stat())
        #: A SWMR writer held this HDF5 file when it was opened, and may change any part of it.
        self.is_live = False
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
        with FileIO(location_of(self._source)) as stream:
            file._ends = self._ends_in(stream)
            if earlier and earlier._is_in(stream):
                is_extended = self.size > earlier.size or self._stamp == earlier._stamp
                file.notes = dict(earlier.notes) if is_extended else {}
        return file

    def moved_to(self, path: Path) -> "StoredFile":
        file = copy.copy(self)
        file.path = file._source = path.absolute()
        return file

    def fixed(self) -> "StoredFile":
        """The same, but it must not change at all."""
        file = copy.copy(self)
        file._ends, file._source = None, self.path
        return file

    def live(self) -> "StoredFile":
        """The same, but only its inode must stay, and it must not shrink."""
        file = StoredFile(self.path)
        file._ends, file.is_live = b"", True
        return file

    def _ends_in(self, stream: FileIO) -> bytes:
        count = min(self.size, _END_BYTES)
        return b"".join(os.pread(stream.fileno(), count, at) for at in (0, self.size - count))

    def _is_in(self, stream: FileIO) -> bool:
        size, _, inode = stamp = self._stamp_of(os.fstat(stream.fileno()))
        if stamp == self._stamp or self._ends is None:
            return stamp == self._stamp
        # A write changes the time before the size, so a file of the same size may be growing too.
        if size < self.size or inode != self._stamp[2]:
            return False
        return self.is_live or self._ends_in(stream) == self._ends

    @contextmanager
    def opened(self) -> Iterator[FileIO]:
        try:
            with FileIO(location_of(self._source)) as stream:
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
