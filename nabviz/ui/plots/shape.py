"""The Shape tab's plots: a pulse with the measurements' marks, and histograms to draw a box on."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from bokeh.models import BoxSelectTool, NoOverlap, NumeralTickFormatter, WheelZoomTool

from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.distributions import Distribution, Quantity
from nabviz.analysis.traces import thinned
from nabviz.arrays import Floats
from nabviz.measurements.marks import Gate, Level, Mark, Model, Point
from nabviz.ui.plots.density import density_figure, density_frame
from nabviz.ui.plots.frames import Frame, data, data_by_row, labels, span
from nabviz.ui.plots.style import (
    BLUE,
    GREEN,
    GREY,
    PURPLE,
    VERMILION,
    annotate,
    blank_figure,
    log_ticker,
    source,
)

#: The measurements take these in turn. Blue is left for the trace.
COLOURS = (VERMILION, GREEN, PURPLE, "#E69F00", "#8C6BD0", "#A6761D")
_HEIGHT, _COLUMNS, _FLOOR = 330, 500, 0.6
#: The share of the plot's height that one gate's bar takes, and that all bars may take.
_LANE, _ALL_LANES = 0.07, 0.45
_GATES = ("id", "left", "right", "bottom", "top", "middle", "colour", "text")
_LEVELS = ("id", "x", "y", "colour", "text")
_LINES = ("signal", "corrected", "average")


class Drawn(NamedTuple):
    """A mark, with the name and the colour of its measurement."""

    key: str
    colour: str
    mark: Mark


class TimeAxis(NamedTuple):
    """The plot counts time from the sample `origin`. One sample is `step` of `unit`."""

    origin: float
    step: float
    unit: str

    def at(self, sample: Any) -> Any:
        return (sample - self.origin) * self.step

    def sample_at(self, time: float) -> float:
        return time / self.step + self.origin


def pulse_figure() -> Any:
    """drag_marks.js finds the sources of the gates and the levels by their names."""
    plot = blank_figure("pulse", _HEIGHT, (" ", " "), min_border_left=60)
    gates, levels = source("pulse_gates", *_GATES), source("pulse_levels", *_LEVELS)
    plot.vstrip("left", "right", source=gates, color="colour", fill_alpha=0.07, line_alpha=0.9)
    plot.quad("left", "right", "top", "bottom", source=gates, color="colour", fill_alpha=0.3)
    plot.hspan("y", source=levels, line_color="colour", line_dash="dashed")
    plot.line("x", "y", source=source("pulse_corrected", "x", "y"), color=GREY)
    plot.line("x", "y", source=source("pulse_signal", "x", "y"), color=BLUE)
    average = plot.line("x", "y", source=source("pulse_average", "x", "y"), line_width=1.5)
    average.glyph.tags = ["ink"]
    models = source("pulse_models", "x", "y", "colour", "alpha")
    plot.multi_line("x", "y", source=models, line_color="colour", line_alpha="alpha")
    points = source("pulse_points", "x", "y", "colour")
    plot.scatter("x", "y", source=points, color="colour", size=7)
    annotate(plot, levels, "colour", x_offset=-4, y_offset=-1, text_align="right")
    annotate(plot, source("pulse_notes", "x", "y", "text", "colour"), "colour", text_baseline="top")
    annotate(plot, gates, "colour", at=("right", "middle"), x_offset=4, text_baseline="middle")
    return _compact(plot)


def pulse_frame(
    axis: TimeAxis,
    window: Window,
    lines: dict[str, tuple[Floats, Floats]],
    marks: Sequence[Drawn],
    unit: str,
) -> Frame:
    """`lines` has sample numbers and heights by the names in _LINES. `window` is the time shown."""
    frame, heights = Frame(), [np.zeros(1)]
    for name in _LINES:
        samples, values = lines.get(name, (np.empty(0), np.empty(0)))
        times = axis.at(samples)
        first, last = times.searchsorted(window)
        kept = thinned(values, (first - 1, last), _COLUMNS) if len(values) else slice(0)
        frame[f"pulse_{name}"] = data(x=times[kept], y=values[kept])
        heights.append(values[first:last])
    low, high = (float(end(np.concatenate(heights))) for end in (np.nanmin, np.nanmax))
    size = high - low or 1.0

    curves, notes = [], []
    for key, colour, mark in marks:
        if isinstance(mark, Model):
            residual = lines["signal"][1][mark.samples] - mark.heights
            reach = float(np.abs(residual).max()) or size
            gain = _round_gain(0.1 * size / reach)
            level, times = low - 0.04 * size - gain * reach, axis.at(mark.samples)
            curves.append((times, mark.heights, colour, 1.0))
            curves.append((times, level + gain * residual, colour, 0.6))
            low = level - gain * reach - 0.07 * size
            text = f"residual of {key}" + (f" × {gain:g}" if gain > 1 else "")
            notes.append((max(times[0], window[0]), level - gain * reach, text, colour))
    lanes = list(dict.fromkeys(each.key for each in marks if isinstance(each.mark, Gate)))
    lane = min(_LANE, _ALL_LANES / max(len(lanes), 1))
    low, high = low - 0.04 * size, high + 0.08 * size
    top = low + (high - low) / (1 - lane * len(lanes))
    lane *= top - low

    gates, levels, points = [], [], []
    for k, (key, colour, mark) in enumerate(marks):
        if isinstance(mark, Gate):
            middle = top - lane * (lanes.index(key) + 0.6)
            is_last = not any(e.key == key and isinstance(e.mark, Gate) for e in marks[k + 1 :])
            edges = axis.at(mark.opens), axis.at(mark.closes), middle - lane / 3, middle + lane / 3
            gates.append((k, *edges, middle, colour, key if is_last else ""))
        elif isinstance(mark, Level):
            text = f"{key} {mark.field}".strip()
            levels.append((k if mark.field else -1, window[1], mark.height, colour, text))
        elif isinstance(mark, Point):
            points.append((axis.at(mark.time), mark.height, colour))
    return frame | {
        "pulse_gates": data_by_row(gates, *_GATES),
        "pulse_levels": data_by_row(levels, *_LEVELS),
        "pulse_points": data_by_row(points, "x", "y", "colour"),
        "pulse_models": data_by_row(curves, "x", "y", "colour", "alpha"),
        "pulse_notes": data_by_row(notes, "x", "y", "text", "colour"),
        "pulse_y": span(low, top),
        **labels("pulse", x=f"Time from the pulse ({axis.unit})", y=f"Signal ({unit})"),
    }


def _round_gain(most: float) -> float:
    """Return the largest of 1, 2, 5, 10 and so on that is at most `most`, or else 1."""
    decade = 10.0 ** math.floor(math.log10(max(most, 1)))
    return max(step * decade for step in (1, 2, 5) if step * decade <= max(most, 1))


def histogram_figure(name: str, is_2d: bool) -> Any:
    """Make a histogram on which a drag draws a box, and the wheel zooms."""
    if is_2d:
        plot = density_figure(name, _HEIGHT)
        plot.right[0].update(title=None, width=8, ticker=log_ticker())
    else:
        plot = blank_figure(name, _HEIGHT, (" ", "Counts"), log="y")
        bins = source(name, "left", "right", "counts")
        plot.quad("left", "right", "counts", _FLOOR, source=bins, color=BLUE, line_width=0.5)
        plot.yaxis.formatter, plot.yaxis.ticker = NumeralTickFormatter(format="0,0"), log_ticker()
    plot.min_border_left = 60
    box = source(f"{name}_box", "left", "right", "bottom", "top")
    look = {"color": VERMILION, "fill_alpha": 0.1, "line_width": 1.5}
    plot.quad("left", "right", "top", "bottom", source=box, **look)
    both: Any = "both" if is_2d else "width"
    select = BoxSelectTool(dimensions=both, renderers=[], description="Draw a box")
    zoom, _pan, _wheel, *others = plot.toolbar.tools
    zoom.dimensions, wheel = both, WheelZoomTool(dimensions=both)
    plot.toolbar.tools = [select, zoom, wheel, *others]
    plot.toolbar.active_drag, plot.toolbar.active_scroll = select, wheel
    return _compact(plot)


def histogram_frame(name: str, counted: Distribution, quantities: Sequence[Quantity]) -> Frame:
    """The caller sets the ranges of the quantities' axes, since they follow the zoom."""
    titles = [
        each.key.replace("/", " / ") + (f" ({each.unit})" if each.unit else "")
        for each in quantities
    ]
    if len(quantities) == 2:
        x, y = counted.limits
        frame = density_frame(name, counted.counts, x, y, (titles[0], titles[1]))
        del frame[f"{name}_x"], frame[f"{name}_y"]
        return frame
    counts = counted.counts[0]
    edges, filled = np.linspace(*counted.limits[0], len(counts) + 1), counts > 0
    top = 10 ** (math.ceil(2 * math.log10(1.2 * counts.max(initial=5))) / 2)
    return {
        name: data(left=edges[:-1][filled], right=edges[1:][filled], counts=counts[filled]),
        f"{name}_y": span(_FLOOR, top),
        **labels(name, x=titles[0]),
    }


def box_frame(name: str, box: Sequence[Window]) -> Frame:
    """`box` has the ends on x, and on y if there is one. It is empty for no box."""
    rows = [(*box[0], *(box[1] if len(box) > 1 else (_FLOOR / 2, 1e12)))] if box else []
    return {f"{name}_box": data_by_row(rows, "left", "right", "bottom", "top")}


def _compact(plot: Any) -> Any:
    """Two of these plots stand side by side, so they have little width to spare."""
    plot.toolbar_location = "above"
    plot.xaxis.major_label_policy = NoOverlap()
    plot.xaxis.ticker.desired_num_ticks = 5
    return plot
