"""The power spectrum of the baselines' noise, and the narrow pickup lines in that spectrum."""

import math

import numpy as np
import xarray as xr
from scipy import fft
from scipy.ndimage import maximum_filter1d, median_filter
from scipy.special import fdtri, gammaincinv

from nabviz import formats
from nabviz.analysis.noise.baselines import Baselines, baselines_of, blocks, rows_by_owner
from nabviz.arrays import Floats
from nabviz.formats import Source
from nabviz.settings import Settings
from nabviz.suggestions import complete

#: The floor under a bin is the median of this many, which is as sure as a mean of about 10.
_FLOOR_BINS, _FLOOR_WORTH = 41, 10
#: The chance that noise alone makes a line of any one bin.
_CHANCE = 1e-9
#: However many segments are averaged, less than this over the floor is a ripple.
_LEAST_RATIO = 2
#: A Hann window keeps 99.9% of a sine's power within this many bins of its peak.
_REACH = 2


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
            lines += [(k, *line) for line in _find_lines(power[k], worth)]

    period = baselines.attrs.get("sample_period")
    step, unit = (1e3 / period / length, "MHz") if period else (1 / length, "1/sample")
    owners, places, amplitudes = np.reshape(lines, (-1, 3)).T
    spectrum = xr.Dataset(
        {
            "power": (
                ("channel", "frequency"),
                power / step,
                {"units": f"{baselines.unit}^2/MHz" if period else f"{baselines.unit}^2 sample"},
            ),
            "rms": ("channel", np.sqrt(power.sum(axis=1)), {"units": baselines.unit}),
            "segments": ("channel", segments, {"units": "1"}),
            "line_frequency": ("line", places * step, {"units": unit}),
            "line_amplitude": ("line", amplitudes, {"units": baselines.unit}),
        },
        {"frequency": ("frequency", np.arange(power.shape[1]) * step, {"units": unit})},
        baselines.attrs | {"segment_length": length},
    )
    if per_channel:
        spectrum["line_channel"] = "line", baselines.channels[owners.astype(int)]
    return baselines.labelled(spectrum, per_channel)


def _find_lines(power: Floats, averaged: float) -> list[tuple[float, float]]:
    """Each line's place in bins, and the amplitude of its sine.

    power: the mean square in each bin from zero to the Nyquist frequency, by a Hann window.
    averaged: the number of segments, which sets how far noise alone strays from the floor.
    """
    last = len(power) - 1
    if not power.sum() > 0:
        return []
    # Bin 0 is empty for want of a mean. Next to it, "nearest" follows 1/f noise up its slope.
    floor = median_filter(power[1:], _FLOOR_BINS, mode="reflect")
    low = slice(min(_FLOOR_BINS, last) // 2)
    slope = median_filter(power[1 : _FLOOR_BINS + 1], _FLOOR_BINS, mode="nearest")
    floor[low] = np.maximum(floor[low], slope[low])
    floor = np.append(np.inf, floor) * averaged / gammaincinv(averaged, 0.5)
    floor = np.maximum(floor, 1e-12 * power.sum())  # Below this is float32's rounding.
    ratio = max(_LEAST_RATIO, fdtri(2 * averaged, 2 * _FLOOR_WORTH * averaged, 1 - _CHANCE))
    is_line = (power > ratio * floor) & (power == maximum_filter1d(power, 2 * _REACH + 3))
    is_line[: _REACH + 1] = False

    lines = []
    for peak in np.flatnonzero(is_line).tolist():
        bins = np.arange(peak - _REACH, min(peak + _REACH, last) + 1)
        excess = np.maximum(power[bins] - floor[peak], 0)
        if peak == last:  # Interleaved converters alternate by ±A, whose mean square is A².
            lines.append((float(last), math.sqrt(excess.sum())))
        else:
            lines.append((float(np.average(bins, weights=excess)), math.sqrt(2 * excess.sum())))
    return lines
