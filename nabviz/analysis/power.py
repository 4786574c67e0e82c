"""The power spectrum of baselines."""

import math

import numpy as np
import xarray as xr
from scipy import fft

from nabviz import formats
from nabviz.analysis.baselines import Baselines, baselines_of, blocks, rows_by_owner
from nabviz.analysis.pickup import pickup_lines
from nabviz.formats import Source
from nabviz.settings import Settings
from nabviz.suggestions import complete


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
