"""The fitted lines, and the calibration with its residuals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.analysis.calibration import Calibration, changed_since, describe_failures, misfit
from nabviz.analysis.fits import PeakFit, fit_peak, with_error
from nabviz.analysis.inputs import Window
from nabviz.analysis.peaks import find_peaks
from nabviz.analysis.spectra import Histogram
from nabviz.errors import AnalysisError
from nabviz.plots.calibration import residual_figure, residual_frame
from nabviz.plots.fit import fit_figure, fit_frame
from nabviz.plots.style import adc
from nabviz.reports.facts import MOST_ROWS
from nabviz.reports.figures import drawing
from nabviz.settings import Settings

MAX_PEAKS = 30
_MOST_UNASKED = 6
#: A window reaches this many FWHM to each side, unless it meets a neighbour's first.
_REACH = 3.5


def fits(energy: NDArray[Any], unit: str, windows: Sequence[Window] | None) -> dict[str, Any]:
    """Of the `windows`, or with None of the strongest peaks. `energy` is NaN where left out."""
    energy, asked = energy[np.isfinite(energy)], windows is not None
    found, failures = [], []
    for window in _strongest(energy) if windows is None else windows:
        try:
            found.append(fit_peak(energy, window))
        except AnalysisError as error:
            failures += [
                f"No fit from {adc(window[0])} to {adc(window[1])} {unit}. {error}."
            ] * asked
        if not asked and len(found) == _MOST_UNASKED:
            break
    found.sort(key=lambda fit: fit.centre)
    note = (
        "A Gaussian on a straight background, fitted to all channels together in each shaded band "
    )
    note += "of the spectrum. Errors are statistical, and one standard deviation."
    note = note if asked else f"The strongest peaks found. {note}"
    return {
        "note": note if found else "No line was fitted." if asked else "No clear peak was found.",
        "heads": [f"Centre ({unit})", f"FWHM ({unit})", "FWHM ÷ centre", "Counts", "χ²/dof",
                  f"Window ({unit})"],
        "cards": [_card(energy, fit, unit) for fit in found],
        "failures": failures,
        "windows": [fit.window for fit in found],
    }  # fmt: skip


def _strongest(energy: NDArray[Any]) -> list[Window]:
    peaks = find_peaks(energy.astype(float))
    windows = _around(peaks.centre, peaks.fwhm)
    return [windows[k] for k in np.argsort(-peaks.strength)]


def windows_of(calibration: Calibration) -> list[Window]:
    """Around its lines in keV. Each channel's may differ a little, where two lines merge."""
    curves = calibration.curves.values()
    energy = np.concatenate([curve.energy for curve in curves])
    fwhm = np.concatenate([curve.fwhm * curve.slope for curve in curves])
    order = np.argsort(energy)
    lines = np.split(order, np.flatnonzero(np.diff(energy[order]) > fwhm[order][1:] / 2) + 1)
    centres, widths = ([np.median(values[line]) for line in lines] for values in (energy, fwhm))
    return _around(np.array(centres), np.array(widths))[:MAX_PEAKS]


def _around(centre: NDArray[Any], fwhm: NDArray[Any]) -> list[Window]:
    low, high = centre - _REACH * fwhm, centre + _REACH * fwhm
    between = centre[:-1] + np.diff(centre) * fwhm[:-1] / (fwhm[:-1] + fwhm[1:])
    low[1:], high[:-1] = np.maximum(low[1:], between), np.minimum(high[:-1], between)
    return list(zip(low.tolist(), high.tolist(), strict=True))


def _card(energy: NDArray[Any], fit: PeakFit, unit: str) -> dict[str, Any]:
    low, high = fit.window
    per_fwhm = np.clip(fit.counts ** (1 / 3), 3, 12)
    bins = int(np.clip(per_fwhm * (high - low) / fit.fwhm, 12, 300))
    counts, edges = np.histogram(energy, bins, fit.window)
    frame = fit_frame(Histogram(edges, counts, len(energy), 0), fit, unit)
    return {
        "title": f"{adc(fit.centre)} {unit}",
        "cells": [
            with_error(fit.centre, fit.centre_error),
            with_error(fit.fwhm, fit.fwhm_error),
            f"{100 * fit.fwhm / abs(fit.centre):#.3g}%" if fit.centre > fit.fwhm else "",
            with_error(fit.counts, fit.counts_error),
            f"{fit.chi2_per_dof:.2f}" if math.isfinite(fit.chi2_per_dof) else "",
            f"{adc(low)} to {adc(high)}",
        ],
        "figure": drawing(frame, _small_figure),
    }


def _small_figure() -> Any:
    plot = fit_figure(230)
    plot.min_border_left, plot.xaxis.ticker.desired_num_ticks = 50, 4
    plot.toolbar.autohide = True
    return plot


def residuals(calibration: Calibration, settings: Settings) -> dict[str, Any]:
    """`settings` are the result's, which need not be those that it was calibrated at."""
    curves = dict(list(calibration.curves.items())[:MOST_ROWS])
    if len(curves) == 1:
        (c,) = curves.values()
        heads = ["Line (keV)", "Centre (ADC)", "FWHM (keV)", "Counts", "Residual (keV)"]
        rows = [
            [f"{c.energy[k]:,.2f}", with_error(c.centre[k], c.centre_error[k]),
             f"{c.fwhm[k] * c.slope[k]:#.3g}", f"{c.counts[k]:,.0f}", f"{c.residual[k]:+z.3f}"]
            for k in range(len(c.energy))
        ]  # fmt: skip
    else:
        bent = any(c.coefficients[2] for c in curves.values())
        heads = ["Channel", "Offset (keV)", "Gain (keV/ADC)", *["Bend (keV/ADC²)"] * bent, "Lines",
                 "Largest residual (keV)"]  # fmt: skip
        rows = [
            [str(channel), f"{c.coefficients[0]:+z.3f}", f"{c.coefficients[1]:#.6g}",
             *[f"{c.coefficients[2]:+.3e}"] * bent, str(len(c.energy)),
             f"{np.abs(c.residual).max():.3f}"]
            for channel, c in curves.items()
        ]  # fmt: skip
    differ = changed_since(calibration, settings)
    stale = f"It was made at other settings ({differ}), so its keV may be off here."
    cautions = [stale * bool(differ), describe_failures(calibration.failed), misfit(calibration)]
    return {
        "note": f"{calibration.describe()}. A residual is the calibrated less the true energy.",
        "cautions": list(filter(None, cautions)),
        "figure": drawing(residual_frame(calibration), residual_figure, "calibrate", 220),
        "summary": f"The {len(rows)} {'lines' if len(curves) == 1 else 'curves'}",
        "heads": heads,
        "rows": rows,
    }
