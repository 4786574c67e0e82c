"""Counts against energy, on a log axis."""

import math
from typing import Any

from bokeh.models import NumeralTickFormatter, Range1d

from nabviz.analysis.spectra import Histogram
from nabviz.plots.style import BLUE, Frame, blank_figure, source, span

_FLOOR = 0.6


def spectrum_figure() -> Any:
    plot = blank_figure(
        196,
        "Counts",
        x_axis_label="Energy (ADC)",
        x_range=Range1d(start=0, end=1, name="energy"),
        y_range=Range1d(start=_FLOOR, end=10, name="counts"),
        y_axis_type="log",
    )
    bins = source("spectrum", "left", "right", "counts")
    plot.quad("left", "right", "counts", _FLOOR, source=bins, color=BLUE, line_width=0.5)
    plot.yaxis.formatter = NumeralTickFormatter(format="0,0")
    plot.yaxis.ticker.desired_num_ticks = 4
    return plot


def spectrum_frame(histogram: Histogram) -> Frame:
    edges, filled = histogram.edges, histogram.counts > 0
    bins = {"left": edges[:-1], "right": edges[1:], "counts": histogram.counts}
    # The axis moves in half decades, so that it mostly stands still under a slider.
    top = 10 ** (math.ceil(2 * math.log10(1.2 * histogram.counts.max(initial=5))) / 2)
    data = {name: values[filled] for name, values in bins.items()}
    return {"spectrum": {"data": data}, "counts": span(_FLOOR, top)}
