"""The report's fitted lines, and its calibration with the residuals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, staleness
from nabviz.analysis.calibration.from_spectrum import calibration_warnings
from nabviz.analysis.calibration.shifts import ANYWHERE
from nabviz.analysis.inputs import Window
from nabviz.analysis.peaks.fits import PeakFit, close_up, fit_peak
from nabviz.analysis.peaks.search import peak_windows, windows_around
from nabviz.errors import AnalysisError
from nabviz.ui.plots.spectrum import fit_figure, fit_frame, residual_figure, residual_frame
from nabviz.ui.report.facts import MOST_ROWS
from nabviz.ui.report.figures import drawing
from nabviz.wording import energy_text, with_error

MAX_PEAKS = 30
MOST_UNASKED = 6
_METHOD = (
    "A Gaussian{tail} on a straight background, fitted to all channels together in each shaded "
    "band of the spectrum. Errors are statistical, and one standard deviation."
)


def fits(
    energy: NDArray[Any], unit: str, windows: Sequence[Window] | None, tail: bool
) -> dict[str, Any]:
    """Fit each of `windows`, or the strongest peaks if it is None. NaN energies are ignored."""
    energy, asked = energy[np.isfinite(energy)], windows is not None
    found, failures = [], []
    for window in peak_windows(energy) if windows is None else windows:
        try:
            found.append(fit_peak(energy, window, tail=tail))
        except AnalysisError as error:
            if asked:
                failures.append(f"One window has no fit. {error}.")
        if not asked and len(found) == MOST_UNASKED:
            break
    found.sort(key=lambda fit: fit.centre)
    method = _METHOD.format(tail=" with a low-side tail" if tail else "")
    note = method if asked else f"The strongest peaks found. {method}"
    return {
        "note": note if found else "No line was fitted." if asked else "No clear peak was found.",
        "heads": [f"Centre ({unit})", f"FWHM ({unit})", "FWHM ÷ centre", "Counts", "χ²/dof",
                  f"Window ({unit})"],
        "cards": [_card(energy, fit, unit) for fit in found],
        "failures": failures,
        "windows": [fit.window for fit in found],
    }  # fmt: skip


def windows_of(calibration: Calibration) -> list[Window]:
    """Return a window in keV around each line of a calibration.

    Where two lines merge, their energy may differ a little between channels.
    """
    curves = calibration.curves.values()
    energy = np.concatenate([curve.energy for curve in curves])
    fwhm = np.concatenate([curve.fwhm * curve.slope for curve in curves])
    order = np.argsort(energy)
    lines = np.split(order, np.flatnonzero(np.diff(energy[order]) > fwhm[order][1:] / 2) + 1)
    centres, widths = ([np.median(values[line]) for line in lines] for values in (energy, fwhm))
    return windows_around(np.array(centres), np.array(widths))[:MAX_PEAKS]


def _card(energy: NDArray[Any], fit: PeakFit, unit: str) -> dict[str, Any]:
    low, high = fit.window
    frame = fit_frame(*close_up(energy, fit), fit, unit)
    return {
        "title": f"{energy_text(fit.centre)} {unit}",
        "cells": [
            with_error(fit.centre, fit.centre_error),
            with_error(fit.fwhm, fit.fwhm_error),
            f"{100 * fit.fwhm / abs(fit.centre):#.3g}%" if fit.centre > fit.fwhm else "",
            with_error(fit.counts, fit.counts_error),
            f"{fit.chi2_per_dof:.2f}" if math.isfinite(fit.chi2_per_dof) else "",
            f"{energy_text(low)} to {energy_text(high)}",
        ],
        "figure": drawing(frame, _small_figure),
    }


def _small_figure() -> Any:
    plot = fit_figure(230)
    plot.min_border_left, plot.xaxis.ticker.desired_num_ticks = 50, 4
    plot.toolbar.autohide = True
    return plot


def residuals(calibration: Calibration, result: xr.Dataset) -> dict[str, Any]:
    heads, rows = calibration.table()
    rows, doubts = rows[:MOST_ROWS], calibration_warnings(calibration, ANYWHERE)
    return {
        "note": f"{calibration.describe()}. A residual is the calibrated less the true energy.",
        "cautions": list(filter(None, [staleness(calibration, result), *doubts])),
        "figure": drawing(residual_frame(calibration), residual_figure, 220),
        "summary": f"The {len(rows)} {'lines' if len(calibration.curves) == 1 else 'curves'}",
        "heads": heads,
        "rows": rows,
    }
