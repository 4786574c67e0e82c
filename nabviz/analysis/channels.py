"""A result, summed up channel by channel."""

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from nabviz.analysis.clocks import clock_of
from nabviz.analysis.fits import fit_peak
from nabviz.analysis.inputs import Window, check_calibration, check_result, energies_of, window_of
from nabviz.errors import AnalysisError
from nabviz.formats.nab import UNPLUGGED

if TYPE_CHECKING:
    from nabviz.analysis.calibration import Calibration


def by_channel(
    result: xr.Dataset, *, calibration: "Calibration | None" = None, peak: Window | None = None
) -> xr.Dataset:
    """Each channel's `pixel`, `count`, `rate`, `noise`, `gain` and `resolution`.

    `count` takes every waveform, flagged or not, and `rate` is count / live time in Hz. `noise` is
    the median of the raw baselines' standard deviations in ADC, and `gain` is in keV/ADC.
    `resolution` is the FWHM of the line in `peak`, beside its `centre` and `resolution_error`.
    What cannot be known is NaN, and a channel with no single pixel has −1.

    peak: (low, high) in ADC, or in keV with a `calibration`. The fits are in the same unit.
    """
    check_result(result, "energy", "flags", "noise")
    check_calibration(calibration, result)
    window = None if peak is None else window_of("peak", peak)
    channel = channels_of(result)
    owner, channels = pd.factorize(channel, sort=True)
    count = np.bincount(owner, minlength=len(channels))

    pixel = np.full(len(channels), UNPLUGGED)
    if "pixel" in result:  # Joined files may have been cabled differently.
        pixels = pd.Series(result["pixel"].values).groupby(owner)
        pixel = np.where(pixels.min() == pixels.max(), pixels.min(), UNPLUGGED)
    live_time = np.nan
    with contextlib.suppress(AnalysisError):
        live_time = float(np.diff(clock_of(result).live).sum())
    noise = pd.Series(result["noise"].values).groupby(owner).median().to_numpy(float)
    gain = np.full(len(channels), np.nan)
    if calibration is not None:
        gain[:] = calibration.gain(channels if "channel" in result else None)

    fits = np.full((3, len(channels)), np.nan)
    if window:
        energy: Any = energies_of(result)
        if calibration is not None:
            energy = calibration(energy, channel if "channel" in result else None)
        inside = (energy >= window[0]) & (energy <= window[1])
        for k, own in pd.Series(energy[inside]).groupby(owner[inside]):
            with contextlib.suppress(AnalysisError):
                fit = fit_peak(own.to_numpy(), window)
                fits[:, k] = fit.centre, fit.fwhm, fit.fwhm_error

    unit = "ADC" if calibration is None else "keV"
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
