"""Thousands of lines fitted together: the model and likelihood of `fit_peak`, on whole arrays.

Each histogram takes damped Newton steps (Levenberg and Marquardt) until it has converged.
"""

import math
from typing import NamedTuple

import numpy as np

from nabviz.analysis.peaks import line_shape as shape
from nabviz.analysis.peaks.line_shape import FWHM_PER_SIGMA
from nabviz.arrays import Floats

_MOST_STEPS = 200
#: Converged: a full step would lower the deviance by less than this.
_CLOSE = 1e-3
#: For size, centre, σ, and the background's falling and rising ramps.
_LEAST = np.array([1e-3, -np.inf, 0.1, 0, 0])


class Lines(NamedTuple):
    """NaN wherever `fit_peak` would refuse."""

    centre: Floats
    fwhm: Floats
    fwhm_error: Floats
    counts: Floats


def fit_lines(counts: Floats, centre: float, sigma: float) -> Lines:
    """Fit each row of `counts`, starting from one guess. All positions are in bins."""
    rows, bins = counts.shape
    total = counts.sum(axis=1)
    size = counts[:, np.abs(np.arange(bins) + 0.5 - centre) < 2 * sigma].sum(axis=1)
    rest = np.maximum(total - size, 0.02 * total) / 2
    size = np.maximum(size - 8 * rest * sigma / bins, size / 10 + 1)
    best = np.column_stack(np.broadcast_arrays(size, centre, sigma, rest, rest))
    variance, damping = np.full(rows, np.nan), np.full(rows, 1e-2)
    busy = np.flatnonzero(total >= shape.MIN_COUNTS)
    expected = np.zeros(counts.shape)
    expected[busy] = _expected(best[busy], bins)
    deviance = shape.deviance(counts, expected)
    for _ in range(_MOST_STEPS):
        if not len(busy):
            break
        downhill, curvature = _derivatives(counts[busy], expected[busy], best[busy])
        inverse = np.linalg.inv(curvature)
        done = np.einsum("ri,rij,rj->r", downhill, inverse, downhill) < _CLOSE
        variance[busy[done]] = inverse[done, 2, 2]
        busy, downhill, curvature = busy[~done], downhill[~done], curvature[~done]

        damped = curvature * (1 + damping[busy, None, None] * np.eye(5))
        step = np.linalg.solve(damped, downhill[..., None])[..., 0]
        tried = np.maximum(best[busy] + step, _LEAST)
        # A line that shrank to nothing in one step could not find its way back.
        tried[:, [0, 2]] = np.maximum(tried[:, [0, 2]], best[busy][:, [0, 2]] / 3)
        their_expected = _expected(tried, bins)
        their_deviance = shape.deviance(counts[busy], their_expected)
        better = their_deviance < deviance[busy]
        damping[busy] = np.maximum(damping[busy] * np.where(better, 0.3, 10), 1e-3)
        moved = busy[better]
        best[moved], expected[moved] = tried[better], their_expected[better]
        deviance[moved] = their_deviance[better]

    size, at, fwhm = best[:, 0], best[:, 1], FWHM_PER_SIGMA * best[:, 2]
    sound = (variance > 0) & (size >= shape.MIN_COUNTS - 0.5)
    sound &= shape.bare_deviance(counts) - deviance >= shape.MIN_EVIDENCE
    sound &= (
        (fwhm > 0.7) & (fwhm < shape.MAX_WIDTH * bins) & (abs(at - bins / 2) < bins / 2 - fwhm / 4)
    )
    found = at, fwhm, FWHM_PER_SIGMA * np.sqrt(abs(variance)), size
    return Lines(*(np.where(sound, values, np.nan) for values in found))


def _expected(parameters: Floats, bins: int) -> Floats:
    size, centre, sigma = parameters.T[:3, :, None]
    line = np.diff(shape.share_below(np.arange(bins + 1), centre, sigma))
    return np.asarray(size * line + parameters[:, 3:] @ shape.ramps(bins))


def _derivatives(counts: Floats, expected: Floats, parameters: Floats) -> tuple[Floats, Floats]:
    """The log-likelihood's gradient, and minus its Hessian as first derivatives estimate it."""
    rows, bins = counts.shape
    size, centre, sigma = parameters.T[:3, :, None]
    z = (np.arange(bins + 1) - centre) / sigma
    bell = np.exp(-0.5 * np.minimum(z * z, 200)) * (-size / sigma / math.sqrt(2 * math.pi))
    slopes = np.empty((rows, 5, bins))
    slopes[:, 0] = (expected - parameters[:, 3:] @ shape.ramps(bins)) / size
    slopes[:, 1], slopes[:, 2], slopes[:, 3:] = np.diff(bell), np.diff(bell * z), shape.ramps(bins)
    inverse = 1 / np.maximum(expected, 1e-30)
    downhill = (slopes @ (counts * inverse - 1)[..., None])[..., 0]
    curvature = (slopes * (counts * inverse**2)[:, None]) @ slopes.mT
    # A parameter that presses against its limit stays there.
    free = (parameters > _LEAST) | (downhill > 0)
    curvature *= free[:, :, None] & free[:, None, :]
    return downhill * free, curvature * (1 + 1e-9 * np.eye(5)) + np.eye(5) * (
        ~free[:, None] + 1e-20
    )
