"""One line's spectrum for each cell of a resolution map, filled as batches of events arrive.

The line moves and widens from cell to cell, so each cell gets its own window. The windows are
chosen from a fixed number of the first events, so that they do not depend on the batch size.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.analysis.peaks.batched_fits import fit_lines
from nabviz.analysis.peaks.line_shape import guesses
from nabviz.arrays import Floats, Mask
from nabviz.compiled import compiled

_FIRST_EVENTS, _SEARCH_BINS = 1000, 1024
#: A window extends 6 σ to each side of its line, and has 72 bins.
_REACH, _BINS = 6, 72


class CellSpectra:
    def __init__(self, cells: int) -> None:
        self.events = 0
        self._waiting: list[NDArray[np.float32]] = []
        self._picked_by: list[NDArray[Any]] = []
        self._counts = np.zeros((cells, _BINS + 1), np.int32)
        self._low = self._step = np.empty(0)

    def add(self, energies: NDArray[np.float32], picked_by: NDArray[Any]) -> None:
        """Add `energies` over (event, cell). `picked_by` is the energy that selected each event."""
        if not len(self._low):
            self._picked_by.append(picked_by)
        self.events += len(energies)
        self._waiting.append(energies)
        if self.events >= _FIRST_EVENTS:
            self._fill()

    def fitted(self) -> dict[str, Floats]:
        """Fit each cell's line, and return the fits with the windows that were used."""
        self._fill()
        low, step = self._low, self._step
        line = fit_lines(self._counts[:, :-1].astype(np.float64), _BINS / 2, _BINS / (2 * _REACH))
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
            core = _core(np.concatenate(self._picked_by)[:_FIRST_EVENTS])
            self._low, self._step = _windows(first[:_FIRST_EVENTS][core])
        while self._waiting:
            _count(self._waiting.pop(), self._low, 1 / self._step, self._counts)


def _core(energies: NDArray[Any]) -> Mask:
    """Mark the events that belong to the line, and not to the background on its sides."""
    low, high = np.quantile(energies, (0.01, 0.99))
    margin = (high - low) / 8
    counts, edges = np.histogram(
        energies.astype(float), _SEARCH_BINS, (low - margin, high + margin)
    )
    centre, sigma = guesses(counts)[0]
    near = abs((energies - edges[0]) / (edges[1] - edges[0]) - centre) < 2.5 * sigma
    return np.asarray(near if near.sum() >= 8 else np.ones_like(near))


def _windows(energies: NDArray[np.float32]) -> tuple[Floats, Floats]:
    """Return each cell's lowest bin edge and bin width. Both are NaN for a cell with no data."""
    ordered = np.sort(energies.T).astype(float)  # NaN sorts last.
    # The densest half of the events stays on the line, even with other channels' lines beside it.
    half = len(energies) // 2
    lows, highs = ordered[:, : len(energies) - half], ordered[:, half:]
    densest = np.arange(len(ordered)), np.nan_to_num(highs - lows, nan=np.inf).argmin(axis=1)
    low, high = lows[densest], highs[densest]
    middle, sigma = (low + high) / 2, np.where(high > low, (high - low) / 1.349, np.nan)
    return middle - _REACH * sigma, 2 * _REACH * sigma / _BINS


@compiled
def _count(energies: NDArray[np.float32], low: Floats, scale: Floats, counts: NDArray[Any]) -> None:
    """Add the events to each cell's histogram. The last bin counts NaN and values out of range."""
    bins, places = counts.shape[1] - 1, np.empty(len(low), np.uint32)
    for event in energies:
        for cell in range(len(low)):  # This loop is separate so that it is vectorised.
            place = (event[cell] - low[cell]) * scale[cell]
            places[cell] = np.int32(place if (place >= 0) & (place < bins) else bins)
        for cell in range(len(low)):
            counts[cell, places[cell]] += 1
