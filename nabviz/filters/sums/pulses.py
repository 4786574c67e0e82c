"""Finding and measuring the pulses of one record, on the CPU. See `pulses.cuh` for the GPU."""

import math
from typing import Any

from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.compiled import compiled
from nabviz.filters.flags import Flag
from nabviz.filters.plan import (
    GHOST_SHARE,
    GLITCH,
    MOST_PRECURSOR,
    STEP_RISES,
    TIE,
    TIME_TIE,
    WRONG_WAY_MARGIN,
)
from nabviz.filters.sums.lookups import box, next_arming, trigger_at

_SATURATED, _PILE_UP, _CUT_OFF = int(Flag.SATURATED), int(Flag.PILE_UP), int(Flag.CUT_OFF)
_WRONG_POLARITY, _NO_PULSE = int(Flag.WRONG_POLARITY), int(Flag.NO_PULSE)
_PULSES_DROPPED = int(Flag.PULSES_DROPPED)
_FAR = 1 << 29


@compiled
def find_pulses(
    padded: Floats, f: Any, clip_first: int, clip_last: int, pulses: NDArray[Any], levels: Any
) -> tuple[int, int]:
    """Fill `pulses`, and `levels` for the tallest. Return how many were kept, and the flags."""
    length, gap = len(padded) // 2, f.trigger_rise + f.trigger_flat_top
    sums = padded[length:]
    span = 2 * gap + f.trigger_rise
    count = flags = 0
    tallest_time, tallest, tallest_top, wrong_way = math.nan, 0.0, 0, 0.0
    # A pulse is measured once the next is known, since that one may shorten its window.
    previous, time, height, last_top, ended = -_FAR, -float(_FAR), 0.0, 0, True
    arm = next_arming(padded, f, span - 1, TIE * f.threshold)
    while True:
        new_time, new_height, top, cross = float(_FAR), 0.0, length, length
        is_replacing = False
        if arm < length:
            new_time, new_height, top, cross = _lobe(padded, f, arm)
            armed, arm = arm, next_arming(padded, f, cross + 1, TIE * f.threshold)
            if new_time - time < 2 * span and new_height < GHOST_SHARE * height:
                continue
            wake = max(_wake(f, top - last_top) * height, _wake(f, top - tallest_top) * tallest)
            if new_height < TIE * f.threshold + wake:
                continue
            least_step = f.min_step * new_height  # NaN passes every step.
            # A step the wrong way also has a positive lobe, but after its negative one.
            before = trigger_at(padded, f, top - gap)
            after = trigger_at(padded, f, top + gap) if top + gap < length else 0.0
            if top - time > span + gap and before < -new_height / 2 < after:
                rise = f.trigger_rise
                fall = (box(padded, top - 2 * gap, rise) - box(padded, top, rise)) / rise
                if not fall < least_step:
                    wrong_way = max(wrong_way, new_height)
                continue
            if _step(sums, f, armed, top, last_top) < least_step:
                continue
            # The last pulse was only this one's precursor, and is not counted.
            if top - last_top <= span and height < min(f.wake[0], MOST_PRECURSOR) * new_height:
                is_replacing = count > 0
        if count and not is_replacing:
            settled = _settled(time, f)
            energy, own = _measure(
                sums, f, previous, settled, _settled(new_time, f), clip_first, clip_last
            )
            own |= 0 if ended else _CUT_OFF
            flags |= own & _CUT_OFF
            if time == tallest_time:
                levels.tallest, levels.pulse_energy = time, energy
                levels.early = max(settled - f.flat_top - f.rise, previous, 0)
            previous = settled
            if count <= len(pulses):
                pulse = pulses[count - 1]
                pulse.time, pulse.energy, pulse.flags = time, energy, own
        if new_time == _FAR:
            break
        count += 0 if is_replacing else 1
        time, height, last_top, ended = new_time, new_height, top, cross < length
        if height > tallest:
            tallest_time, tallest, tallest_top = time, height, top
    flags |= _NO_PULSE if count == 0 else 0
    flags |= _PILE_UP if count > 1 else 0
    flags |= _PULSES_DROPPED if count > len(pulses) else 0
    flags |= _WRONG_POLARITY if wrong_way > WRONG_WAY_MARGIN * tallest else 0
    return min(count, len(pulses)), flags


@compiled
def _lobe(padded: Floats, f: Any, arm: int) -> tuple[float, float, int, int]:
    """Follow the trigger's positive lobe that reached the threshold at sample `arm`.

    Return the pulse's time, the lobe's height, its highest sample, and its zero crossing.
    """
    length, top, height, above = len(padded) // 2, arm, 0.0, 0.0
    for n in range(arm, length):
        value = trigger_at(padded, f, n)
        if value <= 0:
            zero = n + value / (above - value)
            return zero - 1.5 * f.trigger_rise - f.trigger_flat_top, height, top, n
        if value > height:
            top, height = n, value
        above = value
    # The record ends first. Follow the lobe's leading edge back through half its height.
    half = top
    while half > 0 and trigger_at(padded, f, half - 1) >= TIE * height / 2:
        half -= 1
    return half - min(max(top - half, 1), f.trigger_rise / 2), height, top, length


@compiled
def _wake(f: Any, delay: int) -> float:
    """Return the share of a pulse's height that raises the threshold, `delay` samples later."""
    index = delay // f.wake_step
    return float(f.wake[index]) if index < len(f.wake) else 0.0


@compiled
def _step(sums: Floats, f: Any, arm: int, top: int, last_top: int) -> float:
    """Return the step that a lobe leaves in y, or −inf if the record ends too soon to show one.

    The step is the mean after the lobe's newest window, minus the mean before that window. These
    means are longer than the trigger's, so that neither a glitch nor an oscillation leaves a step.
    The early one does not reach back to the last pulse, whose lobe peaks at `last_top`.
    """
    length, size = len(sums) - 1, STEP_RISES * f.trigger_rise
    early_end = top + 1 - f.trigger_rise - f.trigger_flat_top
    early = max(early_end - size, min(last_top, early_end) - f.trigger_rise, 0)
    late = max(min(top + 1 + f.trigger_flat_top, length - f.trigger_rise), arm + GLITCH)
    late_end = min(late + size, length)
    if late >= length:
        return -math.inf
    after = (sums[late_end] - sums[late]) / (late_end - late)
    return after - (sums[early_end] - sums[early]) / (early_end - early)  # type: ignore[no-any-return]


@compiled
def _settled(time: float, f: Any) -> int:
    """Return the first sample at which a pulse at `time` has finished rising."""
    return math.floor(time + f.flat_top / 2 + TIME_TIE) + 1  # type: ignore[no-any-return]


@compiled
def _measure(
    sums: Floats, f: Any, previous: int, settled: int, following: int, first: int, last: int
) -> tuple[float, int]:
    """Return the energy and flags of the pulse that has finished rising at sample `settled`.

    `previous` and `following` are the same sample of the neighbouring pulses. `first` and `last`
    are the record's first and last clipped samples.
    """
    length, onset = len(sums) - 1, settled - f.flat_top
    begin, end = max(onset - f.rise, 0), min(settled + f.rise, length)
    flags = _PILE_UP if previous > begin or following - f.flat_top < end else 0
    begin, end = max(begin, previous), min(end, following - f.flat_top)
    flags |= _CUT_OFF if onset <= 0 or end == length < settled + f.rise else 0
    if first < max(end, settled + 1) and last >= max(min(begin, onset), 0):
        flags |= _SATURATED
    if flags & _SATURATED or begin >= onset or end <= settled:
        return math.nan, flags
    after = (sums[end] - sums[settled]) / (end - settled)
    return after - (sums[onset] - sums[begin]) / (onset - begin), flags
