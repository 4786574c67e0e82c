"""Lesson 4's figures: energy drift, sweeps, and the rates of launches that nobody checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from bokeh.models import FixedTicker, Range1d
from bokeh.models.annotations.geometry import Span
from numpy.typing import NDArray

from nabviz.lessons.nbody import ATTEMPTS, INTEGRATORS
from nabviz.plots.course.curves import curves_figure, curves_frame
from nabviz.plots.course.matrices import ticked
from nabviz.plots.style import BLUE, TEXT, VERMILION, Frame, blank_figure, source, span

KERNELS = ("plain", "tiled")


def drift_figure(cursor: str) -> Any:
    """The film moves the line that is named `cursor`."""
    axes = ("Time (an inner orbit takes 2.2)", "|ΔE / E|")
    plot = curves_figure("drift", INTEGRATORS, axes, log="y", height=190)
    for name in INTEGRATORS:
        plot.select_one({"name": name}).glyph.size = 2
    plot.yaxis.ticker = plot.ygrid.ticker = FixedTicker(ticks=[1e-9, 1e-6, 1e-3, 1])
    plot.add_layout(Span(location=0, dimension="height", tags=["ink"], name=cursor))
    return plot


def drift_frame(times: NDArray[Any], drift: NDArray[Any]) -> Frame:
    """The axes stay still, so that a smaller step is seen to lower the curves."""
    curves = {name: (times[1:], abs(d[1:])) for name, d in zip(INTEGRATORS, drift, strict=True)}
    fixed: Frame = {"drift_x": span(0, float(times[-1])), "drift_y": span(1e-9, 3)}
    return curves_frame("drift", curves, log="y") | fixed


def sweep_figure(name: str, x_label: str, ticks: list[int], log: str) -> Any:
    plot = ticked(curves_figure(name, KERNELS, (x_label, " "), log=log), ticks)
    plot.yaxis.name = f"{name}_y_axis"
    return plot


def sweep_frame(name: str, values: Mapping[str, Any], rate: str, log: str) -> Frame:
    """`rate` is "frames" or "pairs"."""
    scale, label = (1, "Frames a second") if rate == "frames" else (1e9, "Billion pairs a second")
    curves = {k: (values["x"], y / scale) for k, y in zip(KERNELS, values[rate], strict=True)}
    return curves_frame(name, curves, log) | {f"{name}_y_axis": {"axis_label": label}}


def attempts_figure(name: str, y_label: str, height: int) -> Any:
    """A bar for each block size, with its value above it."""
    ranges = {
        "x_range": Range1d(start=-0.6, end=len(ATTEMPTS) - 0.4),
        "y_range": Range1d(start=0, end=1, name=f"{name}_y"),
    }
    plot = blank_figure(height, y_label, x_axis_label="Threads in a block", **ranges)
    plot.xaxis.ticker = FixedTicker(ticks=list(range(len(ATTEMPTS))))
    plot.xaxis.major_label_overrides = {k: str(threads) for k, threads in enumerate(ATTEMPTS)}
    plot.yaxis.ticker, plot.grid.visible = FixedTicker(ticks=[]), False
    bars = source(name, "x", "y", "text", "colour", "alpha")
    plot.vbar("x", 0.7, "y", source=bars, fill_color="colour", fill_alpha="alpha", line_color=None)
    words = plot.text("x", "y", "text", source=bars, text_align="center", y_offset=-4, **TEXT)
    words.glyph.tags = ["ink"]
    return plot


def attempts_frame(name: str, heights: NDArray[Any], failed: NDArray[Any], chosen: int) -> Frame:
    x = np.arange(len(heights))
    bars = {
        "x": x,
        "y": heights,
        "text": [f"{height:,.0f}" for height in heights],
        "colour": [VERMILION if each else BLUE for each in failed],
        "alpha": np.where(x == chosen, 1, 0.45),
    }
    return {name: {"data": bars}, f"{name}_y": span(0, 1.3 * float(heights.max()))}
