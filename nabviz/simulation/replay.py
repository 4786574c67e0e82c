"""Repeating a pool of waveforms to make a long run, since simulating is slower than a DAQ."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.errors import SettingsError, one_of
from nabviz.formats import nab
from nabviz.simulation.electronics import digitize
from nabviz.simulation.events import COSMIC_KEV, OFFSETS, TRUTH
from nabviz.simulation.kinds import KINDS, simulation_of
from nabviz.simulation.runs import simulate
from nabviz.simulation.writing import CHUNK_ROWS, NAB

_MOST_WAVEFORMS, _MOST_BYTES = 20_000, 128 << 20
#: One in this many unpaired events becomes a pulser event, with this height in ADC.
_PULSER_EVERY, _PULSER_ADC = 20, 2000


class Replay:
    """Row k has the samples of row k % len(self), with an event id and a time of its own."""

    def __init__(
        self, kind: str, count: int, length: int, seed: int, rate: float, mixed: bool = False
    ) -> None:
        """If `mixed`, the records are of several event types, and not all singles."""
        most = min(_MOST_WAVEFORMS, max(1, _MOST_BYTES // (2 * length)))
        count = min(count, most - most % CHUNK_ROWS or most)
        kind = one_of("kind of simulation", kind, KINDS)
        self._headers, self._truth, _, detector = simulation_of(kind, count, length, seed)
        if detector is not NAB:
            raise SettingsError(
                f"The simulated DAQ is Nab's, and cannot record a {kind}; simulate one file instead"
            )
        self.samples = simulate(kind, count, length=length, seed=seed).samples
        if mixed:
            self._mix_event_types(kind, seed)
        # A lap is one pass through the pool. The events are spread over it so that they come at
        # `rate`, but each proton keeps its time of flight.
        ticks, events = self._headers["timestamp"], self._headers["eventid"]
        starts = np.minimum.reduceat(ticks, np.unique(events, return_index=True)[1])[events]
        self._events = int(events[-1]) + 1
        self._lap_ticks = count / rate * 1e9 / nab.SAMPLE_PERIOD
        span = (starts[-1] + 1.0) * (1 + 1 / self._events)
        self._ticks = starts * (self._lap_ticks / span) + (ticks - starts)

    def _mix_event_types(self, kind: str, seed: int) -> None:
        types, events = self._headers["event type"], self._headers["eventid"]
        if kind == "noise":
            types[:] = nab.TABLES.index("baselines")
        is_paired = np.bincount(events)[events] > 1
        types[is_paired] = nab.TABLES.index("coincidences")
        types[~is_paired & (self._truth["energy"] >= COSMIC_KEV)] = nab.TABLES.index("cosmics")
        rows = np.flatnonzero(~is_paired)[_PULSER_EVERY // 2 :: _PULSER_EVERY]
        types[rows] = nab.TABLES.index("pulsers")
        length, own, truth = self.samples.shape[1], self._truth[rows], np.zeros(len(rows), TRUTH)
        truth["height"], truth["time"], truth["decay"] = _PULSER_ADC, length / 2, own["decay"]
        truth["rise"] = own["drift" if kind == "decay" else "rise"]
        offsets = OFFSETS[self._headers["bc"][rows]]
        self.samples[rows] = digitize(truth, offsets, seed, len(self), length)

    def __len__(self) -> int:
        return len(self.samples)

    def headers(self, rows: range) -> NDArray[Any]:
        laps, places = np.divmod(np.arange(rows.start, rows.stop), len(self))
        headers: NDArray[Any] = self._headers[places]
        headers["eventid"] = headers["eventid"] + laps * self._events
        headers["timestamp"] = headers["req"] = self._ticks[places] + laps * self._lap_ticks
        return headers

    def truth(self, rows: range) -> NDArray[Any]:
        return self._truth[np.arange(rows.start, rows.stop) % len(self)]
