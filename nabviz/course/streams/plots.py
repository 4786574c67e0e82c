"""Lesson 2's timeline, and the limit on the rate that follows from it.

As in a profiler, the timeline has a lane for each stage, and each lane has a row for each stream.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.course.streams import STAGES
from nabviz.ui.plots.curves import COLOURS
from nabviz.ui.plots.frames import Frame, data, data_by_row, span
from nabviz.ui.plots.style import LANE_FILL, hover, lanes_figure, source

#: The stages that each thread does by itself. For the other stages, all streams share the hardware.
_ON_HOST = (STAGES.index("read"), STAGES.index("collect"))
_OUTLINE = ("left", "right", "top", "bottom", "colour")


class Bars(NamedTuple):
    """The bars of a timeline. A bar is a time during which one stream was in one stage."""

    #: For each bar, its index in STAGES and the index of its stream.
    stage: NDArray[Any]
    stream: NDArray[Any]
    #: The times in ms since the first batch began.
    start: NDArray[Any]
    end: NDArray[Any]

    @classmethod
    def of(cls, values: dict[str, Any], streams: int) -> "Bars":
        stage, stream, start, end = values[f"bars {streams}"]
        return cls(stage, stream, start / 1e3, end / 1e3)

    def turns(self) -> Floats:
        """Return the time in ms at which each bar stopped waiting for an earlier bar's stage."""
        turns = self.start.copy()
        for stage in set(range(len(STAGES))) - set(_ON_HOST):
            (own,) = np.nonzero(self.stage == stage)
            own = own[np.argsort(self.end[own])]
            turns[own[1:]] = np.maximum(self.start[own[1:]], self.end[own[:-1]])
        return turns

    def busy(self) -> dict[str, float]:
        """Return the fraction of the run for which each stage was busy.

        For a stage on the host, this is the mean over the threads.
        """
        shares = {}
        for k, name in enumerate(STAGES):
            start, end = (np.sort(edge[self.stage == k]) for edge in (self.start, self.end))
            if k in _ON_HOST:
                time = (end - start).sum() / (self.stream.max() + 1)
            else:
                time = end[-1] - start[0] - (start[1:] - end[:-1]).clip(0).sum()
            shares[name] = float(time / self.end.max())
        return shares


def limit(values: dict[str, Any], streams: int) -> tuple[str, float]:
    """Return the slowest stage, and the bytes per second if that stage were never idle."""
    rate = values["rate"][streams - 1]
    if np.isnan(rate):
        return "", np.nan
    stage, share = max(Bars.of(values, streams).busy().items(), key=lambda each: each[1])
    return stage, rate / share


def timeline_figure() -> Any:
    x_label = "Time (ms). A colour for each stream; faint while it waits its turn"
    plot = lanes_figure("timeline", 250, (x_label, ""), STAGES)
    columns = ("stage", "stream", "start", "turn", "end", "ms", "top", "bottom", "colour", "edge")
    rows = {"top": "top", "bottom": "bottom", "source": source("timeline_bars", *columns)}
    plot.quad(left="start", right="turn", color="colour", alpha=0.25, line_width=0, **rows)
    bars = plot.quad(left="turn", right="end", color="colour", line_width="edge", **rows)
    outlines = source("timeline_outlines", *_OUTLINE)
    plot.quad(*_OUTLINE[:4], line_color="colour", fill_color=None, line_width=1.5, source=outlines)
    tip = "Stream @stream, @stage: @ms{0.000} ms"
    hover(plot, tip, bars)
    return plot


def timeline_frame(bars: Bars, streams: int, milliseconds: float) -> Frame:
    height, turns = LANE_FILL / streams, bars.turns()
    top = bars.stage - LANE_FILL / 2 + bars.stream * height
    columns = {
        "stage": [STAGES[k] for k in bars.stage],
        "stream": bars.stream,
        "start": bars.start,
        "turn": turns,
        "end": bars.end,
        "ms": bars.end - turns,
        "top": top,
        "bottom": top + 0.92 * height,
        "colour": np.take(COLOURS, bars.stream.astype(int)).tolist(),
        # An outline keeps a very short bar visible. Uploads have none, as it would merge their
        # pieces.
        "edge": 0.6 * (bars.stage != STAGES.index("upload")),
    }
    # The pieces of a staged upload are narrower than a pixel, so one outline goes around them all.
    is_upload = bars.stage == STAGES.index("upload")
    edges = np.flatnonzero(np.diff(is_upload, prepend=False, append=False)).reshape(-1, 2)
    outlines = [
        (bars.start[a], bars.end[b - 1], top[a], top[a] + 0.92 * height, COLOURS[bars.stream[a]])
        for a, b in edges
        if b - a > 1
    ]
    return {
        "timeline_bars": data(**columns),
        "timeline_outlines": data_by_row(outlines, *_OUTLINE),
        "timeline_x": span(0, 1.01 * milliseconds),
    }
