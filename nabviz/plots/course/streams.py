"""A profiler's timeline: a lane for each stage, and in it a row for each stream."""

from typing import Any

import numpy as np
from bokeh.models import FixedTicker, HoverTool, Range1d

from nabviz.lessons.streams import STAGES
from nabviz.lessons.streams.bars import Bars
from nabviz.plots.style import (
    BLUE,
    GREEN,
    GREY,
    PURPLE,
    VERMILION,
    Frame,
    blank_figure,
    source,
    span,
)

_COLOURS = (BLUE, VERMILION, GREEN, PURPLE)
_LANE_FILL = 0.84


def timeline_figure() -> Any:
    lanes = list(range(len(STAGES)))
    plot = blank_figure(
        250,
        "",
        x_axis_label="Time (ms). A colour for each stream; pale while it waits its turn",
        x_range=Range1d(start=0, end=1, name="timeline_x"),
        y_range=Range1d(start=len(STAGES) - 0.5, end=-0.5),
        name="timeline_plot",
    )
    plot.yaxis.ticker = FixedTicker(ticks=lanes)
    plot.yaxis.major_label_overrides = dict(enumerate(STAGES))
    plot.yaxis.major_tick_line_color = None
    plot.ygrid.ticker = FixedTicker(ticks=[lane + 0.5 for lane in lanes[:-1]])
    plot.ygrid.grid_line_color, plot.ygrid.grid_line_alpha = GREY, 0.4
    columns = ("stage", "stream", "start", "turn", "end", "ms", "top", "bottom", "colour", "edge")
    rows = {"top": "top", "bottom": "bottom", "source": source("timeline_bars", *columns)}
    plot.quad(left="start", right="turn", color="colour", alpha=0.25, line_width=0, **rows)
    bars = plot.quad(left="turn", right="end", color="colour", line_width="edge", **rows)
    tip = "Stream @stream, @stage: @ms{0.000} ms"
    plot.add_tools(HoverTool(renderers=[bars], tooltips=tip, visible=False))
    return plot


def timeline_frame(bars: Bars, streams: int, milliseconds: float) -> Frame:
    height, turns = _LANE_FILL / streams, bars.turns()
    top = bars.stage - _LANE_FILL / 2 + bars.stream * height
    data = {
        "stage": [STAGES[k] for k in bars.stage],
        "stream": bars.stream + 1,
        "start": bars.start,
        "turn": turns,
        "end": bars.end,
        "ms": bars.end - turns,
        "top": top,
        "bottom": top + 0.92 * height,
        "colour": np.take(_COLOURS, bars.stream.astype(int)).tolist(),
        # An outline keeps a very short bar in sight, but would run an upload's pieces together.
        "edge": 0.6 * (bars.stage != STAGES.index("upload")),
    }
    return {"timeline_bars": {"data": data}, "timeline_x": span(0, 1.01 * milliseconds)}


def count_along_x(plot: Any, counts: tuple[int, ...]) -> Any:
    """Tick only these whole numbers, as of streams or threads."""
    plot.xaxis.ticker = plot.xgrid.ticker = FixedTicker(ticks=list(counts))
    plot.xaxis.major_label_overrides = {count: str(count) for count in counts}
    return plot
