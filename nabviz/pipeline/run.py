"""`start` and `process`, and the handle on a run in the background."""

import asyncio
import threading
import warnings
import weakref
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import closing
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.errors import NabvizWarning
from nabviz.filters.flags import Flag
from nabviz.formats import Source
from nabviz.formats.table import Columns
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import Job, make_job
from nabviz.pipeline.progress import Meter, Progress
from nabviz.pipeline.results import Collector
from nabviz.pipeline.storage import Output
from nabviz.saving import PathLike
from nabviz.settings import Settings


class _Execution(threading.Thread):
    """The thread that gathers a run's batches. It holds no reference to the `Run`."""

    def __init__(self, job: Job, output: Output | None) -> None:
        super().__init__(name="nabviz-run")
        self.job, self.output = job, output
        self.collector, self.meter = Collector(job), Meter(job)
        self.stopping = threading.Event()
        self.headers: Columns = {}
        self.dataset: xr.Dataset | None = None
        self.errors: list[BaseException] = []
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()  # So that a cancelled `await` cannot cancel it.

    def run(self) -> None:
        reader = threading.Thread(target=self._attempt, args=(self._read_headers,))
        self._attempt(reader.start)
        self._attempt(self._filter)
        self._attempt(reader.join)
        self._attempt(self._finish)
        self.ended.set_result(None)

    def _attempt(self, step: Any) -> None:
        """An error stops the run and waits for the caller. What was finished is still kept."""
        try:
            step()
        except BaseException as error:
            self.errors.append(error)
            self.stopping.set()

    def _read_headers(self) -> None:
        self.headers = self.job.waves.columns(give_up=self.stopping.is_set)

    def so_far(self) -> xr.Dataset:
        """A stopped run has not read all the headers, and a failed one may not be able to."""

        def headers(done: int) -> Columns:
            try:
                return self.headers or self.job.waves[:done].columns()
            except Exception:
                if not self.errors:
                    raise
                return self.job.waves[:done].columns(from_files=False)

        return self.collector.dataset(headers)

    def _filter(self) -> None:
        if len(self.job.waves):
            workers = workers_for(self.job)
            self.meter.begin()
            with closing(run_batches(workers, self.stopping)) as batches:
                for batch in batches:
                    self.collector.add(batch)
                    self.meter.add(batch)

    def _finish(self) -> None:
        self.meter.end()
        self.dataset = self.so_far()
        if self.errors:
            self.dataset.attrs["complete"] = 0
        # With nothing finished there is nothing to keep, and an older result is worth more.
        if self.output and (self.collector.done or self.dataset.attrs["complete"]):
            self.output.write(self.dataset)


class Run:
    """A job running in the background. `nabviz.start` makes one.

    A run with no `output` stops when its handle is dropped, as when its cell is run again.
    """

    def __init__(self, job: Job, output: Output | None) -> None:
        self._execution = _Execution(job, output)
        self._warned = False
        if output is None:
            weakref.finalize(self, self._execution.stopping.set)
        self._execution.start()

    @property
    def progress(self) -> Progress:
        return self._execution.meter.read()

    @property
    def settings(self) -> Settings:
        """As used: complete, and in samples."""
        return self._execution.job.plan.settings

    def stop(self) -> None:
        """Ask the run to end after the batches in flight. `result` then gives what is finished."""
        self._execution.stopping.set()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for at most `timeout` seconds. Returns whether the run has ended."""
        try:
            self._execution.ended.result(timeout)
        except TimeoutError:
            return False
        return True

    def result(self) -> xr.Dataset:
        """Wait for the result, or raise what failed. Interrupting the wait stops the run."""
        try:
            self.wait()
        except KeyboardInterrupt:
            self.stop()
            self.wait()
            raise
        if not self._warned:
            self._warned = True
            for message in self.cautions():
                warnings.warn(message, NabvizWarning, stacklevel=2)
        if self.error:
            raise self.error
        return self.partial()

    def partial(self) -> xr.Dataset:
        """What is finished so far, even after an error."""
        execution = self._execution
        return execution.so_far() if execution.dataset is None else execution.dataset

    @property
    def error(self) -> BaseException | None:
        return next(iter(self._execution.errors), None)

    def energies(self) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        """The energies and flags so far, cheaply enough for a live spectrum."""
        return self._execution.collector.energies()

    def cautions(self) -> list[str]:
        """What the user should be told about the waveforms finished so far."""
        _, flags = self.energies()
        seen, messages = Flag(int(np.bitwise_or.reduce(flags))), []
        if seen & Flag.BAD_SAMPLES:
            rows = self._execution.job.waves.name_rows(np.flatnonzero(flags & Flag.BAD_SAMPLES))
            messages.append(f"{rows} are damaged or not finite, and are flagged bad_samples")
        wrong = np.count_nonzero(flags & np.uint8(Flag.WRONG_POLARITY))
        if wrong > len(flags) / 2:
            other = "negative" if self.settings.polarity == "positive" else "positive"
            messages.append(
                f'{wrong:,} of {len(flags):,} waveforms step the wrong way; try polarity="{other}"'
            )
        return messages

    def __await__(self) -> Generator[Any, None, xr.Dataset]:
        try:
            yield from asyncio.wrap_future(self._execution.ended).__await__()
        except (asyncio.CancelledError, KeyboardInterrupt):
            self.stop()
            raise
        return self.result()

    def __repr__(self) -> str:
        state = "failed" if self.error else "ended" if self.wait(0) else "running"
        return f"<Run, {state}: {self.progress}>"


def start(
    waves: Source,
    settings: Settings | None = None,
    *,
    device: str = "auto",
    engine: str = "auto",
    streams: int | None = None,
    batch_size: int | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> Run:
    """Begin `process` in the background. Bad arguments are refused here, at once."""
    job = make_job(
        waves, settings, device=device, engine=engine, streams=streams, batch_size=batch_size
    )
    return Run(job, None if output is None else Output(output, job.waves, overwrite))


def process(
    waves: Source,
    settings: Settings | None = None,
    *,
    device: str = "auto",
    engine: str = "auto",
    streams: int | None = None,
    batch_size: int | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
) -> xr.Dataset:
    """Energies, times, pulses and flags for every waveform.

    waves: `Waveforms`, or whatever `open` takes.
    settings: fields left unset are measured from the first records, as by `suggest`.
    device: "auto", "cpu", "cuda" or "cuda:N". Only "auto" falls back to the CPU.
    engine: "sums" for the trapezoids, "fft" for any filter, "auto" for the fastest that applies.
    streams: CUDA streams, or threads on the CPU. Like `batch_size`, it changes only the speed.
    output: a `.nc` file, or a folder that gets one for each input.

    If the run fails or is interrupted, the exception's `partial` holds what was finished.
    """
    run = start(
        waves,
        settings,
        device=device,
        engine=engine,
        streams=streams,
        batch_size=batch_size,
        output=output,
        overwrite=overwrite,
    )
    try:
        return run.result()
    except BaseException as error:
        vars(error)["partial"] = run.partial()
        raise
