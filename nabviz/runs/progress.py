"""How far a run is, and how fast it is going."""

import math
import threading
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import NamedTuple

from nabviz.wording import rounded

_WINDOW_SECONDS = 1.0
#: If no waveform has been finished for this long, the rate is zero.
_IDLE_SECONDS = 5.0


class Inflow(NamedTuple):
    """How fast a followed folder fills. Unread waveforms are estimated from the files' sizes."""

    waveforms_per_second: float
    #: The number of waveforms that are in the folder, and are not yet filtered.
    backlog: int
    #: The time since the oldest of those waveforms was first seen, in seconds.
    lag: float


@dataclass(frozen=True)
class Progress:
    """How far a run has come, and how fast it is going. `Run.progress` returns one.

    While the run goes on, the rates are averages over the last second. Once it has ended, they are
    averages over the whole run.
    """

    #: The number of waveforms that are filtered.
    done: int
    #: The number of waveforms in the run. For files that are not yet open, it is estimated from
    #: their sizes.
    total: int
    seconds: float
    waveforms_per_second: float
    #: The rate of samples, in bytes after decoding.
    bytes_per_second: float
    #: The estimated time until the end. It is inf until there is a rate.
    seconds_left: float
    device: str
    #: The waveforms per second of each device, or of each worker of a cluster.
    devices: Mapping[str, float] = field(default_factory=dict)
    #: These count files, in a run that goes file by file. `files_done` includes the files that were
    #: reused and those that failed.
    files_done: int = 0
    files_total: int = 0
    files_reused: int = 0
    inflow: Inflow | None = None

    def __str__(self) -> str:
        files = ""
        if self.files_total > 1:
            files = f" in {self.files_done:,} of {self.files_total:,} files,"
        may_be_estimated = self.inflow or self.files_done < self.files_total
        total = f"{'about ' if may_be_estimated and self.done < self.total else ''}{self.total:,}"
        return (
            f"{self.done:,} of {total} waveforms{files} in {rounded(self.seconds)} s on "
            f"{self.device}: {self.waveforms_per_second:,.0f} waveforms/s, "
            f"{self.bytes_per_second / 1e6:,.0f} MB/s"
        )


class _Tally(NamedTuple):
    time: float
    waveforms: Counter[str]
    bytes: int


class Meter:
    """Counts finished waveforms, and computes the rates. Any thread may use it."""

    def __init__(self, devices: Sequence[str]) -> None:
        self._devices, self._lock = devices, threading.Lock()
        self._began: float | None = None
        self._ended: float | None = None
        self._recent: deque[_Tally] = deque()

    def begin(self) -> None:
        """Start the clock, unless it has been started already."""
        with self._lock:
            if self._began is None:
                self._began = perf_counter()
                self._recent.append(_Tally(self._began, Counter(), 0))

    def add(self, device: str, waveforms: int, row_bytes: int) -> None:
        with self._lock:
            now, (_, counts, size) = perf_counter(), self._recent[-1]
            counts = counts + Counter({device: waveforms})
            self._recent.append(_Tally(now, counts, size + waveforms * row_bytes))
            while self._recent[1].time < now - _WINDOW_SECONDS:
                self._recent.popleft()

    def end(self) -> None:
        self._ended = perf_counter()

    def read(self, done: int, total: int) -> Progress:
        with self._lock:
            ended, now = self._ended, self._ended or perf_counter()
            first = last = start = _Tally(self._began or now, Counter(), 0)
            if self._recent:
                first, last = start if ended else self._recent[0], self._recent[-1]
                if not ended and last.time < now - _IDLE_SECONDS:
                    first = last
        span = max(now - first.time, 1e-9)
        names = dict.fromkeys([*self._devices, *last.waveforms])
        rates = {name: (last.waveforms[name] - first.waveforms[name]) / span for name in names}
        rate, speed = sum(rates.values()), (last.bytes - first.bytes) / span
        left = 0.0 if ended else (total - done) / rate if rate else math.inf
        return Progress(done, total, now - start.time, rate, speed, left, ", ".join(names), rates)
