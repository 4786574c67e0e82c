"""What is in a folder that is being filled, and how fast it grows."""

import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from nabviz.errors import InputError
from nabviz.formats.nab_daq import parameter_file_of
from nabviz.formats.paths import files_in, kind_of, of_table
from nabviz.pipeline.files.stamps import state_of

SECONDS_BETWEEN_LOOKS = 0.1
_RATE_SECONDS = 3.0


class Sighting(NamedTuple):
    #: Size, time and inode.
    state: tuple[int, int, int]
    #: When it was first seen in this state.
    since: float


class Arrivals:
    """Polls, since a network file system tells nobody of another machine's writes."""

    def __init__(self, folder: Path, table: str | None) -> None:
        self._folder, self._table = folder, table
        #: In natural order. It is replaced whole, so any thread may read it.
        self.files: dict[Path, Sighting] = {}
        #: For each of Nab's `.wave` files among them, the state of its parameter file.
        self.parameter_files: dict[Path, str | None] = {}
        self.last_change = monotonic()
        self.bytes_per_second = 0.0
        self._growth: deque[tuple[float, int]] = deque()
        #: Why the folder cannot be listed just now.
        self.problem = ""
        self.suffixes: tuple[str, ...] = ()
        self._look()

    def keep_to(self, path: Path) -> None:
        """From now on only files of this one's kind count, whatever else is put beside them."""
        self._folder, self.suffixes = path.parent, kind_of(path)

    def watch(self, stop: threading.Event) -> None:
        pause = SECONDS_BETWEEN_LOOKS
        while not stop.wait(pause):
            began = monotonic()
            try:
                self._look()
                self.problem = ""
            except InputError as error:  # A mount may be away for only a moment.
                self.problem = str(error)
            pause = max(SECONDS_BETWEEN_LOOKS, 5 * (monotonic() - began))

    def _look(self) -> None:
        now, files, grown = monotonic(), {}, 0
        for path in of_table(files_in(self._folder, self.suffixes or None), self._table):
            with suppress(OSError):  # It was renamed meanwhile.
                status, before = path.stat(), self.files.get(path)
                state = status.st_size, status.st_mtime_ns, status.st_ino
                files[path] = before if before and before.state == state else Sighting(state, now)
                if files[path] is not before:
                    self.last_change = now
                    grown += max(0, state[0] - (before.state[0] if before else 0))
        beside = {path: parameter_file_of(path) for path in files}
        self.parameter_files = {path: state_of(each) for path, each in beside.items() if each}
        self.files = files
        self._growth.append((now, grown + self._growth[-1][1] if self._growth else 0))
        while len(self._growth) > 2 and self._growth[0][0] < now - _RATE_SECONDS:
            self._growth.popleft()
        (first, then), (_, total) = self._growth[0], self._growth[-1]
        self.bytes_per_second = (total - then) / (now - first) if now > first else 0.0
