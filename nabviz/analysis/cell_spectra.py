"""A spectrum of one line for each cell of a resolution map, filled as batches of events arrive.

The line moves and widens from cell to cell, so each gets its own window. The windows are set by a
fixed number of first events, which keeps the outcome free of the batch size.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.analysis.batched_fits import fit_lines
from nabviz.analysis.line_shape import Floats, locate
from nabviz.compiled import compiled

_FIRST_EVENTS, _SEARCH_BINS = 1000, 256
#: A window reaches this many σ to either side of its line.
_REACH, _BINS = 6, 72


class CellSpectra:
    def __init__(self, cells: int) -> None:
        self.events = 0
        self._waiting: list[NDArray[np.float32]] = [np.empty((0, cells), np.float32)]
        self._counts = np.zeros((cells, _BINS + 1), np.int32)
        self._low = self._step = np.empty(0)

    def add(self, energies: NDArray[np.float32]) -> None:
        """`energies` is (event, cell)."""
        self.events += len(energies)
        self._waiting.append(energies)
        if self.events >= _FIRST_EVENTS:
            self._fill()

    def fitted(self) -> dict[str, Floats]:
        """Each cell's line, and the window that it was fitted in."""
        self._fill()
        low, step = self._low, self._step
        line = fit_lines(self._counts[:, :-1] * 1.0, _BINS / 2, _BINS / (2 * _REACH))
        return {
            "fwhm": line.fwhm * step,
            "fwhm_error": line.fwhm_error * step,
            "centre": low + line.centre * step,
            "counts": line.counts,
            "low": low,
            "high": low + _BINS * step,
        }

    def _fill(self) -> None:
        if not len(self._low):
            first = np.concatenate([part[:_FIRST_EVENTS] for part in self._waiting])
            self._low, self._step = _windows(first[:_FIRST_EVENTS])
        while self._waiting:
            _count(self._waiting.pop(), self._low, 1 / self._step, self._counts)


def _windows(energies: NDArray[np.float32]) -> tuple[Floats, Floats]:
    """Each cell's lowest edge and bin width; NaN for one with nothing to bin."""
    ordered = np.sort(energies.T)  # NaN sorts last.
    last = np.isfinite(ordered).sum(axis=1) - 1
    low, high = (
        ordered[np.arange(len(last)), k].astype(float) for k in (last // 50, last - last // 50)
    )
    margin = np.where(high > low, (high - low) / 8, np.nan)
    low, step = low - margin, 10 * margin / _SEARCH_BINS
    counts = np.zeros((len(low), _SEARCH_BINS + 1), np.int32)
    _count(energies, low, 1 / step, counts)
    centre, sigma = locate(counts[:, :-1])
    return low + (centre - _REACH * sigma) * step, 2 * _REACH * sigma * step / _BINS


@compiled
def _count(energies: NDArray[np.float32], low: Floats, scale: Floats, counts: NDArray[Any]) -> None:
    """The last bin takes whatever is outside, or NaN."""
    bins, places = counts.shape[1] - 1, np.empty(len(low), np.uint32)
    for event in energies:
        for cell in range(len(low)):  # Apart from the counting, this is vector code.
            place = (event[cell] - low[cell]) * scale[cell]
            places[cell] = np.int32(place if (place >= 0) & (place < bins) else bins)
        for cell in range(len(low)):
            counts[cell, places[cell]] += 1
