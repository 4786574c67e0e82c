"""Named curves on a pair of axes. Most figures of the course are of this kind."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from bokeh.core.properties import value
from bokeh.models import NumeralTickFormatter
from bokeh.models.annotations.legends import Legend, LegendItem
from numpy.typing import ArrayLike

from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import (
    BLUE,
    GREEN,
    GREY,
    PURPLE,
    VERMILION,
    blank_figure,
    hover,
    legend_above,
    log_ticker,
    source,
)

COLOURS = (BLUE, VERMILION, GREEN, PURPLE, "#E69F00", "#56B4E9", GREY, "#A6761D")
_MARKERS = ("circle", "square", "triangle", "diamond", "inverted_triangle")


def ring(plot: Any, name: str) -> None:
    """Draw a ring around the point in the data source `<name>_chosen`."""
    look = {"size": 20, "fill_color": None, "line_color": GREY, "line_width": 2}
    plot.scatter("x", "y", source=source(f"{name}_chosen", "x", "y"), **look)


def curves_figure(
    name: str,
    labels: Sequence[str],
    axes: tuple[str, str],
    *,
    ticks: Sequence[int] = (),
    dashed: Sequence[str] = (),
    log: str = "xy",
    height: int = 340,
) -> Any:
    """Make a figure with one curve for each label. A click in the legend hides a curve.

    `log` names the logarithmic axes, and `ticks` are the values to mark on the x axis.
    """
    plot = blank_figure(name, height, axes, log=log)
    plot.axis.formatter = NumeralTickFormatter(format="0,0.[000]")
    if "y" in log:
        plot.yaxis.ticker = log_ticker()
    if ticks:
        plot.xaxis.ticker = plot.xgrid.ticker = list(ticks)
    items, points = [], []
    for k, text in enumerate(labels):
        look = {"source": source(f"{name}_{text}", "x", "y"), "color": COLOURS[k]}
        line = plot.line("x", "y", line_dash="dashed" if text in dashed else "solid", **look)
        points.append(
            plot.scatter("x", "y", marker=_MARKERS[k % len(_MARKERS)], size=6, name=text, **look)
        )
        items.append(LegendItem(label=value(text), renderers=[line, points[-1]]))
    hover(plot, "$name: @y at @x{0,0.[00]}", *points)
    if len(labels) > 1:
        legend_above(plot, Legend(items=items))
    return plot


def curves_frame(
    name: str, curves: Mapping[str, tuple[ArrayLike, ArrayLike]], log: str = "xy"
) -> Frame:
    """`curves` maps each label to x and y. NaN leaves a gap, and a single y gives a level line."""
    columns = {
        f"{name}_{text}": {"x": np.asarray(x, float), "y": np.full(np.shape(x), y, float)}
        for text, (x, y) in curves.items()
    }
    frame = {key: data(**each) for key, each in columns.items()}
    for axis in "xy":
        values = np.concatenate([each[axis] for each in columns.values()])
        values = values[np.isfinite(values) & ((values > 0) | (axis not in log))]
        low, high = (float(values.min()), float(values.max())) if len(values) else (1.0, 10.0)
        if axis in log:
            margin = max((high / low) ** 0.04, 1.1)
            frame[f"{name}_{axis}"] = span(low / margin, high * margin)
        else:
            frame[f"{name}_{axis}"] = span(min(1.05 * low, 0), 1.1 * high or 1)
    return frame
