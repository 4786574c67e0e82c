"""Running one job, from its first batch to its result."""

import threading
from collections.abc import Callable
from contextlib import closing

import numpy as np

from nabviz.filters.flags import ALL_FLAGS, Flag
from nabviz.formats.headers import Columns
from nabviz.hdf5_lock import Hdf5Thread
from nabviz.pipeline.advice import why_flagged
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import Job
from nabviz.pipeline.results import Collector, Result

#: A user who filters fewer waveforms than this is looking at their flags, and needs no warning.
_LEAST_JUDGED = 10


class Filtering:
    """A job in progress. One thread calls `run`, and any thread may read the finished part."""

    def __init__(self, job: Job, stopping: threading.Event) -> None:
        self.job, self.collector = job, Collector(job)
        self.errors: list[BaseException] = []
        self._stopping, self._failed = stopping, threading.Event()
        self._headers: Columns = {}

    def run(self, report: Callable[[int, int], None], ready: Callable[[], object] = bool) -> None:
        """Filter the job's waveforms. This method never raises an error.

        An error ends the work and is added to `errors`, and the finished part is kept. `ready` is
        called once the workers are set up. `report` is called after each batch, with the batch's
        size and the index of the device that filtered it.
        """
        reader = Hdf5Thread(target=self._attempt, args=(self._read_headers,))
        self._attempt(reader.start)
        self._attempt(lambda: self._filter(report, ready))
        self._attempt(reader.join)

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except BaseException as error:
            self.errors.append(error)
            self._failed.set()

    def _is_over(self) -> bool:
        return self._stopping.is_set() or self._failed.is_set()

    def _read_headers(self) -> None:
        """Read the headers in parallel with the samples, unless the samples bring them along."""
        if not any(table.reader.headers_with_samples for table in self.job.waves.tables):
            self._headers = self.job.waves.columns(give_up=self._is_over)

    def _filter(self, report: Callable[[int, int], None], ready: Callable[[], object]) -> None:
        if len(self.job.waves) and not self._is_over():
            workers = workers_for(self.job)
            ready()
            with closing(run_batches(workers, self._is_over)) as batches:
                for batch in batches:
                    self.collector.add(batch)
                    report(len(batch.features.waveforms), batch.device)

    def result(self) -> Result:
        """Return the finished part.

        A stopped run has not read all the headers, so they are read now. After a failure the files
        may be unreadable, and the result then has only the headers that need no reading.
        """

        def headers(done: int) -> Columns:
            try:
                return self._headers or self.job.waves[:done].columns()
            except Exception:
                if not self.errors:
                    raise
                return self.job.waves[:done].columns(from_files=False)

        result = self.collector.result(headers)
        if self.errors:
            result.attrs["complete"] = 0
        return result

    def cautions(self) -> list[str]:
        """Return the warnings for the user about the waveforms that are finished so far."""
        _, flags = self.collector.energies()
        seen, messages = Flag(int(np.bitwise_or.reduce(flags))), []
        if seen & Flag.BAD_SAMPLES:
            rows = self.job.waves.name_rows(np.flatnonzero(flags & Flag.BAD_SAMPLES))
            messages.append(f"{rows} are damaged or not finite, and are flagged bad_samples")
        ignored = Flag.NO_PULSE if self.job.has_no_pulses else 0
        if len(flags) < _LEAST_JUDGED:
            ignored = ALL_FLAGS
        return [*messages, *filter(None, [why_flagged(flags, self.job.plan.settings, ignored)])]
