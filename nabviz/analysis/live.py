"""The rates and the backlog of a followed folder over time, as the monitor shows them."""

from collections import deque
from typing import NamedTuple

from nabviz.runs import Progress

HISTORY_SECONDS = 120.0
#: The filtering rate is averaged over the same time as the input rate, so the two can be compared.
_RATE_SECONDS = 3.0


class Moment(NamedTuple):
    """The state of a followed folder at one time."""

    seconds: float
    #: The rates at which waveforms arrive and are filtered, in waveforms per second.
    arriving: float
    filtered: float
    backlog: int
    lag: float


class Flow:
    """The history of a followed folder over the last `HISTORY_SECONDS`."""

    def __init__(self) -> None:
        self.moments: deque[Moment] = deque()
        #: Pairs of a time in seconds and the number of waveforms filtered by then. Reused results
        #: are not counted.
        self._totals = deque([(0.0, 0)])
        self._done = self._reused = 0
        self._last_activity = 0.0

    def add(self, now: Progress) -> Moment:
        """Add the run's present progress to the history, and return the new entry."""
        arriving, backlog, lag = now.inflow or (0.0, 0, 0.0)
        new = max(0, now.done - self._done) if now.files_reused <= self._reused else 0
        if now.done != self._done or backlog:
            self._last_activity = now.seconds
        self._done, self._reused = now.done, now.files_reused
        self._totals.append((now.seconds, self._totals[-1][1] + new))
        while self._totals[1][0] < now.seconds - _RATE_SECONDS:
            self._totals.popleft()
        (then, before), (_, after) = self._totals[0], self._totals[-1]
        filtered = (after - before) / (now.seconds - then) if now.seconds > then else 0.0
        self.moments.append(Moment(now.seconds, arriving, filtered, backlog, lag))
        while self.moments[0].seconds < now.seconds - HISTORY_SECONDS:
            self.moments.popleft()
        return self.moments[-1]

    @property
    def quiet_seconds(self) -> float:
        """The seconds for which the run has had nothing to do."""
        return self._totals[-1][0] - self._last_activity
