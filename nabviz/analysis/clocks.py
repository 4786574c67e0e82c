"""One time axis for a result, whatever its files' clocks did."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.timestamps import FEW_ROWS, Faults, describe_faults, find_faults
from nabviz.arrays import Floats, Integers, Mask
from nabviz.errors import AnalysisError

_OVERRULED = (
    "The clock jumps back inside a file, and restarts=False takes it for one clock all the same; "
    "leave that out if the clock was reset."
)


class Clock(NamedTuple):
    #: Each waveform's time since the first.
    seconds: Floats
    #: (stretch, 2): when the files were being recorded, in order and not overlapping.
    live: Floats
    #: The timestamp at zero seconds, in ns.
    start: int
    #: Whether files, or parts of them, were laid end to end.
    restarts: bool
    #: Whether that was so from one file to the next.
    restarts_between_files: bool
    #: For each waveform, the restarts before it. Times compare exactly only within one epoch.
    epoch: Integers
    #: True for the waveforms whose timestamps are wrong. They have a neighbour's `seconds`.
    strays: Mask
    #: Sentences on the faults inside files, or "".
    caution: str

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0, float(self.live[-1, 1])

    @property
    def live_time(self) -> float:
        return float(np.diff(self.live).sum())

    def live_seconds(self, edges: Floats) -> Floats:
        """How much of each bin was being recorded."""
        total = np.cumsum(np.diff(self.live))
        so_far = np.column_stack([np.append(0, total[:-1]), total])
        return np.asarray(np.diff(np.interp(edges, self.live.ravel(), so_far.ravel())))


def clock_of(result: xr.Dataset, restarts: bool | None = None) -> Clock:
    """`restarts` says whether each file has a clock of its own; None finds that out.

    With False there is one clock throughout, even where it jumps back inside a file.
    """
    if "timestamp" not in result:
        raise AnalysisError("These waveforms have no timestamps, or none with a known tick")
    _check_span(result["timestamp"].values)
    file = _files_of(result)
    channel = result["channel"].values if "channel" in result else np.zeros_like(file)
    faults = _faults_of(result, file, channel)
    stamps = faults.stamps
    _check_span(stamps)
    # Subtracted as integers: near 1e18 ns, a float64 steps by 128.
    seconds = (stamps - stamps.min()).astype(np.uint64) / 1e9

    # A stretch is a file, or the part of one between two resets.
    parts = _each(np.maximum, faults.resets, file) + 1
    resets = int((parts - 1).sum())
    stretch = (np.cumsum(parts) - parts)[file] + faults.resets
    follows_reset = np.ones(parts.sum(), bool)
    follows_reset[np.cumsum(parts) - parts] = False
    first, last = _each(np.minimum, seconds, stretch), _each(np.maximum, seconds, stretch)
    if restarts is None:
        epochs = _find_epochs(first, last, follows_reset, stretch, channel)
    else:
        epochs = np.arange(len(first)) if restarts else np.zeros(len(first), np.intp)

    # n waveforms span n − 1 intervals, so a stretch lasts one more than its timestamps show.
    spans, counts = last - first, np.bincount(stretch)
    typical = (
        spans.sum() / (counts - 1).sum() if spans.any() else seconds.max() / (len(seconds) - 1)
    )
    spans += np.where(spans > 0, spans / np.maximum(counts - 1, 1), typical)
    opens, closes = _each(np.minimum, first, epochs), _each(np.maximum, first + spans, epochs)
    placed = np.append(0, np.cumsum(closes - opens)[:-1])
    epoch = epochs[stretch]
    seconds, first = seconds - opens[epoch] + placed[epoch], first - opens[epochs] + placed[epochs]
    order = np.argsort(first)
    begins, ends = first[order], np.maximum.accumulate((first + spans)[order])
    begins[1:] = np.maximum(begins[1:], ends[:-1])

    strays = int(faults.strays.sum())
    if restarts is None or restarts:
        is_partial = faults.is_partial or (resets > 0 and _misses_an_epoch(channel, epoch))
        caution = describe_faults(resets, strays, faults.pause, is_partial)
    else:
        caution = describe_faults(0, strays, faults.pause, False)
        caution = f"{caution} {_OVERRULED}".strip() if resets else caution
    return Clock(
        seconds=seconds,
        live=np.column_stack([begins, ends]),
        start=int(stamps[epoch == 0].min()),
        restarts=bool(restarts or epochs.any()),
        restarts_between_files=not np.isin(epochs[epochs > 0], epochs[follows_reset]).all(),
        epoch=epoch,
        strays=faults.strays,
        caution=caution,
    )


def _check_span(stamps: Integers) -> None:
    if len(stamps) < 2:
        have = "is one" if len(stamps) else "are none"
        raise AnalysisError(
            f"The timestamps span no time: that takes two waveforms, and there {have}"
        )
    if stamps.min() == stamps.max():
        raise AnalysisError("The timestamps span no time: fewer than two of them differ")


def _files_of(result: xr.Dataset) -> Integers:
    """A number from 0 for the file that each waveform was recorded in, which an excerpt knows."""
    names = result.get("source_file", result.get("file"))
    if names is None:
        return np.zeros(len(result["timestamp"]), np.intp)
    return np.asarray(pd.factorize(names.values, sort=names.name == "file")[0])


def _faults_of(result: xr.Dataset, file: Integers, channel: NDArray[Any]) -> Faults:
    """Those of all the files. Each is examined in the order in which it was processed."""
    stamps, numbers = result["timestamp"].values.copy(), result.get_index("waveform")
    is_sorted = numbers.is_monotonic_increasing or not numbers.is_unique
    order = np.argsort(file, kind="stable") if is_sorted else np.lexsort([numbers, file])
    resets, strays = np.zeros(len(file), np.intp), np.zeros(len(file), bool)
    is_partial, pause = False, 0.0
    for rows in np.split(order, np.cumsum(np.bincount(file))[:-1]):
        found = find_faults(stamps[rows], channel[rows])
        stamps[rows], resets[rows], strays[rows] = found.stamps, found.resets, found.strays
        is_partial, pause = is_partial or found.is_partial, max(pause, found.pause)
    return Faults(stamps, resets, strays, is_partial, pause)


def _each(extreme: np.ufunc, values: NDArray[Any], group: Integers) -> NDArray[Any]:
    """The minimum or the maximum of each group. Groups are numbered from 0, and none is empty."""
    if not group.any():
        return np.asarray(extreme.reduce(values, keepdims=True))
    found = np.empty(group.max() + 1, values.dtype)
    found[group] = values
    extreme.at(found, group, values)
    return found


def _find_epochs(
    first: Floats, last: Floats, follows_reset: Mask, stretch: Integers, channel: NDArray[Any]
) -> Integers:
    """For each stretch, how many times the clock of its channels had restarted before it.

    One clock cannot put a channel in two stretches at mostly the same times. Files that follow
    each other may overlap a little, and the files of different crates wholly.
    """

    def mostly(a: Any, b: Any) -> Mask:
        shared = np.minimum(last[a], last[b]) - np.maximum(first[a], first[b])
        return np.asarray(2 * shared >= np.minimum(last[a] - first[a], last[b] - first[b]))

    epochs, order = np.zeros(len(first), np.intp), np.argsort(first)
    if not follows_reset.any() and not mostly(order[:-1], order[1:]).any():
        return epochs
    place, names = pd.factorize(channel)
    holds = np.zeros((len(first), len(names)), bool)
    holds[stretch, place] = True
    reached = np.zeros(len(names), np.intp)
    for k, own in enumerate(holds):
        epoch = reached[own].max()
        rivals = np.flatnonzero((epochs[:k] == epoch) & mostly(slice(k), k))
        if follows_reset[k]:
            epoch = max(epoch, epochs[k - 1] + 1)
        elif (holds[rivals] & own).any():
            epoch += 1
        epochs[k] = reached[own] = epoch
    return epochs


def _misses_an_epoch(channel: NDArray[Any], epoch: Integers) -> bool:
    """Whether a channel is absent from an epoch in which it should have many waveforms."""
    place, names = pd.factorize(channel)
    counts = np.bincount(epoch * len(names) + place, minlength=(epoch.max() + 1) * len(names))
    counts = counts.reshape(-1, len(names))
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(channel)
    return bool(((counts == 0) & (expected >= FEW_ROWS)).any())
