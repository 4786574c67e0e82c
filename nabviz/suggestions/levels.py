"""Measuring the levels of the raw samples: the pedestal, the baseline's tilt, and clipping."""

import math

import numpy as np

from nabviz.arrays import Floats, Integers, Mask
from nabviz.suggestions.pulse_shape import between_pulses, robust_sigma

_LEAST_RECORDS = 10
_TILT_SIGMAS = 6


def zeros_before_pulses(x: Floats, pole_zero: float) -> Floats:
    """Return the level that each row of `x` decays to. The rows hold no pulse, but may be tails."""
    half = x.shape[1] // 2
    early, late = x[:, :half].mean(axis=1), x[:, half : 2 * half].mean(axis=1)
    kept = (1 - pole_zero) ** half
    return np.asarray((late - kept * early) / (1 - kept))


def zeros_between_pulses(x: Floats, is_calm: Mask, pole_zero: float) -> Floats:
    """Return the level that each record's tails decay to. It is NaN for a record with none."""
    values, area, time = between_pulses(x, is_calm)
    slope = ((values + pole_zero * area) * time).sum(axis=1)
    squares = (time * time).sum(axis=1)
    return np.asarray(slope / np.where(squares > 0, squares, np.nan) / pole_zero)


def useful_pedestal(zeros: Floats, baselines: Floats, are_precise: bool) -> float | None:
    """Return the pedestal, if it is a better zero for the records than their own baselines are.

    That is so if some records lie on tails and the level at rest does not wander. Unless the
    `zeros` are precise, the pedestal is taken from the baselines of the records that are at rest.
    """
    is_known = np.isfinite(zeros)
    zeros, baselines = zeros[is_known], baselines[is_known]
    if len(zeros) < (1 if are_precise else _LEAST_RECORDS):
        return None
    pedestal, at_rest = float(np.median(zeros)), _mode(baselines)
    if abs(at_rest - pedestal) < robust_sigma(zeros):
        pedestal = at_rest
    fixed, own = np.abs(zeros - pedestal), np.abs(zeros - baselines)
    usual = np.maximum(fixed, own) <= np.quantile(np.maximum(fixed, own), 0.995, method="lower")
    helps_some = np.mean(fixed[usual] ** 2) < 0.7 * np.mean(own[usual] ** 2)
    harms_most = np.median(fixed) > 1.15 * np.median(own)
    has_tails = np.mean(baselines - pedestal > 5 * _spread_below(baselines, pedestal)) > 0.02
    return pedestal if has_tails and helps_some and not harms_most else None


def _spread_below(values: Floats, middle: float) -> float:
    """Return the standard deviation of `values`, from those under `middle`, where no tail lies."""
    below = middle - values[values <= middle]
    return 1.4826 * float(np.median(below)) if len(below) else 0.0


def _mode(values: Floats) -> float:
    """Return the most common value, by taking the densest half of the values twice."""
    ordered = np.sort(values)
    for _ in range(2):
        half = len(ordered) // 2
        start = int((ordered[half:] - ordered[: len(ordered) - half]).argmin())
        ordered = ordered[start : start + half + 1]
    return float(np.median(ordered))


def largest_tilt(window: Floats, noisier: Mask) -> float:
    """Return the tilt that only a tail or a pulse gives. `window` is y in the baseline window."""
    early, late = np.split(window, [window.shape[1] // 2], axis=1)
    tilts = late.mean(axis=1) - early.mean(axis=1)
    limit = _TILT_SIGMAS * math.hypot(robust_sigma(tilts[noisier]), float(np.median(tilts)))
    # A glitch tilts the means but not the medians, and it must pass.
    over = np.abs(tilts) > limit
    medians = np.median(late[over], axis=1) - np.median(early[over], axis=1)
    glitches = np.abs(tilts[over][np.abs(medians) < np.abs(tilts[over]) / 3])
    return max(limit, 1.2 * glitches.max()) if len(glitches) > 0.005 * len(window) + 1 else limit


def clipping_level(x: Floats, noise: float, grain: float) -> float | None:
    """Return the highest value of `x`, if so many samples have it that it must be the limit."""
    peaks = x.max(axis=1)
    tallest: Integers = np.argsort(-peaks)[:200]
    high = x[tallest][x[tallest] >= np.median(x[tallest[0], :3])]
    _, counts = np.unique(high, return_counts=True)
    # Without noise, the top of a pulse may be flat without any clipping.
    is_limit = len(counts) > 4 and counts[-1] >= 4 and counts[-1] > counts[-4:-1].sum()
    return float(peaks.max()) if is_limit and noise > 0.7 * grain else None
