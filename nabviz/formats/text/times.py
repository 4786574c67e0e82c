"""Columns of times: their segments, their step even if it is rounded, and whose times they are."""

from typing import NamedTuple

import numpy as np

from nabviz.arrays import Floats, Mask
from nabviz.formats.arrays import period_of
from nabviz.formats.text.cells import SHORTEST
from nabviz.formats.text.headings import Heading
from nabviz.units import NANOSECONDS

#: Rounded times give a period only if they have at least this many different values.
_LEAST_VALUES = 10


class TimeBase(NamedTuple):
    """Columns of samples that have the same length and period."""

    rows: slice
    #: One of their columns of times, and its unit.
    time: int
    unit: str
    columns: list[int]


def restarts(times: Floats) -> list[int]:
    """Return the edges of the segments. A new segment starts wherever the time falls."""
    return [0, *(np.flatnonzero(times[1:] < times[:-1]) + 1).tolist(), len(times)]


def period_in(times: Floats, unit: str) -> float | None:
    """Return the step of `times` in ns, or None if they are uneven by more than their rounding."""
    if period := period_of(times, unit):
        return period
    step = _rounded_step(times) if np.count_nonzero(np.diff(times)) >= _LEAST_VALUES else None
    return step and float(f"{step * NANOSECONDS[unit]:.12g}")


def is_even(times: Floats) -> bool:
    """Whether the first segment of a column rises evenly, apart from rounding."""
    first = times[: restarts(times)[1]]
    known = np.flatnonzero(~np.isnan(first))
    if 0 < len(known) < len(first):
        with np.errstate(all="ignore"):
            first = np.interp(np.arange(known[0], known[-1] + 1), known, first[known])
    return period_of(first, "ns") is not None or _rounded_step(first) is not None


def is_rounded_time(column: Floats, is_narrow: bool) -> bool:
    """Whether an unnamed column holds times, though some are repeated or missing.

    Whole numbers that repeat may instead number the events: those of the rows in a wide table, or
    those of many lines each in a narrow one.
    """
    times = column[~np.isnan(column)]
    edges = restarts(times)
    if edges[1] < SHORTEST or (np.diff(edges)[:-1] != edges[1]).any() or not is_even(column):
        return False
    if (times != np.rint(times)).any():
        return True
    return is_narrow and len(np.unique(times[: edges[1]])) * SHORTEST > edges[1]


def _rounded_step(times: Floats) -> float | None:
    """Return the roundest even step that gives these times once they are rounded, or None."""
    with np.errstate(all="ignore"):
        steps = np.diff(times)
        if len(times) < SHORTEST or not (np.isfinite(steps).all() and steps.min() >= 0):
            return None
        # One or two odd steps are lines that were lost or doubled.
        usual = np.median(steps)
        if np.count_nonzero(abs(steps - usual) > usual / 20) < 3:
            return None
        rounding = max(_last_digit(times), 0 if steps.all() else np.median(steps[steps > 0]))
        places, since = np.arange(len(times)) - (len(times) - 1) / 2, times - times[0]
        slope = (places * since).sum() / (places * places).sum()
        # A noiseless pulse has no trend that is larger than its few steps.
        if not since[-1] > 2.5 * rounding:
            return None
        tried = (float(f"{slope:.{digits}g}") for digits in range(1, 10))
        return next((x for x in tried if np.ptp(since - x * places) <= 1.02 * rounding), None)


def _last_digit(times: Floats) -> float:
    """Return the power of ten to which the largest of the times were rounded."""
    top = np.power(10.0, np.floor(np.log10(np.abs(times).max())))
    largest = times[np.abs(times) >= top][:1000]
    for digit in top / 10.0 ** np.arange(12):
        if (abs(largest / digit - np.rint(largest / digit)) < 1e-3).all():
            return float(digit)
    return 0.0


def further_times(grid: Floats, first: int, is_named: bool) -> set[int]:
    """Return the columns that hold another channel's times, though no name says so."""
    start = grid[:SHORTEST]
    found = set(np.flatnonzero((start == start[:, [first]]).all(axis=0)).tolist())
    for k in range(first + 2, 0 if is_named else grid.shape[1] - 1):
        follows_samples = k - 1 not in found
        if follows_samples and (start[1:, k] >= start[:-1, k]).all():
            found |= {k} if is_rounded_time(grid[:, k], is_narrow=True) else set()
    return found


def time_bases(grid: Floats, times: list[int], kept: list[int], heading: Heading) -> list[TimeBase]:
    """Give each column of samples the times to its left, and join the columns that are alike."""
    times = [k for k in times if k - 1 not in times]
    is_time_last = kept[0] < times[0] and kept[-1] < times[-1]
    owners = (np.searchsorted(times, kept) - (not is_time_last)).clip(0)
    bases: list[tuple[TimeBase, list[int], float]] = []
    for place in np.unique(owners):
        time, columns = times[place], np.compress(owners == place, kept).tolist()
        unit = heading.own_units.get(time, heading.unit)
        rows = _filled_rows(grid, time, kept)
        own = grid[rows, time]
        edges = restarts(own)
        period = (period_in(own[: edges[1]], unit or "ns") or 0) if len(times) > 1 else 0
        for base, its_edges, its_period in bases:
            is_same_period = abs(period - its_period) <= period / edges[1] / 5
            if (rows, edges) == (base.rows, its_edges) and is_same_period:
                base.columns.extend(columns)
                break
        else:
            bases.append((TimeBase(rows, time, unit, columns), edges, period))
    return [base for base, _, _ in bases]


def _filled_rows(grid: Floats, time: int, kept: list[int]) -> slice:
    """Leave out the first and last lines if they have no time, or no sample of any channel."""

    def are_filled(lines: Floats) -> Mask:
        return np.asarray(~np.isnan(lines[:, time]) & ~np.isnan(lines[:, kept]).all(axis=1))

    everything = slice(0, len(grid))
    if are_filled(grid[[0, -1]]).all():
        return everything
    filled = np.flatnonzero(are_filled(grid))
    # Segments must keep their equal lengths, unless the times are missing too.
    is_segmented = len(restarts(grid[:, time])) > 2 and not np.isnan(grid[-1, time])
    return everything if is_segmented or not len(filled) else slice(filled[0], filled[-1] + 1)
