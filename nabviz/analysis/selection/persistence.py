"""Many waveforms in one picture, as on an oscilloscope with its persistence turned up."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz import formats
from nabviz.analysis.calibration.calibration import Calibration, scaled, unit_of
from nabviz.analysis.inputs import check_calibration, filters_only, window_of
from nabviz.analysis.spectra import bin_counts, centres, padded
from nabviz.arrays import Floats
from nabviz.errors import AnalysisError, SettingsError, one_of
from nabviz.formats import Source, Waveforms
from nabviz.pipeline import shape
from nabviz.settings import Settings
from nabviz.suggestions import complete
from nabviz.units import Time, to_samples

_BATCH_SAMPLES = 1 << 21
_GOLDEN = (5**0.5 - 1) / 2

Envelope = tuple[Floats, Floats]


def persistence(
    waves: Source,
    settings: Settings | None = None,
    *,
    trace: str = "raw",
    normalise: bool = False,
    window: tuple[Time, Time] | None = None,
    amplitude: tuple[float, float] | None = None,
    bins: tuple[int, int] = (500, 200),
    calibration: Calibration | None = None,
) -> xr.DataArray:
    """Overlay many waveforms in one image, like an oscilloscope's persistence display.

    Samples are joined by lines, so a steep edge counts in every cell that it crosses.

    Parameters
    ----------
    waves : Waveforms, or anything that `open` takes
        The waveforms to overlay.
    settings : Settings, optional
        The baseline window and the filter. Unset fields are measured from the data.
    trace : {"raw", "shaped"}
        Which trace to draw. A raw trace has its baseline subtracted.
    normalise : bool
        If True, divide each waveform by its own largest excursion.
    window : (int or str, int or str), optional
        The part of the record to draw, in samples or as ("13 us", "15 us"). The default is all.
    amplitude : (float, float), optional
        The vertical range, in the unit of the drawn traces. By default it holds everything, and the
        waveforms are read twice to find it.
    bins : (int, int)
        The largest number of columns, and the number of rows. Each column is a whole number of
        samples wide.
    calibration : Calibration, optional
        If given, shaped traces are in keV and not in ADC, unless they are normalised.

    Returns
    -------
    xarray.DataArray
        The number of waveforms that pass through each cell of (amplitude, time). Time is in µs, or
        in samples if the sample period is unknown.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 100, length=2500)
    >>> image = nabviz.analysis.persistence(waves, normalise=True, bins=(250, 50))
    >>> image.dims, image.shape
    (('amplitude', 'time'), (50, 250))
    """
    waves, trace = formats.open(waves), one_of("trace", trace, ("raw", "shaped"))
    most, rows = bin_counts(bins, 2)
    if not len(waves):
        raise AnalysisError("There are no waveforms to overlay")
    start, stop = _samples_in(window, waves)
    columns = range(start, stop, -(-(stop - start) // most))
    limits = None if amplitude is None else window_of("amplitude", amplitude)
    check_calibration(calibration, waves.headers)
    scale = calibration if trace == "shaped" and not normalise else None
    amplitude_unit = "1" if normalise else unit_of(waves, scale)
    # Complete the settings once, or else each batch would get its own suggested settings.
    source = waves, complete(waves, filters_only(settings)), trace, normalise, columns, scale
    if limits is None:
        lowest, highest = np.inf, -np.inf
        for low, high in _envelopes(*source):
            lowest, highest = low.min(initial=lowest), high.max(initial=highest)
        if lowest > highest:
            raise AnalysisError("Every one of these waveforms is damaged, flat or uncalibrated")
        limits = padded(float(lowest), float(highest))

    # In each column, a waveform adds 1 at its lowest row and subtracts 1 above its highest row. A
    # running sum then gives the image, at a cost that does not depend on how many cells are
    # crossed.
    steps, drawn = np.zeros((rows + 1) * len(columns), np.int64), 0
    for low, high in _envelopes(*source):
        drawn += len(low)
        for ends, past, sign in (low, 0, 1), (high, 1, -1):
            row = np.floor((ends - limits[0]) * (rows / (limits[1] - limits[0]))) + past
            cells = row.clip(0, rows).astype(np.intp) * len(columns) + np.arange(len(columns))
            steps += sign * np.bincount(cells.ravel(), minlength=len(steps))

    step, unit = (waves.sample_period / 1e3, "us") if waves.sample_period else (1, "samples")
    times = start * step, (start + len(columns) * columns.step) * step
    return xr.DataArray(
        steps.reshape(rows + 1, -1).cumsum(axis=0)[:-1],
        {
            "amplitude": centres("amplitude", limits, rows, amplitude_unit),
            "time": centres("time", times, len(columns), unit),
        },
        ("amplitude", "time"),
        "waveforms",
        {"drawn": drawn, "left_out": len(waves) - drawn, "simulated": int(waves.simulated)},
    )


def _samples_in(window: tuple[Time, Time] | None, waves: Waveforms) -> tuple[int, int]:
    if window is None:
        return 0, waves.length
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise SettingsError(f"window must be a pair (start, end), not {window!r:.60}")
    ends = np.clip([to_samples("window", t, waves.sample_period) for t in window], 0, waves.length)
    if ends[0] >= ends[1]:
        raise SettingsError(f"The window {window!r} holds none of the {waves.length} samples")
    return int(ends[0]), int(np.ceil(ends[1]))


def _envelopes(
    waves: Waveforms,
    settings: Settings,
    trace: str,
    normalise: bool,
    columns: range,
    scale: Calibration | None,
) -> Iterator[Envelope]:
    """Yield each waveform's lowest and highest value in each column, one batch at a time."""
    size = max(1, _BATCH_SAMPLES // waves.length)
    starts = np.array(columns)
    following = np.minimum(starts + columns.step, waves.length - 1)
    for first in range(0, len(waves), size):
        batch = shape(waves[first : first + size].in_memory(), settings, device="cpu")
        values: NDArray[Any] = batch[trace].values
        zero = batch["baseline"].values[:, None].astype(float)
        usable = np.isfinite(zero) & np.isfinite(values).all(axis=1, keepdims=True)
        low, high = (
            end(end.reduceat(values[:, : columns.stop], starts, axis=1), values[:, following])
            for end in (np.minimum, np.maximum)
        )
        if scale is not None:
            channel = batch["channel"].values[:, None] if "channel" in batch else None
            low, high = scaled(low, scale, channel), scaled(high, scale, channel)
            usable &= np.isfinite(low[:, :1])
        zero = np.where(usable & (trace == "raw"), zero, 0)
        height = np.ones_like(zero)
        if normalise:
            extremes = np.column_stack([values.min(axis=1), values.max(axis=1)])
            height = np.abs(extremes - zero).max(axis=1, keepdims=True)
        if trace == "raw" and waves.dtype.kind in "iu":
            # An ADC code stands for any value within half a count. Spreading the waveforms evenly
            # over that range keeps the codes from making stripes across the rows.
            zero += ((first + np.arange(len(zero))[:, None]) * _GOLDEN + 0.5) % 1 - 0.5
        kept = (usable & (height > 0))[:, 0]
        yield (low[kept] - zero[kept]) / height[kept], (high[kept] - zero[kept]) / height[kept]
