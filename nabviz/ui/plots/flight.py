"""The time-of-flight spectrum over its accidentals, and time of flight against electron energy."""

from typing import Any

import numpy as np
from bokeh.layouts import column
from bokeh.models import NumeralTickFormatter

from nabviz.analysis.detector.pairs import FlightHistograms
from nabviz.ui.plots.density import density_figure, density_frame
from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import BLUE, VERMILION, annotate, blank_figure, source

_TIME = "Time of flight (µs)"


def flight_figure() -> Any:
    plot = blank_figure("flight", 230, (_TIME, "Pairs"))
    bins = source("flight_spectrum", "left", "right", "counts")
    plot.quad("left", "right", "counts", 0, source=bins, color=BLUE, line_width=0.5)
    level = source("flight_level", "x", "y")
    plot.hspan("y", source=level, color=VERMILION, line_width=2, line_dash="dashed")
    words = {"text": {"value": "accidentals"}, "text_align": "right"}
    annotate(plot, level, VERMILION, x_offset=-6, y_offset=-8, **words)
    plot.yaxis.formatter = NumeralTickFormatter(format="0,0.[0]")
    return column(plot, density_figure("flight_density", 250), sizing_mode="stretch_width")


def flight_frame(flights: FlightHistograms) -> Frame:
    edges, counts = flights.edges, flights.counts
    times, known = (float(edges[0]), float(edges[-1])), int(np.isfinite(flights.level))
    axes = f"Electron energy ({flights.unit})", _TIME
    frame: Frame = {
        "flight_spectrum": data(left=edges[:-1], right=edges[1:], counts=counts),
        "flight_level": data(x=np.full(known, times[1]), y=np.full(known, flights.level)),
        "flight_x": span(*times),
        "flight_y": span(0, 1.1 * float(np.fmax(counts.max(initial=1), flights.level))),
    }
    return frame | density_frame("flight_density", flights.density, flights.energies, times, axes)
