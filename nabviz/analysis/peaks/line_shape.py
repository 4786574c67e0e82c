"""The model of a line in a histogram, a first guess at it, and when to believe a fit.

Positions are in bins, and a histogram's counts lie along its last axis. `fits` fits this model to
one histogram, and `batched_fits` to thousands together.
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
#: Twice the log-likelihood that a peak must gain over bare background: about 4.5 σ.
MIN_EVIDENCE = 20
#: A wider line, as a share of its window, cannot be told from the background.
MAX_WIDTH = 0.8


def share_below(x: Any, centre: Any, sigma: Any, tail: float = 0, reach: float = 1) -> Floats:
    """The share of a line below x. Its share `tail` is pulled down, by reach × σ on average."""
    z = (x - centre) / sigma
    below: Floats = ndtr(z)
    if tail:
        below = below + tail * np.exp(z / reach + 0.5 / reach**2 + log_ndtr(-z - 1 / reach))
    return below


@cache
def ramps(bins: int) -> Floats:
    """A falling and a rising line, each of unit sum. Any mix of them stays positive."""
    rising = (2 * np.arange(bins) + 1) / bins**2
    return np.array([rising[::-1], rising])


def deviance(counts: Floats, expected: Floats) -> Floats:
    """Twice the Poisson log-likelihood that `expected` loses against a perfect fit."""
    ratio = counts / np.maximum(expected, 1e-290)
    return np.asarray(2 * (expected - counts + xlogy(counts, ratio)).sum(axis=-1))


def bare_deviance(counts: Floats) -> Floats:
    """That of the best background with no line on it."""
    falling, rising = ramps(counts.shape[-1])
    slope, share = rising - falling, np.full((*counts.shape[:-1], 1), 0.5)
    for _ in range(6):  # Newton's method, on the rising ramp's share.
        pull = slope / (falling + share * slope)
        first, second = ((counts * pull**k).sum(axis=-1, keepdims=True) for k in (1, 2))
        share = (share + first / np.maximum(second, 1e-30)).clip(share / 8, (share + 7) / 8)
    return deviance(counts, counts.sum(axis=-1, keepdims=True) * (falling + share * slope))


def guesses(counts: NDArray[Any]) -> list[tuple[float, float]]:
    """A centre and σ for the stretch that stands out most surely, and one for the tallest.

    The first may be a cluster of lines, and the second a chance spike.
    """
    before, start, stop, after = _stretches(len(counts))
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
        found.append((centre, 1.2 * spread))  # The stretch cuts off the line's sides.
    return found


@cache
def _stretches(bins: int) -> Integers:
    """ByteRanges of every size and place, with the outer ends of the side bands that they get."""
    found = []
    for width in np.unique(np.geomspace(1, 0.7 * bins, 20).astype(int)):
        margin = max(width // 5, 1)
        start = np.arange(margin, bins - width - margin + 1, max(width // 4, 1))
        found.append(start + width * np.arange(-1, 3)[:, None])
    return np.concatenate(found, axis=1).clip(0, bins)
