"""Fits of thousands of histograms at once, with the model and the likelihood of `fit_peak`.

Each histogram takes damped Newton steps (Levenberg–Marquardt) until its fit has converged.
"""

import math
from typing import NamedTuple

import numpy as np

from nabviz.analysis.peaks import line_shape as shape
from nabviz.analysis.peaks.line_shape import FWHM_PER_SIGMA
from nabviz.arrays import Floats

_MOST_STEPS = 200
#: A fit has converged when a full step would lower the deviance by less than this.
_TOLERANCE = 1e-3
#: The lower limits of the counts, the centre, σ, and the background's falling and rising ramps.
_LOWER_LIMITS = np.array([1e-3, -np.inf, 0.1, 0, 0])


class Lines(NamedTuple):
    """The fitted line of each histogram. The values are NaN where `fit_peak` would refuse."""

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
    active = np.flatnonzero(total >= shape.MIN_COUNTS)
    expected = np.zeros(counts.shape)
    expected[active] = _expected(best[active], bins)
    deviance = shape.deviance(counts, expected)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        gradient, curvature = _derivatives(counts[active], expected[active], best[active])
        inverse = np.linalg.inv(curvature)
        done = np.einsum("ri,rij,rj->r", gradient, inverse, gradient) < _TOLERANCE
        variance[active[done]] = inverse[done, 2, 2]
        active, gradient, curvature = active[~done], gradient[~done], curvature[~done]

        damped = curvature * (1 + damping[active, None, None] * np.eye(5))
        step = np.linalg.solve(damped, gradient[..., None])[..., 0]
        tried = np.maximum(best[active] + step, _LOWER_LIMITS)
        # A line that shrank to nothing in one step could not find its way back.
        tried[:, [0, 2]] = np.maximum(tried[:, [0, 2]], best[active][:, [0, 2]] / 3)
        tried_expected = _expected(tried, bins)
        tried_deviance = shape.deviance(counts[active], tried_expected)
        better = tried_deviance < deviance[active]
        damping[active] = np.maximum(damping[active] * np.where(better, 0.3, 10), 1e-3)
        moved = active[better]
        best[moved], expected[moved] = tried[better], tried_expected[better]
        deviance[moved] = tried_deviance[better]

    size, at, fwhm = best[:, 0], best[:, 1], FWHM_PER_SIGMA * best[:, 2]
    is_valid = (variance > 0) & (size >= shape.MIN_COUNTS - 0.5)
    is_valid &= shape.bare_deviance(counts) - deviance >= shape.MIN_EVIDENCE
    is_valid &= (
        (fwhm > 0.7) & (fwhm < shape.MAX_WIDTH * bins) & (abs(at - bins / 2) < bins / 2 - fwhm / 4)
    )
    found = at, fwhm, FWHM_PER_SIGMA * np.sqrt(abs(variance)), size
    return Lines(*(np.where(is_valid, values, np.nan) for values in found))


def _expected(parameters: Floats, bins: int) -> Floats:
    size, centre, sigma = parameters.T[:3, :, None]
    line = np.diff(shape.share_below(np.arange(bins + 1), centre, sigma))
    return np.asarray(size * line + parameters[:, 3:] @ shape.ramps(bins))


def _derivatives(counts: Floats, expected: Floats, parameters: Floats) -> tuple[Floats, Floats]:
    """Return the log-likelihood's gradient, and minus its Hessian from first derivatives."""
    rows, bins = counts.shape
    size, centre, sigma = parameters.T[:3, :, None]
    z = (np.arange(bins + 1) - centre) / sigma
    gaussian = np.exp(-0.5 * np.minimum(z * z, 200)) * (-size / sigma / math.sqrt(2 * math.pi))
    slopes = np.empty((rows, 5, bins))
    slopes[:, 0] = (expected - parameters[:, 3:] @ shape.ramps(bins)) / size
    slopes[:, 1], slopes[:, 2], slopes[:, 3:] = (
        np.diff(gaussian),
        np.diff(gaussian * z),
        shape.ramps(bins),
    )
    inverse = 1 / np.maximum(expected, 1e-30)
    gradient = (slopes @ (counts * inverse - 1)[..., None])[..., 0]
    curvature = (slopes * (counts * inverse**2)[:, None]) @ slopes.mT
    # A parameter stays at its limit while the gradient points beyond that limit.
    free = (parameters > _LOWER_LIMITS) | (gradient > 0)
    curvature *= free[:, :, None] & free[:, None, :]
    return gradient * free, curvature * (1 + 1e-9 * np.eye(5)) + np.eye(5) * (
        ~free[:, None] + 1e-20
    )
