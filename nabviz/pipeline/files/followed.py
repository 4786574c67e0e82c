"""One file of a folder that is followed: how much of it has been read, and the results so far."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from nabviz.errors import InputError
from nabviz.formats import Waveforms
from nabviz.formats.records import RecordReader
from nabviz.formats.records.framing import forget_frames
from nabviz.formats.stored import HeldFile, StoredFile
from nabviz.pipeline.files.arrivals import Sighting
from nabviz.pipeline.files.by_file import Entry
from nabviz.pipeline.files.cards import Outcome
from nabviz.pipeline.files.stamps import channel_words, is_same_file, own_stamp, parameter_words
from nabviz.pipeline.loading import join
from nabviz.pipeline.results import header

#: How long a file must be unchanged before its result is written. It doubles with each write.
QUIET_SECONDS, _MOST_QUIET_SECONDS = 2.0, 64.0
#: How long before it is opened, unless it is of records. This doubles each time that it is read.
_WHOLE_SECONDS = 0.5
#: Headers that can change for a row once more of its subrun is known.
_UNSETTLED = ("pixel", "wall_time")


class FirstWaveform(NamedTuple):
    """What tells a file that has grown from another file under the same name."""

    checksum: int
    timestamps: list[int]

    @classmethod
    def of(cls, waves: Waveforms) -> "FirstWaveform":
        waves[:1].read_into(lead := np.zeros((min(len(waves), 1), waves.length), waves.dtype))
        times = waves[:1].columns().get("timestamp", np.empty(0))
        return cls(zlib.crc32(lead.tobytes()), times.tolist())


@dataclass
class Followed(Entry):
    seen: Sighting | None = None
    #: What keeps the file open, if anything does.
    held: HeldFile | None = None
    #: The waveforms in each of the files that had this name before.
    earlier: list[int] = field(default_factory=list)
    first: FirstWaveform | None = None
    #: The state in which it was last taken or tried, and when that was.
    taken: Sighting | None = None
    tried: float = 0.0
    #: Since when it has held something that is not yet taken.
    waiting: float | None = None
    #: Why it could not be taken. It may only be unfinished.
    problem: str = ""
    problem_since: float = 0.0
    #: It cannot be read until its writer is done with it.
    is_whole_only: bool = False
    #: The results of its rows from the first on, which are dropped once they are long written.
    parts: list[xr.Dataset] = field(default_factory=list)
    stamp: str = ""
    is_unwritten: bool = False
    patience: float = QUIET_SECONDS
    rest: float = _WHOLE_SECONDS
    #: As it was when last opened, if it is a file of records.
    records: StoredFile | None = None
    #: What `parts` are the results of.
    waves: Waveforms | None = None
    #: The stamp that it had when it was last taken, and its parameter file's state when last seen.
    taken_stamp: str = ""
    parameter_file: str | None = None
    _kind: object = None
    #: The byte at which the last of its records so far begins.
    _last_start: int | None = None

    def see_parameters(self, path: Path, state: str | None) -> None:
        """If its parameter file now has another pixel map or start time, it must be taken again."""
        if state not in (None, self.parameter_file):
            self.parameter_file = state
            if any(word not in self.taken_stamp for word in parameter_words(path)):
                self.taken = None

    def begin_another_file(self) -> None:
        self.earlier, self.done, self.parts = [*self.earlier, self.done], 0, []
        self.patience, self.rest = QUIET_SECONDS, _WHOLE_SECONDS

    def go_on_with(self, waves: Waveforms) -> int:
        """The first row of `waves` that must be filtered. `done` says which were counted."""
        kind = waves.table, waves.dtype
        is_same = kind == self._kind and (not self.records or _is_still_there(self.records))
        if len(waves) < self.done or not is_same or self._has_moved(waves):
            self.done, self.parts = 0, []  # It was written anew.
        self.records, self._kind = records_of(waves), kind
        self.size, self.total = sum(waves.inputs.values()), len(waves)
        self.is_whole_only, self.waves = self.records is None, waves
        self._last_start = _start_of(waves, len(waves) - 1)
        if self.is_whole_only:
            self.parts, self.rest = [], min(2 * self.rest, _MOST_QUIET_SECONDS)
        if not self.parts:
            self.cautions = ()
        return sum(part.sizes["waveform"] for part in self.parts)

    def _has_moved(self, waves: Waveforms) -> bool:
        """A record that was only partly written may have passed for a shorter, damaged one."""
        return self._last_start not in (None, _start_of(waves, (self.total or 0) - 1))

    def add(self, outcome: Outcome, stamp: str) -> None:
        if outcome.result is not None:
            self.parts, self.stamp = [*self.parts, outcome.result], stamp
            self.is_unwritten, self.is_reused, self.is_complete = True, False, False
            damage = [text for text in self.cautions if "bad_samples" in text]
            self.cautions = [*damage[:3], *outcome.cautions]

    def hand_over(self) -> list[xr.Dataset]:
        """What is left out at the file's end is news only now that it has stopped growing."""
        self.is_unwritten, self.patience = False, min(2 * self.patience, _MOST_QUIET_SECONDS)
        self.cautions = [*self.cautions, *(self.waves.cautions if self.waves is not None else ())]
        return self.parts

    def drop_results(self) -> None:
        """Free the memory of all that can be read again."""
        self.parts, self.waves = [], None
        if self.records:
            forget_frames(self.records)

    def moves_to(self, old: Path, path: Path, seen: Sighting) -> bool:
        """Whether a new name is only this file's. An inode alone may have been given out again."""
        records = self.records and self.records.moved_to(path)
        is_same = self.seen is not None and self.seen.state == seen.state
        if is_same := is_same or bool(records and _is_still_there(records)):
            self.records, self.taken = records, None
            if channel_words(old) != channel_words(path):  # Its name gives its channel.
                self.parts, self.is_unwritten = [], False
        return is_same


def whole_result(
    file: Path | HeldFile | None, parts: Sequence[xr.Dataset], waves: Waveforms | None, stamp: str
) -> xr.Dataset:
    """Incomplete if the file has changed since. One that is gone has nothing more to give."""
    headers = {}
    if len(parts) > 1 and waves is not None:
        with suppress(InputError):  # It was written over, and the parts keep their own headers.
            columns = waves[: sum(part.sizes["waveform"] for part in parts)].columns()
            headers = {name: header(name, columns[name]) for name in _UNSETTLED if name in columns}
            parts = [part.drop_vars(_UNSETTLED, errors="ignore") for part in parts]
    names = [part.attrs["inputs"][0] for part in parts]
    result = join(parts, names).assign(headers).assign_attrs(parts[-1].attrs)
    result["file"].values[:] = 0
    with suppress(InputError):
        if file and not is_same_file(own_stamp(file), stamp):
            result.attrs["complete"] = 0
    return result


def records_of(waves: Waveforms) -> StoredFile | None:
    reader = waves.tables[0].reader
    return reader.file if isinstance(reader, RecordReader) else None


def _start_of(waves: Waveforms, row: int) -> int | None:
    for table, rows, _ in waves.pieces(row, row + 1) if row >= 0 else ():
        if isinstance(table.reader, RecordReader):
            return int(table.reader.starts(rows)[0])
    return None


def _is_still_there(file: StoredFile) -> bool:
    with suppress(InputError), file.opened():
        return True
    return False
