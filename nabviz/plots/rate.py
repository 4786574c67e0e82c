"""A run's rate over time, beside the rate at which Nab takes data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import DataRange1d, NoOverlap, Range1d

from nabviz.plots.style import GREEN, GREY, TEXT, Frame, blank_figure, source, span

#: Waveforms a second.
NAB_RATE = 150_000


def rate_figure() -> Any:
    plot = blank_figure(
        112,
        "kHz",
        x_axis_label="Time in run (s)",
        x_range=Range1d(start=0, end=1, name="seconds"),
        y_range=DataRange1d(start=0, range_padding=1, default_span=300),
        toolbar_location=None,
    )
    plot.toolbar.active_drag = None
    rate = source("rate", "x", "y")
    plot.line("x", "y", source=rate, color=GREEN, line_width=2)
    plot.scatter("x", "y", source=source("latest", "x", "y"), color=GREEN, size=7)
    plot.hspan([NAB_RATE / 1e3], color=GREY, line_dash="dashed")
    plot.text([0], [NAB_RATE / 1e3], ["Nab, 150 kHz"], color=GREY, x_offset=5, y_offset=-2, **TEXT)
    plot.min_border_left = 0
    plot.xaxis.ticker.desired_num_ticks = plot.yaxis.ticker.desired_num_ticks = 3
    plot.axis.major_label_policy, plot.min_border_right = NoOverlap(), 12
    return plot


def rate_frame(history: Sequence[tuple[float, float]]) -> Frame:
    """`history` holds (seconds into the run, waveforms a second)."""
    seconds, rates = np.reshape(history, (-1, 2)).T
    return {
        "rate": {"data": {"x": seconds, "y": rates / 1e3}},
        "latest": {"data": {"x": seconds[-1:], "y": rates[-1:] / 1e3}},
        "seconds": span(0, 1.05 * float(seconds.max(initial=0)) or 1),
    }
