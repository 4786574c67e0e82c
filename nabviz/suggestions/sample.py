"""The first records of a file, on which the settings are measured."""

from typing import NamedTuple

import numpy as np

from nabviz.arrays import Floats, Integers
from nabviz.formats import Waveforms

_MOST_RECORDS, _MOST_SAMPLES = 1000, 4_000_000
_GRAIN_SAMPLES = 200_000


class Sample(NamedTuple):
    records: Floats
    #: One count of the digitizer in the unit of the samples, or 0 if they are not rounded.
    grain: float
    #: Each record's channel. It is None if the waveforms are all of one channel.
    channels: Integers | None = None


def first_records(waves: Waveforms, has_more_files: bool = False) -> Sample:
    """Read the first undamaged records of the first file that has any.

    `has_more_files` says that the settings will also serve other files, which may have other
    channels.
    """
    step = max(1, min(_MOST_RECORDS, _MOST_SAMPLES // max(waves.length, 1)))
    for start in range(0, len(waves), step):
        table, _, _ = next(waves.pieces(start, start + 1))
        pieces = waves.pieces(start, start + step)
        count = sum(len(rows) for other, rows, _ in pieces if other.source == table.source)
        samples = np.empty((count, waves.length), waves.dtype)
        damaged = waves.read_into(samples, start)
        rows = np.flatnonzero(~damaged & np.isfinite(samples).all(axis=1))
        if not len(rows):
            continue
        alive = samples.max(axis=1)[rows] > samples.min(axis=1)[rows]
        rows = rows[alive] if alive.any() else rows  # A dead channel says nothing about the others.
        records = samples[rows].astype(float)
        channels = waves[start : start + count].columns().get("channel")
        if channels is None or not (has_more_files or _are_several(waves, channels)):
            return Sample(records, _grain(records))
        return Sample(records, _grain(records), channels[rows])
    return Sample(np.empty((0, 0)), 0.0)


def _are_several(waves: Waveforms, first_channels: Integers) -> bool:
    """Whether there are several channels. Each often has a table or a file of its own."""
    if np.ptp(first_channels):
        return True
    some = np.unique(np.linspace(0, len(waves) - 1, 8).astype(int))
    return bool((waves[some].columns()["channel"] != first_channels[0]).any())


def _grain(records: Floats) -> float:
    """Measure one count: the smallest change between neighbours, if noise flickers by that much."""
    some = records[: max(1, _GRAIN_SAMPLES // records.shape[1]), :_GRAIN_SAMPLES]
    changes = np.diff(some, axis=1)
    sizes = np.abs(changes)
    smallest = float(sizes.min(where=sizes > 0, initial=np.inf))
    is_one = (sizes > 0) & (sizes < 1.1 * smallest)
    flickers = np.count_nonzero(is_one[:, 1:] & is_one[:, :-1] & (np.diff(np.sign(changes)) != 0))
    are_whole = np.array_equal(some, np.rint(some))
    # Single-sample pulses in whole numbers with no noise would also look like a flicker.
    if flickers and (not are_whole or smallest <= 16 or np.ptp(some) > 4 * smallest):
        return smallest
    return float(are_whole)
