"""A 2-D histogram as an image, with empty bins left clear and a log colour scale."""

from typing import Any

import numpy as np
from bokeh.models import LogColorMapper, NumeralTickFormatter, Range1d
from bokeh.palettes import Viridis256
from numpy.typing import NDArray

from nabviz.plots.style import Frame, blank_figure, colour_bar, source, span


def density_figure(name: str, height: int) -> Any:
    plot = blank_figure(
        height,
        " ",
        x_range=Range1d(start=0, end=1, name=f"{name}_x"),
        y_range=Range1d(start=0, end=1, name=f"{name}_y"),
        name=f"{name}_plot",
    )
    # Without its darkest part, which would vanish on a dark theme.
    colours = LogColorMapper(
        palette=Viridis256[40:], low=1, high=10, nan_color="#00000000", name=f"{name}_colours"
    )
    image = source(name, "image", "x", "y", "dw", "dh")
    plot.image("image", "x", "y", "dw", "dh", source=image, color_mapper=colours)
    plot.xaxis.name, plot.yaxis.name = f"{name}_x_axis", f"{name}_y_axis"
    colour_bar(plot, colours, "Counts", formatter=NumeralTickFormatter(format="0,0"))
    return plot


def density_frame(
    name: str,
    counts: NDArray[Any],
    x: tuple[float, float],
    y: tuple[float, float],
    labels: tuple[str, str],
) -> Frame:
    """`counts` is (y, x), between the outer edges `x` and `y`. `labels` are the x and y axes'."""
    image = np.where(counts > 0, counts, np.nan).astype(np.float32)
    place = {"x": [x[0]], "y": [y[0]], "dw": [x[1] - x[0]], "dh": [y[1] - y[0]]}
    return {
        name: {"data": {"image": [image]} | {k: np.array(v, float) for k, v in place.items()}},
        f"{name}_colours": {"high": float(counts.max(initial=10))},
        f"{name}_x": span(*map(float, x)),
        f"{name}_y": span(*map(float, y)),
        f"{name}_x_axis": {"axis_label": labels[0]},
        f"{name}_y_axis": {"axis_label": labels[1]},
    }
