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

Floats = NDArray[np.float64]

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
MIN_COUNTS = 10
#: Twice the log-likelihood that a peak must gain over bare background: about 4.5 σ.
MIN_EVIDENCE = 20
#: A wider line, as a share of its window, cannot be told from the background.
MAX_WIDTH = 0.8


def share_below(x: Any, centre: Any, sigma: Any, tail: float = 0, reach: float = 1) -> Floats:
    """The share of a line below x. A share `tail` loses an exponential amount, of mean reach × σ."""
    z = (x - centre) / sigma
    below: Floats = ndtr(z)
    return (
        below + tail * np.exp(z / reach + 0.5 / reach**2 + log_ndtr(-z - 1 / reach))
        if tail
        else below
    )


@cache
def ramps(bins: int) -> Floats:
    """A falling and a rising line, each of unit sum. Any mix is a background that stays positive."""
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


def locate(counts: NDArray[Any]) -> tuple[Floats, Floats]:
    """The centre and σ of the stretch that stands out most over those on both of its sides."""
    bins = counts.shape[-1]
    before, start, stop, after = _stretches(bins)
    # With the bins first, each look-up below copies whole rows.
    below = np.zeros((bins + 1, *counts.shape[:-1]), np.float32 if counts.ndim > 1 else float)
    np.cumsum(counts.T, axis=0, out=below[1:])

    def density(low: NDArray[Any], high: NDArray[Any]) -> Any:
        return (below[high] - below[low]).T / (high - low).astype("f4")

    inner, sides = density(start, stop), np.maximum(density(before, start), density(stop, after))
    weight = (1 / (stop - start) + 1 / np.minimum(start - before, after - stop)).astype(
        "f4"
    ) ** -0.5
    # Significance alone would take a cluster of lines for one, and height alone a chance spike.
    significance, height = (np.sqrt(inner) - np.sqrt(sides)) * weight, (inner - sides) * weight
    height[significance < 0.55 * significance.max(axis=-1, keepdims=True)] = -np.inf
    best, x = height.argmax(axis=-1)[..., None], np.arange(bins) + 0.5
    weights = (counts + 1e-9) * ((start[best] < x) & (x < stop[best]))
    weights /= weights.sum(axis=-1, keepdims=True)
    centre = weights @ x
    return centre, 1.2 * np.sqrt(
        weights @ x**2 - centre**2 + 1 / 12
    )  # The stretch cuts off its sides.


@cache
def _stretches(bins: int) -> NDArray[np.int64]:
    """Stretches of every size and place, with the outer ends of the side bands that they get."""
    found = []
    for width in np.unique(np.geomspace(1, 0.7 * bins, 20).astype(int)):
        margin = max(width // 5, 1)
        start = np.arange(margin, bins - width - margin + 1, max(width // 4, 1))
        found.append(start + width * np.arange(-1, 3)[:, None])
    return np.concatenate(found, axis=1).clip(0, bins)
