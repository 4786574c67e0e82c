"""Opening HDF5 files. Every part of nabviz does it through these two functions."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

import h5py


def open_hdf5(path: Path) -> Any:
    """Open an HDF5 file for reading, and return the `h5py.File`."""
    return h5py.File(os.fsencode(path), "r")


@contextmanager
def new_hdf5(path: Path, **options: Any) -> Iterator[Any]:
    """Create an HDF5 file, and yield the `h5py.File`. A failed write is raised as an OSError."""
    with _Sink(path, "w+") as sink:
        try:
            with h5py.File(sink, "w", **options) as root:
                yield root
        finally:
            if sink.error:
                raise sink.error


class _Sink(FileIO):
    """Holds back a failure to write, since HDF5 cannot close a file after one."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while len(rest) and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)
