"""One file of a folder that is followed: how much of it has been read, and the results so far."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import xarray as xr

from nabviz.errors import InputError
from nabviz.formats import Waveforms
from nabviz.formats.readers import StoredFile
from nabviz.formats.records import RecordReader
from nabviz.pipeline.files.arrivals import Sighting
from nabviz.pipeline.files.by_file import Entry
from nabviz.pipeline.files.cards import Outcome
from nabviz.pipeline.files.order import stamp_of
from nabviz.pipeline.loading import join

#: How long a file must be unchanged before its result is written. It doubles with each write.
QUIET_SECONDS, _MOST_QUIET_SECONDS = 2.0, 64.0
_HEAD_BYTES = 512


@dataclass
class Followed(Entry):
    #: The state in which it was last taken or tried, and when that was.
    taken: Sighting | None = None
    tried: float = 0.0
    #: Since when it has held something that is not yet taken.
    waiting: float | None = None
    #: Why it could not be taken. It may only be unfinished.
    problem: str = ""
    #: It cannot be read until its writer is done with it.
    is_whole_only: bool = False
    #: The results of its rows from the first on, which are dropped once they are long written.
    parts: list[xr.Dataset] = field(default_factory=list)
    stamp: str = ""
    is_unwritten: bool = False
    patience: float = QUIET_SECONDS
    _records: StoredFile | None = None
    _head: bytes = b""
    _kind: object = None
    #: What is left out at its end, which is news only once it has stopped growing.
    _loose_end: Sequence[str] = ()

    def go_on_with(self, path: Path, waves: Waveforms) -> int:
        """The first row of `waves` that must be filtered. `done` says which were counted."""
        kind = waves.table, waves.length, waves.dtype
        is_same = not self._records or (kind == self._kind and _is_still_there(self._records))
        if len(waves) < self.done or not is_same:
            self.done, self.parts = 0, []  # Another file under the same name.
        self._records, self._head, self._kind = records_of(waves), _head_of(path), kind
        self.size, self.total = sum(waves.inputs.values()), len(waves)
        self.is_whole_only, self._loose_end = self._records is None, waves.cautions
        if self.is_whole_only:
            self.parts = []
        if not self.parts:
            self.cautions = ()
        return sum(part.sizes["waveform"] for part in self.parts)

    def add(self, outcome: Outcome, stamp: str) -> None:
        if outcome.result is not None:
            self.parts, self.stamp = [*self.parts, outcome.result], stamp
            self.is_unwritten, self.is_reused, self.is_complete = True, False, False
            damage = [text for text in self.cautions if "bad_samples" in text]
            self.cautions = [*damage[:3], *outcome.cautions]

    def hand_over(self) -> list[xr.Dataset]:
        self.is_unwritten, self.patience = False, min(2 * self.patience, _MOST_QUIET_SECONDS)
        self.cautions = [*self.cautions, *self._loose_end]
        return self.parts

    def is_now(self, path: Path, seen: Sighting) -> bool:
        """Whether a new name is only this file's, renamed."""
        same_inode = self.taken and self.taken.state[2] == seen.state[2]
        return bool(same_inode and self._head and _head_of(path) == self._head)


def whole_result(path: Path, parts: Sequence[xr.Dataset], stamp: str) -> xr.Dataset:
    """Incomplete if the file has changed since. One that is gone has nothing more to give."""
    result = join(parts, [path] * len(parts)).assign_attrs(parts[-1].attrs)
    result["file"].values[:] = 0
    with suppress(InputError):
        if stamp_of(path) != stamp:
            result.attrs["complete"] = 0
    return result


def records_of(waves: Waveforms) -> StoredFile | None:
    reader = waves.tables[0].reader
    return reader.file if isinstance(reader, RecordReader) else None


def _head_of(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(_HEAD_BYTES)
    return b""


def _is_still_there(file: StoredFile) -> bool:
    with suppress(InputError), file.opened():
        return True
    return False
