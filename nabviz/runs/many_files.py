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
from nabviz.pipeline.job import compile_ahead
from nabviz.runs import netcdf
from nabviz.runs.by_file import ByFile, InputState
from nabviz.runs.executors import Executor, LocalExecutor
from nabviz.runs.options import RunConfig, RunOptions
from nabviz.runs.output import check_targets, is_one_file
from nabviz.runs.progress import Progress
from nabviz.runs.stamps import stamp_of
from nabviz.saving import check_writable, user_path, whole_file
from nabviz.wording import naming, some_of

_SECONDS_BETWEEN_TRIES = 0.2


class ManyFiles(ByFile):
    """Gives each file to the executor, and its result to the store."""

    def __init__(self, paths: list[Path], options: RunOptions, client: Any) -> None:
        self._one_file = None
        if options.output is not None and is_one_file(options.output):
            self._one_file = user_path(options.output)
            check_targets([self._one_file], paths)
            check_writable(self._one_file, options.overwrite)
        for path, count in Counter(paths).items():
            if count > 1:
                raise InputError(f"{path} is named twice")
        config, first = _config_from_first_file(paths, options, is_local=not client)
        self._executor: Executor
        if client:
            from nabviz.runs.cluster import Cluster  # Dask is imported only when it is needed.

            self._executor = Cluster(client)
        else:
            self._executor = LocalExecutor(options.device, len(paths))
        super().__init__(options, self._executor.labels)
        self.title = first.describe()
        if len(paths) > 1:
            self.title += f", among {len(paths):,} files"
        # This estimates the total until a file is complete.
        self._waveforms_per_byte = len(first) / sum(first.inputs.values())
        self.entries = {path: InputState(_size_of(path)) for path in paths}
        try:
            self._store = self.open_store(config, paths)
        except BaseException:
            self._executor.close()
            raise

    def work(self) -> None:
        """Start a thread for each file. A file that another run has locked is tried again later."""
        waiting = deque((0.0, path) for path in self.entries)
        ended: SimpleQueue[Path] = SimpleQueue()
        threads: dict[Path, Hdf5Thread] = {}

        def process_in_thread(path: Path) -> None:
            self.attempt(partial(self._process_file, path))
            ended.put(path)

        self.meter.begin()
        try:
            while (waiting or threads) and not self.stopping.is_set():
                capacity = self._executor.capacity()
                while waiting and len(threads) < capacity and waiting[0][0] < monotonic():
                    path = waiting.popleft()[1]
                    thread = Hdf5Thread(target=process_in_thread, args=(path,), name="nabviz-file")
                    thread.start()
                    threads[path] = thread
                with suppress(Empty):
                    path = ended.get(timeout=0.05)
                    threads.pop(path).join()
                    if not self.entries[path].is_over:
                        waiting.append((monotonic() + _SECONDS_BETWEEN_TRIES, path))
        except BaseException:
            self.stopping.set()
            raise
        finally:
            for thread in threads.values():
                thread.join()

    def _process_file(self, path: Path) -> None:
        """Reuse a file's result, or filter the file. Do nothing if another run has locked it."""
        entry, store = self.entries[path], self._store
        try:
            # The stamp is made before the file is read, so that any later change is noticed.
            stamp = stamp_of(path)
        except InputError as error:
            return self._fail(path, error)
        # In a job array, other tasks finish most files. This first check needs no lock.
        count = store.finished(path, stamp)
        if count is not None:
            return entry.reuse(count)
        with store.claimed(path) as is_ours:
            if not is_ours:
                return None
            count = store.finished(path, stamp)
            if count is not None:
                return entry.reuse(count)
            outcome = self._executor.filter(path, store.config, self.reporter(entry), self.stopping)
            result, entry.cautions, failure = outcome
            if result is not None and (result.sizes["waveform"] or result.attrs["complete"]):
                store.put(path, stamp, result)
                self.latest.add(result)
                entry.is_stored = True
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
        self._executor.close()
        self._store.close()
        self.kept_earlier, entries = self._store.kept_earlier, self.entries.values()
        if not self._one_file:
            return
        if not all(entry.is_complete for entry in entries) and netcdf.is_complete(self._one_file):
            self.kept_earlier = True
        elif any(entry.is_stored for entry in entries):
            with whole_file(self._one_file, self.options.overwrite) as draft:
                netcdf.write(self.partial_result(), draft)

    def cautions(self) -> list[str]:
        others = sorted(self._store.leftovers)
        if not others:
            return super().cautions()
        also = f"{self.options.output} also has results of other inputs, which load will join"
        return [f"{also}: {some_of(others)}", *super().cautions()]

    def progress(self) -> Progress:
        """The waveforms in files that are not yet open are estimated from the files' sizes."""
        known = unread = rows = size = 0
        for entry in self.entries.values():
            total = entry.total
            if total is None:
                unread += entry.size
                continue
            known += total
            if entry.is_complete:
                rows, size = rows + total, size + entry.size
        return self.progress_towards(
            known + round(unread * (rows / size if size else self._waveforms_per_byte))
        )


def _config_from_first_file(
    paths: list[Path], options: RunOptions, is_local: bool
) -> tuple[RunConfig, Waveforms]:
    """Return the config made from the first file that opens and has waveforms, and that file."""
    empty: Waveforms | None = None
    first_error = None
    for path in paths:
        try:
            waves = options.open(path)
            if len(waves):
                compile_ahead(waves, options.settings, options.device if is_local else "cpu")
                return RunConfig.from_first(options, waves), waves
            empty = waves if empty is None else empty
        except InputError as error:
            first_error = first_error or error
    if first_error or empty is None:
        raise first_error or InputError("No files were given")
    return RunConfig.from_first(options, empty), empty


def _size_of(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
