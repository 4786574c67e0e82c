"""The pulses of a result in order of time, from which events and pairs are made.

A hit's time is kept twice. One float on the run's clock serves for sorting and searching, but it
loses digits as a run grows. Exact differences come from the record's timestamp, which is a whole
number of ns, and the time within the record.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, channel_numbers, unit_of
from nabviz.analysis.calibration.pulse_scale import describe_mismatch, scaled_pulses
from nabviz.analysis.clocks import clock_of
from nabviz.analysis.detector.channels import channels_of
from nabviz.analysis.inputs import check_calibration, check_result
from nabviz.arrays import Floats, Integers, Mask
from nabviz.columns import DURATION
from nabviz.compiled import compiled
from nabviz.errors import AnalysisError, SettingsError
from nabviz.units import NANOSECONDS, split_time
from nabviz.wording import some_of

#: There is a warning if the chosen column has no time for more than this share of the pulses.
_MOST_UNTIMED = 0.1
#: A clock is refused if more than this share of the first records begin with a different record.
_MOST_SIMULTANEOUS, _RECORDS_CHECKED = 0.05, 20_000


class Hits(NamedTuple):
    """Pulses or events, in order of time. With event numbers, they are in order of group first."""

    #: The time in µs on the run's clock, or with event numbers from the group's first record.
    time: Floats
    #: The record's timestamp, and the time after it. Both are in ns.
    timestamp: Integers
    delay: Floats
    #: Only hits of one group have comparable times. A group is one run of the clock between
    #: restarts, or the records that share an event number.
    group: Integers
    energy: Floats
    flags: NDArray[Any]
    channel: Integers
    #: The value of the result's `waveform` coordinate, and the index along its `pulse` dimension.
    waveform: Integers
    pulse: Integers
    #: The start and end of each stretch of live time in seconds. There is none without a clock.
    live: Floats
    #: The unit of the energies.
    unit: str
    #: How the hits were made, as the attributes of a Dataset. `caution` holds the warnings.
    attrs: dict[str, Any]

    @property
    def has_clock(self) -> bool:
        return not self.attrs["by"]


def best_time(result: xr.Dataset) -> str:
    """Return the name of the first template fit's time, or else "pulse_time"."""
    fitted = (name for name, each in result.items() if each.attrs.get("timing") == "template")
    return str(next(fitted, "pulse_time"))


def nanoseconds_of(name: str, value: object) -> float:
    """Read a time that must have a unit."""
    try:
        number, unit = split_time(name, value)
    except SettingsError:
        number, unit = 0.0, ""
    if not unit:
        raise SettingsError(
            f'{name} must be a time with a unit, such as "20 ns", not {value!r:.60}'
        )
    return float(number * NANOSECONDS[unit])


def hits_of(
    result: xr.Dataset,
    *,
    time: str | None = None,
    offsets: Mapping[int, str] | None = None,
    by: str | None = None,
    calibration: Calibration | None = None,
    restarts: bool | None = None,
) -> Hits:
    """Collect the pulses of the result's waveforms. A pulse that is in two records counts once.

    The options are those of `events`.
    """
    check_result(result, "pulse_waveform", "pulse_time", "pulse_energy", "pulse_flags")
    check_calibration(calibration, result)
    column, channels = best_time(result) if time is None else time, channels_of(result)
    if by is not None and restarts is not None:
        raise SettingsError("Event numbers need no clock; pass by= or restarts=, not both")
    axis = _clock_axis(result, restarts) if by is None else _numbered_axis(result, by)
    if "sample_period" not in result.attrs:
        raise AnalysisError(
            "The sample period is unknown; open the data with its period, such as "
            'sample_period="4 ns"'
        )
    period = result.attrs["sample_period"]

    waveforms = result.get_index("waveform")
    if not waveforms.is_unique:
        raise AnalysisError("The result repeats waveform numbers; join results with nabviz.load")
    row = waveforms.get_indexer(result["pulse_waveform"].values)
    # A selection of waveforms still holds the pulses of the other waveforms. Their row is −1.
    pulse = np.flatnonzero((row >= 0) & ~axis.strays[row])
    found = len(pulse)
    pulse, samples = _timed_pulses(result, column, pulse, row[pulse])
    row, untimed = row[pulse], found - len(pulse)
    delay = period * samples
    if offsets is not None:
        delay -= _offsets_of(offsets, channels)[row]
    when = axis.starts[row] + delay / 1e3

    group = None if by is None else axis.group[row]
    order = _in_order(when, channels[row], group)
    near = period / 1e3 * max(result.attrs.get("trigger_rise", 0) / 2, 2)
    heights, flags = result["pulse_energy"].values, result["pulse_flags"].values
    penalty = 2 * np.isnan(heights).view(np.uint8) + (flags != 0)
    place, names = pd.factorize(channels)
    apart = np.zeros(len(channels), np.intp) if by is None else axis.group
    order = order[_best_copies(order, when, row, penalty[pulse], place, len(names), apart, near)]
    pulse, row = pulse[order], row[order]

    channel, height = channels[row], heights[pulse].astype(float)
    energy = scaled_pulses(height, calibration, channel if "channel" in result else None, result)
    lost = 0 if calibration is None else int(np.count_nonzero(np.isnan(energy) & ~np.isnan(height)))
    cautions = [
        axis.caution,
        describe_mismatch(result, calibration),
        f"{lost:,} pulses are in channels with no calibration, so they have no energy and cannot "
        "be protons."
        if lost
        else "",
        f"{column} has no time for {untimed:,} of {found:,} pulses, and they are left out; "
        "pulse_time has a time for every pulse."
        if untimed > _MOST_UNTIMED * found
        else "",
    ]
    attrs = {"time_column": column, "untimed": untimed, "by": by or "", "uncalibrated": lost}
    attrs |= {"restarts": int(axis.restarts), "simulated": result.attrs.get("simulated", 0)}
    return Hits(
        time=when[order],
        timestamp=axis.timestamp[row],
        delay=delay[order],
        group=axis.group[row],
        energy=energy,
        flags=flags[pulse],
        channel=channel,
        waveform=result["pulse_waveform"].values[pulse],
        pulse=pulse,
        live=axis.live,
        unit=unit_of(result, calibration),
        attrs=attrs | {"caution": " ".join(filter(None, cautions))},
    )


# When each record began.


class _Axis(NamedTuple):
    """The `Hits` fields that come from the records. Each array has a value for each waveform."""

    #: The time of the record's start, in µs.
    starts: Floats
    timestamp: Integers
    group: Integers
    strays: Mask
    live: Floats
    restarts: bool = False
    caution: str = ""


def _clock_axis(result: xr.Dataset, restarts: bool | None) -> _Axis:
    try:
        clock = clock_of(result, restarts)
        _check_resolution(result, np.where(clock.strays, np.nan, clock.seconds))
    except AnalysisError as error:
        numbers = [name for name in ("daq_event", "daq_eventid") if name in result]
        if not numbers or len(np.unique(channels_of(result))) < 2:
            raise
        raise AnalysisError(
            f"{error}. If the channels share event numbers, call `coincidences` or `events` and "
            f'pass by="{numbers[0]}"'
        ) from None
    strays = (
        "Waveforms with wrong timestamps are in no pair or event." if clock.strays.any() else ""
    )
    return _Axis(
        starts=1e6 * clock.seconds,
        timestamp=result["timestamp"].values.astype(np.int64, copy=False),
        group=clock.epoch,
        strays=clock.strays,
        live=clock.live,
        restarts=clock.restarts,
        caution=f"{clock.caution} {strays}".strip(),
    )


def _check_resolution(result: xr.Dataset, seconds: Floats) -> None:
    """Refuse a clock, such as a computer's, that gives different records of a channel one time.

    Their pulses would be taken for copies of one pulse, and would be paired across events.
    """
    if "channel" not in result:  # The records may then be of several detectors.
        return
    columns = {"seconds": seconds, "channel": channels_of(result)}
    # A record that was stored twice is no fault of the clock. It has the same noise both times.
    columns |= {name: result[name].values for name in ("baseline", "noise") if name in result}
    table = pd.DataFrame({name: each[:_RECORDS_CHECKED] for name, each in columns.items()})
    table = table.dropna().drop_duplicates()
    share = table.duplicated(["seconds", "channel"]).mean()
    if share > _MOST_SIMULTANEOUS:
        raise AnalysisError(
            f"The timestamps are too coarse to time pulses: {share:.0%} of the records have the "
            "timestamp of another record of their channel"
        )


def _numbered_axis(result: xr.Dataset, by: str) -> _Axis:
    """Group the records by event number. Without timestamps, a group's records start together."""
    whole = [
        str(name)
        for name, each in result.variables.items()
        if each.dims == ("waveform",) and each.dtype.kind in "iu"
    ]
    if by not in whole:
        known = some_of([name for name in whole if name.startswith("daq_")] or whole)
        raise SettingsError(f"by must name a column of event numbers, not {by!r}; see {known}")
    table = pd.DataFrame({"channel": channels_of(result), "number": result[by].values})
    files = result.get("source_file", result.get("file"))
    table["file"] = 0 if files is None else files.values
    # A channel may have several records of one event, but they then follow each other.
    ordered = table.iloc[np.lexsort([result["waveform"].values, table["channel"]])]
    events = ordered[(ordered != ordered.shift()).any(axis=1)]
    keys = ["number"]
    if events.duplicated(["channel", "number"]).any():
        keys.append("file")  # Each file counts its own events, so it must hold all their channels.
        if events.duplicated().any() or (events.groupby("file")["channel"].nunique() < 2).any():
            raise AnalysisError(
                f"A channel has the same {by} in different events, as happens when the count "
                "starts again; process the files of each run on their own"
            )
    group = table.groupby(keys[::-1]).ngroup().to_numpy()
    stamps = np.zeros(len(group), np.int64)
    if "timestamp" in result:
        stamps[:] = result["timestamp"].values
    starts = (stamps - pd.Series(stamps).groupby(group).transform("min").to_numpy()) / 1e3
    return _Axis(starts, stamps, group, np.zeros(len(group), bool), np.zeros((0, 2)))


# When each pulse came within its record.


def _timed_pulses(
    result: xr.Dataset, column: str, pulse: Integers, row: Integers
) -> tuple[Integers, Floats]:
    """Return those of the pulses that have a time in `column`, and that time in samples."""
    # A column of the user's own function may have no unit.
    times = [
        str(name)
        for name, each in result.items()
        if each.dims in (("waveform",), ("pulse",))
        and each.attrs.get("units", "samples" if each.dtype.kind == "f" else "") == "samples"
        and each.attrs.get("timing") != DURATION["timing"]
    ]
    if column != "pulse_time" and column not in times:
        raise SettingsError(
            f"time must name a column of times in samples from the record's start, not {column!r}; "
            f"see {some_of(times)}"
        )
    is_per_pulse = result[column].dims == ("pulse",)
    samples = result[column].values[pulse if is_per_pulse else row].astype(float, copy=False)
    kept = np.isfinite(samples)
    if not is_per_pulse:  # A waveform has one such time, which belongs to its nearest pulse.
        distance = np.abs(samples - result["pulse_time"].values[pulse])
        kept = _nearest(distance, row, result.sizes["waveform"])
    return (pulse, samples) if kept.all() else (pulse[kept], samples[kept])


@compiled
def _nearest(distance: Floats, row: Integers, rows: int) -> Mask:
    """Mark the least finite distance of each row."""
    best, kept = np.full(rows, -1), np.zeros(len(row), np.bool_)
    for k in range(len(row)):
        rival = best[row[k]]
        if distance[k] < (np.inf if rival < 0 else distance[rival]):
            if rival >= 0:
                kept[rival] = False
            best[row[k]], kept[k] = k, True
    return kept


def _offsets_of(offsets: Mapping[int, str], channels: Integers) -> Floats:
    """Return the offset of each waveform's channel in ns."""
    if not isinstance(offsets, Mapping):
        raise SettingsError('offsets must give a time for each channel, such as {1: "3.5 ns"}')
    given = pd.Index(channel_numbers(np.array(list(offsets))))
    values = [nanoseconds_of(f"The offset of channel {key}", x) for key, x in offsets.items()]
    place = given.get_indexer(channels)
    if offsets and (place < 0).all():
        raise SettingsError(
            f"offsets names no channel of this result, {describe_channels(channels)}"
        )
    return np.asarray(np.append(values, 0.0)[place])


def describe_channels(channels: Integers) -> str:
    """Return the end of a sentence that lists the channels."""
    return f"whose channels are {some_of([str(each) for each in np.unique(channels)])}"


# Putting the pulses in order.


def _in_order(time: Floats, channel: Integers, group: Integers | None) -> Integers:
    """Return the order by group, then by time, and then by channel."""
    if group is not None:
        return np.lexsort([channel, time, group])
    # Rows are nearly in order of time, so a stable sort by that one key is much the fastest.
    order = np.argsort(time, kind="stable")
    ordered = time[order]
    tied = np.flatnonzero(ordered[1:] == ordered[:-1])
    tied = np.union1d(tied, tied + 1)
    order[tied] = order[tied][np.lexsort([channel[order[tied]], ordered[tied]])]
    return order


@compiled
def _best_copies(
    order: Integers,
    time: Floats,
    row: Integers,
    penalty: NDArray[np.uint8],
    channel_of_row: Integers,
    channels: int,
    group_of_row: Integers,
    near: float,
) -> Mask:
    """Mark the places in `order` to keep. Of a pulse's copies, that is the first of least penalty.

    Overlapping records of one channel can hold the same pulse. The copies are recognised by being
    closer in time than `near`, within which the trigger could not separate two pulses.
    """
    kept = np.ones(len(order), np.bool_)
    latest, best = np.full(channels, -1), np.full(channels, -1)
    for place, k in enumerate(order):
        channel = channel_of_row[row[k]]
        before, latest[channel] = latest[channel], k
        if (
            before < 0
            or time[k] - time[before] >= near
            or row[k] == row[before]
            or group_of_row[row[k]] != group_of_row[row[before]]
        ):
            best[channel] = place
        elif penalty[k] < penalty[order[best[channel]]]:
            kept[best[channel]], best[channel] = False, place
        else:
            kept[place] = False
    return kept
