"""Opening HDF5 files. Every part of nabviz does it through these functions."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

import h5py

#: How a file system says that it has no `flock`. 524 is Linux's ENOTSUPP, which has no name here.
_NO_FLOCK = (524, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
#: What HDF5 says of a file that is in SWMR mode, in another process or in this one.
_SIGNS_OF_SWMR = ("already open for write", "SWMR")


def open_hdf5(path: Path) -> Any:
    """Open an HDF5 file for reading, and return the `h5py.File`.

    A file that a writer has locked is refused, but one that a SWMR writer holds is opened in SWMR
    mode. Where the file system has no locks, the file is opened without one. If this process has
    the file open already, HDF5 demands the same choice of locking as the first time, so each choice
    is tried.
    """
    for locking in (None, False, True):
        try:
            return _open(path, locking)
        except OSError as error:
            if not _needs_other_locking(error):
                raise
    return _open(path, "best-effort")


def _open(path: Path, locking: bool | str | None) -> Any:
    try:
        return h5py.File(os.fsencode(path), "r", locking=locking)
    except OSError as error:
        if not any(sign in str(error) for sign in _SIGNS_OF_SWMR):
            raise
    return h5py.File(os.fsencode(path), "r", locking=locking, swmr=True)


def open_source(path: Path, virtual_file: Any) -> Any:
    """Open a source of a virtual dataset as HDF5 will: with the locking of `virtual_file`.

    If that fails for HDF5, some of its versions read zeros in place of the samples.
    """
    locks, best_effort = virtual_file.id.get_access_plist().get_file_locking()
    locking = "best-effort" if locks and best_effort else bool(locks)
    try:
        return h5py.File(os.fsencode(path), "r", locking=locking)
    except OSError as error:
        if not _needs_other_locking(error):
            raise
        raise OSError(
            "HDF5 cannot lock it in the same way as the virtual file; set the environment "
            "variable HDF5_USE_FILE_LOCKING=FALSE before starting"
        ) from error


def _needs_other_locking(error: OSError) -> bool:
    return error.errno in _NO_FLOCK or "flag values don't match" in str(error)


@contextmanager
def new_hdf5(path: Path, **options: Any) -> Iterator[Any]:
    """Create an HDF5 file, and yield the `h5py.File`. A failed write is raised as an OSError."""
    with _Sink(path, "w+") as sink:
        try:
            with h5py.File(sink, "w", **options) as root:
                root.nabviz_sink = sink
                yield root
        finally:
            if sink.error:
                raise sink.error


def check_written(root: Any) -> None:
    """Raise at once the error of a failed write to a file from `new_hdf5`, as on a full disk."""
    if root.nabviz_sink.error:
        raise root.nabviz_sink.error


class _Sink(FileIO):
    """A file that stores a write error for later, since HDF5 cannot close a file after one."""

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
        try:
            return 0 if self.error else super().truncate(size)
        except OSError as error:
            self.error = error
            return 0
