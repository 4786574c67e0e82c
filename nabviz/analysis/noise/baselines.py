"""The pulse-free start of each record, from which noise is measured."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers
from nabviz.errors import AnalysisError, SettingsError
from nabviz.formats import Waveforms
from nabviz.suggestions.pulse_shape import robust_sigma, running_sums
from nabviz.units import whole

#: By default, at most this many records and this many samples are read.
RECORDS, SAMPLES = 5000, 1 << 25
MAX_SAMPLES = 1 << 29
#: The records are chosen among this many at the start, whose headers are read.
SEARCHED = 1_000_000
#: Fewer pulse-free samples than this say nothing about noise.
SHORTEST = 16
_SIGMAS = 5
_BLOCK_SAMPLES = 1 << 19


@dataclass(frozen=True)
class Baselines:
    """The records in which noise is measured, and the pulse-free length of each."""

    #: The samples over (record, sample) in ADC, minus `level`. A record's `level` is the mean of
    #: its baseline window.
    samples: NDArray[np.float32]
    level: Floats
    #: The number of pulse-free samples at the start of each record, or 0 if it cannot be used.
    quiet_length: Integers
    #: The channels, and for each record the index of its channel among them.
    channels: Integers
    owner: Integers
    attrs: dict[str, Any]
    unit: str

    def labelled(self, dataset: xr.Dataset, per_channel: bool) -> xr.Dataset:
        """Give `dataset` the channel numbers, or drop that dimension if channels were pooled."""
        if per_channel:
            return dataset.assign_coords(channel=self.channels)
        return dataset.squeeze("channel")


def rows_by_owner(owner: Integers) -> list[Integers]:
    """For each value 0, 1, 2 and so on, return the indices at which `owner` has that value."""
    return np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner))[:-1])


def blocks(count: int, length: int) -> list[slice]:
    """Split the rows into groups that fit in the processor's cache."""
    step = max(1, _BLOCK_SAMPLES // length)
    return [slice(start, start + step) for start in range(0, count, step)]


def baselines_of(waves: Waveforms, settings: Any, records: int | None) -> Baselines:
    """Read at most `records` records, evenly from all channels. `settings` are in samples."""
    rows, channel = _choose_records(waves, records)
    chosen = waves[rows]
    samples = np.empty((len(rows), waves.length), np.float32)
    level, is_intact = np.empty(len(rows)), np.empty(len(rows), bool)
    for block in blocks(len(rows), waves.length):
        raw = np.empty(samples[block].shape, waves.dtype)
        is_intact[block] = ~chosen.read_into(raw, block.start) & np.isfinite(raw).all(axis=1)
        raw[~is_intact[block]] = 0
        level[block] = raw[:, : settings.baseline_length].mean(axis=1, dtype=float)
        samples[block] = raw - level[block, None]

    channels, owner = np.unique(channel, return_inverse=True)
    quiet_length = np.zeros(len(rows), np.int64)
    for own in rows_by_owner(owner):
        rows_used = own[is_intact[own]]
        if len(rows_used):
            adc_step = float(waves.dtype.kind != "f")
            quiet_length[rows_used] = _quiet_lengths(samples, rows_used, settings, adc_step)
    if not quiet_length.any():
        raise AnalysisError(
            f"No record has {SHORTEST} sound samples before its first pulse, so noise cannot be "
            "measured; a shorter trigger_rise can look closer to the start"
        )
    attrs: dict[str, Any] = {"records": len(rows), "simulated": int(waves.simulated)}
    if waves.sample_period:
        attrs["sample_period"] = waves.sample_period
    return Baselines(samples, level, quiet_length, channels, owner, attrs, waves.unit)


def _choose_records(waves: Waveforms, records: int | None) -> tuple[Integers, Integers]:
    """Return the first few rows of every channel, and their channels (0 if there are none)."""
    if not len(waves):
        raise AnalysisError("There are no waveforms in which to measure noise")
    if records is None:
        records = max(1, min(RECORDS, SAMPLES // waves.length))
    records = whole("records", records)
    most = MAX_SAMPLES // waves.length
    if min(records, len(waves)) > most:
        raise SettingsError(
            f"records is {records:,}, and the limit for these waveforms is {most:,}"
        )
    headers = (waves if len(waves) <= SEARCHED else waves[:SEARCHED]).headers
    known = headers["channel"] if "channel" in headers else np.zeros(headers.sizes["waveform"])
    channel = np.asarray(known, np.int64)
    order = np.argsort(channel, kind="stable")
    rank = np.arange(len(order)) - channel[order].searchsorted(channel[order])
    rows = np.sort(order[np.argsort(rank, kind="stable")[:records]])
    return rows, channel[rows]


def _quiet_lengths(
    samples: NDArray[np.float32], rows: Integers, settings: Any, adc_step: float
) -> Integers:
    """For one channel's records, count the samples before the trigger filter leaves ±5 σ.

    `process` cannot do this job, because it has one threshold for all channels. It would take the
    noise of a noisy channel for pulses, and that channel is the most interesting one. `adc_step` is
    1 for integer samples and 0 for floats.
    """
    length, rise = samples.shape[1], settings.trigger_rise
    gap, stride = rise + settings.trigger_flat_top, max(1, rise // 4)
    ends = np.arange(2 * gap + rise, length + 1, stride)
    trigger = np.empty((len(rows), len(ends)), np.float32)
    for block in blocks(len(rows), length):
        sums = running_sums(samples[rows[block]].astype(float))
        boxes = [sums[:, ends - k * gap] - sums[:, ends - k * gap - rise] for k in range(3)]
        trigger[block] = (boxes[0] - 2 * boxes[1] + boxes[2]) / rise

    # At first the tails of tall pulses inflate σ. They drop out as their pulses are found.
    before = np.ones(trigger.shape, bool)
    for _ in range(3):
        readings = trigger[before]
        if not len(readings):
            break
        independent = len(readings) * stride / gap
        some = readings[:: 1 + 2 * (len(readings) // 200_000)].astype(float)
        sigma = max(robust_sigma(some, adc_step / rise), 0.5 * adc_step / math.sqrt(rise))
        over = np.abs(trigger) > _SIGMAS * sigma * (1 + 2 / math.sqrt(independent))
        before = ~np.logical_or.accumulate(over, axis=1)
    # A small pulse is seen only at the filter's maximum, which is `gap` samples after it began.
    quiet_length = np.append(ends - gap - stride, length)[before.sum(axis=1)]
    quiet_length[~before[:, 0] | (quiet_length < SHORTEST)] = 0

    # The tail of a pulse from before the record is a slope, which the trigger does not see.
    usable = np.flatnonzero(quiet_length)
    if len(usable) >= 16:
        half = int(np.quantile(quiet_length[usable], 0.1)) // 2
        halves = samples[rows[usable], : 2 * half].reshape(-1, 2, half).mean(axis=2, dtype=float)
        tilt = halves[:, 1] - halves[:, 0]
        sigma = max(robust_sigma(tilt, adc_step / half), 0.5 * adc_step / math.sqrt(half))
        limit = _SIGMAS * sigma * (1 + 2 / math.sqrt(len(usable)))
        quiet_length[usable[np.abs(tilt - np.median(tilt)) > limit]] = 0
    return np.asarray(quiet_length)
