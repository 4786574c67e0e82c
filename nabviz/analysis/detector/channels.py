"""A result summed up channel by channel."""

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
    """Each channel's `pixel`, `count`, `rate`, `noise`, `gain` and `resolution`.

    `count` takes every waveform, flagged or not, and `rate` is count / live time in Hz. `noise` is
    the median of the raw baselines' standard deviations in ADC, and `gain` is in keV/ADC.
    `resolution` is the FWHM of the line in `peak`, beside its `centre` and `resolution_error`.
    What cannot be known is NaN, and a channel with no single pixel has −1.

    peak: (low, high) in ADC, or in keV with a `calibration`. The fits are in the same unit.
    """
    check_result(result, "energy", "flags", "noise")
    check_fresh(calibration, result)
    summary = by_channel_quietly(result, calibration=calibration, peak=peak)
    warn_of(summary.attrs["caution"])
    return summary


def by_channel_quietly(
    result: xr.Dataset, *, calibration: Calibration | None = None, peak: Window | None = None
) -> xr.Dataset:
    """`by_channel` for a caller that has checked the calibration, and shows `caution` itself."""
    window = None if peak is None else window_of("peak", peak)
    owner, channels, count, pixel = _census(result)
    live_time, caution = np.nan, ""
    with contextlib.suppress(AnalysisError):
        clock = clock_of(result)
        live_time, caution = clock.live_time, clock.caution
    noise = pd.Series(result["noise"].values).groupby(owner).median().to_numpy(float)
    gain = np.full(len(channels), np.nan)
    if calibration is not None:
        gain[:] = calibration.gain(channels if "channel" in result else None)

    fits = np.full((3, len(channels)), np.nan)
    if window:
        energy = trusted_energies(result, calibration)
        inside = (energy >= window[0]) & (energy <= window[1])
        for k, own in pd.Series(energy[inside]).groupby(owner[inside]):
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
    """Each waveform's channel. Data that names none is all channel 0."""
    if "channel" in result:
        return result["channel"].values
    return np.zeros(result.sizes["waveform"], np.int32)


def channel_rates(recent: xr.Dataset) -> xr.Dataset:
    """Each channel's `pixel`, `count` and `rate` in Hz, from `Run.recent`.

    The attribute `seconds` is the time that they span: by the DAQ's clock if `by_clock`, which
    stays true while a backlog is worked off, and otherwise the time in which they were filtered.
    The attribute `caution` describes any faults of that clock.
    """
    owner, channels, count, pixel = _census(recent)
    clocked, caution = 0.0, ""
    with contextlib.suppress(AnalysisError):
        clock = clock_of(recent)
        clocked, caution = clock.live_time, clock.caution
        if clock.restarts:
            # The crates' files arrive in any order, so only one channel's restarts can be counted.
            clocked = clock_of(recent.isel(waveform=owner == count.argmax())).live_time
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
    """The waveforms of one channel, or all. Pulses are left as they are."""
    return result if channel is None else result.isel(waveform=channels_of(result) == channel)


def _census(result: xr.Dataset) -> tuple[Integers, Integers, Integers, Integers]:
    """Each waveform's place among the channels; and those, with their counts and pixels."""
    owner, channels = pd.factorize(channels_of(result), sort=True)
    pixel = np.full(len(channels), UNKNOWN_PIXEL)
    if "pixel" in result:  # Joined files may have been cabled differently.
        pixel[owner] = each = result["pixel"].values
        pixel[owner[pixel[owner] != each]] = UNKNOWN_PIXEL
    return owner, channels, np.bincount(owner, minlength=len(channels)), pixel
