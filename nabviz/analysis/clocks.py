"""One time axis for a result, whatever its files' clocks did."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers, Mask
from nabviz.errors import AnalysisError


class Clock(NamedTuple):
    #: Each waveform's time since the first.
    seconds: Floats
    #: (stretch, 2): when the files were being recorded, in order and not overlapping.
    live: Floats
    #: The timestamp at zero seconds, in ns.
    start: int
    #: Whether the files were laid end to end.
    restarts: bool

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
    """`restarts` says whether each file has a clock of its own; None finds that out."""
    if "timestamp" not in result:
        raise AnalysisError("These waveforms have no timestamps, or none with a known tick")
    stamps = result["timestamp"].values
    if not len(stamps) or stamps.min() == stamps.max():
        raise AnalysisError("The timestamps span no time: fewer than two of them differ")
    # Subtracted as integers: near 1e18 ns, a float64 steps by 128.
    start = stamps.min()
    seconds = (stamps - start).astype(np.uint64) / 1e9
    owner = files_of(result)
    counts = np.bincount(owner)
    first, last = np.full(len(counts), np.inf), np.zeros(len(counts))
    np.minimum.at(first, owner, seconds)
    np.maximum.at(last, owner, seconds)
    if restarts is None:
        channels = result["channel"].values if "channel" in result else np.zeros_like(owner)
        restarts = _overlap(first, last, owner, channels)

    # n waveforms span n − 1 intervals, so a file lasts one more than its timestamps show.
    spans = last - first
    typical = (
        spans.sum() / (counts - 1).sum() if spans.any() else seconds.max() / (len(seconds) - 1)
    )
    spans += np.where(spans > 0, spans / np.maximum(counts - 1, 1), typical)
    if restarts:
        placed = np.append(0, np.cumsum(spans)[:-1])
        seconds = seconds - first[owner] + placed[owner]
        start, first = stamps[owner == 0].min(), placed
    order = np.argsort(first)
    begins, ends = first[order], np.maximum.accumulate((first + spans)[order])
    begins[1:] = np.maximum(begins[1:], ends[:-1])
    return Clock(seconds, np.column_stack([begins, ends]), int(start), bool(restarts))


def files_of(result: xr.Dataset) -> Integers:
    """A number from 0 for the file that each waveform was recorded in, which an excerpt knows."""
    names = result.get("source_file", result.get("file"))
    if names is None:
        return np.zeros(len(result["timestamp"]), np.intp)
    return np.asarray(pd.factorize(names.values, sort=names.name == "file")[0])


def _overlap(first: Floats, last: Floats, owner: NDArray[Any], channels: Any) -> bool:
    """Whether one channel is in two files at mostly the same times, which one clock cannot do.

    Files that follow each other may overlap a little, and files of different channels wholly.
    """

    def mostly(a: NDArray[Any], b: NDArray[Any]) -> Mask:
        shared = np.minimum(last[a], last[b]) - np.maximum(first[a], first[b])
        return np.asarray(2 * shared >= np.minimum(last[a] - first[a], last[b] - first[b]))

    order = np.argsort(first)
    if not mostly(order[:-1], order[1:]).any():
        return False
    channel, file = np.divmod(pd.unique(pd.factorize(channels)[0] * len(first) + owner), len(first))
    order = np.lexsort([first[file], channel])
    channel, file = channel[order], file[order]
    return bool((mostly(file[:-1], file[1:]) & (channel[:-1] == channel[1:])).any())
