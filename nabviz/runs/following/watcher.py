"""Watching a folder that is being filled: which files it has, and how fast they grow."""

import heapq
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from nabviz.errors import InputError
from nabviz.formats.nab_daq import parameter_file_of
from nabviz.formats.paths import SUFFIXES, files_in, kind_of, of_table
from nabviz.formats.stored import HeldFile
from nabviz.runs.stamps import state_of

POLL_SECONDS = 0.1
_RATE_SECONDS = 3.0
#: This many of the newest files are kept open. A process can usually have 1024 open files.
_MAX_OPEN_FILES = 64


class Observation(NamedTuple):
    """The state in which a file was seen."""

    #: The file's size in bytes, its modification time in ns, and its inode.
    state: tuple[int, int, int]
    #: When the file was first seen in this state, by `time.monotonic`.
    since: float


class Listing(NamedTuple):
    """The folder at one moment."""

    files: dict[Path, Observation]
    held: dict[Path, HeldFile]
    #: The open files that have left the folder since the last listing, each with when it left.
    departed: list[tuple[HeldFile, float]]


def state_at(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ino


class FolderWatcher:
    """Polls a folder, because a network file system gives no notice of another machine's writes.

    The newest files are kept open, so that their last records can be read after a DAQ moves them.
    """

    def __init__(self, folder: Path, table: str | None) -> None:
        self._folder, self._table = folder, table
        #: The files, in natural order. The dict is replaced and never changed, so any thread may
        #: read it.
        self.files: dict[Path, Observation] = {}
        #: For each of Nab's `.wave` files, the state of its parameter file.
        self.parameter_files: dict[Path, str | None] = {}
        self.last_change = monotonic()
        self.bytes_per_second = 0.0
        self._growth: deque[tuple[float, int]] = deque()
        #: Why the folder cannot be listed at present, or "" if it can.
        self.problem = ""
        self.suffixes: tuple[str, ...] = ()
        self._held: dict[Path, HeldFile] = {}
        self._departed: list[tuple[HeldFile, float]] = []
        self._lock = threading.Lock()
        self._poll()

    def take_listing(self) -> Listing:
        """Return the latest listing. A file that has left is reported only once."""
        with self._lock:
            departed, self._departed = self._departed, []
            return Listing(self.files, self._held, departed)

    def close(self) -> None:
        for file in [*self._held.values(), *(file for file, _ in self._departed)]:
            file.close()

    def restrict_to(self, path: Path) -> None:
        """From now on, list only the files of the same kind as `path`, in the same folder."""
        self._folder, self.suffixes = path.parent, kind_of(path)

    def watch(self, stop: threading.Event) -> None:
        pause = POLL_SECONDS
        while not stop.wait(pause):
            began = monotonic()
            self._try_to_poll()
            pause = max(POLL_SECONDS, 5 * (monotonic() - began))
        self._try_to_poll()  # A last poll finds the files that have only just left.

    def _try_to_poll(self) -> None:
        try:
            self._poll()
            self.problem = ""
        except InputError as error:  # A mounted disk may be missing for only a moment.
            self.problem = str(error)

    def _hold(self, files: dict[Path, Observation]) -> tuple[dict[Path, HeldFile], list[HeldFile]]:
        """Return the files to keep open, and the open files that have left the folder."""
        growing = (path for path in files if path.suffix.lower() not in SUFFIXES)
        held, departed = {}, []
        for path in heapq.nlargest(_MAX_OPEN_FILES, growing, key=lambda path: files[path].state[1]):
            with suppress(OSError):  # The file has left already, or this system has no /proc.
                file, inode = self._held.get(path), files[path].state[2]
                file = file if file and file.inode == inode else HeldFile(path)
                if file.inode == inode:
                    held[path] = file
        inodes = {seen.state[2] for seen in files.values()}
        for path, file in self._held.items():
            if self.suffixes and path.suffix.lower() not in self.suffixes:
                file.close()
            elif file.inode not in inodes:
                departed.append(file)
            elif path not in held and path in files and files[path].state[2] == file.inode:
                file.close()  # The file is no longer among the newest.
        return held, departed

    def _poll(self) -> None:
        now, files, grown = monotonic(), {}, 0
        for path in of_table(files_in(self._folder, self.suffixes or None), self._table):
            with suppress(OSError):  # The file was renamed since the folder was listed.
                state, before = state_at(path), self.files.get(path)
                files[path] = (
                    before if before and before.state == state else Observation(state, now)
                )
                if files[path] is not before:
                    self.last_change = now
                    grown += max(0, state[0] - (before.state[0] if before else 0))
        beside = {path: parameter_file_of(path) for path in files}
        self.parameter_files = {path: state_of(each) for path, each in beside.items() if each}
        held, departed = self._hold(files)
        with self._lock:
            self.files, self._held = files, held
            self._departed += [(file, now) for file in departed]
        self._growth.append((now, grown + self._growth[-1][1] if self._growth else 0))
        while len(self._growth) > 2 and self._growth[0][0] < now - _RATE_SECONDS:
            self._growth.popleft()
        (first, then), (_, total) = self._growth[0], self._growth[-1]
        self.bytes_per_second = (total - then) / (now - first) if now > first else 0.0
