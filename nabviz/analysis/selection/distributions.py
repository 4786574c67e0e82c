"""Histograms of one or two quantities. A quantity is a column, or a ratio such as "short/long"."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.conditions import column_of
from nabviz.analysis.spectra import some_trusted, whole_number_bins
from nabviz.arrays import Floats, Integers
from nabviz.compiled import compiled
from nabviz.filters.flags import Flag, FlagBits

_UNTRUSTED = int(Flag.UNTRUSTED)
#: The range of an axis is chosen from about this many waveforms.
_MOST_JUDGED = 10_000


class Quantity(NamedTuple):
    key: str
    values: Floats
    unit: str
    is_whole: bool

    @classmethod
    def of(cls, result: xr.Dataset, key: str) -> "Quantity":
        column = column_of(result, key)
        units = [column_of(result, name).attrs.get("units", "") for name in key.split("/")]
        unit = units[0] if len(units) == 1 and units != ["1"] else ""
        return cls(key, column.values.astype(float, copy=False), unit, column.dtype.kind != "f")

    def natural_limits(self, flags: NDArray[FlagBits]) -> Window:
        """Choose a range that holds all but the rarest values of the trusted waveforms."""
        values = some_trusted(self.values, flags, _MOST_JUDGED)
        if not len(values):
            return 0.0, 1.0
        least, low, high, most = np.quantile(values, (0, 0.01, 0.99, 1)).tolist()
        if self.is_whole and most - least < 1000:
            return least - 1.5, most + 1.5
        reach = 0.4 * (high - low)
        low, high = max(least, low - reach), min(most, high + reach)
        margin = 0.04 * (high - low) or 0.1 * abs(high) or 0.5
        return low - margin, high + margin

    def binned(self, limits: Window, bins: int) -> tuple[Window, int]:
        """Return limits and a number of bins, such that whole numbers make no stripes."""
        if not self.is_whole or max(map(abs, limits)) > 1e15:
            return limits, bins
        return whole_number_bins(limits, bins)


class Distribution(NamedTuple):
    #: (y, x), with one row if there is only one quantity.
    counts: Integers
    #: The outer edges on each axis, with x first.
    limits: list[Window]
    #: How many waveforms are flagged, how many have no value, and how many lie outside the limits.
    flagged: int
    unmeasured: int
    outside: int


def numeric_columns(result: xr.Dataset) -> list[str]:
    """Return the names of the columns that have a number for each waveform."""
    return [
        str(name)
        for name, each in result.variables.items()
        if each.dims == ("waveform",) and each.dtype.kind in "biuf" and name != "flags"
    ]


def distribution(
    quantities: list[Quantity], flags: NDArray[FlagBits], limits: list[Window], bins: int
) -> Distribution:
    """Count the trusted waveforms in at most `bins` bins along each of one or two quantities."""
    axes = [each.binned(ends, bins) for each, ends in zip(quantities, limits, strict=True)]
    places = [(float(low), count / (high - low)) for (low, high), count in axes]
    counts = np.zeros((axes[1][1] if len(axes) > 1 else 1, axes[0][1]), np.int64)
    y_place = places[1] if len(axes) > 1 else (0.0, 0.0)
    x, y = quantities[0].values, quantities[-1].values
    flagged, unmeasured = _count(x, y, flags, *places[0], *y_place, counts)
    outside = len(flags) - flagged - unmeasured - int(counts.sum())
    return Distribution(counts, [ends for ends, _ in axes], flagged, unmeasured, outside)


@compiled
def _count(
    x: Floats,
    y: Floats,
    flags: NDArray[Any],
    x_low: float,
    x_scale: float,
    y_low: float,
    y_scale: float,
    counts: Integers,
) -> tuple[int, int]:
    flagged = unmeasured = 0
    for k in range(len(x)):
        column, row = (x[k] - x_low) * x_scale, (y[k] - y_low) * y_scale
        if flags[k] & _UNTRUSTED:
            flagged += 1
        elif math.isnan(column) or math.isnan(row):
            unmeasured += 1
        elif 0 <= column < counts.shape[1] and 0 <= row < counts.shape[0]:
            counts[int(row), int(column)] += 1
    return flagged, unmeasured


def steadied(shown: Window | None, natural: Window) -> Window:
    """Keep the range that is shown while it still suits, so that an axis rests during a drag."""
    if shown is None:
        return natural
    slack, width = 0.15 * (natural[1] - natural[0]), shown[1] - shown[0]
    holds = shown[0] <= natural[0] + slack and natural[1] - slack <= shown[1]
    return shown if holds and natural[1] - natural[0] > 0.45 * width else natural


def rounded_window(low: float, high: float) -> Window:
    """Round the ends of a box that was drawn by hand to a thousandth of its size or finer."""
    digits = 3 - math.floor(math.log10(high - low)) if high > low else 9
    return round(low, digits) + 0.0, round(high, digits) + 0.0
