"""The flow of a followed folder over time, as a monitor shows it."""

from collections import deque
from typing import NamedTuple

from nabviz.runs import Progress

HISTORY_SECONDS = 120.0
#: As long as the span over which the input rate is taken, so that the two can be compared.
_RATE_SECONDS = 3.0


class Moment(NamedTuple):
    seconds: float
    #: Waveforms a second.
    arriving: float
    filtered: float
    backlog: int
    lag: float


class Flow:
    """The last `HISTORY_SECONDS` of a followed folder."""

    def __init__(self) -> None:
        self.moments: deque[Moment] = deque()
        #: The time, and the waveforms filtered by then. Reused results are not among them.
        self._tallies = deque([(0.0, 0)])
        self._done = self._reused = 0
        self._last_news = 0.0

    def add(self, now: Progress) -> Moment:
        arriving, backlog, lag = now.inflow or (0.0, 0, 0.0)
        new = max(0, now.done - self._done) * (now.files_reused <= self._reused)
        if now.done != self._done or backlog:
            self._last_news = now.seconds
        self._done, self._reused = now.done, now.files_reused
        self._tallies.append((now.seconds, self._tallies[-1][1] + new))
        while self._tallies[1][0] < now.seconds - _RATE_SECONDS:
            self._tallies.popleft()
        (then, before), (_, after) = self._tallies[0], self._tallies[-1]
        filtered = (after - before) / (now.seconds - then) if now.seconds > then else 0.0
        self.moments.append(Moment(now.seconds, arriving, filtered, backlog, lag))
        while self.moments[0].seconds < now.seconds - HISTORY_SECONDS:
            self.moments.popleft()
        return self.moments[-1]

    @property
    def quiet_seconds(self) -> float:
        """For how long there has been nothing to do."""
        return self._tallies[-1][0] - self._last_news
