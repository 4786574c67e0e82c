"""What a timeline's bars say: how busy each stage was, and so how fast the run could have gone."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.course.streams import STAGES
from nabviz.ui.plots.curves import COLOURS
from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import LANE_FILL, hover, lanes_figure, source

#: Every thread does these for itself. Of the others there is one for all streams.
_ON_HOST = (STAGES.index("read"), STAGES.index("collect"))


class Bars(NamedTuple):
    #: Indices: into STAGES, and of the stream.
    stage: NDArray[Any]
    stream: NDArray[Any]
    #: ms since the first batch was taken.
    start: NDArray[Any]
    end: NDArray[Any]

    @classmethod
    def of(cls, values: dict[str, Any], streams: int) -> "Bars":
        stage, stream, start, end = values[f"bars {streams}"]
        return cls(stage, stream, start / 1e3, end / 1e3)

    def turns(self) -> Floats:
        """When each bar had its stage to itself. Until then an earlier one was still at work."""
        turns = self.start.copy()
        for stage in set(range(len(STAGES))) - set(_ON_HOST):
            (own,) = np.nonzero(self.stage == stage)
            own = own[np.argsort(self.end[own])]
            turns[own[1:]] = np.maximum(self.start[own[1:]], self.end[own[:-1]])
        return turns

    def busy(self) -> dict[str, float]:
        """By stage, the share of the run in which it had work. For the host, the mean thread's."""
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
    """The slowest stage, and the bytes a second that a run would reach if it never stood idle."""
    if np.isnan(rate := values["rate"][streams - 1]):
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
