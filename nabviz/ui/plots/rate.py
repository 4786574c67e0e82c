"""A run's rate over time, beside the rate at which Nab takes data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import DataRange1d, NoOverlap, NumeralTickFormatter

from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import GREEN, GREY, TEXT, blank_figure, source

#: Waveforms a second.
NAB_RATE = 150_000


def rate_figure() -> Any:
    axes, heights = (
        ("Time in run (s)", "kHz"),
        DataRange1d(start=0, range_padding=1, default_span=300),
    )
    plot = blank_figure("rate", 112, axes, zooms=False, y_range=heights, min_border_left=0)
    rate = source("rate", "x", "y")
    plot.line("x", "y", source=rate, color=GREEN, line_width=2)
    plot.scatter("x", "y", source=source("latest", "x", "y"), color=GREEN, size=7)
    plot.hspan([NAB_RATE / 1e3], color=GREY, line_dash="dashed")
    # At the right, since a GPU's rate climbs through the left corner.
    place = {"text_align": "right", "x_offset": -5, "y_offset": -2, **TEXT}
    plot.text("x", NAB_RATE / 1e3, "text", source=source("nab", "x", "text"), color=GREY, **place)
    plot.yaxis.formatter = NumeralTickFormatter(format="0,0")
    plot.xaxis.ticker.desired_num_ticks = plot.yaxis.ticker.desired_num_ticks = 3
    plot.axis.major_label_policy, plot.min_border_right = NoOverlap(), 12
    return plot


def rate_frame(history: Sequence[tuple[float, float]]) -> Frame:
    """`history` holds (seconds into the run, waveforms a second)."""
    seconds, rates = np.reshape(history, (-1, 2)).T
    end = 1.05 * float(seconds.max(initial=0)) or 1
    return {
        "rate": data(x=seconds, y=rates / 1e3),
        "latest": data(x=seconds[-1:], y=rates[-1:] / 1e3),
        "nab": data(x=[end], text=["Nab, 150 kHz"]),
        "rate_x": span(0, end),
    }
