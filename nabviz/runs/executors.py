"""Filtering a file on this machine's devices."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol

import xarray as xr

from nabviz.errors import InputError, NabvizError, SettingsError
from nabviz.formats import Waveforms
from nabviz.gpu import choose_devices, labels_of
from nabviz.pipeline.filtering import Filtering
from nabviz.pipeline.job import make_job
from nabviz.runs.options import RunConfig

#: Files that one device filters at once, so that each fills the others' beginning and end.
_FILES_PER_DEVICE = {"cuda": 3, "cpu": 2}
#: Further files that are being opened or written meanwhile.
_FILES_WAITING = 3


class FileProgress(NamedTuple):
    """How far a file has come."""

    device: str
    done: int
    total: int
    row_bytes: int


class FileOutcome(NamedTuple):
    #: What was finished, if the file could be opened.
    result: xr.Dataset | None
    cautions: list[str]
    error: BaseException | None

    @property
    def is_bad_file(self) -> bool:
        """Any other error would strike the next file too."""
        return isinstance(self.error, InputError | SettingsError)


class Executor(Protocol):
    labels: list[str]

    def capacity(self) -> int:
        """How many files should be under way."""

    def filter(
        self,
        path: Path,
        config: RunConfig,
        report: Callable[[FileProgress], None],
        stop: threading.Event,
    ) -> FileOutcome:
        """Called from a thread for each file."""

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, device: str | Sequence[str], files: int, tasks_on_machine: int = 1) -> None:
        """`beside` counts the users of this machine's cores, with this one."""
        devices = choose_devices(device)
        self.labels, self._names = labels_of(devices), [each.name for each in devices]
        per_device = min(_FILES_PER_DEVICE[self._names[0].partition(":")[0]], files // len(devices))
        # A seat is the devices that work on one file. With few files, all of them share each.
        slots = [[k] for k in range(len(devices))] * per_device or [list(range(len(devices)))]
        self._count, self._slots = len(slots), SimpleQueue[list[int]]()
        self._share = len(slots) * tasks_on_machine
        for slot in slots:
            self._slots.put(slot)

    def capacity(self) -> int:
        return self._count + _FILES_WAITING

    def filter(
        self,
        path: Path,
        config: RunConfig,
        report: Callable[[FileProgress], None],
        stop: threading.Event,
    ) -> FileOutcome:
        try:
            waves = config.options.open(path)
        except NabvizError as error:
            return FileOutcome(None, [], error)
        outcome = self.filter_rows(waves, config, report, stop)
        return outcome._replace(cautions=waves.cautions + outcome.cautions)

    def filter_rows(
        self,
        waves: Waveforms,
        config: RunConfig,
        report: Callable[[FileProgress], None],
        stop: threading.Event,
    ) -> FileOutcome:
        options = config.options
        if len(waves) and waves.sample_period != config.sample_period:
            message = (
                f"The sample period (ns) is {waves.sample_period} in {waves.tables[0].source}, "
                f"but {config.sample_period} in the run's first file"
            )
            return FileOutcome(None, [], InputError(message))
        try:
            with self._free_slot() as slot:
                job = make_job(
                    waves,
                    config.settings,
                    device=[self._names[k] for k in slot],
                    engine=options.engine,
                    streams=options.streams,
                    batch_size=options.batch_size,
                    share=self._share,
                )
                filtering = Filtering(job, stop)

                def report_batch(_: int, device: int) -> None:
                    done = filtering.collector.done
                    report(FileProgress(self.labels[slot[device]], done, len(waves), job.row_bytes))

                filtering.run(report_batch)
            error = next(iter(filtering.errors), None)
            return FileOutcome(filtering.dataset(), filtering.cautions(), error)
        except NabvizError as failure:
            return FileOutcome(None, [], failure)

    @contextmanager
    def _free_slot(self) -> Iterator[list[int]]:
        slot = self._slots.get()
        try:
            yield slot
        finally:
            self._slots.put(slot)

    def close(self) -> None:
        pass
