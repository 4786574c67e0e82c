"""Measuring what tells false pulses from true ones: the wake of a pulse, and the step it leaves."""

from typing import Any, NamedTuple

import numpy as np

from nabviz.arrays import Floats, Integers, Mask
from nabviz.filters.plan import GHOST_SHARE, GLITCH, MOST_PRECURSOR, STEP_RISES
from nabviz.settings.kinds import Shares
from nabviz.suggestions.noise import DOUBLE_TRAPEZOID, filtered

_MOST_SAMPLES = 2_000_000
#: A lobe on a quiet trigger that is over this share of the pulse before it is a pulse of its
#: own, even if every record has it. A smaller one may be a reflection in the cable.
_MOST_REFLECTION = 0.3
_USUAL_MIN_STEP = 0.25


class _Lobes(NamedTuple):
    """The positive lobes of the trigger that reach the threshold, in order of record and time."""

    row: Integers
    owner: Integers  # the index of the lobe of the record's pulse
    top: Integers  # a column of the trigger
    cross: Integers
    height: Floats
    step: Floats  # what the lobe leaves in y, as a share of its height
    dip: Floats  # the trigger one gap before the top, as a share of the height


def measure_false_pulses(
    sums: Floats, rise: int, flat_top: int, threshold: float, is_busy: bool
) -> dict[str, Any]:
    """Return those of `wake`, `wake_length` and `min_step` that the records need.

    `is_busy` says that most records have many pulses. Only a short wake can be told from those.
    """
    sums, gap = sums[: max(1, _MOST_SAMPLES // sums.shape[1])], rise + flat_top
    trigger = filtered(sums, DOUBLE_TRAPEZOID, rise, gap)
    lobes = _find_lobes(trigger, sums, rise, gap, threshold)
    if not len(lobes.row):
        return {}
    owner, pulses = lobes.owner, np.unique(lobes.owner)
    delay, share = lobes.top - lobes.top[owner], lobes.height / lobes.height[owner]
    span = 2 * gap + rise
    is_ghost = (delay > 0) & (delay < 2 * span) & (share < 0.9 * GHOST_SHARE)
    is_extra = (delay != 0) & ~is_ghost

    fields: dict[str, Any] = {}
    min_step = _min_step(lobes, pulses, is_extra)
    if min_step:
        fields["min_step"] = min_step
        is_extra &= lobes.step >= 0.8 * min_step
        pulses = pulses[lobes.step[pulses] >= min_step]
    is_pulse = (share > _MOST_REFLECTION) & (np.abs(lobes.dip) < 0.25)
    candidates = np.flatnonzero(is_extra & ~is_pulse & (delay >= -span) & np.isin(owner, pulses))
    if len(pulses) < 2 or not len(candidates):
        return fields
    # The first pass finds how long the wake lasts, and the second divides only that length.
    length = trigger.shape[1] - int(lobes.top[pulses].min())
    length = min(length, 2 * span) if is_busy else length
    for _ in range(2):
        part = max(-(-length // Shares.MOST), gap // 3, 1)
        wake = _wake(trigger, lobes, pulses, candidates, threshold, part, max(1, rise // 4))
        wake = np.trim_zeros(wake, "b")
        length = part * len(wake)
        if not length:
            return fields
    return fields | {
        "wake": [float(f"{each:.2g}") for each in np.ceil(wake * 1e3) / 1e3],
        "wake_length": length,
    }


def _find_lobes(trigger: Floats, sums: Floats, rise: int, gap: int, threshold: float) -> _Lobes:
    width, first = trigger.shape[1] + 1, 2 * gap + rise - 1  # Column 0 is the sample `first`.
    flat = np.pad(trigger, ((0, 0), (0, 1))).ravel()
    over = np.flatnonzero(flat >= threshold)
    ends = np.flatnonzero((flat[1:] <= 0) & (flat[:-1] > 0)) + 1
    crosses, arms, counts = np.unique(
        ends[np.searchsorted(ends, over)], return_index=True, return_counts=True
    )
    heights = np.maximum.reduceat(flat[over], arms) if len(over) else np.empty(0)
    at_top = np.flatnonzero(flat[over] == np.repeat(heights, counts))
    row, top = np.divmod(over[at_top[np.searchsorted(at_top, arms)]], width)
    arm = first + over[arms] % width
    # A record's pulse is its first large lobe. Ringing can make a later lobe the tallest.
    large = np.flatnonzero(heights >= MOST_PRECURSOR * trigger.max(axis=1)[row])
    pulses = large[np.unique(row[large], return_index=True)[1]]
    owner = pulses[np.searchsorted(row[pulses], row)]

    def mean(begin: Integers, end: Integers) -> Floats:
        return np.asarray((sums[row, end] - sums[row, begin]) / np.maximum(end - begin, 1))

    # This is the step of `filters/sums/pulses.py`.
    length, size, early_end = sums.shape[1] - 1, STEP_RISES * rise, first + top + 1 - gap
    late = np.maximum(np.minimum(early_end + 2 * gap - rise, length - rise), arm + GLITCH)
    after = mean(np.minimum(late, length), np.minimum(late + size, length))
    last_top = np.where(top > top[owner], first + top[owner], 0)
    early = np.maximum(early_end - size, np.minimum(last_top, early_end) - rise)
    before = mean(np.maximum(early, 0), early_end)
    step = np.where(late < length, after - before, -heights)
    dip = trigger[row, np.maximum(top - gap, 0)]
    return _Lobes(row, owner, top, crosses - row * width, heights, step / heights, dip / heights)


def _min_step(lobes: _Lobes, pulses: Integers, is_extra: Mask) -> float | None:
    """Choose a step that every pulse leaves, and that the false lobes do not."""
    tall = pulses[lobes.height[pulses] >= np.median(lobes.height[pulses])]
    true_step = min(float(np.quantile(lobes.step[tall], 0.03)), 1.0)
    false = lobes.step[is_extra & (lobes.step < 0.75 * true_step)]
    if true_step < 0.4:
        return None
    least = min(_USUAL_MIN_STEP, true_step / 2)
    # A higher limit loses pulses near the threshold, so it must remove many false lobes.
    if np.count_nonzero(false >= least) > 0.02 * len(pulses) + 1:
        least = min(float(np.quantile(false, 0.98)) + 0.05, 0.75 * true_step)
    return round(least, 2) if (false < least).any() else None


def _wake(
    trigger: Floats,
    lobes: _Lobes,
    pulses: Integers,
    candidates: Integers,
    threshold: float,
    part: int,
    stride: int,
) -> Floats:
    """Measure the wake's share in each `part` samples after a pulse.

    A wake is much the same from pulse to pulse, while true pile-up is rare at any one delay. So
    the typical trigger after a pulse sets a bound, and only lobes under that bound are learnt.
    """
    columns = lobes.top[pulses, None] + np.arange(part * Shares.MOST)
    after = trigger[lobes.row[pulses, None], columns.clip(max=trigger.shape[1] - 1)]
    after[(columns < lobes.cross[pulses, None]) | (columns >= trigger.shape[1])] = 0
    after = after.reshape(len(pulses), Shares.MOST, part)[:, :, ::stride]
    bound, heights = np.zeros(Shares.MOST), lobes.height[pulses]
    # A faint wake shows only after the taller pulses.
    for least in np.quantile(heights, (0, 0.75) if len(pulses) >= 60 else (0,)):
        shares = after[heights >= least] / heights[heights >= least, None, None]
        # Noise alone is under a sixth of the threshold in most samples.
        noise = threshold / 6 / heights[heights >= least, None, None]
        middle = np.quantile(shares, 0.5, axis=0, method="lower")
        scatter = np.quantile(np.abs(shares - middle) - noise, 0.5, axis=0, method="lower")
        if len(shares) >= 60:  # A minority of the pulses, such as neutrons, may have a larger wake.
            upper = np.quantile(shares - middle - 1.5 * noise, 0.85, axis=0, method="lower")
            scatter = np.maximum(scatter, upper / 1.5)
        middle -= np.median(noise)
        bound = np.maximum(bound, np.maximum(1.5 * middle, middle + 7 * scatter).max(axis=1))
    # A few photons that arrive together make a lobe far above the scatter of the others.
    bound = _spread(np.maximum(bound, np.minimum(3 * bound, _MOST_REFLECTION / 2)), 1)

    source, lobe = lobes.owner[candidates], candidates
    index = np.maximum(lobes.top[lobe] - lobes.top[source], 0) // part
    is_early = lobes.top[lobe] < lobes.top[source]
    excess = (lobes.height[lobe] - np.where(is_early, 0, threshold)) / lobes.height[source]
    is_common = np.count_nonzero(is_early) > 0.2 * len(pulses)
    is_wake = np.where(
        is_early, is_common, excess <= np.append(bound, -1)[index.clip(max=len(bound))]
    )
    needed = np.zeros((len(pulses), Shares.MOST))
    np.maximum.at(
        needed, (np.searchsorted(pulses, source[is_wake]), index[is_wake]), excess[is_wake]
    )
    # The largest may be true pile-up. With few pulses, the next ones may have a larger wake.
    rank = len(pulses) - 1 - (len(pulses) > 20)
    return _spread(np.sort(needed, axis=0)[rank] * (1.15 + 1 / np.sqrt(len(pulses))), 0.6)


def _spread(shares: Floats, weight: float) -> Floats:
    """Raise each share to `weight` times its neighbours', as a lobe may come early or late."""
    padded = weight * np.pad(shares, 1)
    return np.asarray(np.maximum(shares, np.maximum(padded[2:], padded[:-2])))
