"""How much of the baselines' noise a filter lets through, against its rise."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from nabviz import formats
from nabviz.analysis.inputs import samples_of
from nabviz.analysis.noise.baselines import SHORTEST, Baselines, baselines_of, rows_by_owner
from nabviz.arrays import Floats, Integers
from nabviz.errors import SettingsError
from nabviz.filters.fft.kernels import step_response
from nabviz.formats import Source
from nabviz.settings import Settings, as_attributes
from nabviz.suggestions import complete
from nabviz.suggestions.pulse_shape import ladder
from nabviz.units import Time

MAX_RISES = 1000
#: The most places in a record at which a filter is read.
_READINGS = 32
#: The few records with a far longer quiet than the rest mostly hold a pulse under the threshold.
_LEAST_SHARE = 0.1


def noise_curve(
    waves: Source,
    settings: Settings | None = None,
    rises: Iterable[Time] | None = None,
    *,
    per_channel: bool = True,
    records: int | None = None,
) -> xr.Dataset:
    """`noise` over (channel, rise): the shaped trace's standard deviation before the pulses.

    It is in ADC, and NaN where 2 × rise + flat top fits before them in under a tenth of the
    records. Noise alone makes a line 2.355 times as wide.

    rises: in samples or as text with a unit; if None, from 2 samples to the longest that fits.
    per_channel, records: as in `noise_spectrum`.
    """
    waves = formats.open(waves)
    settings = complete(waves, settings)
    lengths = None
    if rises is not None:
        lengths = sorted(samples_of("rise", rises, MAX_RISES, waves.length, waves.sample_period))
    return curve_of(baselines_of(waves, settings, records), settings, lengths, per_channel)


def curve_of(
    baselines: Baselines, settings: Any, rises: list[int] | None, per_channel: bool
) -> xr.Dataset:
    """`settings` are complete and in samples."""
    if settings.filter == "fir":
        raise SettingsError("A FIR kernel has no rise time; choose another filter")
    quiet, owner = baselines.quiet, baselines.owner
    if rises is None:
        room, lobes = int(np.quantile(quiet[quiet > 0], 0.25)), 1 + ("double" in settings.filter)
        longest = max(1, (max(room, SHORTEST) - lobes * settings.flat_top) // (lobes + 1))
        rises = ladder(min(2, longest), longest, 1.12)

    # Channels that share a filter are read together.
    fields = [vars(settings) | dict(settings.channels.get(c, {})) for c in baselines.channels]
    shapes = [(own["flat_top"], own["decay"]) for own in fields]
    kinds, kind = np.unique(shapes, axis=0, return_inverse=True)
    # With a pedestal, what the baseline stands above it goes through the filter too.
    pedestals = np.array([own["pedestal"] for own in fields], float)
    offset = np.nan_to_num(baselines.level - pedestals[owner])
    moments = np.zeros((4, len(fields), len(rises)))
    for (flat_top, decay), rows in zip(kinds, rows_by_owner(kind.ravel()[owner]), strict=True):
        samples = baselines.samples if len(rows) == len(quiet) else baselines.samples[rows]
        for k, rise in enumerate(rises):
            taps = _taps(settings.filter, rise, int(flat_top), decay)
            by_record = _read(samples, offset[rows], quiet[rows], taps)
            for moment, sums in zip(moments, by_record, strict=True):
                moment[:, k] += np.bincount(owner[rows], sums, len(fields))

    records, count, total, squares = moments
    usable = np.bincount(owner, quiet > 0)[:, None]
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
    """The weights of the samples that a reading ends with, oldest first, pole-zero included."""
    response = step_response(name, rise, flat_top)
    if name == "double_trapezoid":
        response = np.pad(response, (0, rise + flat_top)) - np.pad(response, (rise + flat_top, 0))
    return np.asarray(response - math.exp(-1 / decay) * np.append(0, response[:-1]))[::-1]


def _read(samples: Any, offset: Floats, quiet: Integers, taps: Floats) -> Floats:
    """By record: whether readings fit in its quiet, how many, their sum and that of squares."""
    span, room = len(taps), int(quiet.max())
    weights = taps.astype(np.float32)
    # Readings closer than a quarter of the filter say much the same.
    ends = np.arange(span, room + 1, max(span // 4, room // _READINGS, 1))
    readings = np.zeros((len(ends), len(samples)))
    for k, end in enumerate(ends):
        readings[k] = samples[:, end - span : end] @ weights
    fits = ends[:, None] <= quiet
    readings = (readings + offset * taps.sum()) * fits
    return np.array([fits.any(0), fits.sum(0), readings.sum(0), (readings**2).sum(0)])
