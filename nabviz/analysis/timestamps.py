"""Faults in the timestamps of one file: a clock that was reset, and single wrong values.

Rows need not be in order of time. Nab's are in order of event, some digitizers write a buffer for
each channel in turn, and the tables of an LH5 file lie end to end. So a step back in time is a
fault only if it is large, and if a channel steps back from its own previous timestamp.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers, Mask
from nabviz.wording import counted, rounded

#: A jump is at least this many usual steps, which is 28 mean intervals for random arrivals.
_JUMP_STEPS = 20
#: A jump is also longer than this share of the file's time, or else than one second.
_JUMP_SHARE = 0.02
#: So many wrong timestamps in a row are still told from two resets.
_MOST_STRAYS = 3
#: Fewer rows than this say too little about their rate for a pause to stand out.
FEW_ROWS = 20


class Faults(NamedTuple):
    #: For each row, its timestamp, or that of the sound row before it if its own is a stray.
    stamps: Integers
    #: For each row, how many times its clock had been reset.
    resets: Integers
    #: True for the rows whose timestamps are wrong.
    strays: Mask
    #: Whether the clock of some channel ran on through a reset.
    is_partial: bool = False
    #: The seconds of a pause that is longer than the rest of the file, or 0.
    pause: float = 0.0


def find_faults(stamps: Integers, channels: NDArray[Any]) -> Faults:
    """Examine one file's timestamps, which are in ns and in the order of its rows."""
    resets, strays = np.zeros(len(stamps), np.intp), np.zeros(len(stamps), bool)
    times = stamps / 1e9
    steps = np.abs(np.diff(times))
    if not steps.any():
        return Faults(stamps, resets, strays)
    low, high = np.quantile(_sample(times), [0.25, 0.75])
    least = min(1.0, _JUMP_SHARE * 2 * (high - low))
    if steps.max() <= least:
        return Faults(stamps, resets, strays)
    if np.array_equal(short := channels.astype(np.uint16), channels):
        channels = short  # These sort much faster.
    own_steps = np.abs(times - times[_previous(channels)])
    jump = max(least, _JUMP_STEPS * min(_usual(steps), _usual(own_steps)))

    strays = _unset(times, jump)
    strays[~strays] = _out_of_line(times[~strays], channels[~strays], jump)
    sound = np.flatnonzero(~strays)
    resets[sound], is_partial = _count_resets(times[sound], channels[sound], jump)
    pause = _pause(times[sound], resets[sound], jump)
    nearest = sound[np.maximum(np.cumsum(~strays) - 1, 0)]
    return Faults(stamps[nearest], resets[nearest], strays, is_partial, pause)


def time_covered(stamps: Integers, channels: NDArray[Any] | None, whole: bool) -> tuple[float, str]:
    """The seconds from a table's first timestamp to its last, and sentences on any faults.

    Unless `whole`, the rows are only those at the two ends of the table.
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
    """Sentences on what was found and what was done about it, or "" if nothing was found."""
    said = []
    if resets:
        said.append(
            f"The clock jumps back {counted(resets, 'time')} inside a file, as at a reset, so the "
            "parts are laid end to end."
        )
    if is_partial:
        said.append("Not every channel's clock restarts alike, so times and rates may be wrong.")
    if strays:
        said.append(
            f"The timestamp is zero or far from its neighbours in {counted(strays, 'waveform')}; "
            "such a waveform is counted at the time of the row before it."
        )
    if pause:
        said.append(
            f"A file has no waveform for {rounded(pause)} s, which is most of its time. If the "
            "clock jumped forward or the DAQ was paused, the mean rate is too low."
        )
    return " ".join(said)


def _sample(values: Floats) -> Floats:
    return values[:: len(values) // 10_000 | 1]


def _usual(steps: Floats) -> float:
    """The size that three steps in four stay within, or infinity if all are zero."""
    moving = steps[steps > 0]
    return float(np.quantile(_sample(moving), 0.75, method="higher")) if len(moving) else np.inf


def _previous(channels: NDArray[Any]) -> Integers:
    """For each row, the row before it in its channel. The first of a channel gets itself."""
    order = np.argsort(channels, kind="stable")
    same = channels[order[1:]] == channels[order[:-1]]
    previous = np.arange(len(channels))
    previous[order[1:][same]] = order[:-1][same]
    return previous


def _unset(times: Floats, jump: float) -> Mask:
    """The zeros, except where a clock really starts from zero."""
    unset = np.asarray(times == 0)
    others = np.flatnonzero(~unset)
    following = others[others.searchsorted(np.flatnonzero(unset)).clip(max=len(others) - 1)]
    unset[unset] = np.abs(times[following]) > jump
    return unset


def _out_of_line(times: Floats, channels: NDArray[Any], jump: float) -> Mask:
    """The rows at which the time jumps away, and from which it comes straight back."""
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
    # The row of a quiet channel may be written late, and is sound if its own channel is in order.
    previous = _previous(channels)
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
    """For each row the resets before it, and whether some channel ran on through one."""
    previous, rows = _previous(channels), np.arange(len(times))
    fall, drop = times[previous] - times, -np.diff(times, prepend=times[0])
    is_reset, latest = np.zeros(len(times), bool), 0
    for row in np.flatnonzero(fall > jump).tolist():
        if previous[row] >= latest:  # Or else this channel has only met the latest reset.
            after = previous[row] + 1
            latest = after + int(drop[after : row + 1].argmax())
            is_reset[latest] = True
    resets = np.cumsum(is_reset)
    ran_on = (resets != resets[previous]) & (fall <= 0) & (fall > -jump)
    busy = np.isin(channels, _busy(channels)) if ran_on.any() else ran_on
    # A table of other channels begins again at the start of the run.
    starts_table = np.minimum.accumulate(previous[::-1])[::-1] == rows
    starts_table &= (np.abs(drop) > jump) | (rows <= len(rows) - FEW_ROWS)
    resets -= np.maximum.accumulate(np.where(starts_table, resets, 0))
    return resets, bool((ran_on & busy).any())


def _busy(channels: NDArray[Any]) -> NDArray[Any]:
    """The channels that hold at least a twentieth of the rows."""
    names, counts = np.unique(channels, return_counts=True)
    return np.asarray(names[20 * counts >= len(channels)])


def _pause(times: Floats, resets: Integers, jump: float) -> float:
    """The longest time with no row, if it is over half of all the time."""
    if len(times) < FEW_ROWS:
        return 0.0
    parts = np.split(times[np.argsort(resets, kind="stable")], np.cumsum(np.bincount(resets))[:-1])
    gaps = np.concatenate([np.diff(np.sort(part)) for part in parts])
    longest = float(gaps.max(initial=0))
    return longest if longest > max(jump, gaps.sum() / 2) else 0.0
