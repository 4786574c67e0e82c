"""The filters as look-ups in Y, the running sum of the pole-zero corrected samples.

The mean over any window takes two look-ups, so a trapezoid takes four and the trigger's double
trapezoid takes six. `padded` is Y with as many zeros in front as the record has samples. The zeros
stand for the time before the record, so that no look-up needs a bounds check. See `sums.cuh` for
the GPU.
"""

from typing import Any

import numpy as np

from nabviz.arrays import Floats
from nabviz.compiled import compiled
from nabviz.filters.plan import PICKOFF_LEVEL

_BLOCK = 128


@compiled
def box(padded: Floats, n: int, size: int) -> Any:
    """The sum of the `size` samples that end at n."""
    # An unsigned index tells the compiler that it cannot wrap, and the loops become vector code.
    end = len(padded) // 2 + n + 1
    return padded[np.uint64(end)] - padded[np.uint64(end - size)]


@compiled
def _trapezoid_at(padded: Floats, f: Any, n: int) -> Any:
    return (box(padded, n, f.rise) - box(padded, n - f.rise - f.flat_top, f.rise)) * (1 / f.rise)


@compiled
def fill_trapezoid(padded: Floats, f: Any, begin: int, end: int, out: Floats) -> None:
    for k in range(end - begin):
        out[np.uint64(begin + k)] = _trapezoid_at(padded, f, begin + k)


@compiled
def fill_cusp(padded: Floats, f: Any, out: Floats) -> None:
    """The cusp's flanks are parabolas, so its change from one sample to the next is a look-up."""
    rise, gap = f.rise, f.rise + f.flat_top
    for n in range(len(out)):
        flanks = box(padded, n, rise) + box(padded, n - gap, rise)
        flanks += box(padded, n - 1, rise) + box(padded, n - 1 - gap, rise)
        top = box(padded, n - rise, 1) + box(padded, n - gap, 1)
        out[np.uint64(n)] = (flanks - 2 * rise * top) * (1 / rise**2)
    for n in range(1, len(out)):
        out[n] += out[n - 1]


@compiled
def around_peak(padded: Floats, f: Any, slope: float, scratch: Floats) -> tuple[int, int]:
    """Return a range of samples outside which the trapezoid is below the pick-off's level.

    The trapezoid changes by at most `slope` from one sample to the next, so its values on a coarse
    grid rule out most of the record.
    """
    length, spacing = len(padded) // 2, max(f.rise // 12, 8)
    count, best = min((length - 2) // spacing + 2, length), -np.inf
    for k in range(count):
        scratch[k] = _trapezoid_at(padded, f, min(k * spacing, length - 1))
        best = max(best, scratch[k])
    close = min(best, PICKOFF_LEVEL * best) - 1.001 * slope * (spacing / 2)
    first, last = 0, count - 1
    while scratch[first] < close:
        first += 1
    while scratch[last] < close:
        last -= 1
    return max((first - 1) * spacing, 0), min((last + 1) * spacing + 1, length)


@compiled
def trigger_at(padded: Floats, f: Any, n: int) -> Any:
    rise, gap = f.trigger_rise, f.trigger_rise + f.trigger_flat_top
    outer = box(padded, n, rise) + box(padded, n - 2 * gap, rise)
    return (outer - 2 * box(padded, n - gap, rise)) * (1 / rise)


@compiled
def next_arming(padded: Floats, f: Any, start: int, level: float) -> int:
    """Return the first sample from `start` on at which the trigger reaches `level`.

    If there is no such sample, return the record's length.
    """
    length = len(padded) // 2
    for begin in range(start, length, _BLOCK):
        hits, end = 0, min(begin + _BLOCK, length)
        for k in range(end - begin):
            hits += trigger_at(padded, f, begin + k) >= level
        for n in range(begin, end if hits else 0):
            if trigger_at(padded, f, n) >= level:
                return n
    return length
