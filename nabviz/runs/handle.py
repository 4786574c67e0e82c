"""The thread behind a `Run`."""

import asyncio
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import Any

import xarray as xr

from nabviz.errors import NabvizError, NabvizWarning
from nabviz.hdf5_lock import Hdf5Thread, lending_h5py, refuse_if_alone
from nabviz.interrupts import stop_event
from nabviz.runs.progress import Progress
from nabviz.settings import Settings
from nabviz.wording import some_of


class Run:
    """A job running in the background. `nabviz.start` makes one.

    A run with no `output` stops when its handle is dropped, as when its cell is run again.
    """

    def __init__(self, work: "RunThread", has_output: bool) -> None:
        self._work = work
        self._warned = self._was_stopped = False

        if not has_output:
            weakref.finalize(self, self._work.stopping.set)
        self._work.start()

    @property
    def progress(self) -> Progress:
        return self._work.progress()

    @property
    def settings(self) -> Settings:
        """As used: complete, and in samples. As given, while a followed folder has no data yet."""
        return self._work.settings

    def describe(self) -> str:
        """One line on what is being read."""
        return self._work.title

    def stop(self) -> None:
        """Ask the run to end after the batches in flight. `result` then gives what is finished."""
        self._was_stopped = True
        self._work.stopping.set()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the run has ended within `timeout` seconds. Interrupting the wait stops it."""
        if self._work.ended.done():
            return True
        if timeout != 0:
            refuse_if_alone("Waiting for a run that was started earlier")
        with lending_h5py():
            try:
                self._work.ended.result(timeout)
            except TimeoutError:
                return False
            except KeyboardInterrupt:
                self.stop()
                self._work.ended.result()
                raise
        return True

    def result(self) -> xr.Dataset:
        """Wait for the result, or raise what failed. Interrupting the wait stops the run."""
        return self._result(must_finish=False)

    def _result(self, must_finish: bool) -> xr.Dataset:
        """`process` must finish, as its caller may be in a thread that no interrupt reaches."""
        self.wait()
        if not self._warned:
            self._warned = True
            for message in self.cautions() + self._failure_summary():
                warnings.warn(message, NabvizWarning, stacklevel=3)
        if self.error:
            raise self.error
        result = self.partial()
        if self._work.stopping.is_set() and not (self._was_stopped or result.attrs["complete"]):
            message = "An interrupt of the kernel stopped this run, so its result is incomplete"
            if must_finish:
                raise NabvizError(message)
            warnings.warn(message, NabvizWarning, stacklevel=3)
        return result

    def _failure_summary(self) -> list[str]:
        reasons = list(self.failures.values())
        if not reasons:
            return []
        count = f"{len(reasons):,} of {self.progress.files_total:,} files"
        return [f"{count} failed, and the rest went on: {some_of(reasons)}"]

    def partial(self) -> xr.Dataset:
        """What is finished so far, even after an error."""
        return self._work.partial_result()

    @property
    def error(self) -> BaseException | None:
        """What ended the run early. `result` raises it, and `wait` does not."""
        return next(iter(self._work.errors), None)

    @property
    def failures(self) -> dict[str, str]:
        """Of a run that goes file by file: each bad file, and what is wrong with it."""
        return dict(self._work.failures)

    @property
    def kept_earlier(self) -> bool:
        """Whether the run ended unfinished, and so did not overwrite a complete result."""
        return self._work.kept_earlier

    def recent(self) -> xr.Dataset:
        """The `energy` and `flags` so far, cheaply enough for a live spectrum.

        Of a run that goes file by file these are the latest only, with their `channel`, `pixel`
        and `timestamp`, and the attribute `seconds` is the time over which they were filtered.
        """
        return self._work.recent()

    def cautions(self) -> list[str]:
        """What the user should be told about the waveforms finished so far."""
        return self._work.cautions()

    def __await__(self) -> Generator[Any, None, xr.Dataset]:
        try:
            with lending_h5py():
                yield from asyncio.wrap_future(self._work.ended).__await__()
        except (asyncio.CancelledError, KeyboardInterrupt):
            self.stop()
            raise
        return self.result()

    def __repr__(self) -> str:
        state = "failed" if self.error else "ended" if self.wait(0) else "running"
        return f"<Run, {state}: {self.progress}>"


class RunThread(Hdf5Thread, ABC):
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
        #: The run did not finish, so it has left a complete result in its output as it was.
        self.kept_earlier = False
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
    def partial_result(self) -> xr.Dataset: ...

    @abstractmethod
    def recent(self) -> xr.Dataset: ...

    @abstractmethod
    def cautions(self) -> list[str]: ...
