"""The count, rate, noise, gain and resolution of each channel of a result."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nabviz.analysis.calibration.calibration import (
    Calibration,
    check_fresh,
    trusted_energies,
    unit_of,
)
from nabviz.analysis.clocks import clock_of
from nabviz.analysis.inputs import Window, check_result, warn_of, window_of
from nabviz.analysis.peaks.fits import fit_peak
from nabviz.arrays import Integers
from nabviz.errors import AnalysisError
from nabviz.formats.headers import UNKNOWN_PIXEL


def by_channel(
    result: xr.Dataset, *, calibration: Calibration | None = None, peak: Window | None = None
) -> xr.Dataset:
    """Summarise a result for each channel: its count, rate, noise, gain and resolution.

    Parameters
    ----------
    result : xarray.Dataset
        A result from `process` or `load`.
    calibration : Calibration, optional
        If given, it supplies `gain`, and `peak` and the fits are in keV.
    peak : (float, float), optional
        A window around a line to fit in each channel, in ADC, or in keV with a `calibration`.

    Returns
    -------
    xarray.Dataset
        These variables over `channel`. A value that cannot be known is NaN.

        - `pixel`: the channel's pixel, or −1 if it has none or several.
        - `count`: the number of waveforms, whether flagged or not.
        - `rate`: the count divided by the live time, in Hz.
        - `noise`: the median of the raw baselines' standard deviations, in ADC.
        - `gain`: the calibration's gain, in keV per ADC.
        - `centre`, `resolution`, `resolution_error`: the line's centre, FWHM and error of the FWHM.

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("source", 100, length=2500))
    >>> channels = nabviz.analysis.by_channel(result)
    >>> int(channels["count"].sum()), channels.rate.units
    (100, 'Hz')
    """
    check_result(result, "energy", "flags", "noise")
    check_fresh(calibration, result)
    summary = by_channel_quietly(result, calibration=calibration, peak=peak)
    warn_of(summary.attrs["caution"])
    return summary


def by_channel_quietly(
    result: xr.Dataset, *, calibration: Calibration | None = None, peak: Window | None = None
) -> xr.Dataset:
    """Do the work of `by_channel`. The caller checks the calibration and shows `caution`."""
    window = None if peak is None else window_of("peak", peak)
    channel_index, channels, count, pixel = _count_channels(result)
    live_time, caution = np.nan, ""
    with contextlib.suppress(AnalysisError):
        clock = clock_of(result)
        live_time, caution = clock.live_time, clock.caution
    noise = pd.Series(result["noise"].values).groupby(channel_index).median().to_numpy(float)
    gain = np.full(len(channels), np.nan)
    if calibration is not None:
        gain[:] = calibration.gain(channels if "channel" in result else None)

    fits = np.full((3, len(channels)), np.nan)
    if window:
        energy = trusted_energies(result, calibration)
        inside = (energy >= window[0]) & (energy <= window[1])
        for k, own in pd.Series(energy[inside]).groupby(channel_index[inside]):
            with contextlib.suppress(AnalysisError):
                fit = fit_peak(own.to_numpy(), window)
                fits[:, k] = fit.centre, fit.fwhm, fit.fwhm_error

    unit = unit_of(result, calibration)
    columns = {
        "count": (count, "1"),
        "rate": (count / live_time, "Hz"),
        "noise": (noise, unit_of(result)),
        "gain": (gain, f"keV/{unit_of(result)}"),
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
        {"live_time": live_time, "caution": caution, "simulated": result.attrs.get("simulated", 0)}
        | ({"peak": window} if window else {}),
    )


def channels_of(result: xr.Dataset) -> np.ndarray[Any, Any]:
    """Return each waveform's channel. If the data has no channels, all are channel 0."""
    if "channel" in result:
        return result["channel"].values
    return np.zeros(result.sizes["waveform"], np.int32)


def channel_rates(recent: xr.Dataset) -> xr.Dataset:
    """Return each channel's `pixel`, `count` and `rate` in Hz, from `Run.recent`.

    The attribute `seconds` is the time that the waveforms span. If the attribute `by_clock` is 1,
    that time comes from the DAQ's clock, so the rates are right even while a backlog is processed.
    Otherwise it is the time in which the waveforms were filtered. The attribute `caution` describes
    any faults of the DAQ's clock.
    """
    channel_index, channels, count, pixel = _count_channels(recent)
    clocked, caution = 0.0, ""
    with contextlib.suppress(AnalysisError):
        clock = clock_of(recent)
        clocked, caution = clock.live_time, clock.caution
        if clock.restarts:
            # The crates' files arrive in any order, so only one channel's restarts can be counted.
            clocked = clock_of(recent.isel(waveform=channel_index == count.argmax())).live_time
    seconds = clocked or recent.attrs["seconds"] or np.nan
    return xr.Dataset(
        {
            "pixel": ("channel", pixel),
            "count": ("channel", count, {"units": "1"}),
            "rate": ("channel", count / seconds, {"units": "Hz"}),
        },
        {"channel": channels},
        {"seconds": seconds, "by_clock": int(clocked > 0), "caution": caution},
    )


def of_channel(result: xr.Dataset, channel: int | None) -> xr.Dataset:
    """Keep the waveforms of one channel, or all if `channel` is None. All pulses are kept."""
    return result if channel is None else result.isel(waveform=channels_of(result) == channel)


def _count_channels(result: xr.Dataset) -> tuple[Integers, Integers, Integers, Integers]:
    """Return each waveform's index among the channels, the channels, their counts and pixels."""
    channel_index, channels = pd.factorize(channels_of(result), sort=True)
    pixel = np.full(len(channels), UNKNOWN_PIXEL)
    if "pixel" in result:  # Joined files may have been cabled differently.
        each = result["pixel"].values
        pixel[channel_index] = each
        pixel[channel_index[pixel[channel_index] != each]] = UNKNOWN_PIXEL
    return channel_index, channels, np.bincount(channel_index, minlength=len(channels)), pixel
