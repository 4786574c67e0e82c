"""Several named curves on one pair of axes, as most sweeps need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from bokeh.models import HoverTool, Range1d
from bokeh.models.annotations.legends import Legend, LegendItem
from numpy.typing import ArrayLike

from nabviz.plots.style import (
    BLUE,
    FONT,
    GREEN,
    GREY,
    PURPLE,
    VERMILION,
    Frame,
    blank_figure,
    source,
    span,
)

_COLOURS = (BLUE, VERMILION, GREEN, PURPLE, "#E69F00", "#56B4E9", GREY)
_MARKERS = ("circle", "square", "triangle", "diamond", "inverted_triangle")


def curves_figure(
    name: str,
    labels: Sequence[str],
    axes: tuple[str, str],
    *,
    dashed: Sequence[str] = (),
    log: str = "xy",
    height: int = 340,
    columns: int = 3,
) -> Any:
    """A curve for each label, with a legend that hides them. `log` names the logarithmic axes."""
    plot = blank_figure(
        height,
        axes[1],
        x_axis_label=axes[0],
        x_range=Range1d(start=1, end=10, name=f"{name}_x"),
        y_range=Range1d(start=1, end=10, name=f"{name}_y"),
        x_axis_type="log" if "x" in log else "linear",
        y_axis_type="log" if "y" in log else "linear",
        name=f"{name}_plot",
    )
    items, points = [], []
    for k, text in enumerate(labels):
        data = source(f"{name}_{text}", "x", "y")
        look = {"source": data, "color": _COLOURS[k % len(_COLOURS)]}
        line = plot.line("x", "y", line_dash="dashed" if text in dashed else "solid", **look)
        points.append(
            plot.scatter("x", "y", marker=_MARKERS[k % len(_MARKERS)], size=6, name=text, **look)
        )
        items.append(LegendItem(label={"value": text}, renderers=[line, points[-1]]))
    plot.add_tools(HoverTool(renderers=points, tooltips="$name: @y at @x{0,0.[00]}", visible=False))
    legend: Any = Legend(items=items, ncols=columns, click_policy="hide", location="left")
    legend.update(label_text_font=FONT, label_text_font_size="12px", border_line_color=None)
    legend.update(padding=0, margin=2, label_standoff=4, glyph_height=16, label_height=16)
    legend.spacing = 12 if len(labels) <= columns else 4  # It parts the rows as well.
    plot.add_layout(legend, "above")
    return plot


def curves_frame(
    name: str, curves: Mapping[str, tuple[ArrayLike, ArrayLike]], log: str = "xy"
) -> Frame:
    """`curves` has x and y by label. NaN leaves a gap."""
    frame: Frame = {
        f"{name}_{text}": {"data": {"x": np.asarray(x, float), "y": np.asarray(y, float)}}
        for text, (x, y) in curves.items()
    }
    for axis in "xy":
        values = np.concatenate(
            [entry["data"][axis] for entry in frame.values() if "data" in entry]
        )
        values = values[np.isfinite(values) & ((values > 0) | (axis not in log))]
        low, high = (float(values.min()), float(values.max())) if len(values) else (1.0, 10.0)
        if axis in log:
            margin = max((high / low) ** 0.04, 1.1)
            frame[f"{name}_{axis}"] = span(low / margin, high * margin)
        else:
            frame[f"{name}_{axis}"] = span(min(1.05 * low, 0), 1.05 * high or 1)
    return frame
