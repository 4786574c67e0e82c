"""Filtering a file on this machine's devices."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, Protocol

import xarray as xr

from nabviz.errors import InputError, NabvizError, SettingsError
from nabviz.formats import Waveforms
from nabviz.gpu import choose_devices, labels_of
from nabviz.pipeline.filtering import Filtering
from nabviz.runs.options import RunConfig

#: Files that one device filters at once, so that each fills the others' beginning and end.
_AT_ONCE = {"cuda": 3, "cpu": 2}
#: Further files that are being opened or written meanwhile.
_IN_THE_WINGS = 3


class Step(NamedTuple):
    """How far a file has come."""

    device: str
    done: int
    total: int
    row_bytes: int


class Outcome(NamedTuple):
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
        self, path: Path, recipe: RunConfig, report: Callable[[Step], None], stop: threading.Event
    ) -> Outcome:
        """Called from a thread for each file."""

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, device: str | Sequence[str], files: int, beside: int = 1) -> None:
        """`beside` counts the users of this machine's cores, with this one."""
        devices = choose_devices(device)
        self.labels, self._names = labels_of(devices), [each.name for each in devices]
        rounds = min(_AT_ONCE[self._names[0].partition(":")[0]], files // len(devices))
        # A seat is the devices that work on one file. With few files, all of them share each.
        seats = [[k] for k in range(len(devices))] * rounds or [list(range(len(devices)))]
        self._count, self._seats = len(seats), SimpleQueue[list[int]]()
        self._share = len(seats) * beside
        for seat in seats:
            self._seats.put(seat)

    def capacity(self) -> int:
        return self._count + _IN_THE_WINGS

    def filter(
        self, path: Path, recipe: RunConfig, report: Callable[[Step], None], stop: threading.Event
    ) -> Outcome:
        try:
            waves = recipe.order.open(path)
        except NabvizError as error:
            return Outcome(None, [], error)
        outcome = self.filter_rows(waves, recipe, report, stop)
        return outcome._replace(cautions=waves.cautions + outcome.cautions)

    def filter_rows(
        self,
        waves: Waveforms,
        recipe: RunConfig,
        report: Callable[[Step], None],
        stop: threading.Event,
    ) -> Outcome:
        try:
            seat = self._seats.get()
            try:
                job = recipe.job(waves, [self._names[k] for k in seat], self._share)
                filtering = Filtering(job, stop)

                def tell(_: int, device: int) -> None:
                    done = filtering.collector.done
                    report(Step(self.labels[seat[device]], done, len(waves), job.row_bytes))

                filtering.run(tell)
            finally:
                self._seats.put(seat)
            error = next(iter(filtering.errors), None)
            return Outcome(filtering.dataset(), filtering.cautions(), error)
        except NabvizError as failure:
            return Outcome(None, [], failure)

    def close(self) -> None:
        pass
