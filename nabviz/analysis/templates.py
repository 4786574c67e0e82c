"""Measuring a template: the average of clean pulses, aligned to a fraction of a sample."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.ndimage import spline_filter1d

from nabviz import formats
from nabviz.analysis.inputs import filters_only
from nabviz.arrays import Floats, Integers
from nabviz.errors import AnalysisError, SettingsError
from nabviz.filters.flags import Flag
from nabviz.formats import Source
from nabviz.measurements import Crossing, TemplateFit
from nabviz.measurements.batch import filtered_batch
from nabviz.measurements.template import autocovariance_of
from nabviz.pipeline.job import plan_for
from nabviz.runs import process
from nabviz.settings import Settings
from nabviz.wording import counted

#: So many samples are searched for clean pulses, for all channels together and for each apart.
_SEARCHED_SAMPLES = {False: 50_000_000, True: 1_000_000_000}
_MOST_PULSES, _MOST_IN_A_CHANNEL, _LEAST_IN_A_CHANNEL = 1000, 60, 5
_POINTS_IN_A_SAMPLE = 4
#: The template reaches so many samples, or so many flat tops, before and after its zero.
_BEFORE, _AFTER, _FLAT_TOPS_BEFORE, _FLAT_TOPS_AFTER = 100, 400, 2, 4


def average_pulse(
    waves: Source, settings: Settings | None = None, *, per_channel: bool = False
) -> xr.DataArray:
    """Measure the shape of the pulses, as a template for `measurements.TemplateFit`.

    The taller half of the clean pulses are aligned to a fraction of a sample, and averaged.

    Parameters
    ----------
    waves : Waveforms, path or array
        The waveforms, or anything that `nabviz.open` takes. Only the first are read. Select them
        beforehand to make a template of one kind of pulse.
    settings : Settings, optional
        The settings that find the pulses. Unset fields are measured from the data.
    per_channel : bool, default False
        If True, make a template for each channel. A channel with under 5 clean pulses gets the
        average of all channels.

    Returns
    -------
    xarray.DataArray
        The pulse over `time`, in samples. It has the height 1, and is at half its height at time
        zero. The coordinate `pulses` counts the pulses that were averaged. The attribute
        `autocovariance` describes the noise before them, at lags of 0, 1, ... samples.

    Examples
    --------
    >>> import nabviz
    >>> template = nabviz.analysis.average_pulse(nabviz.simulate("source", 100, length=2500))
    >>> float(template.sel(time=0).round(2))
    0.5
    """
    waves = formats.open(waves)
    waves = waves[: max(1, _SEARCHED_SAMPLES[bool(per_channel)] // max(waves.length, 1))]
    plan = plan_for(waves, filters_only(settings), "auto")
    result = process(waves, plan.settings.replace(measurements={"edge": Crossing(0.5, "height")}))
    if per_channel and "channel" not in result:
        raise SettingsError("These waveforms have no channels; leave out per_channel=True")
    energy, times = result["energy"].to_numpy(), result["edge"].to_numpy()
    is_clean = result["flags"].to_numpy() & ~np.uint16(Flag.PULSES_DROPPED) == 0
    is_clean &= np.isfinite(times) & (energy > 0)
    if not is_clean.any():
        raise AnalysisError(
            f"None of the first {len(waves):,} waveforms has one pulse and no flag, so there is "
            "nothing to average; check the settings in the tuner"
        )
    flat_top, typical = int(plan.filters["flat_top"][0]), float(np.median(times[is_clean]))
    before = int(min(max(_BEFORE, _FLAT_TOPS_BEFORE * flat_top), 0.8 * typical))
    after = int(min(max(_AFTER, _FLAT_TOPS_AFTER * flat_top), 0.8 * (waves.length - typical)))
    is_clean &= (times >= before) & (times < waves.length - after)
    grid = (
        np.arange(-before * _POINTS_IN_A_SAMPLE, after * _POINTS_IN_A_SAMPLE) / _POINTS_IN_A_SAMPLE
    )

    def taller_half(rows: Integers, most: int) -> Integers:
        return np.asarray(rows[energy[rows] >= np.median(energy[rows])][:most])

    def batch_of(rows: Integers) -> Any:
        channels = result["channel"].to_numpy()[rows] if "channel" in result else None
        return filtered_batch(plan, waves.sample_period, waves[rows].samples, channels)

    rows = taller_half(np.flatnonzero(is_clean), _MOST_PULSES)
    batch = batch_of(rows)
    attributes: dict[str, Any] = {"autocovariance": np.array(autocovariance_of(batch))}
    if waves.sample_period:
        attributes["sample_period"] = waves.sample_period

    def as_template(curve: Floats, count: int) -> xr.DataArray:
        coordinates = {"time": ("time", grid, {"units": "samples"}), "pulses": count}
        return xr.DataArray(curve, coordinates, "time", "pulse", attributes)

    # Noise moves a crossing more than it moves a fit, so a first average is fitted to align them.
    curve = _average(batch.signal, times[rows], energy[rows], grid)
    try:
        first = TemplateFit(as_template(curve, 0))
    except SettingsError as error:
        raise AnalysisError(
            f"The average of {counted(len(rows), 'pulse')} does not look like a pulse, so the "
            "trigger may have found only noise; check threshold= and polarity= in the tuner"
        ) from error

    def measured(rows: Integers, batch: Any) -> xr.DataArray:
        fitted = first.measure(batch)["time"]
        fitted = np.where(np.isfinite(fitted), fitted, times[rows])
        return as_template(_average(batch.signal, fitted, energy[rows], grid), len(rows))

    shared = measured(rows, batch)
    if not per_channel:
        return shared
    channels, templates = result["channel"].to_numpy(), []
    for channel in np.unique(channels):
        rows = np.flatnonzero(is_clean & (channels == channel))
        if len(rows) < _LEAST_IN_A_CHANNEL:
            templates.append(shared.assign_coords(pulses=0))
        else:
            rows = taller_half(rows, _MOST_IN_A_CHANNEL)
            templates.append(measured(rows, batch_of(rows)))
    each = xr.concat(templates, "channel", coords=["pulses"], compat="equals")
    return each.assign_coords(channel=np.unique(channels))


def _average(x: Any, times: Floats, heights: Floats, grid: Floats) -> Floats:
    """Average the pulses about their `times`, with unit height and half height at time zero."""
    reach = np.arange(int(grid[0]) - 12, int(grid[-1]) + 13)
    whole = np.floor(times).astype(int)
    near = np.take_along_axis(x, (whole[:, None] + reach).clip(0, x.shape[1] - 1), 1)
    splines = spline_filter1d(near.astype(float), 3, axis=1, mode="nearest")

    def aligned(shift: float) -> Floats:
        total = np.zeros((len(grid) // _POINTS_IN_A_SAMPLE, _POINTS_IN_A_SAMPLE))
        for point in range(_POINTS_IN_A_SAMPLE):
            start, u = np.divmod(times - whole + shift + point / _POINTS_IN_A_SAMPLE, 1)
            columns = (start[:, None] + 11 + np.arange(len(total))).astype(int)
            # The weights of a cubic B-spline. A taller pulse counts for more, as it has less noise.
            weights = (1 - u) ** 3, 4 - 3 * u * u * (2 - u), 1 + 3 * u * (1 + u * (1 - u)), u**3
            for k, weight in enumerate(weights):
                at = (columns + k).clip(0, len(reach) - 1)
                total[:, point] += (weight * heights) @ np.take_along_axis(splines, at, 1)
        curve = total.ravel() - total.ravel()[: max(1, np.count_nonzero(grid < 0) // 4)].mean()
        return np.asarray(curve / curve.max())

    curve = aligned(0)
    n = max(int(np.flatnonzero(curve[: curve.argmax()] < 0.5).max(initial=0)), 0)
    return aligned(float(np.interp(0.5, curve[n : n + 2], grid[n : n + 2])))
