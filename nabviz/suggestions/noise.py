"""How much noise a filter lets through, measured on the samples before the pulses."""

import numpy as np

from nabviz.arrays import Floats, Integers
from nabviz.suggestions.pulse_shape import robust_sigma, running_sums

_READINGS = 10_000
#: The weights of the box averages that make up each filter, newest first.
TRAPEZOID, DOUBLE_TRAPEZOID = (1, -1), (1, -2, 1)


class NoiseMeter:
    """Measures the noise of filters of many lengths on one set of records."""

    def __init__(self, y: Floats, quiet: Integers) -> None:
        """`y` is pole-zero corrected, and `quiet` counts each record's samples before any pulse."""
        self._sums, self._quiet = running_sums(y), quiet
        self._length = y.shape[1]

    def sigma(self, weights: tuple[int, ...], rise: int, flat_top: int) -> float:
        """Return the standard deviation of a filter's output before the pulses.

        If few records have enough samples before their pulse, the whole records are used, and the
        pulses are rejected as outliers.
        """
        span = (len(weights) - 1) * (rise + flat_top) + rise
        quiet = self._quiet
        if np.mean(quiet >= span) < 0.25:
            quiet = np.full_like(quiet, self._length)
        rows = np.flatnonzero(quiet >= span)[:, None]
        places = np.linspace(0, 1, min(self._length, _READINGS // len(rows) + 2))
        ends = span + np.rint(places * (quiet[rows] - span)).astype(int)
        return robust_sigma(self._filtered(weights, rise, flat_top, rows, ends))

    def trigger_heights(self, rise: int, flat_top: int) -> Floats:
        """Return each record's highest trigger value, to within a few percent."""
        ends = np.arange(3 * rise + 2 * flat_top, self._length + 1, max(1, rise // 8))
        rows = np.arange(len(self._sums))[:, None]
        return np.asarray(self._filtered(DOUBLE_TRAPEZOID, rise, flat_top, rows, ends).max(axis=1))

    def _filtered(
        self, weights: tuple[int, ...], rise: int, flat_top: int, rows: Integers, ends: Integers
    ) -> Floats:
        places = rows * (self._length + 1) + ends
        total = np.zeros(places.shape)
        for k, weight in enumerate(weights):
            end = places - k * (rise + flat_top)
            total += weight * (self._sums.take(end) - self._sums.take(end - rise))
        return total / rise
