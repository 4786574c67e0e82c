"""`Run`, which the user holds, and `RunThread`, which does the run's work."""

import asyncio
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from nabviz.errors import NabvizError, NabvizWarning
from nabviz.hdf5_lock import Hdf5Thread, lending_h5py, refuse_if_alone
from nabviz.interrupts import stop_event
from nabviz.runs.progress import Progress
from nabviz.settings import Settings
from nabviz.wording import some_of

if TYPE_CHECKING:
    import xarray as xr


class Run:
    """A run that is working in the background. `nabviz.start` returns one.

    Get the result with `run.result()`. In a notebook use `await run`, which lets the widgets
    respond while it waits. A run with no `output` stops when the last reference to it is dropped,
    as when its cell is run again.

    Examples
    --------
    >>> import nabviz
    >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
    >>> run.result().sizes["waveform"]
    50
    """

    def __init__(self, work: "RunThread", has_output: bool) -> None:
        self._work = work
        self._warned = self._was_stopped = False

        if not has_output:
            weakref.finalize(self, self._work.stopping.set)
        self._work.start()

    @property
    def progress(self) -> Progress:
        """How far the run has come, and how fast it is going.

        Returns
        -------
        Progress
            It has `done` and `total` (waveforms), `seconds`, `seconds_left`,
            `waveforms_per_second`, `bytes_per_second`, `device` and `devices`. A run that goes file
            by file also fills `files_done`, `files_total` and `files_reused`, and a run that
            follows a folder fills `inflow`.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> run.progress.total
        50
        >>> result = run.result()
        >>> run.progress.done
        50
        """
        return self._work.progress()

    @property
    def settings(self) -> Settings:
        """The settings that the run uses.

        Returns
        -------
        Settings
            The fields that were left unset have their measured values, and times are in samples.
            While a followed folder has no data yet, these are the settings as they were given.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 50, length=2500)
        >>> run = nabviz.start(waves, nabviz.Settings(rise="1 us"))
        >>> run.settings.rise
        250
        """
        return self._work.settings

    def describe(self) -> str:
        """Say what the run is reading.

        Returns
        -------
        str
            One line of text.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> "50" in run.describe()
        True
        """
        return self._work.title

    def stop(self) -> None:
        """Ask the run to end after the batches that it has begun. This does not wait.

        `result` then returns what was finished. The result's attribute `complete` is 0 if any
        waveforms are missing.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> run.stop()
        >>> run.result().sizes["waveform"] <= 50
        True
        """
        self._was_stopped = True
        self._work.stopping.set()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the run to end, without loading its result or raising its error.

        Interrupting the wait stops the run.

        Parameters
        ----------
        timeout : float, optional
            The longest time to wait, in seconds. By default there is no limit.

        Returns
        -------
        bool
            True if the run has ended.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> run.wait()
        True
        """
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

    def result(self) -> "xr.Dataset":
        """Wait for the run to end, and return its result.

        If the run failed, this raises its error. Interrupting the wait stops the run.

        Returns
        -------
        xarray.Dataset
            The same result as `nabviz.process` returns.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> run.result().energy.shape
        (50,)
        """
        return self._result(must_finish=False)

    def _result(self, must_finish: bool) -> "xr.Dataset":
        """Return the result. With `must_finish`, an interrupt of the kernel is an error.

        `process` needs that error, because its caller may be in a thread that gets no
        KeyboardInterrupt, and would then take an incomplete result for the whole.
        """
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

    def partial(self) -> "xr.Dataset":
        """Return what is finished so far, without waiting. This also works after an error.

        Returns
        -------
        xarray.Dataset
            A result, whose attribute `complete` is 0 if any waveforms are missing.

        Raises
        ------
        OutputError
            If the run goes file by file and no file has a result yet, or if it follows a folder
            and has no `output`.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> run.partial().sizes["waveform"] <= 50
        True
        """
        return self._work.partial_result()

    @property
    def error(self) -> BaseException | None:
        """The exception that ended the run early. `result` raises it, and `wait` does not.

        Returns
        -------
        BaseException or None
            None if nothing has failed. A bad file among many is listed in `failures` instead.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> run.wait() and run.error is None
        True
        """
        return next(iter(self._work.errors), None)

    @property
    def failures(self) -> dict[str, str]:
        """The bad files of a run that goes file by file. Such a run goes on with the other files.

        Returns
        -------
        dict of str to str
            The path of each bad file, and what is wrong with that file.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 50, length=2500, output="data/Run1_0.h5")
        >>> open("data/Run1_1.h5", "w").close()  # An empty file
        >>> run = nabviz.start("data", output="results")
        >>> run.wait()
        True
        >>> [path.endswith("Run1_1.h5") for path in run.failures]
        [True]
        """
        return dict(self._work.failures)

    @property
    def kept_earlier(self) -> bool:
        """Whether the run left an earlier result in its output, in spite of `overwrite=True`.

        Returns
        -------
        bool
            True if the run ended unfinished, and so did not replace a complete result.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 50, length=2500)
        >>> run = nabviz.start(waves, output="energies.nc", overwrite=True)
        >>> run.wait(), run.kept_earlier
        (True, False)
        """
        return self._work.kept_earlier

    def recent(self) -> "xr.Dataset":
        """Return the `energy` and `flags` so far. This is fast enough for a live spectrum.

        Returns
        -------
        xarray.Dataset
            A run that goes file by file gives only the last 10 s of waveforms, two million at
            most, and adds their `channel`, `pixel` and `timestamp`. The attribute `seconds` is
            then the time over which these waveforms were filtered.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> run.wait()
        True
        >>> run.recent().energy.shape
        (50,)
        """
        return self._work.recent()

    def cautions(self) -> list[str]:
        """Return the warnings about the waveforms that are finished so far.

        Returns
        -------
        list of str
            The messages. `result` gives each of them as a `NabvizWarning`.

        Examples
        --------
        >>> import nabviz
        >>> run = nabviz.start(nabviz.simulate("beta", 50, length=2500))
        >>> run.wait(), run.cautions()
        (True, [])
        """
        return self._work.cautions()

    def __await__(self) -> "Generator[Any, None, xr.Dataset]":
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
    """The thread that does a run's work. Each kind of run is a subclass.

    The thread is separate from its `Run`, and holds no reference to it. So Python can free a `Run`
    that the user has dropped, and that stops the thread.
    """

    settings: Settings
    #: One line that says what is being read.
    title: str

    def __init__(self) -> None:
        super().__init__(name="nabviz-run")
        self.stopping = stop_event()
        self.errors: list[BaseException] = []
        #: For each input that has no complete result, the reason.
        self.failures: dict[str, str] = {}
        #: True if the run did not finish, and so left a complete result in its output unchanged.
        self.kept_earlier = False
        self.ended: Future[None] = Future()
        # A running Future cannot be cancelled, so a cancelled `await` leaves this one intact.
        self.ended.set_running_or_notify_cancel()

    def run(self) -> None:
        self.attempt(self.work)
        self.attempt(self.finish)
        self.ended.set_result(None)

    def attempt(self, step: Callable[[], object]) -> None:
        """Call `step`. If it fails, stop the run and save the error for `Run.result`."""
        try:
            step()
        except BaseException as error:
            self.errors.append(error)
            self.stopping.set()

    @abstractmethod
    def work(self) -> None:
        """Filter the waveforms, until all are done or `stopping` is set."""

    @abstractmethod
    def finish(self) -> None:
        """Write what is finished, and clean up. This is called even if `work` failed."""

    @abstractmethod
    def progress(self) -> Progress:
        """See `Run.progress`. Any thread may call this method and those below."""

    @abstractmethod
    def partial_result(self) -> "xr.Dataset":
        """See `Run.partial`."""

    @abstractmethod
    def recent(self) -> "xr.Dataset":
        """See `Run.recent`."""

    @abstractmethod
    def cautions(self) -> list[str]:
        """See `Run.cautions`."""
