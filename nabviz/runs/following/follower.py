"""One file of a folder that is followed: how much of it has been read, and the results so far."""

import dataclasses
import math
import os
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from nabviz.errors import InputError, OutputError, SettingsError
from nabviz.formats import Waveforms
from nabviz.formats.paths import SUFFIXES, natural_order
from nabviz.formats.records import RecordReader
from nabviz.formats.records.framing import forget_frames
from nabviz.formats.stored import HeldFile, StoredFile
from nabviz.pipeline.results import header
from nabviz.runs.by_file import ByFile, Entry
from nabviz.runs.executors import LocalExecutor, Outcome
from nabviz.runs.following.arrivals import (
    SECONDS_BETWEEN_LOOKS,
    Arrivals,
    Listing,
    Sighting,
    state_at,
)
from nabviz.runs.following.writer import ResultWriter
from nabviz.runs.loading import join
from nabviz.runs.options import RunConfig, RunOptions
from nabviz.runs.output import is_one_file
from nabviz.runs.progress import Inflow, Progress
from nabviz.runs.stamps import channel_words, is_same_file, own_stamp, parameter_words, stamp_of
from nabviz.runs.store import ResultStore
from nabviz.saving import check_writable, user_path
from nabviz.settings import MEASURED
from nabviz.wording import naming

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


_RETRY_SECONDS = 1.0
#: A file that has left is read until it has been unchanged for so long. Its writer may lag.
_LINGER_SECONDS = 0.25
#: No setting is measured on more.
_ENOUGH_RECORDS = 1000


class Following(ByFile):
    entries: dict[Path, Followed]  # type: ignore[assignment]

    def __init__(self, source: Any, order: RunOptions, until_quiet: float | None) -> None:
        folder = _checked_folder(source, order)
        if until_quiet is not None and not (isinstance(until_quiet, Real) and until_quiet > 0):
            raise SettingsError(f"until_quiet must be seconds above zero, not {until_quiet!r}")
        self._cards = LocalExecutor(order.device, 0)
        self._arrivals = Arrivals(folder, order.options.get("table"))
        super().__init__(order, self._cards.labels)
        self.title = f"Following {folder}"
        self._until_quiet, self._rows_per_byte = until_quiet, 0.0
        self._scribe: ResultWriter | None = None
        for path, seen in self._arrivals.files.items():  # So that wrong settings are refused now.
            with suppress(InputError):
                if len(waves := order.open(path)):
                    self._settle(waves, seen)
                    break

    def _settle(self, waves: Waveforms, seen: Sighting) -> ResultStore | None:
        """Fix the settings, once the first file has all the records that they are measured on."""
        if self.shelf is None and len(waves):
            is_given = all(getattr(self.settings, name, None) is not None for name in MEASURED)
            is_over = monotonic() > seen.since + QUIET_SECONDS or not records_of(waves)
            if is_given or is_over or len(waves) >= _ENOUGH_RECORDS:
                self.open_shelf(RunConfig.from_first(self.order, waves), [])
                self._arrivals.keep_to(Path(waves.tables[0].source))
        return self.shelf

    def work(self) -> None:
        over = threading.Event()
        look = partial(self._arrivals.watch, over)
        watcher = threading.Thread(target=self.attempt, args=(look,), name="nabviz-watcher")
        self.meter.begin()
        watcher.start()
        try:
            while not self.stopping.is_set():
                changed, listing = self._arrivals.last_change, self._arrivals.take_listing()
                is_idle = self._round(listing) and changed == self._arrivals.last_change
                if is_idle and self._until_quiet and monotonic() > changed + self._until_quiet:
                    break
                if listing.files is self._arrivals.files:
                    self.stopping.wait(SECONDS_BETWEEN_LOOKS / 4)
        finally:
            over.set()
            watcher.join()
        for file, left in self._arrivals.take_listing().departed:
            self._read_to_end(file, left)

    def _round(self, listing: Listing) -> bool:
        """Take and write what is due. Returns whether all that can be taken has been."""
        files, held, departed = listing
        for file, left in departed:
            self._read_to_end(file, left)
        for path in files.keys() - self.entries.keys():
            self._follow_renaming(path, files)
        for path, seen in reversed(files.items()):  # A file may have taken another's name.
            before = self.entries[path].seen if path in self.entries else None
            if before and before.state[2] != seen.state[2]:
                self._follow_renaming(path, files)
        for path, seen in files.items():
            entry = self.entries.get(path) or self.entries.setdefault(path, Followed())
            entry.seen, entry.held = seen, held.get(path)
            entry.see_parameters(path, self._arrivals.parameter_files.get(path))
            if entry.taken is not seen:
                entry.is_over, entry.waiting = False, entry.waiting or seen.since
        for path in self.entries.keys() - files.keys():
            self._forget(path)
        is_idle = True
        for path, seen in files.items():
            entry, now = self.entries[path], monotonic()
            if self.stopping.is_set():
                return False
            if entry.taken is not seen or (entry.problem and now > entry.tried + _RETRY_SECONDS):
                is_whole_only = entry.is_whole_only or path.suffix.lower() in SUFFIXES
                if is_whole_only and now < seen.since + entry.rest:
                    is_idle = False
                elif not self._take(path, entry, self._latest(path, seen), self.stopping):
                    return False
            if entry.taken is not self._arrivals.files.get(path):
                continue  # It has grown again.
            quiet = (entry.taken or seen).since + entry.patience
            if entry.is_unwritten and monotonic() > quiet:
                self._write(path, entry)
            if not entry.is_unwritten and self._arrivals.last_change > quiet:
                entry.drop_results()  # The DAQ has moved on. If it comes back, it is read anew.
        return is_idle

    def _latest(self, path: Path, seen: Sighting) -> Sighting:
        """The newest sighting of the same file."""
        newer = self._arrivals.files.get(path, seen)
        return newer if newer.state[2] == seen.state[2] else seen

    def _read_to_end(self, file: HeldFile, left: float) -> None:
        """Finish a file that was moved away or deleted. No later run can, so Stop waits for it."""
        for name, other in self.entries.items():
            if other.held and other.held.close.alive and other.held.inode == file.inode:
                file.path = name  # It was renamed too, and that was not noticed in time.
        path, never = file.path, threading.Event()
        entry = self.entries.setdefault(path, Followed())
        entry.held, size, state = file, 0, None
        try:
            while (now := state_at(file.location)) != state or monotonic() < left + _LINGER_SECONDS:
                if now != state:
                    left, state, size = monotonic() if state else left, now, now[0]
                    is_read = entry.taken and entry.taken.state == now and entry.done == entry.total
                    if not is_read:
                        self._take(path, entry, Sighting(now, -math.inf), never)
                if self.stopping.wait(SECONDS_BETWEEN_LOOKS / 4):
                    break
            is_unread = bool(entry.problem and size)
        except OSError:  # Another machine has deleted it.
            is_unread = bool(entry.seen and entry.seen.state[0] > entry.size)
        self._part_with(path, entry, is_unread)
        entry.problem = ""
        if self._scribe:
            self._scribe.after_writing(file.close)
        else:
            file.close()

    def _follow_renaming(self, path: Path, files: dict[Path, Sighting]) -> None:
        """A file that was only renamed keeps its count, and its result takes the new name."""
        inode = files[path].state[2]
        for old, entry in self.entries.items():
            has_left = old not in files or files[old].state[2] != inode
            was_it = entry.seen and entry.seen.state[2] == inode
            if has_left and was_it and entry.moves_to(old, path, files[path]):
                if replaced := self.entries.get(path):
                    self._part_with(path, replaced, is_unread=False)
                    entry.earlier += filter(None, [*replaced.earlier, replaced.done])
                self.failures.pop(str(old), None)
                self.entries[path] = self.entries.pop(old)
                if self._scribe:
                    self._scribe.rename(old, path)
                return

    def _forget(self, path: Path) -> None:
        """No file has this name now."""
        entry = self.entries[path]
        is_unread = bool(entry.waiting and entry.seen and entry.seen.state[0] > entry.size)
        self._part_with(path, entry, is_unread)
        has_counted = entry.done or entry.earlier or entry.is_shelved or str(path) in self.failures
        if not (has_counted and self._is_of_the_run(path)):
            del self.entries[path]

    def _is_of_the_run(self, path: Path) -> bool:
        """Whether a file is of the kind that the run turned out to be."""
        return self.shelf is not None and path.suffix.lower() in self._arrivals.suffixes

    def _part_with(self, path: Path, entry: Followed, is_unread: bool) -> None:
        """What was read of a file that is gone is kept."""
        if entry.is_unwritten:
            self._write(path, entry, is_cut_short=is_unread, is_gone=True)
        if is_unread and self._is_of_the_run(path):
            what = "all of it was" if entry.done else "it could be"
            self.failures[str(path)] = f"{path} was removed before {what} read"
        entry.drop_results()
        entry.waiting, entry.is_over = None, True

    def _take(self, path: Path, entry: Followed, seen: Sighting, stop: threading.Event) -> bool:
        """False if the settings must wait for more of this file."""
        began, file = monotonic(), entry.held or path
        try:
            # Before it is read, so that any later change shows.
            stamp = entry.taken_stamp = stamp_of(file)
            order = self.shelf.recipe.order if self.shelf else self.order
            waves = order.open(file, entry.records)
            if (shelf := self._settle(waves, seen)) is None:
                if len(waves):
                    return False
                raise InputError("it has no waveforms")
            if refusal := self._admit(shelf, path):
                raise InputError(refusal)
            self._filter(shelf, path, entry, waves, stamp, stop)
            entry.problem = ""
        except InputError as error:
            entry.problem_since = entry.problem_since if entry.problem else began
            entry.problem, entry.size = naming(path, error), seen.state[0]
        entry.taken, entry.tried, entry.waiting = seen, began, None
        return True

    def _admit(self, shelf: ResultStore, path: Path) -> str | None:
        """Returns why it cannot have a result, if that is known yet."""
        scribe = self._scribe = self._scribe or ResultWriter(shelf, self.attempt)
        if path not in scribe.known:
            scribe.admit([each for each in self.entries if each not in scribe.known])
        return scribe.refusals.get(path)

    def _filter(
        self,
        shelf: ResultStore,
        path: Path,
        entry: Followed,
        waves: Waveforms,
        stamp: str,
        stop: threading.Event,
    ) -> None:
        lead = FirstWaveform.of(waves)
        if entry.done and lead != entry.first:
            if entry.is_unwritten:  # Records that were written over may not all have been read.
                self._write(path, entry, is_cut_short=not entry.is_whole_only, is_gone=True)
            entry.begin_another_file()
        entry.first = lead
        first = entry.go_on_with(waves)
        self._rows_per_byte = len(waves) / entry.size or self._rows_per_byte
        if not entry.parts and (count := shelf.finished(path, stamp)) is not None:
            self.reuse(entry, count)
            return
        counted, report = entry.done, self.reporter(entry, first)
        outcome = self._cards.filter_rows(waves[first:], shelf.recipe, report, stop)
        entry.add(outcome, stamp)
        if outcome.result is not None:
            self.latest.add(outcome.result, counted - first)
        if outcome.error:
            raise InputError(outcome.error) if outcome.is_bad_file else outcome.error

    def _write(
        self, path: Path, entry: Followed, is_cut_short: bool = False, is_gone: bool = False
    ) -> None:
        file = None if is_gone else entry.held or path
        shelf, parts, waves, stamp = self.shelf, entry.hand_over(), entry.waves, entry.stamp

        def write() -> None:
            result = whole_result(file, parts, waves, stamp)
            if is_cut_short:
                result.attrs["complete"] = 0
            is_complete = bool(result.attrs["complete"])
            if shelf and self.order.output is not None and (is_complete or len(result["flags"])):
                shelf.put(path, stamp, result)
                entry.is_shelved = True
            if entry.stamp == stamp:
                entry.is_over = entry.is_complete = is_complete

        if self._scribe:
            self._scribe.write(path, write)

    def finish(self) -> None:
        self.meter.end()
        for path, entry in self.entries.items():
            if entry.is_unwritten:
                self._write(path, entry)
            if entry.problem:
                self.failures[str(path)] = entry.problem
        if self.shelf:
            scribe = self._scribe or ResultWriter(self.shelf, self.attempt)
            # So that `load` knows of those that have no result, or have changed since.
            scribe.admit(list(self.entries))
            scribe.close()
            self.kept_earlier = self.shelf.kept_earlier
            self.failures |= {str(path): why for path, why in scribe.refusals.items()}
        self._arrivals.close()

    def in_order(self) -> list[Path]:
        return sorted(self.entries, key=natural_order)

    def so_far(self) -> xr.Dataset:
        if self.order.output is None:
            raise OutputError("A followed folder's results are kept only if it is given an output")
        return super().so_far()

    def cautions(self) -> list[str]:
        """While it goes on, also the files that have long been unreadable."""
        late, entries = monotonic() - 5 * QUIET_SECONDS, list(self.entries.values())
        stuck = [e.problem for e in entries if e.problem and e.problem_since < late]
        lost = [self._arrivals.problem] * bool(self._arrivals.problem)
        return lost + stuck[:3] * (not self.ended.done()) + super().cautions()

    def progress(self) -> Progress:
        now, behind, lag = monotonic(), 0.0, 0.0
        for path, seen in self._arrivals.files.items():
            entry = self.entries.get(path) or Followed()
            if entry.taken is not seen:
                behind += max(0, seen.state[0] - entry.size) * self._rows_per_byte
                behind += max(0, (entry.total or 0) - entry.done)
                lag = max(lag, now - (entry.waiting or seen.since))
        entries = list(self.entries.values())
        earlier = [count for entry in entries for count in entry.earlier]
        present = self.counted(sum(entry.done for entry in entries) + round(behind))
        rate = self._arrivals.bytes_per_second * self._rows_per_byte
        return dataclasses.replace(
            present,
            done=present.done + sum(earlier),
            total=present.total + sum(earlier),
            files_done=present.files_done + len(earlier),
            files_total=present.files_total + len(earlier),
            inflow=Inflow(rate, round(behind), lag),
        )


def _checked_folder(source: Any, order: RunOptions) -> Path:
    names = source if isinstance(source, list | tuple) else [source]
    if len(names) != 1 or not isinstance(names[0], str | os.PathLike):
        raise SettingsError("Following takes one folder")
    if not os.path.isdir(folder := user_path(names[0]).absolute()):  # noqa: PTH112 - as in `paths_of`
        raise InputError(f"There is no folder {folder} to follow")
    if order.output is not None:
        if is_one_file(order.output) or user_path(order.output).resolve() == folder.resolve():
            raise OutputError("The results of a followed folder go to another folder")
        check_writable(user_path(order.output) / ".any", overwrite=True)
    return folder
