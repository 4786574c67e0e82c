"""The thread behind a `Run`, and the simplest of its kinds: one job, with its result in memory."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future

import xarray as xr

from nabviz.interrupts import stop_event
from nabviz.pipeline.filtering import Filtering
from nabviz.pipeline.job import Job
from nabviz.pipeline.progress import Meter, Progress
from nabviz.pipeline.storage import Output
from nabviz.settings import Settings


class Background(threading.Thread, ABC):
    """It holds no reference to its `Run`, so that one that is dropped can stop it."""

    settings: Settings
    #: What is being read, in one line.
    title: str

    def __init__(self) -> None:
        super().__init__(name="nabviz-run")
        self.stopping = stop_event()
        self.errors: list[BaseException] = []
        #: By input, why it has no complete result.
        self.failures: dict[str, str] = {}
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()  # So that a cancelled `await` cannot cancel it.

    def run(self) -> None:
        self.attempt(self.work)
        self.attempt(self.finish)
        self.ended.set_result(None)

    def attempt(self, step: Callable[[], object]) -> None:
        """An error stops the run and waits for the caller. What was finished is still kept."""
        try:
            step()
        except BaseException as error:
            self.errors.append(error)
            self.stopping.set()

    @abstractmethod
    def work(self) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Called however `work` ended."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def so_far(self) -> xr.Dataset: ...

    @abstractmethod
    def recent(self) -> xr.Dataset: ...

    @abstractmethod
    def cautions(self) -> list[str]: ...


class OneJob(Background):
    def __init__(self, job: Job, output: Output | None) -> None:
        super().__init__()
        self.settings, self._job, self._output = job.plan.settings, job, output
        self.title = job.waves.describe()
        self._filtering, self._meter = Filtering(job, self.stopping), Meter(job.labels)
        self._dataset: xr.Dataset | None = None

    def work(self) -> None:
        labels, size = self._job.labels, self._job.row_bytes
        self._filtering.run(lambda n, k: self._meter.add(labels[k], n, size), self._meter.begin)
        self.errors += self._filtering.errors

    def finish(self) -> None:
        self._meter.end()
        self._dataset = self._filtering.dataset()
        # With nothing finished there is nothing to keep, and an older result is worth more.
        if self._output and (self._filtering.collector.done or self._dataset.attrs["complete"]):
            self._output.write(self._dataset)

    def progress(self) -> Progress:
        return self._meter.read(self._filtering.collector.done, len(self._job.waves))

    def so_far(self) -> xr.Dataset:
        return self._filtering.dataset() if self._dataset is None else self._dataset

    def recent(self) -> xr.Dataset:
        energy, flags = self._filtering.collector.energies()
        return xr.Dataset({"energy": ("waveform", energy), "flags": ("waveform", flags)})

    def cautions(self) -> list[str]:
        return self._filtering.cautions()
