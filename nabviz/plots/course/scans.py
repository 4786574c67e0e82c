"""Pictures for the scan lesson: an array launch by launch, timings by length, and powers of two."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from bokeh.models import FixedTicker, HoverTool, Range1d
from bokeh.models.annotations.arrows import Arrow, NormalHead
from numpy.typing import NDArray

from nabviz.plots.course.curves import curves_figure
from nabviz.plots.style import BLUE, GREEN, GREY, TEXT, VERMILION, Frame, blank_figure, source, span

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_CELL_HEIGHT, _BROWN = 0.44, "#A6761D"


class Row(NamedTuple):
    """An array as one launch left it."""

    title: str
    cells: Sequence[object]
    colours: Sequence[str]
    #: From an index in the row above to one in this row, and the colour.
    arrows: Sequence[tuple[int, int, str]] = ()
    #: For each thread of the launch, whether it wrote anything.
    working: Sequence[bool] = ()


def two_to(power: int) -> str:
    return "2" + str(power).translate(_RAISED)


def rows_figure(name: str, height: int) -> Any:
    ranges = {f"{axis}_range": Range1d(start=0, end=1, name=f"{name}_{axis}") for axis in "xy"}
    plot = blank_figure(height, "", name=f"{name}_plot", toolbar_location=None, **ranges)
    plot.axis.visible = plot.grid.visible = False
    plot.min_border, plot.min_border_left, plot.outline_line_alpha = 2, 2, 0
    plot.toolbar.active_drag = None
    cells = source(f"{name}_cells", "x", "y", "text", "colour")
    plot.rect("x", "y", 0.9, _CELL_HEIGHT, color="colour", fill_alpha=0.25, source=cells)
    _write(plot, cells, "center")
    _write(plot, source(f"{name}_titles", "x", "y", "text"), "right")
    for colour in (BLUE, VERMILION):
        ends = ("x_start", "y_start", "x_end", "y_end")
        look: Any = {"line_color": colour, "source": source(f"{name}_arrows{colour}", *ends)}
        head = NormalHead(size=4, fill_color=colour, line_color=colour)
        plot.add_layout(Arrow(end=head, **look | {end: end for end in ends}))
    threads = source(f"{name}_threads", "x", "y", "alpha", "colour")
    plot.scatter("x", "y", size=6, color="colour", fill_alpha="alpha", source=threads)
    return plot


def rows_frame(name: str, rows: Sequence[Row], shown: int) -> Frame:
    """Room for all of `rows`, and the first `shown` of them, with their threads on the right."""
    width = max(len(row.cells) for row in rows)
    pitch, right = width / 30, width - 0.5
    cells, titles, threads = [], [], []
    arrows: dict[str, list[tuple[float, ...]]] = {BLUE: [], VERMILION: []}
    for y, row in enumerate(rows[:shown]):
        titles.append((-0.5 - pitch / 2, -y, row.title))
        cells += [(x, -y, str(cell), row.colours[x]) for x, cell in enumerate(row.cells)]
        for start, end, colour in row.arrows:
            arrows[colour].append((start, 1 - y - _CELL_HEIGHT / 2, end, _CELL_HEIGHT / 2 - y))
        for k, works in enumerate(row.working):
            at = right + pitch * (1.2 + k % 8), (0.5 - k // 8) * len(rows) / 48 - y
            threads.append((*at, float(works), GREEN if works else GREY))
    if has_threads := any(row.working for row in rows):
        titles.append((right + 8 * pitch, -1, "threads"))
    return {
        f"{name}_cells": _columns(cells, "x", "y", "text", "colour"),
        f"{name}_titles": _columns(titles, "x", "y", "text"),
        f"{name}_threads": _columns(threads, "x", "y", "alpha", "colour"),
        f"{name}_x": span(-0.5 - 5.5 * pitch, right + (9 if has_threads else 0.3) * pitch),
        f"{name}_y": span(0.7 - len(rows), 0.3),
    } | {
        f"{name}_arrows{colour}": _columns(found, "x_start", "y_start", "x_end", "y_end")
        for colour, found in arrows.items()
    }


def launches_figure(name: str, labels: Sequence[str]) -> Any:
    plot = curves_figure(name, labels, ("Launch", "Time of that launch (µs)"), log="", height=380)
    plot.legend.spacing = 10
    return plot


def lengths_figure(name: str, labels: Sequence[str], dashed: Sequence[str]) -> Any:
    """Curves against lengths, with ticks at powers of two."""
    plot = curves_figure(name, labels, ("Length of the array", ""), dashed=dashed, height=400)
    ticks = {1 << power: two_to(power) for power in range(6, 29, 2)}
    plot.xaxis.ticker = plot.xgrid.ticker = FixedTicker(ticks=list(ticks))
    plot.xaxis.major_label_overrides, plot.xaxis.major_label_text_font_size = ticks, "13px"
    plot.yaxis.name, plot.legend.spacing = f"{name}_axis", 3
    for item in plot.legend.items[7:]:  # Here the usual colours would begin again.
        line, points = (each.glyph for each in item.renderers)
        line.line_color = points.line_color = points.fill_color = _BROWN
    return plot


def powers_figure(ways: Sequence[str]) -> Any:
    """A square for each way and exponent."""
    plot = _by_way(ways, "Exponent d. Orange: the int is not 2ᵈ", Range1d(start=-0.6, end=30.6))
    cells = source("powers_cells", "x", "y", "colour", "text")
    squares = plot.rect("x", "y", 0.8, 0.7, color="colour", line_color=None, source=cells)
    plot.add_tools(HoverTool(renderers=[squares], tooltips="@text"))
    return plot


def costs_figure(ways: Sequence[str]) -> Any:
    plot = _by_way(ways, "Time of the naive scan (ms)", Range1d(start=0, end=1, name="powers_x"))
    bars = source("powers_costs", "x", "y", "text")
    plot.hbar("y", 0.7, 0, "x", color=BLUE, line_color=None, source=bars)
    _write(plot, bars, "left", x_offset=5)
    return plot


def powers_frame(
    ways: Sequence[str], cut: NDArray[Any], error: NDArray[Any], seconds: NDArray[Any]
) -> Frame:
    """`cut` and the relative `error` are by way and exponent."""
    cells = [
        (
            d,
            ways[way],
            GREEN if value == 1 << d else VERMILION,
            f"{two_to(d)} = {1 << d:,}. Relative error {error[way, d]:.2g}; as an int {value:,}",
        )
        for (way, d), value in np.ndenumerate(cut)
    ]
    bars = [(ms, way, f"{ms:.2f}") for way, ms in zip(ways, (seconds * 1e3).tolist(), strict=True)]
    return {
        "powers_cells": _columns(cells, "x", "y", "colour", "text"),
        "powers_costs": _columns(bars, "x", "y", "text"),
        "powers_x": span(0, 1.15 * max(bars)[0]),
    }


def _by_way(ways: Sequence[str], x_label: str, x_range: Range1d) -> Any:
    options = {"x_axis_label": x_label, "x_range": x_range, "y_range": list(reversed(ways))}
    plot = blank_figure(190, "", toolbar_location=None, **options)
    plot.grid.visible, plot.toolbar.active_drag = False, None
    return plot


def _write(plot: Any, data: Any, align: str, **options: Any) -> None:
    place = {"text_align": align, "text_baseline": "middle"}
    plot.text("x", "y", "text", source=data, **place, **TEXT, **options).glyph.tags = ["ink"]


def _columns(records: Sequence[tuple[Any, ...]], *names: str) -> dict[str, Any]:
    return {"data": {name: [each[k] for each in records] for k, name in enumerate(names)}}
