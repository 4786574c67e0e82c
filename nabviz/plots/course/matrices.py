"""Lesson 3's figures: sweeps, a warp's footprint in memory, and the roofline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from bokeh.models import FixedTicker, NumeralTickFormatter, Range1d
from numpy.typing import NDArray

from nabviz.lessons.matrices import SECTOR_FLOATS, WIDTHS
from nabviz.plots.course.curves import curves_figure, curves_frame
from nabviz.plots.style import BLUE, GREY, TEXT, VERMILION, Frame, blank_figure, source, span

VARIANTS = ("plain", "tiled", "cuBLAS", "NumPy")
ON_THE_ROOFLINE = ("plain", "tiled", "cuBLAS", "patches", "add", "probe")


def ticked(plot: Any, ticks: Sequence[int]) -> Any:
    """Mark the x axis at the sizes that were tried, not at powers of ten."""
    plot.xaxis.ticker = plot.xgrid.ticker = FixedTicker(ticks=list(ticks))
    plot.xaxis.formatter = NumeralTickFormatter(format="0,0")
    return plot


def times_figure(name: str, x_label: str, ticks: Sequence[int], dashed: Sequence[str]) -> Any:
    axes = (x_label, "Time (µs)")
    return ticked(curves_figure(name, VARIANTS, axes, dashed=dashed, columns=4), ticks)


def times_frame(name: str, x: NDArray[Any], seconds: Mapping[str, Any]) -> Frame:
    """A variant with a single time is drawn level."""
    return curves_frame(name, {v: (x, np.broadcast_to(1e6 * seconds[v], len(x))) for v in VARIANTS})


def shapes_figure() -> Any:
    axes = ("Width of a block of 256 threads", "Useful GB/s")
    plot = ticked(curves_figure("shapes", ["add"], axes, log="x", height=190), WIDTHS)
    plot.legend.visible = False
    ring = {"size": 16, "fill_color": None, "line_color": VERMILION, "line_width": 2}
    plot.scatter("x", "y", source=source("shapes_chosen", "x", "y"), **ring)
    return plot


def shapes_frame(bytes_per_second: NDArray[Any], chosen: int) -> Frame:
    x, y = np.array(WIDTHS), bytes_per_second / 1e9
    return curves_frame("shapes", {"add": (x, y)}, log="x") | {
        "shapes_chosen": {"data": {"x": x[[chosen]], "y": y[[chosen]]}},
        "shapes_y": span(0, 1.15 * float(y.max())),
    }


def warp_figure() -> Any:
    """The matrix's top left corner, ruled into sectors."""
    ranges = {"x_range": Range1d(start=0, end=32), "y_range": Range1d(start=32, end=0)}
    label = "Column. Blue: read by the first warp. Orange: fetched, and not read by it"
    plot = blank_figure(240, "Row", x_axis_label=label, **ranges)
    plot.axis.ticker = plot.xgrid.ticker = FixedTicker(ticks=list(range(0, 33, SECTOR_FLOATS)))
    plot.xgrid.grid_line_alpha, plot.ygrid.visible = 0.5, False
    sectors, cells = source("warp_sectors", "x", "y"), source("warp_cells", "x", "y")
    plot.rect("x", "y", SECTOR_FLOATS, 0.8, source=sectors, color=VERMILION, alpha=0.35)
    plot.rect("x", "y", 0.85, 0.8, source=cells, color=BLUE)
    return plot


def warp_frame(rows: NDArray[Any], columns: NDArray[Any]) -> Frame:
    y, x = np.unique([rows, columns // SECTOR_FLOATS], axis=1) + 0.5
    return {
        "warp_cells": {"data": {"x": columns + 0.5, "y": rows + 0.5}},
        "warp_sectors": {"data": {"x": x * SECTOR_FLOATS, "y": y}},
    }


def roofline_figure() -> Any:
    axes = ("Operations per byte", "TFLOP/s")
    plot = curves_figure("roofline", ON_THE_ROOFLINE, axes, dashed=["probe"], columns=6, height=380)
    for name in ON_THE_ROOFLINE:
        plot.select_one({"name": name}).glyph.size = 4 if name == "probe" else 12
    plot.axis.formatter = NumeralTickFormatter(format="0,0.[00]")
    plot.line("x", "y", source=source("roofline_roof", "x", "y"), color=GREY, line_width=2)
    words = source("roofline_words", "x", "y", "text")
    place = {"text_align": "right", "x_offset": -6, "y_offset": -6}
    plot.text("x", "y", "text", source=words, **place, **TEXT).glyph.tags = ["ink"]
    ring = {"size": 22, "fill_color": None, "line_color": GREY, "line_width": 2}
    plot.scatter("x", "y", source=source("roofline_chosen", "x", "y"), **ring)
    return plot


def roofline_frame(values: Mapping[str, Any], counted: str, chosen: str) -> Frame:
    """`counted` names the operations per byte to use: "least" or "asked"."""
    bandwidth, peak = values["bandwidth"] / 1e12, values["peak"] / 1e12
    places = zip(values["kernels"], values[counted], values["rates"] / 1e12, strict=True)
    curves = {str(name): ([x], [y]) for name, x, y in places}
    ring = dict(zip("xy", map(np.array, curves.get(chosen, ([], []))), strict=True))
    curves["probe"] = values["probe_per_byte"], values["probe_rates"] / 1e12
    left, ridge, right = 0.05, peak / bandwidth, 2000
    roof = {"x": np.array([left, ridge, right]), "y": np.array([left * bandwidth, peak, peak])}
    words = {
        "x": np.array([ridge / 3, right]),
        "y": np.array([peak / 3, peak]),
        "text": [f"Memory: {1e3 * bandwidth:,.0f} GB/s", f"Arithmetic: {peak:.3g} TFLOP/s"],
    }
    return curves_frame("roofline", curves) | {
        "roofline_chosen": {"data": ring},
        "roofline_roof": {"data": roof},
        "roofline_words": {"data": words},
        "roofline_x": span(left, right),
        "roofline_y": span(left * bandwidth / 2, 2.5 * peak),
    }
