"""A run over a list of files, a few at a time."""

from collections import Counter, deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from nabviz.errors import InputError
from nabviz.formats import Waveforms
from nabviz.hdf5_lock import Hdf5Thread
from nabviz.runs import netcdf
from nabviz.runs.by_file import ByFile, Entry
from nabviz.runs.executors import Executor, LocalExecutor
from nabviz.runs.options import RunConfig, RunOptions
from nabviz.runs.output import check_targets, is_one_file
from nabviz.runs.progress import Progress
from nabviz.runs.stamps import stamp_of
from nabviz.saving import check_writable, user_path, whole_file
from nabviz.wording import naming, some_of

_SECONDS_BETWEEN_TRIES = 0.2


class ManyFiles(ByFile):
    def __init__(self, paths: list[Path], order: RunOptions, client: Any) -> None:
        self._one_file = None
        if order.output is not None and is_one_file(order.output):
            self._one_file = user_path(order.output)
            check_targets([self._one_file], paths)
            check_writable(self._one_file, order.overwrite)
        for twice in (path for path, count in Counter(paths).items() if count > 1):
            raise InputError(f"{twice} is named twice")
        recipe, first = _recipe_from(paths, order)
        self._farm: Executor = (
            _cluster(client) if client else LocalExecutor(order.device, len(paths))
        )
        super().__init__(order, self._farm.labels)
        self.title = first.describe() + f", among {len(paths):,} files" * (len(paths) > 1)
        self._guess = len(first) / sum(first.inputs.values())  # Waveforms in a byte.
        self.entries = {path: Entry(_size_of(path)) for path in paths}
        try:
            self._shelf = self.open_shelf(recipe, paths)
        except BaseException:
            self._farm.close()
            raise

    def work(self) -> None:
        """Starts a thread for each file. One that another run has comes round again."""
        waiting = deque((0.0, path) for path in self.entries)
        ended: SimpleQueue[Path] = SimpleQueue()
        going: dict[Path, Hdf5Thread] = {}

        def serve(path: Path) -> None:
            self.attempt(partial(self._take, path))
            ended.put(path)

        self.meter.begin()
        try:
            while (waiting or going) and not self.stopping.is_set():
                capacity = self._farm.capacity()
                while waiting and len(going) < capacity and waiting[0][0] < monotonic():
                    path = waiting.popleft()[1]
                    thread = Hdf5Thread(target=serve, args=(path,), name="nabviz-file")
                    thread.start()
                    going[path] = thread
                with suppress(Empty):
                    going.pop(path := ended.get(timeout=0.05)).join()
                    if not self.entries[path].is_over:
                        waiting.append((monotonic() + _SECONDS_BETWEEN_TRIES, path))
        except BaseException:
            self.stopping.set()
            raise
        finally:
            for thread in going.values():
                thread.join()

    def _take(self, path: Path) -> None:
        entry, shelf = self.entries[path], self._shelf
        try:
            stamp = stamp_of(path)  # Before it is read, so that any later change shows.
        except InputError as error:
            return self._fail(path, error)
        # In a job array most files are finished by other tasks, and looking needs no lock.
        if (count := shelf.finished(path, stamp)) is not None:
            return self.reuse(entry, count)
        with shelf.claimed(path) as is_ours:
            if not is_ours:
                return None
            if (count := shelf.finished(path, stamp)) is not None:
                return self.reuse(entry, count)
            outcome = self._farm.filter(path, shelf.recipe, self.reporter(entry), self.stopping)
            result, entry.cautions, failure = outcome
            if result is not None and (result.sizes["waveform"] or result.attrs["complete"]):
                shelf.put(path, stamp, result)
                self.latest.add(result)
                entry.is_shelved = True
                if result.attrs["complete"]:
                    entry.done = entry.total = result.sizes["waveform"]
                    entry.is_over = entry.is_complete = True
            if failure and not outcome.is_bad_file:
                raise failure
            return self._fail(path, failure) if failure else None

    def _fail(self, path: Path, error: BaseException) -> None:
        entry = self.entries[path]
        self.failures[str(path)] = naming(path, error)
        entry.is_over, entry.total = True, entry.done

    def finish(self) -> None:
        self.meter.end()
        self._farm.close()
        self._shelf.close()
        self.kept_earlier, entries = self._shelf.kept_earlier, self.entries.values()
        if not self._one_file:
            return
        if not all(entry.is_complete for entry in entries) and netcdf.is_complete(self._one_file):
            self.kept_earlier = True
        elif any(entry.is_shelved for entry in entries):
            with whole_file(self._one_file, self.order.overwrite) as draft:
                netcdf.write(self.so_far(), draft)

    def cautions(self) -> list[str]:
        if not (others := sorted(self._shelf.leftovers)):
            return super().cautions()
        also = f"{self.order.output} also has results of other inputs, which load will join"
        return [f"{also}: {some_of(others)}", *super().cautions()]

    def progress(self) -> Progress:
        known = unread = rows = size = 0
        for entry in self.entries.values():
            if (total := entry.total) is None:
                unread += entry.size
                continue
            known += total
            if entry.is_complete:
                rows, size = rows + total, size + entry.size
        return self.counted(known + round(unread * (rows / size if size else self._guess)))


def _recipe_from(paths: list[Path], order: RunOptions) -> tuple[RunConfig, Waveforms]:
    """From the first file that opens and has waveforms."""
    empty: Waveforms | None = None
    first_error = None
    for path in paths:
        try:
            if len(waves := order.open(path)):
                return RunConfig.from_first(order, waves), waves
            empty = waves if empty is None else empty
        except InputError as error:
            first_error = first_error or error
    if first_error or empty is None:
        raise first_error or InputError("No files were given")
    return RunConfig.from_first(order, empty), empty


def _size_of(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _cluster(client: Any) -> Executor:
    from nabviz.runs.cluster import Cluster

    return Cluster(client)
