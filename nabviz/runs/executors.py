"""What an executor does with one file, and the executor for this machine's devices."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from nabviz.errors import InputError, NabvizError, SettingsError
from nabviz.formats import Waveforms
from nabviz.gpu import choose_devices, labels_of
from nabviz.pipeline.filtering import Filtering
from nabviz.pipeline.job import make_job
from nabviz.pipeline.results import Result
from nabviz.runs.options import RunConfig

#: The number of files that one device filters at once. While one file is beginning or ending, the
#: others keep the device busy.
_FILES_PER_DEVICE = {"cuda": 3, "cpu": 2}
#: The number of further files that are being opened or written meanwhile.
_FILES_WAITING = 3


class FileProgress(NamedTuple):
    """How many of a file's waveforms are done, which device did the latest, and their size."""

    device: str
    done: int
    total: int
    row_bytes: int


class FileOutcome(NamedTuple):
    """What came of filtering one file."""

    #: The rows that were finished, or None if the filtering could not begin.
    result: Result | None
    cautions: list[str]
    error: BaseException | None

    @property
    def is_bad_file(self) -> bool:
        """Whether the error is this file's own.

        Any other error would happen for the next file too.
        """
        return isinstance(self.error, InputError | SettingsError)


class Executor(Protocol):
    """Filters whole files, on this machine or on a cluster."""

    labels: list[str]

    def capacity(self) -> int:
        """Return how many files should be in progress at once."""

    def filter(
        self,
        path: Path,
        config: RunConfig,
        report: Callable[[FileProgress], None],
        stop: threading.Event,
    ) -> FileOutcome:
        """Open and filter one file. Each file has its own thread, which calls this method."""

    def close(self) -> None:
        """Release what the executor holds."""


class LocalExecutor:
    """Filters files on this machine's GPUs or on its CPU."""

    def __init__(self, device: str | Sequence[str], files: int, tasks_on_machine: int = 1) -> None:
        """Divide the devices among a run that has `files` files.

        `tasks_on_machine` is the number of executors that share the cores, including this one.
        """
        devices = choose_devices(device)
        self.labels, self._names = labels_of(devices), [each.name for each in devices]
        per_device = min(_FILES_PER_DEVICE[self._names[0].partition(":")[0]], files // len(devices))
        # A slot is a list of the devices that work on one file. If there are fewer files than
        # devices, there is one slot with all devices.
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
        """Filter waveforms that are already open, as one job."""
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
            return FileOutcome(filtering.result(), filtering.cautions(), error)
        except NabvizError as failure:
            return FileOutcome(None, [], failure)

    @contextmanager
    def _free_slot(self) -> Iterator[list[int]]:
        """Wait for a slot, and hold it until the block ends."""
        slot = self._slots.get()
        try:
            yield slot
        finally:
            self._slots.put(slot)

    def close(self) -> None:
        pass
