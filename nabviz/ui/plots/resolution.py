"""A resolution map as a heat map, with marks at its best cell and at the present settings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from bokeh.models import FixedTicker, LogColorMapper, PrintfTickFormatter
from bokeh.palettes import Viridis256
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.ui.plots.frames import Frame, data, labels, span, time_scale
from nabviz.ui.plots.style import VERMILION, blank_figure, colour_bar, hover, source
from nabviz.wording import rounded

#: The colours end at this many times the best width, so that they resolve the good cells.
_COLOUR_RANGE = 3


def map_figure(height: int) -> Any:
    plot = blank_figure("map", height, ("Rise", "Flat top"), log="xy")
    colours = LogColorMapper(
        palette=Viridis256[::-1], low=1, high=10, nan_color="#88888830", name="map_colours"
    )
    cells = source("map", "left", "right", "bottom", "top", "fwhm", "text")
    fill = {"field": "fwhm", "transform": colours}
    drawn = plot.quad("left", "right", "top", "bottom", source=cells, color=fill, line_width=0.5)
    hover(plot, "@text", drawn)
    best = source("map_best", "x", "y")
    plot.scatter("x", "y", source=best, marker="star", size=16, color="black", fill_color="white")
    now = source("map_now", "x", "y")
    plot.scatter("x", "y", source=now, size=20, fill_color=None, line_color=VERMILION, line_width=3)
    for axis in plot.xaxis[0], plot.yaxis[0], colour_bar(plot, colours, "FWHM", name="map_bar"):
        axis.formatter = PrintfTickFormatter(format="%g")
        axis.ticker = FixedTicker(name=f"{axis.name}_ticks")
    return plot


def map_frame(widths: xr.Dataset, best: Mapping[str, int]) -> Frame:
    """Scale all widths to the gain of the median cell, so that they can be compared."""
    step, time = time_scale(widths.attrs.get("sample_period"))
    unit = widths["fwhm"].attrs["units"]
    fwhm = (widths["resolution"] * widths["centre"].median()).to_numpy().ravel()
    x, y = (_edges(widths[name].to_numpy() * step) for name in ("rise", "flat_top"))
    i, j = np.indices(widths["fwhm"].shape).reshape(2, -1)
    texts = [
        f"rise {rise * step:g}, flat top {top * step:g} {time}: "
        + (f"FWHM {rounded(width)} {unit}" if width > 0 else "no fit")
        for rise, top, width in zip(
            widths["rise"].values[i], widths["flat_top"].values[j], fwhm, strict=True
        )
    ]
    low = float(fwhm[fwhm > 0].min()) if (fwhm > 0).any() else 1.0
    high = float(np.clip(fwhm[fwhm > 0].max(initial=0), 1.1 * low, _COLOUR_RANGE * low))
    edges = {"left": x[i], "right": x[i + 1], "bottom": y[j], "top": y[j + 1]}
    return place_frame("map_best", best, widths) | {
        "map": {"data": edges | {"fwhm": fwhm, "text": texts}},
        "map_colours": {"low": low, "high": high},
        "map_bar": {"title": f"FWHM ({unit})"},
        "map_bar_ticks": {"ticks": [float(f"{v:.2g}") for v in np.geomspace(low, high, 11)[1::2]]},
        "map_x": span(x[0], x[-1]),
        "map_y": span(y[0], y[-1]),
        **labels("map", x=f"Rise ({time})", y=f"Flat top ({time})"),
        "map_x_axis_ticks": {"ticks": _round_numbers(x[0], x[-1])},
        "map_y_axis_ticks": {"ticks": _round_numbers(y[0], y[-1])},
    }


def place_frame(name: str, cell: Mapping[str, Any], widths: xr.Dataset) -> Frame:
    """Move the marker `name` to the rise and flat top of `cell`, which are in samples."""
    step, _ = time_scale(widths.attrs.get("sample_period"))
    x, y = (np.array([cell[key] * step]) for key in ("rise", "flat_top"))
    return {name: data(x=x, y=y)}


def cell_at(widths: xr.Dataset, x: float, y: float) -> dict[str, int] | None:
    """Return the rise and flat top, in samples, of the cell at a point of the plot."""
    step, _ = time_scale(widths.attrs.get("sample_period"))
    cell = {}
    for name, place in ("rise", x), ("flat_top", y):
        axis = widths[name].to_numpy()
        k = _edges(axis * step).searchsorted(place) - 1
        if not 0 <= k < len(axis):
            return None
        cell[name] = int(axis[k])
    return cell


def _edges(centres: NDArray[Any]) -> Floats:
    """Return the edges of the cells, which are halfway between the centres on a log axis."""
    if len(centres) == 1:
        return np.asarray(centres * (0.8, 1.25))
    logs = np.pad(np.log(centres), 1, "reflect", reflect_type="odd")
    return np.asarray(np.exp((logs[1:] + logs[:-1]) / 2))


def _round_numbers(low: float, high: float) -> list[float]:
    ticks = (float(f"{digit}e{power}") for power in range(-6, 9) for digit in (1, 2, 5))
    return [tick for tick in ticks if low <= tick <= high]
