"""The noise that a filter lets through, as a function of the filter's rise time."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from nabviz import formats
from nabviz.analysis.inputs import filters_only, samples_of
from nabviz.analysis.noise.baselines import SHORTEST, Baselines, baselines_of, rows_by_owner
from nabviz.arrays import Floats, Integers
from nabviz.errors import SettingsError
from nabviz.filters.fft.kernels import step_response
from nabviz.formats import Source
from nabviz.settings import DECLARED, Settings, as_attributes
from nabviz.suggestions import complete
from nabviz.suggestions.pulse_shape import ladder
from nabviz.units import Time

MAX_RISES = 1000
#: The filter is read at up to this many places in each record.
_READINGS = 32
#: A rise is measured only if the filter fits in at least this fraction of the records. The few
#: records that seem pulse-free for much longer than the rest mostly hold a pulse under the
#: threshold.
_LEAST_SHARE = 0.1


def noise_curve(
    waves: Source,
    settings: Settings | None = None,
    rises: Iterable[Time] | None = None,
    *,
    per_channel: bool = True,
    records: int | None = None,
) -> xr.Dataset:
    """Measure the noise of the shaped trace for several rise times.

    The noise is the standard deviation of the shaped trace before each record's first pulse. Noise
    alone gives a line a FWHM of 2.355 times this value.

    Parameters
    ----------
    waves : Waveforms, or anything that `open` takes
        The waveforms. They may hold pulses.
    settings : Settings, optional
        The filter, flat top, decay and pedestal to use. Unset fields are measured from the data.
    rises : list of int or str, optional
        The rise times, in samples or as text with a unit. By default they run from 2 samples to the
        longest rise that fits before the pulses.
    per_channel : bool
        If False, pool all channels. The outcome then has no `channel` dimension.
    records : int, optional
        The most records to read. The default is 5,000, or fewer if the records are long.

    Returns
    -------
    xarray.Dataset
        `noise` in ADC over (channel, rise), with `rise` in samples. It is NaN where 2 × rise + flat
        top fits before the first pulse in less than a tenth of the records.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 100, length=2500)
    >>> curve = nabviz.analysis.noise_curve(waves, rises=["0.2 us", "1 us"], per_channel=False)
    >>> curve.rise.values.tolist(), curve.noise.units
    ([50, 250], 'ADC')
    """
    waves = formats.open(waves)
    settings = complete(waves, filters_only(settings))
    lengths = None
    if rises is not None:
        lengths = sorted(samples_of("rise", rises, MAX_RISES, waves.length, waves.sample_period))
    return curve_of(baselines_of(waves, settings, records), settings, lengths, per_channel)


def curve_of(
    baselines: Baselines, settings: Any, rises: list[int] | None, per_channel: bool
) -> xr.Dataset:
    """Do the work of `noise_curve`, given `settings` that are complete and in samples."""
    if settings.filter == "fir":
        raise SettingsError("A FIR kernel has no rise time; choose another filter")
    quiet_length, owner = baselines.quiet_length, baselines.owner
    if rises is None:
        room, lobes = (
            int(np.quantile(quiet_length[quiet_length > 0], 0.25)),
            1 + ("double" in settings.filter),
        )
        longest = max(1, (max(room, SHORTEST) - lobes * settings.flat_top) // (lobes + 1))
        rises = ladder(min(2, longest), longest, 1.12)

    # Channels that share a filter are read together.
    fields = [vars(settings) | dict(settings.channels.get(c, {})) for c in baselines.channels]
    shapes = [(own["flat_top"], own["decay"]) for own in fields]
    kinds, kind = np.unique(shapes, axis=0, return_inverse=True)
    # With a pedestal, the baseline's height above the pedestal also goes through the filter.
    pedestals = np.array([DECLARED["pedestal"].record_value(own["pedestal"]) for own in fields])
    offset = np.nan_to_num(baselines.level - pedestals[owner])
    moments = np.zeros((4, len(fields), len(rises)))
    for (flat_top, decay), rows in zip(kinds, rows_by_owner(kind.ravel()[owner]), strict=True):
        samples = baselines.samples if len(rows) == len(quiet_length) else baselines.samples[rows]
        for k, rise in enumerate(rises):
            taps = _taps(settings.filter, rise, int(flat_top), decay)
            by_record = _filter_moments(samples, offset[rows], quiet_length[rows], taps)
            for moment, sums in zip(moments, by_record, strict=True):
                moment[:, k] += np.bincount(owner[rows], sums, len(fields))

    records, count, total, squares = moments
    usable = np.bincount(owner, quiet_length > 0)[:, None]
    scatter = np.maximum(squares - total**2 / np.maximum(count, 1), 0)
    freedom = np.maximum(count - 1, 0)
    if not per_channel:
        scatter, freedom, records, usable = (
            each.sum(0, keepdims=True) for each in (scatter, freedom, records, usable)
        )
    known = (freedom > 0) & (records >= _LEAST_SHARE * usable)
    noise = np.sqrt(scatter / np.where(known, freedom, np.nan))
    curve = xr.Dataset(
        {"noise": (("channel", "rise"), noise, {"units": baselines.unit})},
        {"rise": ("rise", rises, {"units": "samples"})},
        as_attributes(settings.replace(rise=None)) | baselines.attrs,
    )
    return baselines.labelled(curve, per_channel)


def _taps(name: str, rise: int, flat_top: int, decay: float) -> Floats:
    """Return the filter's weights with the pole-zero correction, from the oldest sample on."""
    response = step_response(name, rise, flat_top)
    if name == "double_trapezoid":
        response = np.pad(response, (0, rise + flat_top)) - np.pad(response, (rise + flat_top, 0))
    return np.asarray(response - math.exp(-1 / decay) * np.append(0, response[:-1]))[::-1]


def _filter_moments(samples: Any, offset: Floats, quiet_length: Integers, taps: Floats) -> Floats:
    """Read the filter at several places in the pulse-free part of each record.

    Return four rows with a value for each record: whether any reading fits, the number of readings,
    their sum, and the sum of their squares.
    """
    span, room = len(taps), int(quiet_length.max())
    weights = taps.astype(np.float32)
    # Readings that are closer than a quarter of the filter's length are strongly correlated.
    ends = np.arange(span, room + 1, max(span // 4, room // _READINGS, 1))
    readings = np.zeros((len(ends), len(samples)))
    for k, end in enumerate(ends):
        readings[k] = samples[:, end - span : end] @ weights
    fits = ends[:, None] <= quiet_length
    readings = (readings + offset * taps.sum()) * fits
    return np.array([fits.any(0), fits.sum(0), readings.sum(0), (readings**2).sum(0)])
