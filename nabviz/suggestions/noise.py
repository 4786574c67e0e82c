"""How much noise a filter lets through, measured on the samples before the pulses."""

import math

import numpy as np

from nabviz.arrays import Floats, Integers
from nabviz.suggestions.pulse_shape import robust_sigma, running_sums

_READINGS = 10_000
#: The weights of the box averages that make up each filter, newest first.
TRAPEZOID, DOUBLE_TRAPEZOID = (1, -1), (1, -2, 1)


def filtered(
    sums: Floats, weights: tuple[int, ...], rise: int, gap: int, stride: int = 1
) -> Floats:
    """Return a filter's output from running sums, from where it lies wholly inside the record."""
    span, end = (len(weights) - 1) * gap + rise, sums.shape[1]
    total = np.zeros((len(sums), len(range(span, end, stride))))
    for k, weight in enumerate(weights):
        late = sums[:, span - k * gap : end - k * gap : stride]
        total += (
            weight / rise * (late - sums[:, span - k * gap - rise : end - k * gap - rise : stride])
        )
    return total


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
        quiet, is_whole = self._quiet, np.mean(self._quiet >= span) < 0.25
        if is_whole:
            quiet = np.full_like(quiet, self._length)
        rows = np.flatnonzero(quiet >= span)[:, None]
        places = np.linspace(0, 1, min(self._length, _READINGS // len(rows) + 2))
        ends = rows * (self._length + 1) + span + np.rint(places * (quiet[rows] - span)).astype(int)
        readings = np.zeros(ends.shape)
        for k, weight in enumerate(weights):
            end = ends - k * (rise + flat_top)
            readings += weight / rise * (self._sums.take(end) - self._sums.take(end - rise))
        sigma = robust_sigma(readings)
        if is_whole and len(rows) >= 20:
            # Pulses that fill most of a record are no outliers, but some places may still be quiet.
            by_place = 1.4826 * np.median(np.abs(readings - np.median(readings, axis=0)), axis=0)
            # Among very many places, the quietest is so only by chance.
            quietest = float(np.quantile(by_place, 0.1 if self._length > 10 * span else 0))
            sigma = min(sigma, quietest * (1 + 5 / math.sqrt(len(rows))) or sigma)
        return sigma
