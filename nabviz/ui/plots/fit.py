"""A fitted line up close: counts with their errors on a linear axis, and the curve."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.analysis.peaks.fits import PeakFit
from nabviz.ui.plots.frames import Frame, data, labels, span
from nabviz.ui.plots.style import BLUE, VERMILION, blank_figure, source


def fit_figure(height: int) -> Any:
    plot = blank_figure("line", height, ("Energy (ADC)", "Counts"))
    bins = source("line", "left", "right", "middle", "counts", "low", "high")
    plot.quad("left", "right", "counts", 0, source=bins, color=BLUE, alpha=0.3, line_color=None)
    plot.segment("middle", "low", "middle", "high", source=bins, color=BLUE)
    plot.line("x", "y", source=source("line_curve", "x", "y"), color=VERMILION, line_width=2)
    return plot


def fit_frame(counts: NDArray[Any], edges: NDArray[Any], fit: PeakFit | None, unit: str) -> Frame:
    x = np.linspace(edges[0], edges[-1], 400 if fit else 0)
    y = fit.density(x) * (edges[1] - edges[0]) if fit else x
    bins = {"left": edges[:-1], "right": edges[1:], "middle": (edges[:-1] + edges[1:]) / 2}
    bins |= {"counts": counts, "low": counts - counts**0.5, "high": counts + counts**0.5}
    return {
        "line": {"data": bins},
        "line_curve": data(x=x, y=y),
        "line_x": span(edges[0], edges[-1]),
        "line_y": span(0, 1.1 * float(max(bins["high"].max(), y.max(initial=1)))),
    } | labels("line", x=f"Energy ({unit})")
