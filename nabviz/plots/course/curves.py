"""What the course's figures are made of: named curves on a pair of axes, diagrams and text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from bokeh.models import HoverTool, NumeralTickFormatter, Range1d
from bokeh.models.annotations.legends import Legend, LegendItem
from numpy.typing import ArrayLike

from nabviz.plots.style import (
    BLUE,
    FONT,
    GREEN,
    GREY,
    PURPLE,
    TEXT,
    VERMILION,
    Frame,
    blank_figure,
    source,
    span,
)

COLOURS = (BLUE, VERMILION, GREEN, PURPLE, "#E69F00", "#56B4E9", GREY, "#A6761D")
_MARKERS = ("circle", "square", "triangle", "diamond", "inverted_triangle")
#: The characters of a legend's row that fit over a plot beside its source; a key counts as six.
_LEGEND_WIDTH = 60


def named_figure(name: str, height: int, axes: tuple[str, str] = ("", ""), **options: Any) -> Any:
    """A frame sets its ranges as `<name>_x` and `<name>_y`, and its y axis as `<name>_axis`."""
    ranges = {f"{axis}_range": Range1d(start=1, end=10, name=f"{name}_{axis}") for axis in "xy"}
    plot = blank_figure(
        height, axes[1], x_axis_label=axes[0], name=f"{name}_plot", **ranges | options
    )
    plot.yaxis.name = f"{name}_axis"
    return plot


def diagram(name: str, height: int) -> Any:
    """A figure with no axes and no zoom."""
    plot = named_figure(name, height, toolbar_location=None)
    plot.update(outline_line_color=None, min_border_left=2, min_border=2, frame_align=False)
    plot.tools = []
    plot.axis.visible, plot.grid.visible, plot.toolbar.active_drag = False, False, None
    return plot


def write(plot: Any, data: Any, align: str, **options: Any) -> None:
    """The column "text" of `data` at its "x" and "y", in the page's own ink."""
    look = TEXT | {"text_align": align, "text_baseline": "middle"} | options
    plot.text("x", "y", "text", source=data, **look).glyph.tags = ["ink"]


def ring(plot: Any, name: str) -> None:
    """Round the point in the source `<name>_chosen`."""
    look = {"size": 20, "fill_color": None, "line_color": GREY, "line_width": 2}
    plot.scatter("x", "y", source=source(f"{name}_chosen", "x", "y"), **look)


def data(**columns: Any) -> dict[str, Any]:
    """A source's entry in a frame."""
    return {"data": columns}


def legend_above(plot: Any, legend: Any, labels: Sequence[str]) -> None:
    fits_a_row = sum(len(text) + 6 for text in labels) <= _LEGEND_WIDTH
    columns = len(labels) if fits_a_row else max(_LEGEND_WIDTH // (max(map(len, labels)) + 6), 2)
    legend.update(ncols=columns, location="left", border_line_color=None, click_policy="hide")
    legend.update(label_text_font=FONT, label_text_font_size="11px")
    legend.update(padding=0, margin=2, label_standoff=4, glyph_height=16, label_height=16)
    legend.spacing = 10 if fits_a_row else 4  # It parts the rows as well.
    plot.min_border_top = 6 + 20 * -(-len(labels) // columns)
    plot.add_layout(legend, "above")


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
    """A curve for each label, with a legend that hides them. `log` names the logarithmic axes, and
    `ticks` the counts to mark along x."""
    kinds = {f"{axis}_axis_type": "log" if axis in log else "linear" for axis in "xy"}
    plot = named_figure(name, height, axes, **kinds)
    plot.axis.formatter = NumeralTickFormatter(format="0,0.[000]")
    if ticks:
        plot.xaxis.ticker = plot.xgrid.ticker = list(ticks)
    items, points = [], []
    for k, text in enumerate(labels):
        look = {"source": source(f"{name}_{text}", "x", "y"), "color": COLOURS[k]}
        line = plot.line("x", "y", line_dash="dashed" if text in dashed else "solid", **look)
        points.append(
            plot.scatter("x", "y", marker=_MARKERS[k % len(_MARKERS)], size=6, name=text, **look)
        )
        items.append(LegendItem(label={"value": text}, renderers=[line, points[-1]]))
    plot.add_tools(HoverTool(renderers=points, tooltips="$name: @y at @x{0,0.[00]}", visible=False))
    if len(labels) > 1:
        legend_above(plot, Legend(items=items), labels)
    return plot


def curves_frame(
    name: str, curves: Mapping[str, tuple[ArrayLike, ArrayLike]], log: str = "xy"
) -> Frame:
    """`curves` has x and y by label. NaN leaves a gap, and a single y is drawn level."""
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
