"""Reading an energy and a time from a shaped trace, on the CPU. See `pickoff.cuh` for the GPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.compiled import compiled
from nabviz.filters.plan import FIXED, MAX, PICKOFF_LEVEL, TIE, TIME_TIE

_BLOCK = 128


@compiled
def _highest(trace: NDArray[Any]) -> int:
    """Return the first index at which the trace has its maximum."""
    # A coarse search finds a level that most blocks of samples stay under. Counting a block's
    # samples above that level compiles to fast vector code, so only a few blocks are searched.
    best, top = 0, trace[0]
    for n in range(0, len(trace), _BLOCK // 4):
        if trace[np.uint64(n)] > top:
            best, top = n, trace[np.uint64(n)]
    for begin in range(0, len(trace), _BLOCK):
        hits, end = 0, min(begin + _BLOCK, len(trace))
        for k in range(end - begin):
            hits += trace[np.uint64(begin + k)] >= top
        for n in range(begin, end if hits else 0):
            if trace[np.uint64(n)] > top or (n < best and trace[np.uint64(n)] == top):
                best, top = n, trace[np.uint64(n)]
    return best


@compiled
def read_energy(shaped: NDArray[Any], f: Any, tallest: float) -> tuple[float, float]:
    """Return the energy and t0.

    `shaped` is the single trapezoid even if the user chose the double one. `tallest` is the time of
    the tallest pulse in samples, or NaN if there is no pulse.
    """
    if f.pickoff == FIXED:
        if not 0 <= tallest + f.delay + TIME_TIE < len(shaped):
            return math.nan, tallest
        sample, t0 = int(tallest + f.delay + TIME_TIE), tallest
    else:
        peak = _highest(shaped)
        level = PICKOFF_LEVEL * TIE * shaped[peak]
        left, right = peak - 1, peak + 1
        while left >= 0 and shaped[left] >= level:
            left -= 1
        while right < len(shaped) and shaped[right] >= level:
            right += 1
        if right == len(shaped):  # The record ends before the trace falls.
            right = max(right, left + f.top_width)
        sample = peak if f.pickoff == MAX else min((left + right) // 2, len(shaped) - 1)
        t0 = (left + right) / 2 - f.delay
    earlier = sample - f.rise - f.flat_top
    return shaped[sample] - (shaped[earlier] if f.doubled and earlier >= 0 else 0.0), t0
