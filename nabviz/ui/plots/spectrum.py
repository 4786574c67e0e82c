"""Plots against energy: a spectrum, one fitted line, and the residuals of a calibration.

`name` is the prefix of the names of a spectrum's models. Give its frames the same name.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from bokeh.models import BoxSelectTool, NoOverlap, NumeralTickFormatter
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.analysis.peaks.fits import PeakFit
from nabviz.analysis.spectra import Histogram
from nabviz.ui.plots.frames import Frame, data, labels, span
from nabviz.ui.plots.style import (
    BLUE,
    GREY,
    PURPLE,
    VERMILION,
    annotate,
    blank_figure,
    hover,
    source,
)

_FLOOR = 0.6


def spectrum_figure(name: str = "spectrum", height: int = 196, selecting: bool = False) -> Any:
    """Make a spectrum with a log axis.

    If `selecting` is True, a drag selects instead of zooming.
    """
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
    """`marks` are pairs of an energy and a label, with the most important first."""
    edges, filled = histogram.edges, histogram.counts > 0
    bins = {"left": edges[:-1], "right": edges[1:], "counts": histogram.counts}
    # The top of the axis moves in half decades, so it seldom changes while a slider moves.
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


def fit_figure(height: int) -> Any:
    """Make a close-up of one line: counts with error bars on a linear axis, and the fit."""
    plot = blank_figure("line", height, ("Energy (ADC)", "Counts"))
    bins = source("line", "left", "right", "middle", "counts", "low", "high")
    plot.quad("left", "right", "counts", 0, source=bins, color=BLUE, alpha=0.3, line_color=None)
    plot.segment("middle", "low", "middle", "high", source=bins, color=BLUE)
    plot.line("x", "y", source=source("line_curve", "x", "y"), color=VERMILION, line_width=2)
    return plot


def fit_frame(counts: NDArray[Any], edges: NDArray[Any], fit: PeakFit | None, unit: str) -> Frame:
    x = np.linspace(edges[0], edges[-1], 400 if fit else 0)
    y = fit.density(x) * (edges[1] - edges[0]) if fit else x
    bins = {"left": edges[:-1], "right": edges[1:], "middle": (edges[:-1] + edges[1:]) / 2}
    bins |= {"counts": counts, "low": counts - counts**0.5, "high": counts + counts**0.5}
    return {
        "line": {"data": bins},
        "line_curve": data(x=x, y=y),
        "line_x": span(edges[0], edges[-1]),
        "line_y": span(0, 1.1 * float(max(bins["high"].max(), y.max(initial=1)))),
    } | labels("line", x=f"Energy ({unit})")


_COLUMNS = ("energy", "residual", "low", "high", "fwhm", "counts")


def residual_figure(height: int) -> Any:
    """Make a plot of how far a calibration puts each line from its true energy."""
    plot = blank_figure("residual", height, ("True energy (keV)", "Residual (keV)"))
    plot.hspan(y=0, line_color=GREY)
    others = source("calibrate_others", "energy", "residual")
    plot.scatter("energy", "residual", source=others, color=GREY, size=4, alpha=0.5)
    own = source("calibrate_residuals", *_COLUMNS)
    plot.segment("energy", "low", "energy", "high", source=own, color=BLUE, line_width=1.5)
    points = plot.scatter("energy", "residual", source=own, color=BLUE, size=7)
    tips = [
        ("Line", "@energy{0.00} keV"),
        ("Residual", "@residual{+0.000} keV"),
        ("FWHM", "@fwhm{0.00} keV"),
        ("Counts", "@counts{0,0}"),
    ]
    hover(plot, tips, points)
    plot.yaxis.ticker.desired_num_ticks = 4
    return plot


def residual_frame(
    calibration: Calibration, channel: int | None = None, limits: tuple[float, float] | None = None
) -> Frame:
    """If `channel` is given, other channels are grey.

    `limits` is the energy axis's range in keV.
    """
    lines = {column: calibration.lines[column].to_numpy() for column in calibration.lines}
    slope = np.hstack([curve.slope for curve in calibration.curves.values()])
    energy, residual, error = lines["energy"], lines["residual"], slope * lines["centre_error"]
    lines |= {"low": residual - error, "high": residual + error, "fwhm": slope * lines["fwhm"]}
    own = np.full(len(energy), True)
    if calibration.channels and channel is not None:
        own = lines["channel"] == channel
    reach = 1.2 * float((np.abs(residual) + error).max()) or 1.0
    return {
        "calibrate_residuals": {"data": {name: lines[name][own] for name in _COLUMNS}},
        "calibrate_others": data(energy=energy[~own], residual=residual[~own]),
        "residual_x": span(*limits or (0, 1.08 * float(energy.max()))),
        "residual_y": span(-reach, reach),
    }


def line_marks(
    calibration: Calibration, channel: int | None, in_kev: bool
) -> list[tuple[float, str]]:
    """Return the position and label of each calibration line in the spectrum of `channel`.

    If `channel` is None, the spectrum is of all channels. The strongest line comes first, so that
    its label is the one shown where two would overlap.
    """
    lines = calibration.lines
    if channel is not None and calibration.channels:
        lines = lines.isel(line=lines["channel"] == channel)
    elif len(calibration.channels) > 1 and not in_kev:
        return []  # Without keV, each channel has the line at another position.
    energy, counts = lines["energy"].to_numpy(), lines["counts"].to_numpy()
    places = energy if in_kev else lines["centre"].to_numpy()
    marks: list[tuple[float, str]] = []
    for k in np.argsort(-counts):
        nearest = min((abs(places[k] - place) for place, _ in marks), default=np.inf)
        if nearest > 1e-3 * places.max():
            marks.append((float(places[k]), f"{energy[k]:.1f}"))
    return marks
