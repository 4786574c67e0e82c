"""How far a calibration puts each line from its true energy."""

from typing import Any

import numpy as np

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import BLUE, GREY, blank_figure, hover, source

_COLUMNS = ("energy", "residual", "low", "high", "fwhm", "counts")


def residual_figure(height: int) -> Any:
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
    """With a `channel`, the others' lines are grey. `limits` are those of the energy axis."""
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
    """Where the matched lines lie in a spectrum of `channel`, or of all, and their labels.

    The strongest line comes first, so that its label is the one shown where two would overlap.
    """
    lines = calibration.lines
    if channel is not None and calibration.channels:
        lines = lines.isel(line=lines["channel"] == channel)
    elif len(calibration.channels) > 1 and not in_kev:
        return []  # Each channel has the line somewhere else.
    energy, counts = lines["energy"].to_numpy(), lines["counts"].to_numpy()
    places = energy if in_kev else lines["centre"].to_numpy()
    marks: list[tuple[float, str]] = []
    for k in np.argsort(-counts):
        nearest = min((abs(places[k] - place) for place, _ in marks), default=np.inf)
        if nearest > 1e-3 * places.max():
            marks.append((float(places[k]), f"{energy[k]:.1f}"))
    return marks
