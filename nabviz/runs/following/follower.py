"""The run that follows a folder, and its state for each file.

Read `Follower.work` first. It takes listings from the watcher, filters the new rows of each file,
and has a file's result written once that file has stopped growing.
"""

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
from nabviz.pipeline.results import as_dataset, header
from nabviz.runs.by_file import ByFile, InputState
from nabviz.runs.executors import FileOutcome, LocalExecutor
from nabviz.runs.following.watcher import (
    POLL_SECONDS,
    FolderWatcher,
    Listing,
    Observation,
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

#: A file's result is written once the file has been unchanged for this long. The time doubles with
#: each write, up to the maximum.
QUIET_SECONDS, _MAX_QUIET_SECONDS = 2.0, 64.0
#: A file that is not made of records is opened once it has been unchanged for this long. The time
#: doubles whenever the file is read.
_OPEN_AFTER_SECONDS = 0.5
#: A row's values of these headers can change when more of its subrun is known.
_CHANGEABLE_HEADERS = ("pixel", "wall_time")
#: A file that could not be read is tried again after this long.
_RETRY_SECONDS = 1.0
#: A file that has left the folder is read until it has been unchanged for this long, because the
#: DAQ may still be writing to it.
_LINGER_SECONDS = 0.25
#: The unset settings are measured on at most this many records.
_ENOUGH_RECORDS = 1000


class FirstWaveform(NamedTuple):
    """Identifies a file's first waveform, to tell a grown file from a new one of the same name."""

    checksum: int
    timestamps: list[int]

    @classmethod
    def of(cls, waves: Waveforms) -> "FirstWaveform":
        samples = np.zeros((min(len(waves), 1), waves.length), waves.dtype)
        waves[:1].read_into(samples)
        times = waves[:1].columns().get("timestamp", np.empty(0))
        return cls(zlib.crc32(samples.tobytes()), times.tolist())


@dataclass
class FollowedFile(InputState):
    """The state of one followed file: how much of it has been read, and the results so far."""

    seen: Observation | None = None
    #: The watcher's open handle on the file, if it has one.
    held: HeldFile | None = None
    #: The number of waveforms in each earlier file that had this name.
    earlier: list[int] = field(default_factory=list)
    first: FirstWaveform | None = None
    #: The file's state at the last attempt to process it, and the time of that attempt.
    taken: Observation | None = None
    tried: float = 0.0
    #: Since when the file has had data that is not yet processed.
    waiting: float | None = None
    #: Why the file could not be processed. The reason may only be that it is unfinished.
    problem: str = ""
    problem_since: float = 0.0
    #: True if the file cannot be read until the DAQ has finished writing it, as with HDF5.
    is_whole_only: bool = False
    #: The results of the file's rows, from the first row on. They are dropped when they have been
    #: written and the DAQ has moved on.
    parts: list[xr.Dataset] = field(default_factory=list)
    stamp: str = ""
    is_unwritten: bool = False
    seconds_before_write: float = QUIET_SECONDS
    seconds_before_open: float = _OPEN_AFTER_SECONDS
    #: For a file of records, the file as it was when it was last opened.
    records: StoredFile | None = None
    #: The waveforms from which `parts` were made.
    waves: Waveforms | None = None
    #: The file's stamp when it was last processed, and the last known state of its parameter file.
    taken_stamp: str = ""
    parameter_file: str | None = None
    _kind: object = None
    #: The byte offset of the last record that has been found.
    _last_start: int | None = None

    def check_parameter_file(self, path: Path, state: str | None) -> None:
        """Have the file processed again if its parameter file has a new pixel map or start time."""
        if state not in (None, self.parameter_file):
            self.parameter_file = state
            if any(word not in self.taken_stamp for word in parameter_words(path)):
                self.taken = None

    def begin_another_file(self) -> None:
        """Start again from row 0, because a new file has taken this name."""
        self.earlier, self.done, self.parts = [*self.earlier, self.done], 0, []
        self.seconds_before_write, self.seconds_before_open = QUIET_SECONDS, _OPEN_AFTER_SECONDS

    def first_new_row(self, waves: Waveforms) -> int:
        """Note the file's present waveforms, and return the first row that must be filtered.

        That row may be below `done`, which is the number of rows that the progress has counted.
        """
        kind = waves.table, waves.dtype
        is_same = kind == self._kind and (not self.records or _is_still_there(self.records))
        if len(waves) < self.done or not is_same or self._has_moved(waves):
            self.done, self.parts = 0, []  # The file was rewritten from its start.
        self.records, self._kind = _records_of(waves), kind
        self.size, self.total = sum(waves.inputs.values()), len(waves)
        self.is_whole_only, self.waves = self.records is None, waves
        self._last_start = _start_of(waves, len(waves) - 1)
        if self.is_whole_only:
            self.parts, self.seconds_before_open = (
                [],
                min(2 * self.seconds_before_open, _MAX_QUIET_SECONDS),
            )
        if not self.parts:
            self.cautions = ()
        return sum(part.sizes["waveform"] for part in self.parts)

    def _has_moved(self, waves: Waveforms) -> bool:
        """Whether the last known record now begins at another byte.

        A record that was only partly written may have been mistaken for a shorter, damaged record.
        """
        return self._last_start not in (None, _start_of(waves, (self.total or 0) - 1))

    def add(self, outcome: FileOutcome, stamp: str) -> None:
        if outcome.result is not None:
            self.parts, self.stamp = [*self.parts, as_dataset(outcome.result)], stamp
            self.is_unwritten, self.is_reused, self.is_complete = True, False, False
            damage = [text for text in self.cautions if "bad_samples" in text]
            self.cautions = [*damage[:3], *outcome.cautions]

    def parts_to_write(self) -> list[xr.Dataset]:
        """Return the results so far, and mark them as written.

        The reader's warnings are added only now, because an unfinished record at the end is normal
        while a file is growing.
        """
        self.is_unwritten, self.seconds_before_write = (
            False,
            min(2 * self.seconds_before_write, _MAX_QUIET_SECONDS),
        )
        self.cautions = [*self.cautions, *(self.waves.cautions if self.waves is not None else ())]
        return self.parts

    def drop_results(self) -> None:
        """Free the memory of everything that can be read again."""
        self.parts, self.waves = [], None
        if self.records:
            forget_frames(self.records)

    def moves_to(self, old: Path, path: Path, seen: Observation) -> bool:
        """Return whether `path` is this file under a new name, and if so, adopt that name.

        The same inode is not proof, because a new file may get the inode of a deleted file.
        """
        records = self.records and self.records.moved_to(path)
        is_same = self.seen is not None and self.seen.state == seen.state
        is_same = is_same or bool(records and _is_still_there(records))
        if is_same:
            self.records, self.taken = records, None
            if channel_words(old) != channel_words(path):  # The channel comes from the name.
                self.parts = []
                self.is_unwritten = self.is_stored = self.is_complete = False
        return is_same


class Follower(ByFile):
    """Filters the files of a folder as they appear and grow."""

    entries: dict[Path, FollowedFile]  # type: ignore[assignment]

    def __init__(self, source: Any, options: RunOptions, until_quiet: float | None) -> None:
        folder = _checked_folder(source, options)
        if until_quiet is not None and not (isinstance(until_quiet, Real) and until_quiet > 0):
            raise SettingsError(f"until_quiet must be more than 0 seconds, not {until_quiet!r}")
        self._executor = LocalExecutor(options.device, 0)
        self._watcher = FolderWatcher(folder, options.open_options.get("table"))
        super().__init__(options, self._executor.labels)
        self.title = f"Following {folder}"
        self._until_quiet, self._rows_per_byte = until_quiet, 0.0
        self._writer: ResultWriter | None = None
        # A file that is already there is opened now, so that `start` can refuse wrong settings.
        for path, seen in self._watcher.files.items():
            with suppress(InputError):
                waves = options.open(path)
                if len(waves):
                    self._fix_settings(waves, seen)
                    break

    def _fix_settings(self, waves: Waveforms, seen: Observation) -> ResultStore | None:
        """Measure the unset settings and open the store, once the first file has enough records.

        Returns the store, or None until then.
        """
        if self.store is None and len(waves):
            is_given = all(getattr(self.settings, name, None) is not None for name in MEASURED)
            is_over = monotonic() > seen.since + QUIET_SECONDS or not _records_of(waves)
            if is_given or is_over or len(waves) >= _ENOUGH_RECORDS:
                self.open_store(RunConfig.from_first(self.options, waves), [])
                self._watcher.restrict_to(Path(waves.tables[0].source))
        return self.store

    def work(self) -> None:
        over = threading.Event()
        watch = partial(self._watcher.watch, over)
        polling = threading.Thread(target=self.attempt, args=(watch,), name="nabviz-watcher")
        self.meter.begin()
        polling.start()
        try:
            while not self.stopping.is_set():
                changed, listing = self._watcher.last_change, self._watcher.take_listing()
                is_idle = self._process_listing(listing) and changed == self._watcher.last_change
                if is_idle and self._until_quiet and monotonic() > changed + self._until_quiet:
                    break
                if listing.files is self._watcher.files:
                    self.stopping.wait(POLL_SECONDS / 4)
        finally:
            over.set()
            polling.join()
        for file, left in self._watcher.take_listing().departed:
            self._read_to_end(file, left)

    def _process_listing(self, listing: Listing) -> bool:
        """Filter and write whatever is due. Return True if no file is left waiting to be read."""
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
            entry = self.entries.get(path) or self.entries.setdefault(path, FollowedFile())
            entry.seen, entry.held = seen, held.get(path)
            entry.check_parameter_file(path, self._watcher.parameter_files.get(path))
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
                if is_whole_only and now < seen.since + entry.seconds_before_open:
                    is_idle = False
                elif not self._process_file(path, entry, self._latest(path, seen), self.stopping):
                    return False
            if entry.taken is not self._watcher.files.get(path):
                continue  # The file has grown again.
            quiet = (entry.taken or seen).since + entry.seconds_before_write
            if entry.is_unwritten and monotonic() > quiet:
                self._write(path, entry)
            if not entry.is_unwritten and self._watcher.last_change > quiet:
                # The DAQ has moved on. If this file grows later, it is read again from its start.
                entry.drop_results()
        return is_idle

    def _latest(self, path: Path, seen: Observation) -> Observation:
        """Return the newest observation of the same file."""
        newer = self._watcher.files.get(path, seen)
        return newer if newer.state[2] == seen.state[2] else seen

    def _read_to_end(self, file: HeldFile, left: float) -> None:
        """Finish a file that was moved away or deleted.

        No later run can read this file, so the reading goes on even if the run is asked to stop.
        """
        for name, other in self.entries.items():
            if other.held and other.held.close.alive and other.held.inode == file.inode:
                # The file was also renamed, and the watcher did not see the new name in time.
                file.path = name
        path, never = file.path, threading.Event()
        entry = self.entries.setdefault(path, FollowedFile())
        entry.held, size, state = file, 0, None
        try:
            while True:
                now = state_at(file.location)
                if now == state and monotonic() >= left + _LINGER_SECONDS:
                    break
                if now != state:
                    left, state, size = monotonic() if state else left, now, now[0]
                    is_read = entry.taken and entry.taken.state == now and entry.done == entry.total
                    if not is_read:
                        self._process_file(path, entry, Observation(now, -math.inf), never)
                if self.stopping.wait(POLL_SECONDS / 4):
                    break
            is_unread = bool(entry.problem and size)
        except OSError:  # Another machine has deleted the file.
            is_unread = bool(entry.seen and entry.seen.state[0] > entry.size)
        self._finish_removed(path, entry, is_unread)
        entry.problem = ""
        if self._writer:
            self._writer.after_writing(file.close)
        else:
            file.close()

    def _follow_renaming(self, path: Path, files: dict[Path, Observation]) -> None:
        """If `path` is a known file under a new name, move that file's state and result to it."""
        inode = files[path].state[2]
        for old, entry in self.entries.items():
            has_left = old not in files or files[old].state[2] != inode
            was_it = entry.seen and entry.seen.state[2] == inode
            if has_left and was_it and entry.moves_to(old, path, files[path]):
                if replaced := self.entries.get(path):
                    self._finish_removed(path, replaced, is_unread=False)
                    entry.earlier += filter(None, [*replaced.earlier, replaced.done])
                self.failures.pop(str(old), None)
                self.entries[path] = self.entries.pop(old)
                if self._writer:
                    self._writer.rename(old, path)
                return

    def _forget(self, path: Path) -> None:
        """Handle a name that is no longer in the folder."""
        entry = self.entries[path]
        is_unread = bool(entry.waiting and entry.seen and entry.seen.state[0] > entry.size)
        self._finish_removed(path, entry, is_unread)
        has_counted = entry.done or entry.earlier or entry.is_stored or str(path) in self.failures
        if not (has_counted and self._is_of_the_run(path)):
            del self.entries[path]

    def _is_of_the_run(self, path: Path) -> bool:
        """Whether a file is of the same kind as the run's first file."""
        return self.store is not None and path.suffix.lower() in self._watcher.suffixes

    def _finish_removed(self, path: Path, entry: FollowedFile, is_unread: bool) -> None:
        """Write the result of a file that is gone.

        `is_unread` says that some of it was not read.
        """
        if entry.is_unwritten:
            self._write(path, entry, is_cut_short=is_unread, is_gone=True)
        if is_unread and self._is_of_the_run(path):
            what = "all of it was" if entry.done else "it could be"
            self.failures[str(path)] = f"{path} was removed before {what} read"
        entry.drop_results()
        entry.waiting, entry.is_over = None, True

    def _process_file(
        self, path: Path, entry: FollowedFile, seen: Observation, stop: threading.Event
    ) -> bool:
        """Open a file and filter its new rows.

        Returns False if the file needs more records before the settings can be measured.
        """
        began, file = monotonic(), entry.held or path
        try:
            # The stamp is made before the file is read, so that any later change is noticed.
            stamp = entry.taken_stamp = stamp_of(file)
            options = self.store.config.options if self.store else self.options
            waves = options.open(file, entry.records)
            store = self._fix_settings(waves, seen)
            if store is None:
                if len(waves):
                    return False
                raise InputError("it has no waveforms")
            if refusal := self._admit(store, path):
                raise InputError(refusal)
            self._filter(store, path, entry, waves, stamp, stop)
            entry.problem = ""
        except InputError as error:
            entry.problem_since = entry.problem_since if entry.problem else began
            entry.problem, entry.size = naming(path, error), seen.state[0]
        entry.taken, entry.tried, entry.waiting = seen, began, None
        return True

    def _admit(self, store: ResultStore, path: Path) -> str | None:
        """Add an input to the store. Return the reason if it is already known to be refused."""
        writer = self._writer = self._writer or ResultWriter(store, self.attempt)
        if path not in writer.known:
            writer.admit([each for each in self.entries if each not in writer.known])
        return writer.refusals.get(path)

    def _filter(
        self,
        store: ResultStore,
        path: Path,
        entry: FollowedFile,
        waves: Waveforms,
        stamp: str,
        stop: threading.Event,
    ) -> None:
        """Reuse the file's stored result, or filter the rows that have no result yet."""
        first_waveform = FirstWaveform.of(waves)
        if entry.done and first_waveform != entry.first:
            if entry.is_unwritten:  # Records that were written over may not all have been read.
                self._write(path, entry, is_cut_short=not entry.is_whole_only, is_gone=True)
            entry.begin_another_file()
        entry.first = first_waveform
        first = entry.first_new_row(waves)
        self._rows_per_byte = len(waves) / entry.size or self._rows_per_byte
        count = None if entry.parts else store.finished(path, stamp)
        if count is not None:
            entry.reuse(count)
            return
        counted, report = entry.done, self.reporter(entry, first)
        outcome = self._executor.filter_rows(waves[first:], store.config, report, stop)
        entry.add(outcome, stamp)
        if outcome.result is not None:
            self.latest.add(outcome.result, counted - first)
        if outcome.error:
            raise InputError(outcome.error) if outcome.is_bad_file else outcome.error

    def _write(
        self, path: Path, entry: FollowedFile, is_cut_short: bool = False, is_gone: bool = False
    ) -> None:
        """Have the writer join the file's results and store them."""
        file = None if is_gone else entry.held or path
        store, parts, waves, stamp = self.store, entry.parts_to_write(), entry.waves, entry.stamp

        def write() -> None:
            result = _whole_result(file, parts, waves, stamp)
            if is_cut_short:
                result.attrs["complete"] = 0
            is_complete = bool(result.attrs["complete"])
            if store and self.options.output is not None and (is_complete or len(result["flags"])):
                store.put(path, stamp, result)
                entry.is_stored = True
            if entry.stamp == stamp:
                entry.is_over = entry.is_complete = is_complete

        if self._writer:
            self._writer.write(path, write)

    def finish(self) -> None:
        self.meter.end()
        for path, entry in self.entries.items():
            if entry.is_unwritten:
                self._write(path, entry)
            if entry.problem:
                self.failures[str(path)] = entry.problem
        if self.store:
            writer = self._writer or ResultWriter(self.store, self.attempt)
            # The manifest must list all inputs, so that `load` can warn of those that have no
            # result or have changed.
            writer.admit(list(self.entries))
            writer.close()
            self.kept_earlier = self.store.kept_earlier
            self.failures |= {str(path): why for path, why in writer.refusals.items()}
        self._watcher.close()

    def in_order(self) -> list[Path]:
        return sorted(self.entries, key=natural_order)

    def partial_result(self) -> xr.Dataset:
        if self.options.output is None:
            raise OutputError("A followed folder's results are kept only if it is given an output")
        return super().partial_result()

    def cautions(self) -> list[str]:
        """Add a folder that cannot be listed and, during the run, files that stay unreadable."""
        late, entries = monotonic() - 5 * QUIET_SECONDS, list(self.entries.values())
        stuck = [e.problem for e in entries if e.problem and e.problem_since < late]
        problem = self._watcher.problem
        lost = [problem] if problem else []
        return lost + ([] if self.ended.done() else stuck[:3]) + super().cautions()

    def progress(self) -> Progress:
        now, behind, lag = monotonic(), 0.0, 0.0
        for path, seen in self._watcher.files.items():
            entry = self.entries.get(path) or FollowedFile()
            if entry.taken is not seen:
                behind += max(0, seen.state[0] - entry.size) * self._rows_per_byte
                behind += max(0, (entry.total or 0) - entry.done)
                lag = max(lag, now - (entry.waiting or seen.since))
        entries = list(self.entries.values())
        earlier = [count for entry in entries for count in entry.earlier]
        present = self.progress_towards(sum(entry.done for entry in entries) + round(behind))
        rate = self._watcher.bytes_per_second * self._rows_per_byte
        return dataclasses.replace(
            present,
            done=present.done + sum(earlier),
            total=present.total + sum(earlier),
            files_done=present.files_done + len(earlier),
            files_total=present.files_total + len(earlier),
            inflow=Inflow(rate, round(behind), lag),
        )


def _checked_folder(source: Any, options: RunOptions) -> Path:
    """Return the folder to follow, or refuse a source or an output that does not suit following."""
    names = source if isinstance(source, list | tuple) else [source]
    if len(names) != 1 or not isinstance(names[0], str | os.PathLike):
        raise SettingsError("Only one folder can be followed; give the path of that folder")
    folder = user_path(names[0]).absolute()
    if not os.path.isdir(folder):  # noqa: PTH112 - as in `paths_of`
        raise InputError(f"There is no folder {folder} to follow")
    if options.output is not None:
        if is_one_file(options.output) or user_path(options.output).resolve() == folder.resolve():
            raise OutputError("A followed folder's results need another folder as the output")
        check_writable(user_path(options.output) / ".any", overwrite=True)
    return folder


def _whole_result(
    file: Path | HeldFile | None, parts: Sequence[xr.Dataset], waves: Waveforms | None, stamp: str
) -> xr.Dataset:
    """Join the results of one file's rows.

    The result is incomplete if the file has changed since it was read. `file` is None for a file
    that is gone, which cannot change any more.
    """
    headers = {}
    if len(parts) > 1 and waves is not None:
        with suppress(InputError):  # If the file was overwritten, the parts keep their own headers.
            columns = waves[: sum(part.sizes["waveform"] for part in parts)].columns()
            headers = {
                name: header(name, columns[name]) for name in _CHANGEABLE_HEADERS if name in columns
            }
            parts = [part.drop_vars(_CHANGEABLE_HEADERS, errors="ignore") for part in parts]
    names = [part.attrs["inputs"][0] for part in parts]
    result = join(parts, names).assign(headers).assign_attrs(parts[-1].attrs)
    result["file"].values[:] = 0
    with suppress(InputError):
        if file and not is_same_file(own_stamp(file), stamp):
            result.attrs["complete"] = 0
    return result


def _records_of(waves: Waveforms) -> StoredFile | None:
    reader = waves.tables[0].reader
    return reader.file if isinstance(reader, RecordReader) else None


def _start_of(waves: Waveforms, row: int) -> int | None:
    """Return the byte offset of a row, or None if the row is not in a file of records."""
    for table, rows, _ in waves.pieces(row, row + 1) if row >= 0 else ():
        if isinstance(table.reader, RecordReader):
            return int(table.reader.starts(rows)[0])
    return None


def _is_still_there(file: StoredFile) -> bool:
    with suppress(InputError), file.opened():
        return True
    return False
