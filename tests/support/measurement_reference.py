"""The definitions of docs/measurements.md in plain float64. Shares no nabviz code."""

import math
from types import SimpleNamespace

import numpy as np

from tests.support import reference


def pulse_of(w, s):
    """What every measurement starts from. `time` is NaN if the record has no pulse."""
    x, y = reference.corrected(w, s)
    trigger = reference.double_trapezoid(y, s.trigger_rise, s.trigger_flat_top)
    pulses = reference.pulse_times(trigger, y, s)
    pulse = SimpleNamespace(w=w, s=s, x=x, y=y, time=math.nan, energy=math.nan)
    if pulses:
        times, k = [each[0] for each in pulses], int(np.argmax([each[1] for each in pulses]))
        pulse.time, pulse.energy = times[k], reference.pulse_energies(y, times, s)[k]
        before = times[k] + 1e-3 - s.flat_top / 2 - np.arange(len(y))
        early = (before >= 0) & (before < s.rise)
        if k:
            early &= np.arange(len(y)) > times[k - 1] + 1e-3 + s.flat_top / 2
        pulse.base = y[early].mean() if early.any() else math.nan
    return pulse


def height(p):
    return math.nan if math.isnan(p.time) else p.x.max()


def charge(p, start, length, at=None):
    opens, n = (p.time if at is None else at) + start, np.arange(len(p.x))
    if not (opens >= 0 and opens + length <= len(n)):
        return math.nan
    return (np.minimum(n + 1, opens + length) - np.maximum(n, opens)).clip(min=0) @ p.x


def crossing(p, fraction, of="step"):
    size = p.energy if of == "step" else height(p)
    if not size > 0:
        return math.nan
    trace, middle = p.y - p.base if of == "step" else p.x, min(int(p.time + 1e-3), len(p.x) - 1)
    is_over = trace >= fraction * size
    if of == "height" and not is_over[middle]:
        middle = min(middle, trace.argmax())
    if is_over[middle]:
        places = np.flatnonzero(~is_over[:middle])[-1:]
    else:
        places = middle - 1 + np.flatnonzero(is_over[middle:])[:1]
    if not len(places):
        return math.nan
    n = places[0]
    return n + (fraction * size - trace[n]) / (trace[n + 1] - trace[n])


def rise_time(p, low=0.1, high=0.9, of="step"):
    return crossing(p, high, of) - crossing(p, low, of)


def current(p, smoothing):
    slopes = np.diff(p.y)
    for _ in range(3):
        slopes = np.convolve(slopes, np.ones(smoothing) / smoothing, "valid")
    first = p.time + 1e-3 - (3 * smoothing - 2) // 2
    if not 0 <= first < len(slopes):
        return math.nan
    reach = max(p.s.flat_top // 2, p.s.trigger_rise + p.s.trigger_flat_top)
    return slopes[max(int(first) - reach, 0) : int(first) + reach + 1].max()


def trapezoid(p, rise, flat_top):
    other = p.s.replace(rise=rise, flat_top=flat_top, filter="trapezoid", kernel=None)
    fits = p.time + rise + flat_top / 2 + 1e-3 < len(p.w)
    return reference.analyse(p.w, other)["energy"] if fits else math.nan


def window(p, trace, start, length):
    begin = p.time + start + 0.501
    if not 0 <= begin < len(trace) - length + 1:
        return np.full(length, math.nan)
    return trace[int(begin) : int(begin) + length]
