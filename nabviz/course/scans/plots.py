"""Pictures for the scan lesson: an array launch by launch, timings by length, and powers of two."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from bokeh.models.annotations.arrows import Arrow, NormalHead
from numpy.typing import NDArray

from nabviz.ui.plots.curves import curves_figure
from nabviz.ui.plots.frames import Frame, data_by_row, span
from nabviz.ui.plots.style import (
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    blank_figure,
    diagram,
    hover,
    source,
    write,
)
from nabviz.wording import two_to

_CELL_HEIGHT = 0.44


class Row(NamedTuple):
    """An array as one launch left it."""

    title: str
    cells: Sequence[object]
    colours: Sequence[str]
    #: Each arrow has an index in the row above, an index in this row, and a colour.
    arrows: Sequence[tuple[int, int, str]] = ()
    #: For each thread of the launch, whether it wrote anything.
    working: Sequence[bool] = ()


def rows_figure(name: str, height: int) -> Any:
    plot = diagram(name, height, min_border=2, frame_align=False)
    cells = source(f"{name}_cells", "x", "y", "text", "colour")
    plot.rect("x", "y", 0.9, _CELL_HEIGHT, color="colour", fill_alpha=0.25, source=cells)
    write(plot, cells, "center", text_font_size="10px")
    write(plot, source(f"{name}_titles", "x", "y", "text"), "right")
    for colour in (BLUE, VERMILION):
        ends = ("x_start", "y_start", "x_end", "y_end")
        look: Any = {"line_color": colour, "source": source(f"{name}_arrows{colour}", *ends)}
        head = NormalHead(size=4, fill_color=colour, line_color=colour)
        plot.add_layout(Arrow(end=head, **look | {end: end for end in ends}))
    threads = source(f"{name}_threads", "x", "y", "alpha", "colour")
    plot.scatter("x", "y", size=6, color="colour", fill_alpha="alpha", source=threads)
    return plot


def rows_frame(name: str, rows: Sequence[Row], shown: int) -> Frame:
    """Draw the first `shown` rows, with their threads on the right. Leave room for the others."""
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
    has_threads = any(row.working for row in rows)
    if has_threads:
        titles.append((right + 8 * pitch, -1, "threads"))
    return {
        f"{name}_cells": data_by_row(cells, "x", "y", "text", "colour"),
        f"{name}_titles": data_by_row(titles, "x", "y", "text"),
        f"{name}_threads": data_by_row(threads, "x", "y", "alpha", "colour"),
        f"{name}_x": span(-0.5 - 5.5 * pitch, right + (9 if has_threads else 0.3) * pitch),
        f"{name}_y": span(0.7 - len(rows), 0.3),
    } | {
        f"{name}_arrows{colour}": data_by_row(found, "x_start", "y_start", "x_end", "y_end")
        for colour, found in arrows.items()
    }


def lengths_figure(name: str, labels: Sequence[str], dashed: Sequence[str]) -> Any:
    """Curves against lengths, with ticks at powers of two."""
    ticks, axes = {1 << k: two_to(k) for k in range(6, 29, 2)}, ("Length of the array", " ")
    plot = curves_figure(name, labels, axes, ticks=list(ticks), dashed=dashed, height=400)
    plot.xaxis.major_label_overrides, plot.xaxis.major_label_text_font_size = ticks, "13px"
    return plot


def powers_figures(ways: Sequence[str]) -> list[Any]:
    """A square for each way and exponent, and a bar for each way's time."""
    powers, costs = plots = [
        blank_figure(name, 190, (x_label, ""), y_range=list(ways[::-1]), zooms=False)
        for name, x_label in [
            ("powers", "Exponent d. Orange: the int is not 2ᵈ"),
            ("costs", "Time of the naive scan (ms)"),
        ]
    ]
    for plot in plots:
        plot.grid.visible = False
    cells = source("powers_cells", "x", "y", "colour", "text")
    squares = powers.rect("x", "y", 0.8, 0.7, color="colour", line_color=None, source=cells)
    hover(powers, "@text", squares)
    bars = source("powers_costs", "x", "y", "text")
    costs.hbar("y", 0.7, 0, "x", color=BLUE, line_color=None, source=bars)
    write(costs, bars, "left", x_offset=5)
    return plots


def powers_frame(
    ways: Sequence[str], cut: NDArray[Any], error: NDArray[Any], seconds: NDArray[Any]
) -> Frame:
    """`cut` is 2^d as an int, and `error` its relative error. Both are by (way, exponent)."""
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
        "powers_cells": data_by_row(cells, "x", "y", "colour", "text"),
        "powers_costs": data_by_row(bars, "x", "y", "text"),
        "powers_x": span(-0.6, cut.shape[1] - 0.4),
        "costs_x": span(0, 1.15 * max(bars)[0]),
    }
