"""The even axes of the persistence image and the histories."""

from typing import Any

import numpy as np
import xarray as xr

from nabviz.errors import SettingsError

MAX_CELLS = 1 << 24


def bin_counts(bins: Any, axes: int) -> list[int]:
    """The bins along each axis, from one number for all or one for each."""
    counts = list(bins) if isinstance(bins, tuple | list) else [bins] * axes
    if len(counts) != axes or not all(isinstance(n, int | np.integer) and n > 0 for n in counts):
        pair = ", or a pair of them" * (axes == 2)
        raise SettingsError(f"bins must be a whole number above zero{pair}, not {bins!r:.60}")
    if np.prod(counts, dtype=float) > MAX_CELLS:
        raise SettingsError(f"bins is {bins!r}, and the limit is {MAX_CELLS:,} in all")
    return [int(n) for n in counts]


def centres(name: str, limits: tuple[float, float], bins: int, units: str) -> xr.Variable:
    """A coordinate of bin centres. Its `limits` attribute holds the outermost edges."""
    low, high = map(float, limits)
    middles = low + (np.arange(bins) + 0.5) * ((high - low) / bins)
    return xr.Variable(name, middles, {"units": units, "limits": (low, high)})


def padded(low: float, high: float) -> tuple[float, float]:
    """A range with both values well inside it."""
    margin = 0.03 * (high - low) or 0.5
    return low - margin, high + margin
