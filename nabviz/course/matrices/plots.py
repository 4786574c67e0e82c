"""Lesson 3's figures: a warp's footprint in memory, and the roofline."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.course.matrices import SECTOR_FLOATS
from nabviz.ui.plots.curves import curves_figure, curves_frame, ring
from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import BLUE, GREY, VERMILION, blank_figure, source, write

_ON_THE_ROOFLINE = ("plain", "tiled", "cuBLAS", "patches", "add", "probe")


def warp_figure() -> Any:
    """Make a figure of the matrix's top left corner, with lines between the sectors."""
    axes = ("Column. Blue: a warp reads it. Orange: fetched too", "Row")
    plot = blank_figure("warp", 240, axes, x_range=(0, 32), y_range=(32, 0))
    plot.axis.ticker = plot.xgrid.ticker = list(range(0, 33, SECTOR_FLOATS))
    plot.xgrid.grid_line_alpha, plot.ygrid.visible = 0.5, False
    sectors, cells = source("warp_sectors", "x", "y"), source("warp_cells", "x", "y")
    plot.rect("x", "y", SECTOR_FLOATS, 0.8, source=sectors, color=VERMILION, alpha=0.35)
    plot.rect("x", "y", 0.85, 0.8, source=cells, color=BLUE)
    return plot


def warp_frame(rows: NDArray[Any], columns: NDArray[Any]) -> Frame:
    y, x = np.unique([rows, columns // SECTOR_FLOATS], axis=1) + 0.5
    return {
        "warp_cells": data(x=columns + 0.5, y=rows + 0.5),
        "warp_sectors": data(x=x * SECTOR_FLOATS, y=y),
    }


def roofline_figure() -> Any:
    axes = ("Operations per byte", "TFLOP/s")
    plot = curves_figure("roofline", _ON_THE_ROOFLINE, axes, dashed=["probe"], height=380)
    for name in _ON_THE_ROOFLINE:
        plot.select_one({"name": name}).glyph.size = 4 if name == "probe" else 12
    plot.line("x", "y", source=source("roofline_roof", "x", "y"), color=GREY, line_width=2)
    write(plot, source("roofline_words", "x", "y", "text"), "right", x_offset=-8, y_offset=-12)
    ring(plot, "roofline")
    return plot


def roofline_frame(values: Mapping[str, Any], counted: str, chosen: str) -> Frame:
    """`counted` names the operations per byte to use: "least" or "asked"."""
    bandwidth, peak = values["bandwidth"] / 1e12, values["peak"] / 1e12
    names, per_byte, rates = values["kernels"], values[counted], values["rates"] / 1e12
    curves = {name: (per_byte[names == name], rates[names == name]) for name in names}
    curves["probe"] = values["probe_per_byte"], values["probe_rates"] / 1e12
    left, ridge, right = 0.05, peak / bandwidth, 2000
    words = [f"{1e3 * bandwidth:,.0f} GB/s", f"{peak:.3g} TFLOP/s"]
    return curves_frame("roofline", curves) | {
        "roofline_chosen": data(x=per_byte[names == chosen], y=rates[names == chosen]),
        "roofline_roof": data(x=[left, ridge, right], y=[left * bandwidth, peak, peak]),
        "roofline_words": data(x=[ridge / 3, right], y=[peak / 3, peak], text=words),
        "roofline_x": span(left, right),
        "roofline_y": span(left * bandwidth / 2, 2.5 * peak),
    }
