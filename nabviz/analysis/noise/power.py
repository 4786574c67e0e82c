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

#: The noise floor under a bin is the median of 41 bins, which is as precise as a mean of about 10.
_FLOOR_BINS, _FLOOR_EFFECTIVE_BINS = 41, 10
#: The probability that noise alone makes a given bin look like a line.
_FALSE_LINE_PROBABILITY = 1e-9
#: A line must be at least this many times the floor, however many segments are averaged.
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
    """Measure the power spectrum of the noise, and find the pickup lines in it.

    Only the samples before each record's first pulse are used.

    Parameters
    ----------
    waves : Waveforms, or anything that `open` takes
        The waveforms. They may hold pulses.
    settings : Settings, optional
        Only `trigger_rise`, `trigger_flat_top` and `baseline_length` are used. Unset fields are
        measured from the data.
    per_channel : bool
        If False, average all channels into one spectrum, which has no `channel` dimension.
    records : int, optional
        The most records to read. The default is 5,000, or fewer if the records are long.

    Returns
    -------
    xarray.Dataset
        `power` is the one-sided density over (channel, frequency), in ADC²/MHz. If the sample
        period is unknown, it is in ADC² × samples, and the frequency is in cycles per sample. `rms`
        is the standard deviation within a segment in ADC, so rms² = Σ power × Δfrequency.
        `line_frequency` and `line_amplitude` describe each sine that stands above the noise.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 100, length=2500)
    >>> spectrum = nabviz.analysis.noise_spectrum(waves, per_channel=False)
    >>> spectrum.power.dims, spectrum.power.units
    (('frequency',), 'ADC^2/MHz')
    """
    waves = formats.open(waves)
    if isinstance(settings, Settings | None):  # The decay time is not needed, so do not measure it.
        settings = (settings or Settings()).replace(decay=math.inf, measurements={}, channels={})
    baselines = baselines_of(waves, complete(waves, settings), records)
    return spectrum_of(baselines, per_channel)


def spectrum_of(baselines: Baselines, per_channel: bool) -> xr.Dataset:
    """Apply Welch's method, with as many segments as fit in each record's pulse-free part."""
    quiet_length = baselines.quiet_length
    # Longer segments resolve closer lines. This length fits in nine records out of ten.
    half = int(np.quantile(quiet_length[quiet_length > 0], 0.1)) // 2
    length = 2 * fft.prev_fast_len(half, real=True)
    window = np.sin(np.pi * np.arange(length, dtype=np.float32) / length) ** 2
    groups = rows_by_owner(baselines.owner * bool(per_channel))
    power = np.full((len(groups), length // 2 + 1), np.nan)
    segments, lines = np.zeros(len(groups), np.int64), []
    for k, rows in enumerate(groups):
        total, levels = np.zeros(power.shape[1]), []
        for block in blocks(len(rows), baselines.samples.shape[1]):
            fitting = quiet_length[rows[block]] // length
            whole = baselines.samples[rows[block], : fitting.max() * length]
            pieces = whole.reshape(len(fitting), fitting.max(), length)
            pieces = pieces[np.arange(fitting.max()) < fitting[:, None]]
            squares = np.abs(fft.rfft((pieces - pieces.mean(1, keepdims=True)) * window)) ** 2
            total += squares.sum(axis=0, dtype=float)
            levels += np.median(squares[:, :: 1 + length // 256], axis=1).tolist()
        if levels:
            total[1:-1] *= 2  # Add the power of the negative frequencies.
            segments[k] = len(levels)
            power[k] = total / (len(levels) * length * float(window @ window))
            # If a few segments are much noisier than the rest, the mean is only as good as those
            # few.
            effective_segments = (
                sum(levels) ** 2 / float(np.dot(levels, levels)) if any(levels) else 1
            )
            lines += [(k, *line) for line in _find_lines(power[k], effective_segments)]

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
    """Return each line's frequency in bins, and the amplitude of its sine.

    `power` is the mean square in each bin from zero to the Nyquist frequency, with a Hann window.
    `averaged` is the number of segments, which sets how far noise alone departs from the floor.
    """
    last = len(power) - 1
    if not power.sum() > 0:
        return []
    # Bin 0 is empty, because the mean was removed. Near it, the mode "nearest" lets the floor
    # follow the slope of 1/f noise.
    floor = median_filter(power[1:], _FLOOR_BINS, mode="reflect")
    low = slice(min(_FLOOR_BINS, last) // 2)
    slope = median_filter(power[1 : _FLOOR_BINS + 1], _FLOOR_BINS, mode="nearest")
    floor[low] = np.maximum(floor[low], slope[low])
    floor = np.append(np.inf, floor) * averaged / gammaincinv(averaged, 0.5)
    floor = np.maximum(floor, 1e-12 * power.sum())  # Anything lower is float32 rounding.
    ratio = max(
        _LEAST_RATIO,
        fdtri(2 * averaged, 2 * _FLOOR_EFFECTIVE_BINS * averaged, 1 - _FALSE_LINE_PROBABILITY),
    )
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
