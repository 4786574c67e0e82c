"""How far a run is, and how fast it is going."""

import math
from collections import deque
from dataclasses import dataclass
from time import perf_counter

from nabviz.pipeline.job import Batch, Job

_WINDOW_SECONDS = 1.0


@dataclass(frozen=True)
class Progress:
    """Rates are over the last second while a run goes on, and over all of it once it has ended."""

    done: int
    total: int
    seconds: float
    waveforms_per_second: float
    #: Of samples after decoding.
    bytes_per_second: float
    #: inf until there is a rate.
    seconds_left: float
    device: str

    def __str__(self) -> str:
        return (
            f"{self.done:,} of {self.total:,} waveforms in {self.seconds:.3g} s on {self.device}: "
            f"{self.waveforms_per_second:,.0f} waveforms/s, {self.bytes_per_second / 1e6:,.0f} MB/s"
        )


class Meter:
    """One thread reports to it, and any may read it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._began: float | None = None
        self._ended: float | None = None
        self._recent: deque[tuple[float, int]] = deque()
        self._state = (0, 0.0, 0)  # done; the window's first time and count

    def begin(self) -> None:
        self._began = perf_counter()
        self._recent.append((self._began, 0))

    def add(self, batch: Batch) -> None:
        now, done = perf_counter(), batch.start + len(batch.features.waveforms)
        self._recent.append((now, done))
        while self._recent[1][0] < now - _WINDOW_SECONDS:
            self._recent.popleft()
        self._state = (done, *self._recent[0])

    def end(self) -> None:
        self._ended = perf_counter()

    def read(self) -> Progress:
        ended, (done, since, before) = self._ended, self._state
        now, total = ended or perf_counter(), len(self._job.waves)
        seconds = now - (self._began or now)
        rate = 0.0 if not done else done / seconds if ended else (done - before) / (now - since)
        left = 0.0 if ended else (total - done) / rate if rate else math.inf
        rates = rate, rate * self._job.row_bytes
        return Progress(done, total, seconds, *rates, left, str(self._job.device))
