"""Waiting for other threads, in a thread that holds h5py's lock.

h5py has one lock for the whole process. It holds that lock for the whole of a loop over a group's
`items()` or `values()`, and during `visititems`. If the body of such a loop waits for a thread that
needs h5py, it must lend the lock to that thread.

A thread-safe build of HDF5, such as conda-forge's, has a second lock of its own. It holds that lock
during `visititems`, and it cannot be lent. There the calling thread must do all the work itself.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import h5py
from h5py._objects import phil

from nabviz.errors import NabvizError

#: A call to HDF5 that takes longer than this is waiting for HDF5's own lock.
_PROBE_SECONDS = 1.0
_local = threading.local()
_turn = threading.RLock()
_LONGEST_WAIT_FOR_TURN = 0.5


def must_work_alone() -> bool:
    """Whether no other thread can enter HDF5 until this thread returns from a callback."""
    if not phil._is_owned() or (library := _thread_safe_library()) is None:
        return False
    probe: threading.Thread | None = getattr(_local, "probe", None)
    if probe and probe.is_alive():  # It has been waiting since an earlier callback of this visit.
        probe.join(_PROBE_SECONDS / 100)
    else:
        # Unlike h5py, ctypes lets the interpreter go on while the call waits.
        probe = _local.probe = threading.Thread(target=library.H5open, daemon=True)
        probe.start()
        probe.join(_PROBE_SECONDS)
    return probe.is_alive()


@cache
def _thread_safe_library() -> Any:
    """The HDF5 library that h5py uses, or None if it has no lock of its own."""
    library, is_thread_safe = ctypes.CDLL(h5py.defs.__file__), ctypes.c_bool()
    library.H5is_library_threadsafe(ctypes.byref(is_thread_safe))
    return library if is_thread_safe else None


def refuse_if_alone(what: str) -> None:
    """Raise an error if `what`, which needs other threads, would never end."""
    if must_work_alone():
        raise NabvizError(
            f"{what} cannot work inside h5py's visit or visititems, because this build of HDF5 "
            "keeps other threads out until the visit ends; collect the names first, then loop "
            "over them"
        )


@contextmanager
def lending_h5py() -> Iterator[None]:
    """Let other threads use h5py meanwhile, even if this thread holds its lock."""
    depth = 0
    try:
        if not must_work_alone():
            while phil._is_owned():
                phil.release()
                depth += 1
        yield
    finally:
        for _ in range(depth):
            phil.acquire()


@contextmanager
def h5py_turn() -> Iterator[None]:
    """Make many small calls to h5py, while other threads that ask for a turn wait.

    Threads that pass h5py's lock to and fro at each call take three times as long. A turn only
    saves time. So a thread that holds h5py's lock does not wait for one, and no thread waits long.
    """
    is_ours = not phil._is_owned() and _turn.acquire(timeout=_LONGEST_WAIT_FOR_TURN)
    try:
        yield
    finally:
        if is_ours:
            _turn.release()


class Hdf5Thread(threading.Thread):
    """A thread that may need h5py. If it could not enter HDF5, `start` does its work and waits."""

    def start(self) -> None:
        if must_work_alone():
            self.run()
        else:
            super().start()

    def join(self, timeout: float | None = None) -> None:
        if self.ident is not None:
            with lending_h5py():
                super().join(timeout)
