"""The noise of baselines: its spectrum, and what a filter lets through of it."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from scipy import fft

from nabviz import formats
from nabviz.analysis.baselines import SHORTEST, Baselines, baselines_of, blocks, rows_by_owner
from nabviz.analysis.inputs import samples_of
from nabviz.analysis.pickup import pickup_lines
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


def noise_spectrum(
    waves: Source,
    settings: Settings | None = None,
    *,
    per_channel: bool = True,
    records: int | None = None,
) -> xr.Dataset:
    """The mean power spectrum of the samples before each record's first pulse, and its lines.

    `power` is over (channel, frequency), one-sided, in ADC²/MHz, or in ADC² × samples against
    cycles per sample if the period is unknown. Σ power × Δfrequency = `rms`², the variance within
    a segment. `line_frequency` and `line_amplitude` are of each sine that stands clear.

    settings: only the trigger's rise and flat top and the baseline's length matter.
    per_channel: False averages all channels into one spectrum, with no `channel`.
    records: the most to read; 5,000 if None, or fewer if they are long.
    """
    waves = formats.open(waves)
    if isinstance(settings, Settings | None):  # A decay time is not needed, nor warned about.
        settings = (settings or Settings()).replace(decay=math.inf, channels={})
    baselines = baselines_of(waves, complete(waves, settings), records)
    return spectrum_of(baselines, per_channel)


def spectrum_of(baselines: Baselines, per_channel: bool) -> xr.Dataset:
    """Welch's method, with as many segments as fit in each record's quiet."""
    quiet = baselines.quiet
    # A longer segment parts closer lines, and this one fits in nine records out of ten.
    half = int(np.quantile(quiet[quiet > 0], 0.1)) // 2
    length = 2 * fft.prev_fast_len(half, real=True)
    window = np.sin(np.pi * np.arange(length, dtype=np.float32) / length) ** 2
    groups = rows_by_owner(baselines.owner * bool(per_channel))
    power = np.full((len(groups), length // 2 + 1), np.nan)
    segments, lines = np.zeros(len(groups), np.int64), []
    for k, rows in enumerate(groups):
        total, levels = np.zeros(power.shape[1]), []
        for block in blocks(len(rows), baselines.samples.shape[1]):
            fitting = quiet[rows[block]] // length
            whole = baselines.samples[rows[block], : fitting.max() * length]
            pieces = whole.reshape(len(fitting), fitting.max(), length)
            pieces = pieces[np.arange(fitting.max()) < fitting[:, None]]
            squares = np.abs(fft.rfft((pieces - pieces.mean(1, keepdims=True)) * window)) ** 2
            total += squares.sum(axis=0, dtype=float)
            levels += np.median(squares[:, :: 1 + length // 256], axis=1).tolist()
        if levels:
            total[1:-1] *= 2  # The negative frequencies.
            segments[k] = len(levels)
            power[k] = total / (len(levels) * length * float(window @ window))
            # A few loud segments among many quiet ones average as only a few.
            worth = sum(levels) ** 2 / float(np.dot(levels, levels)) if any(levels) else 1
            lines += [(k, *line) for line in pickup_lines(power[k], worth)]

    period = baselines.attrs.get("sample_period")
    step, unit = (1e3 / period / length, "MHz") if period else (1 / length, "1/sample")
    owners, places, amplitudes = np.reshape(lines, (-1, 3)).T
    spectrum = xr.Dataset(
        {
            "power": (
                ("channel", "frequency"),
                power / step,
                {"units": "ADC^2/MHz" if period else "ADC^2 sample"},
            ),
            "rms": ("channel", np.sqrt(power.sum(axis=1)), {"units": "ADC"}),
            "segments": ("channel", segments, {"units": "1"}),
            "line_frequency": ("line", places * step, {"units": unit}),
            "line_amplitude": ("line", amplitudes, {"units": "ADC"}),
        },
        {"frequency": ("frequency", np.arange(power.shape[1]) * step, {"units": unit})},
        baselines.attrs | {"segment_length": length},
    )
    if per_channel:
        spectrum["line_channel"] = "line", baselines.channels[owners.astype(int)]
    return _labelled(spectrum, baselines, per_channel)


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
        {"noise": (("channel", "rise"), noise, {"units": "ADC"})},
        {"rise": ("rise", rises, {"units": "samples"})},
        as_attributes(settings.replace(rise=None)) | baselines.attrs,
    )
    return _labelled(curve, baselines, per_channel)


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


def _labelled(dataset: xr.Dataset, baselines: Baselines, per_channel: bool) -> xr.Dataset:
    if per_channel:
        return dataset.assign_coords(channel=baselines.channels)
    return dataset.squeeze("channel")
