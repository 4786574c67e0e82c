"""Counts against energy on a log axis, with a selected band and labelled lines.

`name` starts the names of a figure's models, and its frames must be given the same.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import BoxSelectTool, NoOverlap, NumeralTickFormatter

from nabviz.analysis.spectra import Histogram
from nabviz.ui.plots.frames import Frame, data, labels, span
from nabviz.ui.plots.style import BLUE, PURPLE, VERMILION, annotate, blank_figure, source

_FLOOR = 0.6


def spectrum_figure(name: str = "spectrum", height: int = 196, selecting: bool = False) -> Any:
    """With `selecting`, a drag selects a band of energy where otherwise it zooms."""
    plot = blank_figure(name, height, ("Energy (ADC)", "Counts"), log="y")
    band = source(f"{name}_band", "low", "high")
    plot.vstrip("low", "high", source=band, color=VERMILION, fill_alpha=0.15, line_alpha=0.6)
    bins = source(name, "left", "right", "counts")
    plot.quad("left", "right", "counts", _FLOOR, source=bins, color=BLUE, line_width=0.5)
    marks = source(f"{name}_marks", "x", "y", "text")
    plot.vspan("x", source=marks, color=PURPLE, line_dash="dotted")
    upright = {"angle": math.pi / 2, "text_align": "right", "x_offset": -2, "y_offset": 4}
    annotate(plot, marks, PURPLE, **upright)
    plot.xaxis.major_label_policy = NoOverlap()
    plot.yaxis.formatter = NumeralTickFormatter(format="0,0")
    plot.yaxis.ticker.desired_num_ticks = 4
    if selecting:
        select = BoxSelectTool(dimensions="width", renderers=[], description="Select")
        _box_zoom, _pan, wheel, *others = plot.toolbar.tools
        plot.toolbar.tools = [select, wheel, *others]
        plot.toolbar.active_drag, plot.toolbar.active_scroll = select, wheel
    return plot


def spectrum_frame(
    histogram: Histogram,
    name: str = "spectrum",
    unit: str = "ADC",
    marks: Sequence[tuple[float, str]] = (),
) -> Frame:
    """`marks` are energies with their labels, the most important first."""
    edges, filled = histogram.edges, histogram.counts > 0
    bins = {"left": edges[:-1], "right": edges[1:], "counts": histogram.counts}
    # The axis moves in half decades, so that it mostly stands still under a slider.
    top = 10 ** (math.ceil(2 * math.log10(1.2 * histogram.counts.max(initial=5))) / 2)
    places, texts = np.array([x for x, _ in marks], float), [text for _, text in marks]
    return {
        name: {"data": {column: values[filled] for column, values in bins.items()}},
        f"{name}_y": span(_FLOOR, top),
        **labels(name, x=f"Energy ({unit})"),
        f"{name}_marks": data(x=places, y=np.full(len(marks), top), text=texts),
    }


def band_frame(window: tuple[float, float] | None, name: str = "spectrum") -> Frame:
    low, high = np.reshape(window or (), (2, -1)).astype(float)
    return {f"{name}_band": data(low=low, high=high)}
