"""The running-sum engine on one CPU core. `fused.cu` does the same on a GPU.

With Y[n] the sum of the first n pole-zero corrected samples, a mean over any window is two
look-ups in Y, so a trapezoid is four and the trigger's double trapezoid six.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.compiled import compiled
from nabviz.filters.flags import Flag
from nabviz.filters.pickoff import read_energy
from nabviz.filters.plan import CLIP_RUN, DAMAGED, LEVELS, PULSE, WAVEFORM, Features, Plan
from nabviz.filters.sums.pulses import find_pulses

Floats = NDArray[np.float64]
_BAD_SAMPLES, _SATURATED = int(Flag.BAD_SAMPLES), int(Flag.SATURATED)
_TILTED_BASELINE = int(Flag.TILTED_BASELINE)


def analyse(
    plan: Plan, samples: NDArray[Any], choices: NDArray[np.int32], with_traces: bool
) -> tuple[Features, NDArray[Any]]:
    """Features and LEVELS of C-ordered `samples`. Row i uses `plan.filters[choices[i]]`."""
    count = len(samples)
    waveforms, levels = np.empty(count, WAVEFORM), np.empty(count, LEVELS)
    pulses = np.empty(count * plan.max_pulses, PULSE)
    traces = np.empty((2, count * with_traces, plan.length), np.float32)
    found = _analyse(
        samples, plan.filters, choices, plan.max_pulses, waveforms, pulses, levels, traces
    )
    return Features(waveforms, pulses[:found].copy(), traces if with_traces else None), levels


@compiled
def _analyse(
    samples: NDArray[Any],
    filters: NDArray[Any],
    choices: NDArray[np.int32],
    max_pulses: int,
    waveforms: NDArray[Any],
    pulses: NDArray[Any],
    levels: NDArray[Any],
    traces: NDArray[np.float32],
) -> int:
    count, length = samples.shape
    # Zeros before Y stand for the time before the record, so no look-up needs a bounds check.
    padded = np.zeros(2 * length + 1)
    sums = padded[length:]
    shaped, trigger = np.empty(length), np.empty(length)
    found = 0
    for i in range(count):
        out, raw, f = waveforms[i], samples[i], filters[max(choices[i], 0)]
        mean, noise, tilt, offset = _baseline(raw, f)
        zero = mean if math.isnan(f.pedestal) else f.pedestal
        _running_sums(raw, f, zero, offset, sums)
        if choices[i] == DAMAGED or not math.isfinite(sums[length]):
            out.t0 = out.energy = out.baseline = out.noise = math.nan
            out.pulse_count, out.flags = 0, _BAD_SAMPLES
            if traces.shape[1]:
                traces[:, i] = math.nan
            continue

        _trapezoid(padded, f.rise, f.flat_top, shaped)
        _double_trapezoid(padded, f.trigger_rise, f.trigger_flat_top, trigger)
        clip_first, clip_last = _clipped_span(raw, f, noise)
        kept, tallest, flags = find_pulses(
            sums, trigger, f, clip_first, clip_last, pulses[found : found + max_pulses]
        )
        found += kept
        out.energy, out.t0 = read_energy(shaped, f, tallest)
        out.baseline, out.noise, out.pulse_count = mean, noise, kept
        flags |= _SATURATED * (clip_last >= 0) | _TILTED_BASELINE * (abs(tilt) > f.threshold)
        out.flags = flags
        levels[i].zero, levels[i].offset, levels[i].tallest = zero, offset, tallest
        if traces.shape[1]:
            if f.doubled:
                for n in range(length - 1, f.rise + f.flat_top - 1, -1):
                    shaped[n] -= shaped[n - f.rise - f.flat_top]
            for n in range(length):
                traces[0, i, n], traces[1, i, n] = shaped[n], trigger[n]
    return found


@compiled
def _baseline(raw: NDArray[Any], f: Any) -> tuple[float, float, float, float]:
    """The window's mean, standard deviation and tilt, and the mean of y there under a pedestal."""
    size, half = f.baseline_length, f.baseline_length // 2
    pivot = np.float64(raw[0])  # Sums about a nearby level keep their precision.
    total = early = squares = area = 0.0
    for n in range(size):
        if n == half:
            early = total
        value = raw[n] - pivot
        area += total
        total += value
        squares += value * value
    mean = total / size
    tilt = (total - early) / (size - half) - early / half if half else 0.0
    offset = 0.0
    if not math.isnan(f.pedestal):
        shift = pivot - f.pedestal
        offset = f.sign * (mean + shift + f.pole_zero * (area / size + shift * (size - 1) / 2))
    return pivot + mean, math.sqrt(max(squares / size - mean * mean, 0.0)), tilt, offset


@compiled
def _running_sums(raw: NDArray[Any], f: Any, zero: float, offset: float, sums: Floats) -> None:
    """Y[n + 1] = Y[n] + y[n], with y[n] = x[n] + c Σ x[:n] − offset."""
    c, sign = f.pole_zero, f.sign
    total, lift = 0.0, -offset
    out = sums[1:]
    # Two samples a turn halve the chain of additions that each must wait for.
    for pair in range(len(raw) // 2):
        first, second = sign * (raw[2 * pair] - zero), sign * (raw[2 * pair + 1] - zero)
        both = first + second
        out[2 * pair] = total + (first + lift)
        total += (both + c * first) + (lift + lift)
        out[2 * pair + 1] = total
        lift += c * both
    if len(raw) % 2:
        out[-1] = total + sign * (raw[-1] - zero) + lift


@compiled
def _delayed(padded: Floats, delay: int) -> Floats:
    """Y[n + 1 − delay] for each sample n. Loops over such slices compile to vector code."""
    return padded[len(padded) // 2 + 1 - delay :]


@compiled
def _trapezoid(padded: Floats, rise: int, flat_top: int, out: Floats) -> None:
    gap, scale = rise + flat_top, 1 / rise
    a, b = _delayed(padded, 0), _delayed(padded, rise)
    c, d = _delayed(padded, gap), _delayed(padded, gap + rise)
    for n in range(len(out)):
        out[n] = ((a[n] - b[n]) - (c[n] - d[n])) * scale


@compiled
def _double_trapezoid(padded: Floats, rise: int, flat_top: int, out: Floats) -> None:
    gap, scale = rise + flat_top, 1 / rise
    a, b = _delayed(padded, 0), _delayed(padded, rise)
    c, d = _delayed(padded, gap), _delayed(padded, gap + rise)
    e, f = _delayed(padded, 2 * gap), _delayed(padded, 2 * gap + rise)
    for n in range(len(out)):
        out[n] = ((a[n] - b[n]) - 2 * (c[n] - d[n]) + (e[n] - f[n])) * scale


@compiled
def _clipped_span(raw: NDArray[Any], f: Any, noise: float) -> tuple[int, int]:
    """The first and last clipped samples. With none, the last is −1."""
    low = high = raw[0]
    for n in range(len(raw)):
        low, high = min(low, raw[n]), max(high, raw[n])
    extreme = high if f.sign > 0 else low
    peak = f.sign * extreme
    if peak < f.saturation:
        at_peak = 0
        for n in range(len(raw)):
            at_peak += raw[n] == extreme
        if at_peak < CLIP_RUN or noise <= 1:
            return len(raw), -1
    level = min(peak, f.saturation)
    first, last, run, longest = len(raw), -1, 0, 0
    for n in range(len(raw)):
        run = run + 1 if f.sign * raw[n] >= level else 0
        if run:
            first, last, longest = min(first, n), n, max(longest, run)
    return (first, last) if peak >= f.saturation or longest >= CLIP_RUN else (len(raw), -1)
