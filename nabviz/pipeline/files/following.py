"""A run that takes what arrives in a folder: records as they are added, other files when whole."""

import dataclasses
import math
import os
import threading
from contextlib import suppress
from functools import partial
from numbers import Real
from pathlib import Path
from time import monotonic
from typing import Any

import xarray as xr

from nabviz.errors import InputError, OutputError, SettingsError
from nabviz.formats import Waveforms
from nabviz.formats.paths import SUFFIXES, natural_order
from nabviz.formats.stored import HeldFile
from nabviz.pipeline.files.arrivals import (
    SECONDS_BETWEEN_LOOKS,
    Arrivals,
    Listing,
    Sighting,
    state_at,
)
from nabviz.pipeline.files.by_file import ByFile
from nabviz.pipeline.files.cards import Cards
from nabviz.pipeline.files.followed import (
    QUIET_SECONDS,
    FirstWaveform,
    Followed,
    records_of,
    whole_result,
)
from nabviz.pipeline.files.order import Order, Recipe
from nabviz.pipeline.files.scribe import Scribe
from nabviz.pipeline.files.shelf import Shelf
from nabviz.pipeline.files.stamps import stamp_of
from nabviz.pipeline.progress import Inflow, Progress
from nabviz.pipeline.storage import is_one_file
from nabviz.saving import check_writable, user_path
from nabviz.settings import MEASURED
from nabviz.wording import naming

_RETRY_SECONDS = 1.0
#: A file that has left is read until it has been unchanged for so long. Its writer may lag.
_LINGER_SECONDS = 0.25
#: No setting is measured on more.
_ENOUGH_RECORDS = 1000


class Following(ByFile):
    entries: dict[Path, Followed]  # type: ignore[assignment]

    def __init__(self, source: Any, order: Order, until_quiet: float | None) -> None:
        folder = _checked_folder(source, order)
        if until_quiet is not None and not (isinstance(until_quiet, Real) and until_quiet > 0):
            raise SettingsError(f"until_quiet must be seconds above zero, not {until_quiet!r}")
        self._cards = Cards(order.device, 0)
        self._arrivals = Arrivals(folder, order.options.get("table"))
        super().__init__(order, self._cards.labels)
        self.title = f"Following {folder}"
        self._until_quiet, self._rows_per_byte = until_quiet, 0.0
        self._scribe: Scribe | None = None
        for path, seen in self._arrivals.files.items():  # So that wrong settings are refused now.
            with suppress(InputError):
                if len(waves := order.open(path)):
                    self._settle(waves, seen)
                    break

    def _settle(self, waves: Waveforms, seen: Sighting) -> Shelf | None:
        """Fix the settings, once the first file has all the records that they are measured on."""
        if self.shelf is None and len(waves):
            is_given = all(getattr(self.settings, name, None) is not None for name in MEASURED)
            is_over = monotonic() > seen.since + QUIET_SECONDS or not records_of(waves)
            if is_given or is_over or len(waves) >= _ENOUGH_RECORDS:
                self.open_shelf(Recipe.from_first(self.order, waves), [])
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

    def _admit(self, shelf: Shelf, path: Path) -> str | None:
        """Returns why it cannot have a result, if that is known yet."""
        scribe = self._scribe = self._scribe or Scribe(shelf, self.attempt)
        if path not in scribe.known:
            scribe.admit([each for each in self.entries if each not in scribe.known])
        return scribe.refusals.get(path)

    def _filter(
        self,
        shelf: Shelf,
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
            scribe = self._scribe or Scribe(self.shelf, self.attempt)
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


def _checked_folder(source: Any, order: Order) -> Path:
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
