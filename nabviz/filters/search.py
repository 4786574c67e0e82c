"""Searches along a trace, written so that they compile to vector code."""

from typing import Any

from numpy.typing import NDArray

from nabviz.compiled import compiled

_BLOCK = 64


@compiled
def first_reaching(trace: NDArray[Any], start: int, level: float) -> int:
    """The first n from `start` on with trace[n] ≥ level, or the trace's length."""
    for begin in range(start, len(trace), _BLOCK):
        block = trace[begin : begin + _BLOCK]
        hits = 0
        for n in range(len(block)):
            hits += block[n] >= level
        if hits:
            for n in range(len(block)):
                if block[n] >= level:
                    return begin + n
    return len(trace)


@compiled
def highest(trace: NDArray[Any]) -> int:
    """The first index of the maximum. A coarse look gives a level that most blocks stay under."""
    best = 0
    for n in range(0, len(trace), _BLOCK // 2):
        if trace[n] > trace[best]:
            best = n
    top = trace[best]
    begin = first_reaching(trace, 0, top)
    best = min(best, begin)
    while begin < len(trace):
        for n in range(begin, min(begin + _BLOCK, len(trace))):
            if trace[n] > trace[best]:
                best = n
        begin = first_reaching(trace, begin + _BLOCK, max(top, trace[best]))
    return best
