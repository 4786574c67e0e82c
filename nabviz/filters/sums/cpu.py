"""The running-sum engine on one CPU core. `fused.cu` does the same on a GPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.compiled import compiled, reduction
from nabviz.filters.flags import Flag
from nabviz.filters.pickoff import read_energy
from nabviz.filters.plan import (
    CLIP_JUMP,
    CLIP_RUN,
    DAMAGED,
    FIXED,
    LEVEL_COUNT,
    LEVELS,
    PULSE,
    WAVEFORM,
    Features,
    Plan,
)
from nabviz.filters.sums.lookups import around_peak, fill_cusp, fill_trapezoid, trigger_at
from nabviz.filters.sums.pulses import find_pulses

_BAD_SAMPLES, _SATURATED = int(Flag.BAD_SAMPLES), int(Flag.SATURATED)
_TILTED_BASELINE, _PILE_UP = int(Flag.TILTED_BASELINE), int(Flag.PILE_UP)


def analyse(
    plan: Plan, samples: NDArray[Any], settings_index: NDArray[np.int32], with_traces: bool
) -> tuple[Features, NDArray[Any]]:
    """Filter C-ordered `samples`, and return their features and their LEVELS records.

    Row i uses the settings in `plan.filters[settings_index[i]]`.
    """
    count = len(samples)
    waveforms, levels = np.zeros(count, WAVEFORM), np.full(count * LEVEL_COUNT, np.nan).view(LEVELS)
    pulses = np.empty(count * plan.max_pulses, PULSE)
    traces = np.empty((2, count if with_traces else 0, plan.length), np.float32)
    found = _analyse(
        samples, plan.filters, settings_index, plan.max_pulses, waveforms, pulses, levels, traces
    )
    return Features(waveforms, pulses[:found].copy(), traces if with_traces else None), levels


@compiled
def _analyse(
    samples: NDArray[Any],
    filters: NDArray[Any],
    settings_index: NDArray[np.int32],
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
        out, raw, f = waveforms[i], samples[i], filters[max(settings_index[i], 0)]
        mean, noise, tilt, offset = baseline(raw, f)
        zero = mean if math.isnan(f.pedestal) else f.pedestal
        running_sums(raw, f, zero, offset, sums)
        if settings_index[i] == DAMAGED or not math.isfinite(sums[length]):
            out.flags = _BAD_SAMPLES  # The Collector makes every measured float NaN.
            if traces.shape[1]:
                traces[:, i] = math.nan
            continue

        low, high = extremes(raw)
        reach, own = max(high, zero) - min(low, zero), levels[i]
        begin, end = shape_near_peak(padded, f, reach, offset, traces.shape[1] > 0, shaped)
        peak = high if f.sign > 0 else low
        clip_first, clip_last = _clipped_span(raw, f, peak, noise)
        kept, flags = find_pulses(
            padded, f, clip_first, clip_last, pulses[found : found + max_pulses], own
        )
        found += kept
        out.energy, t0 = read_energy(shaped[begin:end], f, own.tallest)
        out.t0 = begin + t0
        out.baseline, out.noise, out.pulse_count = mean, noise, kept
        flags |= _SATURATED if clip_last >= 0 else 0
        flags |= _TILTED_BASELINE if abs(tilt) > f.threshold else 0
        if abs(tilt + f.pole_zero * (mean - zero) * f.baseline_length / 2) > f.max_tilt:
            flags |= _PILE_UP | _TILTED_BASELINE
        out.flags = flags
        own.zero, own.offset, own.height = (
            zero,
            offset,
            f.sign * (peak - zero) if kept else math.nan,
        )
        if traces.shape[1]:
            if f.doubled:
                for n in range(length - 1, f.rise + f.flat_top - 1, -1):
                    shaped[n] -= shaped[n - f.rise - f.flat_top]
            for n in range(length):
                traces[0, i, n], traces[1, i, n] = shaped[n], trigger_at(padded, f, n)
    return found


@compiled
def shape_near_peak(
    padded: Floats, f: Any, reach: float, offset: float, is_all_wanted: bool, shaped: Floats
) -> tuple[int, int]:
    """Fill the part of `shaped` that the pick-off needs, and return its two ends.

    x stays within `reach` of zero, which limits the trapezoid's slope.
    """
    begin, end = 0, len(shaped)
    if f.is_cusp:
        fill_cusp(padded, f, shaped)
        return begin, end
    if not (f.doubled or f.pickoff == FIXED or is_all_wanted):
        slope = ((2 + f.pole_zero * f.rise) * reach + abs(offset)) / f.rise
        begin, end = around_peak(padded, f, slope, shaped)
    fill_trapezoid(padded, f, begin, end, shaped)
    return begin, end


@reduction
def _moments(window: NDArray[Any], pivot: float) -> tuple[float, float]:
    total = squares = 0.0
    for n in range(len(window)):
        total += window[n] - pivot
        squares += (window[n] - pivot) ** 2
    return total, squares


@compiled
def baseline(raw: NDArray[Any], f: Any) -> tuple[float, float, float, float]:
    """Return the baseline window's mean, standard deviation, tilt and offset.

    The offset is the mean of the corrected samples y in the window. It is 0 without a pedestal.
    """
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
def running_sums(raw: NDArray[Any], f: Any, zero: float, offset: float, sums: Floats) -> None:
    """Fill `sums` with Y, the running sum of the pole-zero corrected samples.

    Y[n + 1] = Y[n] + x[n] + lift, where lift = c Σ x[:n] − offset. The array first holds x, which Y
    then overwrites.
    """
    c, sign, out = f.pole_zero, f.sign, sums[1:]
    for n in range(len(raw)):
        out[n] = sign * (raw[n] - zero)
    total, lift = 0.0, -offset
    # Taking two samples in each turn halves the chain of additions that wait for each other.
    for pair in range(len(raw) // 2):
        first, both = out[2 * pair], out[2 * pair] + out[2 * pair + 1]
        out[2 * pair] = total + (first + lift)
        total += (both + c * first) + 2 * lift
        out[2 * pair + 1] = total
        lift += c * both
    if len(raw) % 2:
        out[-1] += total + lift


@compiled
def extremes(raw: NDArray[Any]) -> tuple[Any, Any]:
    low = high = raw[0]
    for n in range(len(raw)):
        low, high = min(low, raw[n]), max(high, raw[n])
    return low, high


@compiled
def _clipped_span(raw: NDArray[Any], f: Any, extreme: Any, noise: float) -> tuple[int, int]:
    """Return the first and last clipped samples. If none is clipped, the last is −1."""
    peak = f.sign * extreme
    at_limit, at_last_code = peak >= f.saturation, _is_last_code(abs(peak))
    if not at_limit:
        # Most records reach their peak only once or twice. Counting is fast, and rules those out.
        at_peak = np.int32(0)
        for n in range(len(raw)):
            at_peak = np.int32(at_peak + (raw[n] == extreme))
        if at_peak < (2 if at_last_code else CLIP_RUN):
            return len(raw), -1
    level = min(peak, f.saturation)
    first, last, run, longest, jump = len(raw), -1, 0, 0, 0.0
    for n in range(len(raw)):
        run = run + 1 if f.sign * raw[n] >= level else 0
        if run:
            first, last, longest = min(first, n), n, max(longest, run)
        if run > 1 and at_last_code:
            jump = max(jump, level - f.sign * raw[max(n - 3, 0)])
    is_held = longest >= CLIP_RUN and noise > _grain(raw[: f.baseline_length])
    is_clipped = at_limit or is_held or (longest < CLIP_RUN and jump > CLIP_JUMP * max(noise, 1))
    return (first, last) if is_clipped else (len(raw), -1)


@compiled
def _is_last_code(size: float) -> bool:
    """Whether an ADC of 8 bits or more can end at ±`size`, as at 0, 8192 or 16383."""
    code = int(min(size, 1 << 30))
    is_end = code & (code - 1) == 0 or code & (code + 1) == 0
    return code == size and is_end and not 0 < code < 255


@compiled
def _grain(window: NDArray[Any]) -> float:
    """Return the smallest change between neighbours, which is one count in any unit."""
    grain = math.inf
    for n in range(1, len(window)):
        if window[n] != window[n - 1]:
            grain = min(grain, abs(np.float64(window[n]) - np.float64(window[n - 1])))
    return grain
