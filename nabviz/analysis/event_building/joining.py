"""Joining hits that are close in time into events."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nabviz.analysis.calibration.calibration import Calibration, check_fresh
from nabviz.analysis.event_building.hits import Hits, hits_of, nanoseconds_of
from nabviz.analysis.inputs import check_result, warn_of
from nabviz.arrays import Floats, Integers
from nabviz.compiled import compiled
from nabviz.errors import SettingsError
from nabviz.filters.columns import COLUMNS

#: An electron that scatters out of one of Nab's pixels reaches another within this time.
WINDOW = "200 ns"
#: The variable of an event that holds each field of its first hit.
_OF_FIRST_HIT = {
    "timestamp": "timestamp", "delay": "delay", "group": "group", "channel": "channel",
    "waveform": "first_waveform", "pulse": "first_pulse",
}  # fmt: skip


def events(
    result: xr.Dataset,
    *,
    window: str = WINDOW,
    time: str | None = None,
    offsets: Mapping[int, str] | None = None,
    by: str | None = None,
    calibration: Calibration | None = None,
    restarts: bool | None = None,
) -> xr.Dataset:
    """Join pulses that are close in time into events, whatever their channels.

    An event starts with a pulse, and takes every pulse that comes up to `window` after that one.
    An electron that scatters from one pixel into another so gets its whole energy.

    Parameters
    ----------
    result : xarray.Dataset
        A result that has a sample period, and timestamps or event numbers.
    window : str
        The longest time from an event's first hit to its last. It needs a unit.
    time : str, optional
        The column that times the pulses, in samples from the record's start. The default is a
        template fit's time if the result has one, and otherwise "pulse_time". A column with one
        value for each waveform times only the pulse nearest to it, and the others are left out.
    offsets : dict, optional
        How late each channel's signals are, such as {1: "3.5 ns"}. This is subtracted from the
        channel's times.
    by : str, optional
        A header of event numbers that the channels share, such as "daq_event". Only pulses with
        the same number are then joined, and no clock is needed.
    calibration : Calibration, optional
        If given, the energies are in keV. Without it, channels of different gain are added in ADC.
    restarts : bool, optional
        Whether each file has its own clock. By default this is found from the timestamps.

    Returns
    -------
    xarray.Dataset
        Over `event`, it has the summed `energy`, the number of `hits`, and all the hits' `flags`.
        The `time` in seconds, `channel`, `pixel`, `first_waveform` and `first_pulse` are those of
        the first hit. That hit's exact time in ns is `timestamp` plus `delay`. `pulse_event` gives
        the event of each of the result's pulses, or −1. `coincidences` takes this Dataset.

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("decay", 200, length=3500))
    >>> events = nabviz.analysis.events(result, window="200 ns")
    >>> int(events.hits.max()), events.energy.units
    (2, 'ADC')
    """
    hits = hits_of(
        result, time=time, offsets=offsets, by=by, calibration=calibration, restarts=restarts
    )
    check_fresh(calibration, result)
    found = join_hits(hits, window, result)
    warn_of(found.attrs["caution"])
    return found


def join_hits(hits: Hits, window: object, result: xr.Dataset) -> xr.Dataset:
    """Do the work of `events` on the hits of `result`. The caller shows the attribute `caution`."""
    longest = nanoseconds_of("window", window)
    if longest < 0:
        raise SettingsError(f"The window of an event cannot be negative, as {window!r} is")
    event, first = _number_events(hits.timestamp, hits.delay, hits.group, longest)
    pulse_event = np.full(result.sizes["pulse"], -1)
    pulse_event[hits.pulse] = event
    energy = np.bincount(event, hits.energy, len(first)).astype(float, copy=False)
    flags = np.bitwise_or.reduceat(hits.flags, first)
    variables: dict[str, Any] = {
        "energy": ("event", energy, {"units": hits.unit}),
        "hits": ("event", np.diff(first, append=len(event)), {"units": "1"}),
        "flags": ("event", flags, COLUMNS["pulse_flags"].attributes()),
        "time": ("event", hits.time[first] / 1e6, {"units": "s"}),
    }
    for field, name in _OF_FIRST_HIT.items():
        units = {"units": "ns"} if name in ("timestamp", "delay") else {}
        variables[name] = "event", getattr(hits, field)[first], units
    if "pixel" in result:
        rows = result.get_index("waveform").get_indexer(variables["first_waveform"][1])
        variables["pixel"] = "event", result["pixel"].values[rows]
    variables["pulse_event"] = "pulse", pulse_event
    variables["live"] = ("segment", "end"), hits.live, {"units": "s"}
    attrs = hits.attrs | {"event_window": longest}
    return xr.Dataset(variables, {"event": pd.RangeIndex(len(first))}, attrs)


@compiled
def _number_events(
    timestamp: Integers, delay: Floats, group: Integers, window: float
) -> tuple[Integers, Integers]:
    """Return the event of each hit, and the first hit of each event."""
    event, firsts = np.empty(len(delay), np.int64), np.empty(len(delay), np.int64)
    count, first = 0, 0
    for k in range(len(delay)):
        later = (timestamp[k] - timestamp[first]) + (delay[k] - delay[first])
        if k == 0 or later > window or group[k] != group[first]:
            firsts[count] = first = k
            count += 1
        event[k] = count - 1
    return event, firsts[:count]


def is_events(data: object) -> bool:
    return isinstance(data, xr.Dataset) and "event" in data.coords and "event_window" in data.attrs


def as_hits(events: xr.Dataset) -> tuple[Hits, Integers]:
    """Treat each event as one hit. Also return the hits' values of the `event` coordinate."""
    check_result(events, "event", "energy", "flags", "time", *_OF_FIRST_HIT.values())
    if not events.get_index("event").is_monotonic_increasing:  # Their numbers are in order of time.
        events = events.sortby("event")
    hits = Hits(
        time=1e6 * events["time"].values,
        energy=events["energy"].values,
        flags=events["flags"].values,
        live=events["live"].values,
        unit=events["energy"].attrs["units"],
        attrs=dict(events.attrs),
        **{field: events[name].values for field, name in _OF_FIRST_HIT.items()},
    )
    return hits, events["event"].values
