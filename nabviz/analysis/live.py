"""What a monitor shows of a folder that is followed: rates by channel, and the flow over time."""

from collections import deque
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from nabviz.analysis.channels import channels_of
from nabviz.formats.nab import UNPLUGGED
from nabviz.pipeline import Progress

HISTORY_SECONDS = 120.0
#: As long as the span over which the input rate is taken, so that the two can be compared.
_RATE_SECONDS = 3.0


def channel_rates(recent: xr.Dataset) -> xr.Dataset:
    """Each channel's `pixel`, `count` and `rate` in Hz, from `Run.recent`.

    The attribute `seconds` is the time that they span: by the DAQ's clock if `by_clock`, which
    stays true while a backlog is worked off, and otherwise the time in which they were filtered.
    """
    owner, channels = pd.factorize(channels_of(recent), sort=True)
    count, pixel = np.bincount(owner, minlength=len(channels)), np.full(len(channels), UNPLUGGED)
    if "pixel" in recent:
        pixel[owner] = recent["pixel"].values
    clocked = 0.0
    if "timestamp" in recent and len(owner):
        # The range serves for boards that write side by side, and one channel's forward steps
        # for a clock that restarts with each file.
        times = recent["timestamp"].values
        steps = np.diff(times[owner == count.argmax()])
        clocked = max(float(np.ptp(times)), float(steps[steps > 0].sum())) / 1e9
    seconds = clocked or recent.attrs["seconds"] or np.nan
    return xr.Dataset(
        {
            "pixel": ("channel", pixel),
            "count": ("channel", count, {"units": "1"}),
            "rate": ("channel", count / seconds, {"units": "Hz"}),
        },
        {"channel": channels},
        {"seconds": seconds, "by_clock": int(clocked > 0)},
    )


def of_channel(result: xr.Dataset, channel: int | None) -> xr.Dataset:
    """The waveforms of one channel, or all. Pulses are left as they are."""
    return result if channel is None else result.isel(waveform=channels_of(result) == channel)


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
