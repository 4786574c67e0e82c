"""The time axis of a result, with the faults of the DAQ's clock repaired.

`clock_of` puts all the files of a result on one axis. It calls `find_faults` for each file, to find
where the clock was reset and which timestamps are wrong.

The rows of a file need not be in order of time. Nab's rows are in order of event, some digitizers
write a buffer for each channel in turn, and the tables of an LH5 file lie end to end. So a step
back in time is a fault only if it is large, and if a channel steps back from its own previous
timestamp.

A *segment* is a file, or the part of a file between two resets. An *epoch* is a group of segments
that share one run of the clock. A *stray* is a timestamp that is wrong.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers, Mask
from nabviz.errors import AnalysisError
from nabviz.wording import counted, rounded

_IGNORED_RESET_WARNING = (
    "The clock jumps back inside a file, but restarts=False treats the timestamps as one clock; "
    "leave that out if the clock was reset."
)
#: A jump is at least this many usual steps. For random arrivals, that is 28 mean intervals.
_JUMP_STEPS = 20
#: A jump is also longer than this fraction of the file's duration, or than 1 s if that is less.
_JUMP_SHARE = 0.02
#: Up to this many wrong timestamps in a row count as strays, and not as two resets.
_MOST_STRAYS = 3
#: Fewer rows than this say too little about their rate for a pause to stand out.
FEW_ROWS = 20


# The time axis of a whole result.


class Clock(NamedTuple):
    """The time axis of one result."""

    #: Each waveform's time since the first waveform, in seconds.
    seconds: Floats
    #: The start and end of each segment in seconds. Segments are in order and do not overlap.
    live: Floats
    #: The timestamp at zero seconds, in ns.
    start: int
    #: Whether files, or parts of them, were laid end to end.
    restarts: bool
    #: Whether the clock restarted from one file to the next.
    restarts_between_files: bool
    #: The number of restarts before each waveform. Time differences are exact only in one epoch.
    epoch: Integers
    #: True for each waveform whose timestamp is wrong. Its `seconds` are those of a neighbour.
    strays: Mask
    #: A warning about the faults inside files, or "" if there are none.
    caution: str

    @property
    def limits(self) -> tuple[float, float]:
        return 0.0, float(self.live[-1, 1])

    @property
    def live_time(self) -> float:
        return float(np.diff(self.live).sum())

    def live_seconds(self, edges: Floats) -> Floats:
        """Return the live time in each bin, for bin `edges` in seconds."""
        total = np.cumsum(np.diff(self.live))
        so_far = np.column_stack([np.append(0, total[:-1]), total])
        return np.asarray(np.diff(np.interp(edges, self.live.ravel(), so_far.ravel())))


class Faults(NamedTuple):
    """What is wrong with the timestamps of some rows."""

    #: Each row's timestamp in ns. A stray is replaced by the last good timestamp before it.
    stamps: Integers
    #: For each row, how many times its clock had been reset.
    resets: Integers
    #: True for the rows whose timestamps are wrong.
    strays: Mask
    #: Whether the clock of some channel kept running while that of the others was reset.
    is_partial: bool = False
    #: The duration in seconds of a pause that is longer than the rest of the file, or else 0.
    pause: float = 0.0


def clock_of(result: xr.Dataset, restarts: bool | None = None) -> Clock:
    """Build the time axis of `result` from its timestamps.

    With `restarts=True`, each file has a clock of its own. With False, there is one clock
    throughout, even where it jumps back inside a file. With None, the timestamps decide.
    """
    if "timestamp" not in result:
        raise AnalysisError("These waveforms have no timestamps, or none with a known tick")
    _check_span(result["timestamp"].values)
    file = _files_of(result)
    channel = result["channel"].values if "channel" in result else np.zeros_like(file)
    faults = _faults_of(result, file, channel)
    stamps = faults.stamps
    _check_span(stamps)
    # Subtract as integers, because a float64 near 1e18 ns has steps of 128 ns.
    seconds = (stamps - stamps.min()).astype(np.uint64) / 1e9

    # Number the segments. A file has one more segment than it has resets.
    parts = _extreme_by_group(np.maximum, faults.resets, file) + 1
    resets = int((parts - 1).sum())
    segment = (np.cumsum(parts) - parts)[file] + faults.resets
    follows_reset = np.ones(parts.sum(), bool)
    follows_reset[np.cumsum(parts) - parts] = False
    first, last = (
        _extreme_by_group(np.minimum, seconds, segment),
        _extreme_by_group(np.maximum, seconds, segment),
    )
    if restarts is None:
        epochs = _find_epochs(first, last, follows_reset, segment, channel)
    else:
        epochs = np.arange(len(first)) if restarts else np.zeros(len(first), np.intp)

    # n waveforms span n − 1 intervals, so a segment lasts one interval longer than it seems to.
    spans, counts = last - first, np.bincount(segment)
    typical = (
        spans.sum() / (counts - 1).sum() if spans.any() else seconds.max() / (len(seconds) - 1)
    )
    spans += np.where(spans > 0, spans / np.maximum(counts - 1, 1), typical)
    opens, closes = (
        _extreme_by_group(np.minimum, first, epochs),
        _extreme_by_group(np.maximum, first + spans, epochs),
    )
    placed = np.append(0, np.cumsum(closes - opens)[:-1])
    epoch = epochs[segment]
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
        caution = f"{caution} {_IGNORED_RESET_WARNING}".strip() if resets else caution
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
    """Number each waveform's file from 0. For an excerpt, this is the original file."""
    names = result.get("source_file", result.get("file"))
    if names is None:
        return np.zeros(len(result["timestamp"]), np.intp)
    return np.asarray(pd.factorize(names.values, sort=names.name == "file")[0])


def _faults_of(result: xr.Dataset, file: Integers, channel: NDArray[Any]) -> Faults:
    """Find the faults of all the files, reading each in the order in which it was processed."""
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


def _extreme_by_group(extreme: np.ufunc, values: NDArray[Any], group: Integers) -> NDArray[Any]:
    """Return each group's minimum or maximum. Groups are numbered from 0, and none is empty."""
    if not group.any():
        return np.asarray(extreme.reduce(values, keepdims=True))
    found = np.empty(group.max() + 1, values.dtype)
    found[group] = values
    extreme.at(found, group, values)
    return found


def _find_epochs(
    first: Floats, last: Floats, follows_reset: Mask, segment: Integers, channel: NDArray[Any]
) -> Integers:
    """For each segment, count how many times the clock of its channels had restarted before it.

    With one clock, a channel cannot be in two segments that mostly overlap in time. Files that
    follow each other may overlap a little, and the files of different crates may overlap fully.
    """

    def overlap_mostly(a: Any, b: Any) -> Mask:
        shared = np.minimum(last[a], last[b]) - np.maximum(first[a], first[b])
        return np.asarray(2 * shared >= np.minimum(last[a] - first[a], last[b] - first[b]))

    epochs, order = np.zeros(len(first), np.intp), np.argsort(first)
    if not follows_reset.any() and not overlap_mostly(order[:-1], order[1:]).any():
        return epochs
    place, names = pd.factorize(channel)
    has_channel = np.zeros((len(first), len(names)), bool)
    has_channel[segment, place] = True
    reached = np.zeros(len(names), np.intp)
    for k, own in enumerate(has_channel):
        epoch = reached[own].max()
        overlapping = np.flatnonzero((epochs[:k] == epoch) & overlap_mostly(slice(k), k))
        if follows_reset[k]:
            epoch = max(epoch, epochs[k - 1] + 1)
        elif (has_channel[overlapping] & own).any():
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


# Faults in the timestamps of one file.


def find_faults(stamps: Integers, channels: NDArray[Any]) -> Faults:
    """Find the faults in one file's timestamps, which are in ns and in the order of its rows."""
    resets, strays = np.zeros(len(stamps), np.intp), np.zeros(len(stamps), bool)
    times = stamps / 1e9
    steps = np.abs(np.diff(times))
    if not steps.any():
        return Faults(stamps, resets, strays)
    low, high = np.quantile(_subsample(times), [0.25, 0.75])
    least = min(1.0, _JUMP_SHARE * 2 * (high - low))
    if steps.max() <= least:
        return Faults(stamps, resets, strays)
    short = channels.astype(np.uint16)
    if np.array_equal(short, channels):
        channels = short  # 16-bit integers sort much faster.
    own_steps = np.abs(times - times[_previous_in_channel(channels)])
    jump = max(least, _JUMP_STEPS * min(_usual_step(steps), _usual_step(own_steps)))

    strays = _unset_timestamps(times, jump)
    strays[~strays] = _outliers(times[~strays], channels[~strays], jump)
    sound = np.flatnonzero(~strays)
    resets[sound], is_partial = _count_resets(times[sound], channels[sound], jump)
    pause = _long_pause(times[sound], resets[sound], jump)
    nearest = sound[np.maximum(np.cumsum(~strays) - 1, 0)]
    return Faults(stamps[nearest], resets[nearest], strays, is_partial, pause)


def time_covered(stamps: Integers, channels: NDArray[Any] | None, whole: bool) -> tuple[float, str]:
    """Return the seconds from a table's first timestamp to its last, and a warning or "".

    `whole` is False if the rows are only those at the two ends of the table.
    """
    faults = find_faults(stamps, np.zeros(len(stamps), int) if channels is None else channels)
    resets = int(faults.resets.max())
    parts = (faults.stamps[faults.resets == k] for k in range(resets + 1))
    seconds = sum(int(part.max()) - int(part.min()) for part in parts) / 1e9
    pause, is_partial = faults.pause if whole else 0.0, faults.is_partial
    caution = describe_faults(resets, int(faults.strays.sum()), pause, is_partial)
    if resets and not whole:
        caution += " The time of the records that were not read is missing."
    return seconds, caution


def describe_faults(resets: int, strays: int, pause: float, is_partial: bool) -> str:
    """Say which faults were found and what was done about them. Return "" if there are none."""
    sentences = []
    if resets:
        sentences.append(
            f"The clock jumps back {counted(resets, 'time')} inside a file, as at a reset, so the "
            "parts are laid end to end."
        )
    if is_partial:
        sentences.append(
            "Not every channel's clock restarts alike, so times and rates may be wrong."
        )
    if strays:
        sentences.append(
            f"The timestamp is zero or far from its neighbours in {counted(strays, 'waveform')}; "
            "such a waveform is counted at the time of the row before it."
        )
    if pause:
        sentences.append(
            f"A file has no waveform for {rounded(pause)} s, which is most of its time. If the "
            "clock jumped forward or the DAQ was paused, the mean rate is too low."
        )
    return " ".join(sentences)


def _subsample(values: Floats) -> Floats:
    return values[:: len(values) // 10_000 | 1]


def _usual_step(steps: Floats) -> float:
    """Return the 75th percentile of the steps above zero, or infinity if all steps are zero."""
    moving = steps[steps > 0]
    return float(np.quantile(_subsample(moving), 0.75, method="higher")) if len(moving) else np.inf


def _previous_in_channel(channels: NDArray[Any]) -> Integers:
    """For each row, find the previous row of its channel. A channel's first row gets itself."""
    order = np.argsort(channels, kind="stable")
    same = channels[order[1:]] == channels[order[:-1]]
    previous = np.arange(len(channels))
    previous[order[1:][same]] = order[:-1][same]
    return previous


def _unset_timestamps(times: Floats, jump: float) -> Mask:
    """Mark the timestamps that are zero, except where a clock really starts from zero."""
    unset = np.asarray(times == 0)
    others = np.flatnonzero(~unset)
    following = others[others.searchsorted(np.flatnonzero(unset)).clip(max=len(others) - 1)]
    unset[unset] = np.abs(times[following]) > jump
    return unset


def _outliers(times: Floats, channels: NDArray[Any], jump: float) -> Mask:
    """Mark the rows at which the time jumps away and then comes straight back."""
    width = 2 * _MOST_STRAYS + 1
    jumps = np.append(np.abs(np.diff(times)) > jump, False)
    near = np.flatnonzero(sliding_window_view(np.pad(jumps, _MOST_STRAYS), width).any(axis=1))
    around = sliding_window_view(np.pad(times, _MOST_STRAYS, "edge"), width)[near]
    odd = np.zeros(len(times), bool)
    odd[near] = np.abs(times[near] - np.median(around, axis=1)) > jump
    if len(times) >= FEW_ROWS:  # The two ends have neighbours on one side only.
        inner = times[1:-1][~odd[1:-1]]
        reach = max(10 * np.ptp(inner), jump) if len(inner) else np.inf
        odd[0], odd[-1] = times[1] - times[0] > reach, times[-1] - times[-2] > reach
    if odd.all() or not odd.any():
        return np.zeros(len(times), bool)
    # A quiet channel's row may be written late. It is good if its own channel is in order.
    previous = _previous_in_channel(channels)
    falls = times[previous] - times > jump
    disordered = falls.copy()
    disordered[previous[falls]] = True
    for _ in range(_MOST_STRAYS - 1):
        beside = odd & odd[previous] & (disordered | disordered[previous])
        disordered[beside] = disordered[previous[beside]] = True
    first, last = times[~odd].min(), times[~odd].max()
    reach = max(jump, (last - first) / 2)
    return np.asarray(odd & (disordered | (times < first - reach) | (times > last + reach)))


def _count_resets(times: Floats, channels: NDArray[Any], jump: float) -> tuple[Integers, bool]:
    """Count the resets before each row, and tell whether a channel's clock ignored a reset."""
    previous, rows = _previous_in_channel(channels), np.arange(len(times))
    fall, drop = times[previous] - times, -np.diff(times, prepend=times[0])
    is_reset, latest = np.zeros(len(times), bool), 0
    for row in np.flatnonzero(fall > jump).tolist():
        if previous[row] >= latest:  # Otherwise this fall is the reset that is already known.
            after = previous[row] + 1
            latest = after + int(drop[after : row + 1].argmax())
            is_reset[latest] = True
    resets = np.cumsum(is_reset)
    ran_on = (resets != resets[previous]) & (fall <= 0) & (fall > -jump)
    busy = np.isin(channels, _busy_channels(channels)) if ran_on.any() else ran_on
    # A table of other channels begins again at the start of the run, which is not a reset.
    starts_table = np.minimum.accumulate(previous[::-1])[::-1] == rows
    starts_table &= (np.abs(drop) > jump) | (rows <= len(rows) - FEW_ROWS)
    resets -= np.maximum.accumulate(np.where(starts_table, resets, 0))
    return resets, bool((ran_on & busy).any())


def _busy_channels(channels: NDArray[Any]) -> NDArray[Any]:
    """Return the channels that hold at least 5% of the rows."""
    names, counts = np.unique(channels, return_counts=True)
    return np.asarray(names[20 * counts >= len(channels)])


def _long_pause(times: Floats, resets: Integers, jump: float) -> float:
    """Return the longest gap between rows in seconds, if it is over half of the time, or else 0."""
    if len(times) < FEW_ROWS:
        return 0.0
    parts = np.split(times[np.argsort(resets, kind="stable")], np.cumsum(np.bincount(resets))[:-1])
    gaps = np.concatenate([np.diff(np.sort(part)) for part in parts])
    longest = float(gaps.max(initial=0))
    return longest if longest > max(jump, gaps.sum() / 2) else 0.0
