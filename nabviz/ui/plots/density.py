"""A 2-D histogram as an image, with empty bins left clear and a log colour scale."""

from typing import Any

import numpy as np
from bokeh.models import LogColorMapper, NumeralTickFormatter
from bokeh.palettes import Viridis256
from numpy.typing import NDArray

from nabviz.ui.plots.frames import Frame, data, labels, span
from nabviz.ui.plots.style import blank_figure, colour_bar, source


def density_figure(name: str, height: int) -> Any:
    plot = blank_figure(name, height, (" ", " "))
    # The darkest colours are left out, because they would be invisible on a dark theme.
    colours = LogColorMapper(
        palette=Viridis256[40:], low=1, high=10, nan_color="#00000000", name=f"{name}_colours"
    )
    image = source(name, "image", "x", "y", "dw", "dh")
    plot.image("image", "x", "y", "dw", "dh", source=image, color_mapper=colours)
    colour_bar(plot, colours, "Counts", formatter=NumeralTickFormatter(format="0,0"))
    return plot


def density_frame(
    name: str,
    counts: NDArray[Any],
    x: tuple[float, float],
    y: tuple[float, float],
    axes: tuple[str, str],
) -> Frame:
    """`counts` has the shape (y, x). `x` and `y` are the outer edges, and `axes` the labels."""
    image = np.where(counts > 0, counts, np.nan).astype(np.float32)
    place = {"x": [x[0]], "y": [y[0]], "dw": [x[1] - x[0]], "dh": [y[1] - y[0]]}
    return {
        name: data(image=[image], **{k: np.array(v, float) for k, v in place.items()}),
        f"{name}_colours": {"high": float(counts.max(initial=10))},
        f"{name}_x": span(*x),
        f"{name}_y": span(*y),
        **labels(name, x=axes[0], y=axes[1]),
    }
