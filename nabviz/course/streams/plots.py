"""A profiler's timeline: a lane for each stage, and in it a row for each stream."""

from typing import Any

import numpy as np

from nabviz.course.streams import STAGES
from nabviz.course.streams.bars import Bars
from nabviz.ui.plots.curves import COLOURS
from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import LANE_FILL, hover, lanes_figure, source


def timeline_figure() -> Any:
    x_label = "Time (ms). A colour for each stream; faint while it waits its turn"
    plot = lanes_figure("timeline", 250, (x_label, ""), STAGES)
    columns = ("stage", "stream", "start", "turn", "end", "ms", "top", "bottom", "colour", "edge")
    rows = {"top": "top", "bottom": "bottom", "source": source("timeline_bars", *columns)}
    plot.quad(left="start", right="turn", color="colour", alpha=0.25, line_width=0, **rows)
    bars = plot.quad(left="turn", right="end", color="colour", line_width="edge", **rows)
    tip = "Stream @stream, @stage: @ms{0.000} ms"
    hover(plot, tip, bars)
    return plot


def timeline_frame(bars: Bars, streams: int, milliseconds: float) -> Frame:
    height, turns = LANE_FILL / streams, bars.turns()
    top = bars.stage - LANE_FILL / 2 + bars.stream * height
    columns = {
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
    return {"timeline_bars": data(**columns), "timeline_x": span(0, 1.01 * milliseconds)}
