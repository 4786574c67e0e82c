"""Narrow lines in a power spectrum."""

import math

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter
from scipy.special import fdtri, gammaincinv

from nabviz.arrays import Floats

#: The floor under a bin is the median of this many, which is as sure as a mean of about 10.
_FLOOR_BINS, _FLOOR_WORTH = 41, 10
#: The chance that noise alone makes a line of any one bin.
_CHANCE = 1e-9
#: However many segments are averaged, less than this over the floor is a ripple.
_LEAST_RATIO = 2
#: A Hann window keeps 99.9% of a sine's power within this many bins of its peak.
_REACH = 2


def pickup_lines(power: Floats, averaged: float) -> list[tuple[float, float]]:
    """Each line's place in bins, and the amplitude of its sine.

    power: the mean square in each bin from zero to the Nyquist frequency, by a Hann window.
    averaged: the number of segments, which sets how far noise alone strays from the floor.
    """
    last = len(power) - 1
    if not power.sum() > 0:
        return []
    # Bin 0 is empty for want of a mean. Next to it, "nearest" follows 1/f noise up its slope.
    floor = median_filter(power[1:], _FLOOR_BINS, mode="reflect")
    low = slice(min(_FLOOR_BINS, last) // 2)
    slope = median_filter(power[1 : _FLOOR_BINS + 1], _FLOOR_BINS, mode="nearest")
    floor[low] = np.maximum(floor[low], slope[low])
    floor = np.append(np.inf, floor) * averaged / gammaincinv(averaged, 0.5)
    floor = np.maximum(floor, 1e-12 * power.sum())  # Below this is float32's rounding.
    ratio = max(_LEAST_RATIO, fdtri(2 * averaged, 2 * _FLOOR_WORTH * averaged, 1 - _CHANCE))
    is_line = (power > ratio * floor) & (power == maximum_filter1d(power, 2 * _REACH + 3))
    is_line[: _REACH + 1] = False

    lines = []
    for peak in np.flatnonzero(is_line).tolist():
        bins = np.arange(peak - _REACH, min(peak + _REACH, last) + 1)
        excess = np.maximum(power[bins] - floor[peak], 0)
        if peak == last:  # Interleaved converters alternate by ±A, whose mean square is A².
            lines.append((float(last), math.sqrt(excess.sum())))
        else:
            lines.append((float(np.average(bins, weights=excess)), math.sqrt(2 * excess.sum())))
    return lines
