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

#: Unless told otherwise, no more than these are read.
RECORDS, SAMPLES = 5000, 1 << 25
MAX_SAMPLES = 1 << 29
#: The records are chosen among this many, whose headers are read.
SEARCHED = 1_000_000
#: Fewer pulse-free samples than this say nothing about noise.
SHORTEST = 16
_SIGMAS = 5
_BLOCK_SAMPLES = 1 << 19


@dataclass(frozen=True)
class Baselines:
    #: (record, sample) in ADC, less `level`, the mean of each record's baseline window.
    samples: NDArray[np.float32]
    level: Floats
    #: How many samples at each record's start hold no pulse; 0 if it is of no use.
    quiet: Integers
    #: The channels, and for each record its place among them.
    channels: Integers
    owner: Integers
    attrs: dict[str, Any]
    unit: str

    def labelled(self, dataset: xr.Dataset, per_channel: bool) -> xr.Dataset:
        if per_channel:
            return dataset.assign_coords(channel=self.channels)
        return dataset.squeeze("channel")


def rows_by_owner(owner: Integers) -> list[Integers]:
    """For each of 0, 1, 2 and so on, where it is in `owner`."""
    return np.split(np.argsort(owner, kind="stable"), np.cumsum(np.bincount(owner))[:-1])


def blocks(count: int, length: int) -> list[slice]:
    """Rows in groups that stay in the processor's cache."""
    step = max(1, _BLOCK_SAMPLES // length)
    return [slice(start, start + step) for start in range(0, count, step)]


def baselines_of(waves: Waveforms, settings: Any, records: int | None) -> Baselines:
    """Of at most `records`, shared evenly between the channels. `settings` are in samples."""
    rows, channel = _choose(waves, records)
    chosen = waves[rows]
    samples = np.empty((len(rows), waves.length), np.float32)
    level, sound = np.empty(len(rows)), np.empty(len(rows), bool)
    for block in blocks(len(rows), waves.length):
        raw = np.empty(samples[block].shape, waves.dtype)
        sound[block] = ~chosen.read_into(raw, block.start) & np.isfinite(raw).all(axis=1)
        raw[~sound[block]] = 0
        level[block] = raw[:, : settings.baseline_length].mean(axis=1, dtype=float)
        samples[block] = raw - level[block, None]

    channels, owner = np.unique(channel, return_inverse=True)
    quiet = np.zeros(len(rows), np.int64)
    for own in rows_by_owner(owner):
        if len(own := own[sound[own]]):
            quiet[own] = _quiet(samples, own, settings, grain=float(waves.dtype.kind != "f"))
    if not quiet.any():
        raise AnalysisError(
            f"No record has {SHORTEST} sound samples before its first pulse, so noise cannot be "
            "measured; a shorter trigger_rise can look closer to the start"
        )
    attrs: dict[str, Any] = {"records": len(rows), "simulated": int(waves.simulated)}
    if waves.sample_period:
        attrs["sample_period"] = waves.sample_period
    return Baselines(samples, level, quiet, channels, owner, attrs, waves.unit)


def _choose(waves: Waveforms, records: int | None) -> tuple[Integers, Integers]:
    """The first few records of every channel, and their channels: 0 if there is no such header."""
    if not len(waves):
        raise AnalysisError("There are no waveforms in which to measure noise")
    if records is None:
        records = max(1, min(RECORDS, SAMPLES // waves.length))
    records = whole("records", records)
    if min(records, len(waves)) > (most := MAX_SAMPLES // waves.length):
        raise SettingsError(f"records is {records:,}, and the limit for these is {most:,}")
    headers = (waves if len(waves) <= SEARCHED else waves[:SEARCHED]).headers
    known = headers["channel"] if "channel" in headers else np.zeros(headers.sizes["waveform"])
    channel = np.asarray(known, np.int64)
    order = np.argsort(channel, kind="stable")
    rank = np.arange(len(order)) - channel[order].searchsorted(channel[order])
    rows = np.sort(order[np.argsort(rank, kind="stable")[:records]])
    return rows, channel[rows]


def _quiet(samples: NDArray[np.float32], rows: Integers, settings: Any, grain: float) -> Integers:
    """For one channel's records, how long the trigger's filter stays within 5 σ, either way.

    `process` would not do: one threshold for all takes a noisy channel's noise for pulses, and
    that is the channel of most interest.
    """
    length, rise = samples.shape[1], settings.trigger_rise
    gap, stride = rise + settings.trigger_flat_top, max(1, rise // 4)
    ends = np.arange(2 * gap + rise, length + 1, stride)
    trigger = np.empty((len(rows), len(ends)), np.float32)
    for block in blocks(len(rows), length):
        sums = running_sums(samples[rows[block]].astype(float))
        boxes = [sums[:, ends - k * gap] - sums[:, ends - k * gap - rise] for k in range(3)]
        trigger[block] = (boxes[0] - 2 * boxes[1] + boxes[2]) / rise

    # The tails of tall pulses widen σ at first, and drop out as their pulses are found.
    before = np.ones(trigger.shape, bool)
    for _ in range(3):
        readings = trigger[before]
        if not len(readings):
            break
        independent = len(readings) * stride / gap
        some = readings[:: 1 + 2 * (len(readings) // 200_000)].astype(float)
        sigma = max(robust_sigma(some, grain / rise), 0.5 * grain / math.sqrt(rise))
        over = np.abs(trigger) > _SIGMAS * sigma * (1 + 2 / math.sqrt(independent))
        before = ~np.logical_or.accumulate(over, axis=1)
    # A small pulse is seen only at the top of its lobe, a whole `gap` after it began.
    quiet = np.append(ends - gap - stride, length)[before.sum(axis=1)]
    quiet[~before[:, 0] | (quiet < SHORTEST)] = 0

    # The tail of a pulse from before the record is a slope, to which the trigger is blind.
    if len(usable := np.flatnonzero(quiet)) >= 16:
        half = int(np.quantile(quiet[usable], 0.1)) // 2
        halves = samples[rows[usable], : 2 * half].reshape(-1, 2, half).mean(axis=2, dtype=float)
        tilt = halves[:, 1] - halves[:, 0]
        sigma = max(robust_sigma(tilt, grain / half), 0.5 * grain / math.sqrt(half))
        limit = _SIGMAS * sigma * (1 + 2 / math.sqrt(len(usable)))
        quiet[usable[np.abs(tilt - np.median(tilt)) > limit]] = 0
    return np.asarray(quiet)
