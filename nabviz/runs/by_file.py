"""The base of the runs that go file by file: `ManyFiles` and `Follower`."""

import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from nabviz.columns import measured_names
from nabviz.errors import OutputError
from nabviz.filters.flags import FlagBits
from nabviz.formats.headers import Columns
from nabviz.pipeline.results import Result
from nabviz.runs.executors import FileProgress
from nabviz.runs.handle import RunThread
from nabviz.runs.loading import join
from nabviz.runs.options import RunConfig, RunOptions
from nabviz.runs.output import is_one_file, kept_caution
from nabviz.runs.progress import Meter, Progress
from nabviz.runs.store import FolderStore, ResultStore
from nabviz.saving import user_path
from nabviz.settings import Settings
from nabviz.units import ADC
from nabviz.wording import naming, some_of

if TYPE_CHECKING:
    import xarray as xr

_RECENT_NAMES = ("energy", "flags", "channel", "pixel", "timestamp")
RECENT_SECONDS, RECENT_WAVEFORMS = 10.0, 2_000_000
_MAX_CAUTIONS = 5


class RecentWaveforms:
    """The results of the last few seconds, for `Run.recent`. They stay until newer results come."""

    def __init__(self) -> None:
        self._parts: deque[tuple[float, Columns]] = deque()
        self._since, self._count, self._lock = monotonic(), 0, threading.Lock()
        self._simulated, self._unit = 0, ADC
        #: The attributes of each column that a measurement has made.
        self._measured: dict[str, Any] = {}

    def add(self, result: Result, first: int = 0) -> None:
        """Add the rows of `result` from row `first` on, and drop the rows that are too old."""
        measured = {name: result.variables[name].attrs for name in measured_names(result.variables)}
        names = [name for name in (*_RECENT_NAMES, *measured) if name in result.variables]
        now = monotonic()
        part = {n: result.variables[n].values[first:][-RECENT_WAVEFORMS:].copy() for n in names}
        if not len(part["flags"]):
            return
        with self._lock:
            self._simulated |= result.attrs["simulated"]
            self._unit = result.variables["energy"].attrs["units"]
            self._measured = measured
            self._parts.append((now, part))
            self._count += len(part["flags"])
            while self._count > RECENT_WAVEFORMS or self._parts[0][0] < now - RECENT_SECONDS:
                self._since, old = self._parts.popleft()
                self._count -= len(old["flags"])

    def dataset(self) -> "xr.Dataset":
        import xarray as xr

        with self._lock:
            since, held, about = self._since, list(self._parts), self._measured
        empty: Columns = {"energy": np.empty(0, np.float32), "flags": np.empty(0, FlagBits)}
        parts = [part for _, part in held] or [empty]
        names = [name for name in (*_RECENT_NAMES, *about) if all(name in part for part in parts)]
        columns = {
            name: ("waveform", np.concatenate([p[name] for p in parts]), about.get(name))
            for name in names
        }
        seconds = held[-1][0] - since if held else 0.0
        recent = xr.Dataset(columns, attrs={"seconds": seconds, "simulated": self._simulated})
        recent["energy"].attrs["units"] = self._unit
        return recent


@dataclasses.dataclass
class InputState:
    """How far the run has come with one input file."""

    #: The size of the file, in bytes.
    size: int = 0
    #: The number of waveforms that are filtered.
    done: int = 0
    #: The number of waveforms in the file, or None until the file has been opened.
    total: int | None = None
    #: True if the run has nothing more to do for this file.
    is_over: bool = False
    is_reused: bool = False
    #: True if the store has a result for this file, which is new or reused.
    is_stored: bool = False
    is_complete: bool = False
    cautions: Sequence[str] = ()

    def reuse(self, count: int) -> None:
        """Note that an earlier result, with `count` waveforms, is still valid."""
        self.done = self.total = count
        self.is_over = self.is_reused = self.is_stored = self.is_complete = True


class ByFile(RunThread):
    """A run that keeps a state for each input, and puts each input's result in a store."""

    def __init__(self, options: RunOptions, devices: Sequence[str]) -> None:
        super().__init__()
        self.options, self.settings = options, options.settings or Settings()
        self.entries: dict[Path, InputState] = {}
        self.store: ResultStore | None = None
        self.meter, self.latest = Meter(devices), RecentWaveforms()

    def open_store(self, config: RunConfig, paths: Sequence[Path]) -> ResultStore:
        """Open the store. A folder's settings may replace those that this run measured."""
        output = self.options.output
        in_memory = output is None or is_one_file(output)
        store = (
            ResultStore(config)
            if in_memory
            else FolderStore(user_path(output or ""), config, paths)
        )
        self.store, self.settings = store, store.config.settings
        return store

    def reporter(self, entry: InputState, first: int = 0) -> Callable[[FileProgress], None]:
        """Return a callback that counts an input's progress, for a job that begins at row `first`.

        Rows that are filtered twice count once.
        """
        lock = threading.Lock()

        def report(step: FileProgress) -> None:
            with lock:
                new = first + step.done - entry.done
                if new > 0:
                    entry.total, entry.done = first + step.total, first + step.done
                    self.meter.add(step.device, new, step.row_bytes)

        return report

    def progress_towards(self, total: int) -> Progress:
        """Return the progress, given an estimate of the total number of waveforms."""
        entries = list(self.entries.values())
        done = sum(entry.done for entry in entries)
        now = self.meter.read(done, max(done, total))
        return dataclasses.replace(
            now,
            device=some_of(list(now.devices), 4) or "the cluster",
            files_done=sum(entry.is_over for entry in entries),
            files_total=len(entries),
            files_reused=sum(entry.is_reused for entry in entries),
        )

    def in_order(self) -> list[Path]:
        """Return the inputs in the order in which their results are joined."""
        return list(self.entries)

    def partial_result(self) -> "xr.Dataset":
        paths = [path for path in self.in_order() if self.entries[path].is_stored]
        if not paths or not self.store:
            raise OutputError(next(iter(self.failures.values()), "No file has a result yet"))
        parts = self.store.all_of(paths)
        whole = join(parts, [part.attrs["inputs"][0] for part in parts])
        complete = all(entry.is_complete for entry in list(self.entries.values()))
        return whole.assign_attrs(complete=int(complete and whole.attrs["complete"]))

    def recent(self) -> "xr.Dataset":
        return self.latest.dataset()

    def cautions(self) -> list[str]:
        files: dict[str, list[Path]] = {}
        for path, entry in list(self.entries.items()):
            for text in dict.fromkeys(entry.cautions):
                files.setdefault(text, []).append(path)
        messages = [
            naming(first, text) + (". The same holds for other files" if more else "")
            for text, (first, *more) in files.items()
        ]
        if len(messages) > _MAX_CAUTIONS + 1:
            messages[_MAX_CAUTIONS:] = [
                f"There are {len(messages) - _MAX_CAUTIONS:,} more such warnings"
            ]
        names = list(self.store.set_aside) if self.store else []
        if names:
            messages.insert(
                0,
                "An input's name now belongs to a file with other waveforms, so the result of the "
                f"earlier file is kept too, and load will join it: {some_of(names)}",
            )
        if self.store and self.store.outdated:
            messages.insert(
                0,
                f"{self.options.output} still has results with the earlier settings, which load "
                f"will refuse to join: {some_of(self.store.outdated)}; overwrite those too, or "
                "move them away",
            )
        if self.kept_earlier and self.options.output is not None:
            messages.insert(0, kept_caution(self.options.output))
        return messages
