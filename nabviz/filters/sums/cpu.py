"""The running-sum engine on one CPU core. `fused.cu` does the same on a GPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.compiled import compiled, reduction
from nabviz.filters.flags import Flag
from nabviz.filters.pickoff import read_energy
from nabviz.filters.plan import CLIP_RUN, DAMAGED, LEVELS, PULSE, WAVEFORM, Features, Plan
from nabviz.filters.sums.lookups import fill_trapezoid, trigger_at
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
    padded = np.zeros(2 * length + 1)
    sums = padded[length:]
    shaped = np.empty(length)
    found = 0
    for i in range(count):
        out, raw, f = waveforms[i], samples[i], filters[max(choices[i], 0)]
        mean, noise, tilt, offset = _baseline(raw, f)
        zero = mean if math.isnan(f.pedestal) else f.pedestal
        _running_sums(raw, f, zero, offset, shaped, sums)
        if choices[i] == DAMAGED or not math.isfinite(sums[length]):
            out.t0 = out.energy = out.baseline = out.noise = math.nan
            out.pulse_count, out.flags = 0, _BAD_SAMPLES
            if traces.shape[1]:
                traces[:, i] = math.nan
            continue

        fill_trapezoid(padded, f, shaped)
        clip_first, clip_last = _clipped_span(raw, f, noise)
        kept, tallest, flags = find_pulses(
            padded, f, clip_first, clip_last, pulses[found : found + max_pulses]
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
                traces[0, i, n], traces[1, i, n] = shaped[n], trigger_at(padded, f, n)
    return found


@reduction
def _moments(window: NDArray[Any], pivot: float) -> tuple[float, float]:
    total = squares = 0.0
    for n in range(len(window)):
        total += window[n] - pivot
        squares += (window[n] - pivot) ** 2
    return total, squares


@compiled
def _baseline(raw: NDArray[Any], f: Any) -> tuple[float, float, float, float]:
    """The window's mean, standard deviation and tilt, and the mean of y there under a pedestal."""
    size, half = f.baseline_length, f.baseline_length // 2
    pivot = np.float64(raw[0])  # Sums about a nearby level keep their precision.
    early, early_squares = _moments(raw[:half], pivot)
    late, late_squares = _moments(raw[half:size], pivot)
    mean = (early + late) / size
    noise = math.sqrt(max((early_squares + late_squares) / size - mean * mean, 0.0))
    offset = 0.0
    if not math.isnan(f.pedestal):
        area = 0.0
        for n in range(size):
            area += (raw[n] - f.pedestal) * (size - 1 - n)
        offset = f.sign * (pivot + mean - f.pedestal + f.pole_zero * area / size)
    return pivot + mean, noise, late / (size - half) - early / half if half else 0.0, offset


@compiled
def _running_sums(
    raw: NDArray[Any], f: Any, zero: float, offset: float, x: Floats, sums: Floats
) -> None:
    """Y[n + 1] = Y[n] + x[n] + lift, where lift = c Σ x[:n] − offset. `x` is scratch."""
    c, sign = f.pole_zero, f.sign
    for n in range(len(raw)):
        x[n] = sign * (raw[n] - zero)
    total, lift, out = 0.0, -offset, sums[1:]
    # Two samples a turn halve the chain of additions that each must wait for.
    for pair in range(len(raw) // 2):
        first, both = x[2 * pair], x[2 * pair] + x[2 * pair + 1]
        out[2 * pair] = total + (first + lift)
        total += (both + c * first) + 2 * lift
        out[2 * pair + 1] = total
        lift += c * both
    if len(raw) % 2:
        out[-1] = total + x[-1] + lift


@compiled
def _clipped_span(raw: NDArray[Any], f: Any, noise: float) -> tuple[int, int]:
    """The first and last clipped samples. With none, the last is −1."""
    low = high = raw[0]
    for n in range(len(raw)):
        low, high = min(low, raw[n]), max(high, raw[n])
    extreme = high if f.sign > 0 else low
    clipped = f.sign * extreme >= f.saturation
    if not clipped and noise > 1:
        for k in range(0, len(raw), CLIP_RUN):  # Every run that is long enough has such a k.
            if raw[np.uint64(k)] == extreme:
                run = 0
                for value in raw[max(k - CLIP_RUN + 1, 0) : k + CLIP_RUN]:
                    run = run + 1 if value == extreme else 0
                    clipped |= run >= CLIP_RUN
    first, last, level = len(raw), -1, min(f.sign * extreme, f.saturation)
    for n in range(len(raw) * clipped):
        if f.sign * raw[n] >= level:
            first, last = min(first, n), n
    return first, last
