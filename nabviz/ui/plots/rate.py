"""Plots against time: a run's rate in the tuner, and the rates and the lag in the monitor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import DataRange1d, NoOverlap, NumeralTickFormatter

from nabviz.analysis.live import Moment
from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import GREEN, GREY, PURPLE, TEXT, blank_figure, source

#: The rate at which Nab takes data, in waveforms per second.
NAB_RATE = 150_000


def rate_figure() -> Any:
    """Make the tuner's plot of a run's rate, with a dashed line at Nab's rate."""
    axes, heights = (
        ("Time in run (s)", "kHz"),
        DataRange1d(start=0, range_padding=1, default_span=300),
    )
    plot = blank_figure("rate", 112, axes, zooms=False, y_range=heights, min_border_left=0)
    rate = source("rate", "x", "y")
    plot.line("x", "y", source=rate, color=GREEN, line_width=2)
    plot.scatter("x", "y", source=source("latest", "x", "y"), color=GREEN, size=7)
    plot.hspan([NAB_RATE / 1e3], color=GREY, line_dash="dashed")
    # The label is at the right, because a GPU's rate rises through the left corner.
    place = {"text_align": "right", "x_offset": -5, "y_offset": -2, **TEXT}
    plot.text("x", NAB_RATE / 1e3, "text", source=source("nab", "x", "text"), color=GREY, **place)
    plot.yaxis.formatter = NumeralTickFormatter(format="0,0")
    plot.xaxis.ticker.desired_num_ticks = plot.yaxis.ticker.desired_num_ticks = 3
    plot.axis.major_label_policy, plot.min_border_right = NoOverlap(), 12
    return plot


def rate_frame(history: Sequence[tuple[float, float]]) -> Frame:
    """`history` holds pairs of the time since the start (s) and the rate (waveforms/s)."""
    seconds, rates = np.reshape(history, (-1, 2)).T
    end = 1.05 * float(seconds.max(initial=0)) or 1
    return {
        "rate": data(x=seconds, y=rates / 1e3),
        "latest": data(x=seconds[-1:], y=rates[-1:] / 1e3),
        "nab": data(x=[end], text=["Nab, 150 kHz"]),
        "rate_x": span(0, end),
    }


#: The colours of the monitor's lines. Its captions use them too, and so serve as a legend.
ARRIVING, FILTERED, LAG = GREY, GREEN, PURPLE
_LEAST_SECONDS = 10.0


def flow_figure(height: int) -> Any:
    """Make the monitor's plot of the rates at which waveforms arrive and are filtered."""
    plot = _over_time("flow", height, "Rate (kHz)")
    rates = source("flow", "x", "arriving", "filtered")
    plot.line("x", "arriving", source=rates, color=ARRIVING, line_width=6, line_alpha=0.55)
    plot.line("x", "filtered", source=rates, color=FILTERED, line_width=2)
    return plot


def lag_figure(height: int) -> Any:
    plot = _over_time("lag", height, "Lag (s)")
    plot.line("x", "y", source=source("lag", "x", "y"), color=LAG, line_width=2)
    return plot


def _over_time(name: str, height: int, label: str) -> Any:
    axes = "Time since the start (s)", label
    plot = blank_figure(name, height, axes, zooms=False, min_border_left=54, min_border_right=12)
    plot.x_range.end = _LEAST_SECONDS
    plot.xaxis.ticker.desired_num_ticks = plot.yaxis.ticker.desired_num_ticks = 4
    plot.xaxis.formatter = NumeralTickFormatter(format="0,0")
    return plot


def flow_frame(moments: Sequence[Moment]) -> Frame:
    seconds, arriving, filtered, _, _ = np.reshape(moments, (-1, len(Moment._fields))).T
    columns = {"x": seconds, "arriving": arriving / 1e3, "filtered": filtered / 1e3}
    top = float(np.max([arriving, filtered], initial=0)) / 1e3 or 1
    return {"flow": data(**columns)} | _ranges("flow", seconds, top)


def lag_frame(moments: Sequence[Moment]) -> Frame:
    seconds, *_, lag = np.reshape(moments, (-1, len(Moment._fields))).T
    return {"lag": data(x=seconds, y=lag)} | _ranges("lag", seconds, lag.max(initial=1))


def _ranges(name: str, seconds: Any, top: float) -> Frame:
    first = float(seconds[0]) if len(seconds) else 0.0
    return {
        f"{name}_x": span(first, float(seconds.max(initial=_LEAST_SECONDS))),
        f"{name}_y": span(-0.03 * float(top), 1.15 * float(top)),
    }
