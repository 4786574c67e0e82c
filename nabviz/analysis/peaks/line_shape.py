"""The model of a line in a histogram, first guesses for it, and the limits of a valid fit.

Positions are in bins, and a histogram's counts lie along its last axis. `fits` fits this model to
one histogram, and `batched_fits` fits it to thousands together.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtr, xlogy

from nabviz.arrays import Floats, Integers

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
MIN_COUNTS = 10
#: A peak must lower the deviance of the background alone by this much, which is about 4.5 σ.
MIN_EVIDENCE = 20
#: A line that is wider than this fraction of its window cannot be told from the background.
MAX_WIDTH = 0.8


def share_below(x: Any, centre: Any, sigma: Any, tail: float = 0, length: float = 1) -> Floats:
    """Return the fraction of a line that lies below `x`.

    The fraction `tail` of its counts is moved down by an exponential whose mean is `length` × σ.
    """
    z = (x - centre) / sigma
    below: Floats = ndtr(z)
    if tail:
        below = below + tail * np.exp(z / length + 0.5 / length**2 + log_ndtr(-z - 1 / length))
    return below


@cache
def ramps(bins: int) -> Floats:
    """Return a falling and a rising ramp, each with a sum of 1. Any mix of them is positive."""
    rising = (2 * np.arange(bins) + 1) / bins**2
    return np.array([rising[::-1], rising])


def deviance(counts: Floats, expected: Floats) -> Floats:
    """Return twice the Poisson log-likelihood that `expected` loses against a perfect fit."""
    ratio = counts / np.maximum(expected, 1e-290)
    return np.asarray(2 * (expected - counts + xlogy(counts, ratio)).sum(axis=-1))


def bare_deviance(counts: Floats) -> Floats:
    """Return the deviance of the best fit of a background with no line."""
    falling, rising = ramps(counts.shape[-1])
    slope, share = rising - falling, np.full((*counts.shape[:-1], 1), 0.5)
    for _ in range(6):  # Newton's method, on the rising ramp's share.
        pull = slope / (falling + share * slope)
        first, second = ((counts * pull**k).sum(axis=-1, keepdims=True) for k in (1, 2))
        share = (share + first / np.maximum(second, 1e-30)).clip(share / 8, (share + 7) / 8)
    return deviance(counts, counts.sum(axis=-1, keepdims=True) * (falling + share * slope))


def guesses(counts: NDArray[Any]) -> list[tuple[float, float]]:
    """Guess a centre and σ twice: from the most significant interval, and from the tallest.

    The first guess may be a cluster of lines, and the second may be an accidental spike.
    """
    before, start, stop, after = _search_intervals(len(counts))
    below = np.concatenate([[0], np.cumsum(counts)])
    left, inner, right = (
        (below[high] - below[low]) / (high - low)
        for low, high in ((before, start), (start, stop), (stop, after))
    )
    sides = np.maximum(left, right)
    weight = (1 / (stop - start) + 1 / np.minimum(start - before, after - stop)) ** -0.5
    significance = (np.sqrt(inner) - np.sqrt(sides)) * weight
    height = np.where(significance < significance.max() / 3, -np.inf, (inner - sides) * weight)
    found = []
    for best in significance.argmax(), height.argmax():
        x = np.arange(start[best], stop[best]) + 0.5
        weights = counts[start[best] : stop[best]] + 1e-9
        centre = float(np.average(x, weights=weights))
        spread = math.sqrt(np.average((x - centre) ** 2, weights=weights) + 1 / 12)
        found.append((centre, 1.2 * spread))  # The interval cuts off the line's sides.
    return found


@cache
def _search_intervals(bins: int) -> Integers:
    """List intervals of many widths and positions, each with a side band on both sides.

    The four rows are the start of the left band, the interval's start and stop, and the stop of the
    right band.
    """
    found = []
    for width in np.unique(np.geomspace(1, 0.7 * bins, 20).astype(int)):
        margin = max(width // 5, 1)
        start = np.arange(margin, bins - width - margin + 1, max(width // 4, 1))
        found.append(start + width * np.arange(-1, 3)[:, None])
    return np.concatenate(found, axis=1).clip(0, bins)
