"""A profiler's timeline: a lane for each stage, and in it a row for each stream."""

from typing import Any

import numpy as np
from bokeh.models import HoverTool

from nabviz.lessons.streams import STAGES
from nabviz.lessons.streams.bars import Bars
from nabviz.plots.course.curves import COLOURS, named_figure
from nabviz.plots.style import GREY, Frame, source, span

_LANE_FILL = 0.84


def timeline_figure() -> Any:
    lanes = list(range(len(STAGES)))
    x_label = "Time (ms). A colour for each stream; faint while it waits its turn"
    plot = named_figure("timeline", 250, (x_label, ""), y_range=(len(STAGES) - 0.5, -0.5))
    plot.yaxis.ticker = lanes
    plot.yaxis.major_label_overrides = dict(enumerate(STAGES))
    plot.yaxis.major_tick_line_color = None
    plot.ygrid.ticker = [lane + 0.5 for lane in lanes[:-1]]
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
        "colour": np.take(COLOURS, bars.stream.astype(int)).tolist(),
        # An outline keeps a very short bar in sight, but would run an upload's pieces together.
        "edge": 0.6 * (bars.stage != STAGES.index("upload")),
    }
    return {"timeline_bars": {"data": data}, "timeline_x": span(0, 1.01 * milliseconds)}
