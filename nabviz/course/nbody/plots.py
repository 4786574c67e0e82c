"""Lesson 4's figures: energy drift, and the rates of launches that nobody checked."""

from typing import Any

import numpy as np
from bokeh.models import LogTickFormatter
from bokeh.models.annotations.geometry import Span
from numpy.typing import NDArray

from nabviz.course.nbody import ATTEMPTS, INTEGRATORS
from nabviz.ui.plots.curves import curves_figure, curves_frame
from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import BLUE, VERMILION, blank_figure, source, write


def drift_figure(cursor: str) -> Any:
    """Make the figure of energy drift. The film moves its vertical line, named `cursor`."""
    axes = ("Time (an inner orbit takes 2.2)", "|ΔE / E|")
    plot = curves_figure("drift", INTEGRATORS, axes, log="y", height=190)
    for name in INTEGRATORS:
        plot.select_one({"name": name}).glyph.size = 2
    plot.yaxis.ticker = plot.ygrid.ticker = [1e-9, 1e-6, 1e-3, 1]
    plot.yaxis.formatter = LogTickFormatter()
    plot.add_layout(Span(location=0, dimension="height", tags=["ink"], name=cursor))
    return plot


def drift_frame(times: NDArray[Any], drift: NDArray[Any]) -> Frame:
    """Draw the drift on fixed axes, so that a smaller step visibly lowers the curves."""
    curves = {name: (times[1:], abs(d[1:])) for name, d in zip(INTEGRATORS, drift, strict=True)}
    fixed: Frame = {"drift_x": span(0, float(times[-1])), "drift_y": span(1e-9, 3)}
    return curves_frame("drift", curves, log="y") | fixed


def attempts_figure(name: str, y_label: str, height: int) -> Any:
    """A bar for each block size, with its value above it."""
    axes, across = ("Threads in a block", y_label), (-0.6, len(ATTEMPTS) - 0.4)
    plot = blank_figure(name, height, axes, x_range=across, zooms=False)
    plot.xaxis.ticker = list(range(len(ATTEMPTS)))
    plot.xaxis.major_label_overrides = {k: f"{threads:,}" for k, threads in enumerate(ATTEMPTS)}
    plot.yaxis.ticker, plot.grid.visible = [], False
    bars = source(name, "x", "y", "text", "colour", "alpha")
    plot.vbar("x", 0.7, "y", source=bars, fill_color="colour", fill_alpha="alpha", line_color=None)
    write(plot, bars, "center", y_offset=-9)
    return plot


def attempts_frame(name: str, heights: NDArray[Any], failed: NDArray[Any], chosen: int) -> Frame:
    x, text = np.arange(len(heights)), [f"{height:,.0f}" for height in heights]
    colour, alpha = np.where(failed, VERMILION, BLUE).tolist(), np.where(x == chosen, 1, 0.45)
    return {
        name: data(x=x, y=heights, text=text, colour=colour, alpha=alpha),
        f"{name}_y": span(0, 1.3 * float(heights.max())),
    }
