"""Reading a file's bytes, and checking at each read that the file has not been replaced."""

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
#: Up to this many ranges are read in Python, so that opening a file does not wait for numba.
_FEW_RANGES = 16


class ByteRanges(NamedTuple):
    """Ranges of bytes that make up some rows when they are put end to end.

    If `file` is None, the offsets are addresses in memory.
    """

    file: "StoredFile | None"
    offsets: Integers
    sizes: Integers

    @classmethod
    def merged(cls, file: "StoredFile", offsets: Integers, sizes: Integers | int) -> Self:
        """Make ranges from offsets and sizes. Drop the empty ones, and join those that touch."""
        sizes = np.broadcast_to(sizes, offsets.shape)
        offsets, sizes = offsets[sizes > 0], sizes[sizes > 0]
        firsts = np.flatnonzero(offsets != np.append(-1, (offsets + sizes)[:-1]))
        return cls(file, offsets[firsts], np.add.reduceat(sizes, firsts))

    @classmethod
    def of_array(cls, array: NDArray[Any]) -> Self:
        """Make one range for all of a contiguous array. The caller must keep the array alive."""
        return cls(None, np.array([array.ctypes.data]), np.array([array.nbytes]))

    def read(self, stream: FileIO, out: NDArray[Any]) -> None:
        """Read the ranges from the open file into the start of the contiguous array `out`."""
        rest, done = out.reshape(-1).view(np.uint8), 0
        if len(self.sizes) > _FEW_RANGES:
            done, filled = _read_many(stream.fileno(), self.offsets, self.sizes, rest)
            rest = rest[filled:]
        # This also raises the system's error for a range at which the compiled loop stopped.
        for offset, size in zip(self.offsets[done:], self.sizes[done:], strict=True):
            fill(stream, offset, rest[:size])
            rest = rest[size:]


@compiled
def _read_many(
    descriptor: int, offsets: Integers, sizes: Integers, out: NDArray[np.uint8]
) -> tuple[int, int]:
    """Read ranges until one comes back short. Return the numbers of whole ranges and bytes read."""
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
        #: Whether a SWMR writer held this HDF5 file when it was opened. It may change any part.
        self.is_live = False
        self.size = self._stamp[0]
        #: For a file that may grow, its first and last bytes when it was first seen. Else None.
        self._ends: bytes | None = None
        #: A cache in which formats keep what they need not find out again when the file has grown.
        self.notes: dict[Hashable, Any] = {}

    @staticmethod
    def _stamp_of(status: os.stat_result) -> tuple[int, int, int]:
        return status.st_size, status.st_mtime_ns, status.st_ino

    def growing(self, earlier: "StoredFile | None" = None) -> "StoredFile":
        """Return a copy that allows the file to be appended to. Its `size` stays what it was.

        If the file `earlier` has grown into this one, the copy takes over the `notes` of `earlier`.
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
        """Return a copy that allows no change to the file at all."""
        file = copy.copy(self)
        file._ends, file._source = None, self.path
        return file

    def live(self) -> "StoredFile":
        """Return a copy that allows any change, if the file keeps its inode and does not shrink."""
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
    """A file that each format is asked to recognise, with the options that the user gave."""

    #: The file may grow while it is open. A format that cannot allow that uses `file.fixed()`.
    file: StoredFile
    #: The first 64 kB of the file.
    start: bytes
    length: int | None = None
    dtype: np.dtype[Any] | None = None
    #: Whether `format=` names this format, which should then accept the file on less evidence.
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
