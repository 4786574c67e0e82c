"""Histograms of the trusted energies, and the evenly spaced axes that all images share."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.inputs import Window
from nabviz.arrays import Array, Floats, Integers, is_device_array
from nabviz.compiled import compiled
from nabviz.errors import SettingsError
from nabviz.filters.flags import Flag, FlagBits
from nabviz.units import whole

MAX_CELLS = 1 << 24
_MOST_THINNED = 100_000
_UNTRUSTED = int(Flag.UNTRUSTED)


class Histogram(NamedTuple):
    edges: Floats
    counts: Integers
    #: The number of waveforms, and how many of them were flagged or had no energy.
    total: int
    left_out: int


def histogram(energy: Array, flags: Array, limits: Window, bins: int) -> Histogram:
    """Count float32 energies on the device that holds them."""
    counts, count = np.zeros(bins, np.int64), _count
    if is_device_array(energy):
        from nabviz.analysis.spectra_cuda import count
    left_out = count(energy, flags, float(limits[0]), bins / (limits[1] - limits[0]), counts)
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


def thinned(values: Array, most: int = _MOST_THINNED) -> NDArray[Any]:
    """Return at most so many evenly spaced values, on the host."""
    values = values[:: len(values) // most + 1]
    if not is_device_array(values):
        return np.asarray(values)
    from nabviz.analysis.spectra_cuda import downloaded

    return downloaded(values)


def some_trusted(values: Array, flags: Array, most: int = _MOST_THINNED) -> NDArray[Any]:
    """Return the finite, trusted values among at most so many evenly spaced ones."""
    values, flags = thinned(values, most), thinned(flags, most)
    return np.asarray(values[(flags & _UNTRUSTED == 0) & np.isfinite(values)])


def natural_limits(energy: Array, flags: Array) -> Window:
    """Choose an energy range that starts at zero or below and holds all but the rarest energies."""
    kept = some_trusted(energy, flags)
    low, high = np.quantile(kept, (0.001, 0.999)).tolist() if len(kept) else (0.0, 0.0)
    low = min(low, 0.0)
    return low, high + 0.08 * (high - low) if high > low else low + 1


def column_bins(
    values: NDArray[Any], flags: NDArray[FlagBits], codes: Collection[float] = ()
) -> tuple[Window, int]:
    """Choose the range and the number of bins for any column, or for one that has these `codes`."""
    kept = some_trusted(values, flags)
    if codes:
        return (min(codes) - 0.5, max(codes) + 0.5), round(max(codes) - min(codes)) + 1
    if not len(kept):
        return (0.0, 1.0), 1
    low = float(np.quantile(kept, 0.001, method="lower"))
    high = float(np.quantile(kept, 0.999, method="higher"))
    bins = int(np.clip(3 * len(kept) ** 0.5, 20, 300))
    if (kept % 1 == 0).all() and max(-low, high) < 2**31:
        return whole_number_bins((low - 0.5, high + 0.5), bins)
    margin = 0.04 * (high - low) or 0.04 * abs(high) or 1.0
    return (low - margin, high + margin), bins


def whole_number_bins(limits: Window, bins: int) -> tuple[Window, int]:
    """Return at most so many bins, which each hold equally many whole numbers.

    Other bins would give stripes in a histogram of whole numbers.
    """
    low = math.floor(limits[0] + 0.5) - 0.5
    width = math.ceil((limits[1] - low) / bins)
    bins = math.ceil((limits[1] - low) / width)
    return (low, low + bins * width), bins


def bin_counts(bins: Any, axes: int) -> list[int]:
    """Return the number of bins on each axis, given one number for all axes or one for each."""
    counts = list(bins) if isinstance(bins, tuple | list) else [bins] * axes
    if len(counts) != axes:
        pair = ", or a pair of them" if axes == 2 else ""
        raise SettingsError(f"bins must be a whole number{pair}, not {bins!r:.60}")
    counts = [whole("bins", count) for count in counts]
    if math.prod(counts) > MAX_CELLS:
        raise SettingsError(f"bins is {bins!r}, and the limit is {MAX_CELLS:,} in all")
    return counts


def centres(name: str, limits: Window, bins: int, units: str) -> xr.Variable:
    """Make a coordinate of bin centres. Its `limits` attribute holds the outermost edges."""
    low, high = map(float, limits)
    middles = low + (np.arange(bins) + 0.5) * ((high - low) / bins)
    return xr.Variable(name, middles, {"units": units, "limits": (low, high)})


def padded(low: float, high: float) -> Window:
    """Widen a range by 3% at each end, so that both values lie well inside it."""
    margin = 0.03 * (high - low) or 0.5
    return low - margin, high + margin


def followed(window: Window, before: NDArray[Any], after: NDArray[Any]) -> Window | None:
    """Move `window` so that it holds the same events after their energies have changed.

    `before` and `after` are the same events' old and new energies. The window is scaled by their
    median ratio, and widened by their scatter. Return None if there are no events to follow.
    """
    count = min(len(before), len(after))
    rows = np.flatnonzero((before[:count] >= window[0]) & (before[:count] <= window[1]))[:5000]
    rows = rows[np.isfinite(after[rows]) & (before[rows] != 0)]
    gain = float(np.median(after[rows] / before[rows])) if len(rows) else math.nan
    if not gain > 0:
        return None
    scatter = 1.48 * float(np.median(abs(after[rows] - gain * before[rows])))
    middle, reach = gain * sum(window) / 2, gain * (window[1] - window[0]) / 2
    reach = float(np.hypot(reach, 4 * scatter))
    return middle - reach, middle + reach
