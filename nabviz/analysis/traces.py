"""Preparation of one waveform's traces for a plot: conversion to keV, and fewer points."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, scaled
from nabviz.analysis.calibration.pulse_scale import scaled_pulses
from nabviz.arrays import Floats, Integers


def in_kev(shaped: xr.Dataset, calibration: Calibration | None) -> xr.Dataset:
    """Convert one waveform from `shape` to keV, if the calibration covers its channel."""
    if calibration is None:
        return shaped
    channel = shaped["channel"].item() if "channel" in shaped else None
    if calibration.channels and channel not in calibration.channels:
        return shaped
    kev = {name: scaled(shaped[name].values, calibration, channel) for name in ("energy", "shaped")}
    kev["pulse_energy"] = scaled_pulses(shaped["pulse_energy"].values, calibration, channel, shaped)
    return shaped.assign(
        {name: shaped[name].copy(data=kev[name]).assign_attrs(units="keV") for name in kev}
    )


def thinned(trace: NDArray[Any], window: tuple[float, float], columns: int) -> Integers:
    """Choose the samples to draw: the lowest and the highest in each column of the plot.

    The `window` that is in view gets `columns` columns. The rest of the trace gets fewer, so that
    the user still sees something when panning.
    """
    start, stop = np.clip([np.floor(window[0]), np.ceil(window[1]) + 1], 0, len(trace)).astype(int)
    parts = (0, start, columns // 4), (start, stop, columns), (stop, len(trace), columns // 4)
    return np.unique(np.concatenate([a + _extremes(trace[a:b], n) for a, b, n in parts]))


def _extremes(trace: NDArray[Any], columns: int) -> Integers:
    if len(trace) <= 2 * columns:
        return np.arange(len(trace))
    width = -(-len(trace) // columns)
    blocks = np.pad(trace, (0, -len(trace) % width), "edge").reshape(-1, width)
    starts = np.arange(len(blocks)) * width
    return np.concatenate(
        [starts + blocks.argmin(1), starts + blocks.argmax(1), [0, len(trace) - 1]]
    )


def raised_threshold(shaped: xr.Dataset, settings: Any) -> Floats:
    """Return the threshold at each sample of one waveform, as its pulses' wakes raise it."""
    trigger = shaped["trigger"].to_numpy()[0]
    raised = np.zeros(len(trigger))
    if settings.wake:
        part = -(-(settings.wake_length or len(trigger)) // len(settings.wake))
        wake = np.repeat(settings.wake, min(part, len(trigger)))
        lobe = settings.trigger_rise * 3 // 2 + settings.trigger_flat_top + 1
        tallest = np.zeros(len(trigger)), 0.0
        for start in shaped["pulse_time"].to_numpy().clip(0, len(trigger) - 1).astype(int):
            top = start + int(trigger[start : start + lobe].argmax())
            own = np.zeros(len(trigger))
            own[top : top + len(wake)] = trigger[top] * wake[: len(trigger) - top]
            tallest = max(tallest, (own, trigger[top]), key=lambda each: each[1])
            raised[top:] = np.maximum(own, tallest[0])[top:]
    return np.asarray(raised + settings.threshold)
