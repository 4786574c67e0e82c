"""A fitted line up close: counts with their errors on a linear axis, and the curve."""

from typing import Any

import numpy as np
from bokeh.models import Range1d
from numpy.typing import NDArray

from nabviz.analysis.fits import PeakFit
from nabviz.plots.style import BLUE, VERMILION, Frame, blank_figure, source, span


def fit_figure(height: int) -> Any:
    plot = blank_figure(
        height,
        "Counts",
        x_axis_label="Energy (ADC)",
        x_range=Range1d(start=0, end=1, name="line_energy"),
        y_range=Range1d(start=0, end=1, name="line_counts"),
    )
    bins = source("line", "left", "right", "middle", "counts", "low", "high")
    plot.quad("left", "right", "counts", 0, source=bins, color=BLUE, alpha=0.3, line_color=None)
    plot.segment("middle", "low", "middle", "high", source=bins, color=BLUE)
    plot.line("x", "y", source=source("line_curve", "x", "y"), color=VERMILION, line_width=2)
    plot.xaxis.name = "line_axis"
    return plot


def fit_frame(counts: NDArray[Any], edges: NDArray[Any], fit: PeakFit | None, unit: str) -> Frame:
    x = np.linspace(edges[0], edges[-1], 400 if fit else 0)
    y = fit.density(x) * (edges[1] - edges[0]) if fit else x
    bins = {"left": edges[:-1], "right": edges[1:], "middle": (edges[:-1] + edges[1:]) / 2}
    bins |= {"counts": counts, "low": counts - counts**0.5, "high": counts + counts**0.5}
    return {
        "line": {"data": bins},
        "line_curve": {"data": {"x": x, "y": y}},
        "line_energy": span(float(edges[0]), float(edges[-1])),
        "line_counts": span(0, 1.1 * float(max(bins["high"].max(), y.max(initial=1)))),
        "line_axis": {"axis_label": f"Energy ({unit})"},
    }
