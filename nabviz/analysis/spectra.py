"""Histograms of the energies that can be trusted."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.compiled import compiled
from nabviz.filters.flags import Flag

_UNTRUSTED = int(Flag.UNTRUSTED)


class Histogram(NamedTuple):
    edges: NDArray[np.float64]
    counts: NDArray[np.int64]
    #: Waveforms looked at, and those of them that were flagged or had no energy.
    total: int
    left_out: int


def histogram(
    energy: NDArray[np.float32], flags: NDArray[np.uint8], limits: tuple[float, float], bins: int
) -> Histogram:
    counts = np.zeros(bins, np.int64)
    left_out = _count(energy, flags, float(limits[0]), bins / (limits[1] - limits[0]), counts)
    return Histogram(np.linspace(*limits, bins + 1), counts, len(energy), left_out)


@compiled
def _count(
    energy: NDArray[np.float32],
    flags: NDArray[np.uint8],
    low: float,
    scale: float,
    counts: NDArray[np.int64],
) -> int:
    left_out = 0
    for k in range(len(energy)):
        place = (energy[k] - low) * scale
        if flags[k] & _UNTRUSTED or math.isnan(place):
            left_out += 1
        elif 0 <= place < len(counts):
            counts[int(place)] += 1
    return left_out


def natural_limits(energy: NDArray[np.float32], flags: NDArray[np.uint8]) -> tuple[float, float]:
    """From zero to a little past all but the rarest energies."""
    step = len(energy) // 100_000 + 1
    kept = energy[::step][(flags[::step] & _UNTRUSTED == 0) & np.isfinite(energy[::step])]
    low, high = np.quantile(kept, (0.001, 0.999)).tolist() if len(kept) else (0.0, 0.0)
    low = min(low, 0.0)
    return low, high + 0.08 * (high - low) if high > low else low + 1
