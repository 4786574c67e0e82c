"""A result summed up channel by channel, and where Nab's 2 × 127 hexagonal pixels lie."""

import contextlib
import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nabviz.analysis.calibration import Calibration, check_fresh, scaled, unit_of
from nabviz.analysis.clocks import clock_of
from nabviz.analysis.fits import fit_peak
from nabviz.analysis.inputs import Window, check_result, energies_of, window_of
from nabviz.errors import AnalysisError
from nabviz.formats.nab import UNPLUGGED

#: The lower detector's pixels are numbered from this plus one.
LOWER = 1000
_COLUMNS = (7, 8, 9, 10, 11, 12, 13, 12, 11, 10, 9, 8, 7)


def by_channel(
    result: xr.Dataset, *, calibration: Calibration | None = None, peak: Window | None = None
) -> xr.Dataset:
    """Each channel's `pixel`, `count`, `rate`, `noise`, `gain` and `resolution`.

    `count` takes every waveform, flagged or not, and `rate` is count / live time in Hz. `noise` is
    the median of the raw baselines' standard deviations in ADC, and `gain` is in keV/ADC.
    `resolution` is the FWHM of the line in `peak`, beside its `centre` and `resolution_error`.
    What cannot be known is NaN, and a channel with no single pixel has −1.

    peak: (low, high) in ADC, or in keV with a `calibration`. The fits are in the same unit.
    """
    check_result(result, "energy", "flags", "noise")
    check_fresh(calibration, result)
    return by_channel_quietly(result, calibration=calibration, peak=peak)


def by_channel_quietly(
    result: xr.Dataset, *, calibration: Calibration | None = None, peak: Window | None = None
) -> xr.Dataset:
    """`by_channel` for a caller that has checked the calibration itself."""
    window = None if peak is None else window_of("peak", peak)
    owner, channels = pd.factorize(channels_of(result), sort=True)
    count = np.bincount(owner, minlength=len(channels))

    pixel = np.full(len(channels), UNPLUGGED)
    if "pixel" in result:  # Joined files may have been cabled differently.
        pixels = pd.Series(result["pixel"].values).groupby(owner)
        pixel = np.where(pixels.min() == pixels.max(), pixels.min(), UNPLUGGED)
    live_time = np.nan
    with contextlib.suppress(AnalysisError):
        live_time = clock_of(result).live_time
    noise = pd.Series(result["noise"].values).groupby(owner).median().to_numpy(float)
    gain = np.full(len(channels), np.nan)
    if calibration is not None:
        gain[:] = calibration.gain(channels if "channel" in result else None)

    fits = np.full((3, len(channels)), np.nan)
    if window:
        energy = scaled(energies_of(result), calibration, result.get("channel"))
        inside = (energy >= window[0]) & (energy <= window[1])
        for k, own in pd.Series(energy[inside]).groupby(owner[inside]):
            with contextlib.suppress(AnalysisError):
                fit = fit_peak(own.to_numpy(), window)
                fits[:, k] = fit.centre, fit.fwhm, fit.fwhm_error

    unit = unit_of(calibration)
    columns = {
        "count": (count, "1"),
        "rate": (count / live_time, "Hz"),
        "noise": (noise, "ADC"),
        "gain": (gain, "keV/ADC"),
        "centre": (fits[0], unit),
        "resolution": (fits[1], unit),
        "resolution_error": (fits[2], unit),
    }
    return xr.Dataset(
        {"pixel": ("channel", pixel)}
        | {
            name: ("channel", values, {"units": units}) for name, (values, units) in columns.items()
        },
        {"channel": channels},
        {"live_time": live_time, "simulated": result.attrs.get("simulated", 0)}
        | ({"peak": window} if window else {}),
    )


def channels_of(result: xr.Dataset) -> np.ndarray[Any, Any]:
    """Each waveform's channel. Data that names none is all channel 0."""
    if "channel" in result:
        return result["channel"].values
    return np.zeros(result.sizes["waveform"], np.int32)


def pixel_layout() -> xr.Dataset:
    """Each pixel's centre `x` and `y` from that of its detector, in sides of a hexagon.

    Numbers run down each column, from left to right on the upper detector and from right to
    left on the `lower`.
    """
    x = np.repeat(1.5 * (np.arange(len(_COLUMNS)) - len(_COLUMNS) // 2), _COLUMNS)
    y = math.sqrt(3) * np.concatenate([(n - 1) / 2 - np.arange(n) for n in _COLUMNS])
    numbers, side = np.arange(1, len(x) + 1), {"units": "hexagon sides"}
    return xr.Dataset(
        {
            "x": ("pixel", np.concatenate([x, -x]), side),
            "y": ("pixel", np.tile(y, 2), side),
            "lower": ("pixel", np.repeat([False, True], len(x))),
        },
        {"pixel": np.concatenate([numbers, LOWER + numbers])},
    )
