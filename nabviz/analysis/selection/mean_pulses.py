"""A few waveforms as a measurement sees them, their average, and the shape of a typical pulse."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nabviz.arrays import Floats, Integers
from nabviz.errors import AnalysisError
from nabviz.formats import Waveforms
from nabviz.measurements.batch import Batch, filtered_batch
from nabviz.measurements.marks import TypicalPulse
from nabviz.pipeline.job import plan_for
from nabviz.settings import Settings, without_measurements

#: An average takes at most this many waveforms, and this many samples.
_MOST_AVERAGED, _MOST_SAMPLES = 1000, 4_000_000


def batch_of(waves: Waveforms, settings: Settings) -> Batch:
    """Filter a few waveforms on the CPU, and return the batch that a measurement would get."""
    plan, headers = plan_for(waves, without_measurements(settings), "auto"), waves.headers
    channels = headers["channel"].to_numpy() if "channel" in headers else None
    return filtered_batch(plan, waves.sample_period, waves.in_memory().samples, channels)


def some_rows(rows: Integers, length: int) -> Integers:
    """Return as many of the first rows as are quickly read and averaged."""
    return rows[: max(min(_MOST_AVERAGED, _MOST_SAMPLES // length), 1)]


def mean_pulse(batch: Batch) -> tuple[Floats, Floats, int]:
    """Average x about each row's pulse. Return the times from the pulse, the mean, and the count.

    Only times that most records hold are given.
    """
    rows, length = np.flatnonzero(np.isfinite(batch.time)), batch.plan.length
    if not len(rows):
        raise AnalysisError("None of these waveforms has a pulse; try a lower threshold=")
    times, samples = np.arange(-length, length + 1.0), np.arange(length)
    total, counts = np.zeros(len(times)), np.zeros(len(times))
    for row in rows:
        x = np.interp(times + batch.time[row], samples, batch.signal[row], np.nan, np.nan)
        total += np.nan_to_num(x)
        counts += np.isfinite(x)
    held = counts >= 0.9 * counts.max()
    return times[held], total[held] / counts[held], len(rows)


def typical_pulse(batch: Batch, average: Callable[[], Any]) -> TypicalPulse:
    """Describe the taller half of a batch's pulses."""
    heights = np.where(np.isfinite(batch.time), batch.level("height"), -np.inf)
    tall = batch[np.argsort(-heights)[: np.isfinite(heights).sum() // 2 + 1]]
    times, x, _ = mean_pulse(tall)
    settings, zero = batch.plan.settings, int(np.abs(times).argmin())
    x = x - np.median(x[: zero // 2 + 1])  # With a pedestal, x includes earlier pulses' tails.
    # A step may go on creeping up, so the peak is where the pulse first comes near its top.
    peak = int(np.argmax(x >= 0.98 * x.max()))
    quiet = np.flatnonzero(x[: min(peak, zero + 1)] < 0.02 * x.max())
    begin = int(quiet[-1]) if len(quiet) else 0
    begin = max(begin - max((peak - begin) // 4, 2), min(begin, 2))
    last = max(len(x) - 3 - len(x) // 50, peak)
    area = np.cumsum(x[peak : last + 1])
    end = peak + int(np.argmax(area >= 0.95 * area.max()))
    fallen = peak + int(np.argmax(np.append(x[peak:end], -np.inf) < 0.1 * x.max()))
    decay = float(settings.decay or math.inf)
    is_step = fallen - peak > 10 * (peak - begin) or (fallen == end and decay > peak - begin)
    begins, peaks, falls, ends = (float(times[k]) for k in (begin, peak, fallen, end))
    time = float(np.nanmedian(tall.time))
    return TypicalPulse(begins, peaks, falls, ends, is_step, time, settings, average)
