"""Histograms of the energies that can be trusted, and the even axes that all images share."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.inputs import Window
from nabviz.arrays import Floats, Integers
from nabviz.compiled import compiled
from nabviz.errors import SettingsError
from nabviz.filters.flags import Flag, FlagBits
from nabviz.units import whole

MAX_CELLS = 1 << 24
_UNTRUSTED = int(Flag.UNTRUSTED)


class Histogram(NamedTuple):
    edges: Floats
    counts: Integers
    #: Waveforms looked at, and those of them that were flagged or had no energy.
    total: int
    left_out: int


def histogram(
    energy: NDArray[np.float32], flags: NDArray[FlagBits], limits: Window, bins: int
) -> Histogram:
    counts = np.zeros(bins, np.int64)
    left_out = _count(energy, flags, float(limits[0]), bins / (limits[1] - limits[0]), counts)
    return Histogram(np.linspace(*limits, bins + 1), counts, len(energy), left_out)


@compiled
def _count(
    energy: NDArray[np.float32],
    flags: NDArray[FlagBits],
    low: float,
    scale: float,
    counts: Integers,
) -> int:
    left_out = 0
    for k in range(len(energy)):
        place = (energy[k] - low) * scale
        if flags[k] & _UNTRUSTED or math.isnan(place):
            left_out += 1
        elif 0 <= place < len(counts):
            counts[int(place)] += 1
    return left_out


def natural_limits(energy: NDArray[np.float32], flags: NDArray[FlagBits]) -> Window:
    """From zero to a little past all but the rarest energies."""
    step = len(energy) // 100_000 + 1
    kept = energy[::step][(flags[::step] & _UNTRUSTED == 0) & np.isfinite(energy[::step])]
    low, high = np.quantile(kept, (0.001, 0.999)).tolist() if len(kept) else (0.0, 0.0)
    low = min(low, 0.0)
    return low, high + 0.08 * (high - low) if high > low else low + 1


def bin_counts(bins: Any, axes: int) -> list[int]:
    """The bins along each axis, from one number for all or one for each."""
    counts = list(bins) if isinstance(bins, tuple | list) else [bins] * axes
    if len(counts) != axes:
        pair = ", or a pair of them" * (axes == 2)
        raise SettingsError(f"bins must be a whole number{pair}, not {bins!r:.60}")
    counts = [whole("bins", count) for count in counts]
    if math.prod(counts) > MAX_CELLS:
        raise SettingsError(f"bins is {bins!r}, and the limit is {MAX_CELLS:,} in all")
    return counts


def centres(name: str, limits: Window, bins: int, units: str) -> xr.Variable:
    """A coordinate of bin centres. Its `limits` attribute holds the outermost edges."""
    low, high = map(float, limits)
    middles = low + (np.arange(bins) + 0.5) * ((high - low) / bins)
    return xr.Variable(name, middles, {"units": units, "limits": (low, high)})


def padded(low: float, high: float) -> Window:
    """A range with both values well inside it."""
    margin = 0.03 * (high - low) or 0.5
    return low - margin, high + margin


def followed(window: Window, before: NDArray[Any], after: NDArray[Any]) -> Window | None:
    """Where the events that were in `window` have gone, now that their energies are `after`.

    The window is scaled with them, and widened by as much as they have scattered. With no events
    to follow, it is None.
    """
    count = min(len(before), len(after))
    rows = np.flatnonzero((before[:count] >= window[0]) & (before[:count] <= window[1]))[:5000]
    rows = rows[np.isfinite(after[rows]) & (before[rows] != 0)]
    if not len(rows) or not (gain := float(np.median(after[rows] / before[rows]))) > 0:
        return None
    scatter = 1.48 * float(np.median(abs(after[rows] - gain * before[rows])))
    middle, reach = gain * sum(window) / 2, gain * (window[1] - window[0]) / 2
    reach = float(np.hypot(reach, 4 * scatter))
    return middle - reach, middle + reach
