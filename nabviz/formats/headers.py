"""Header columns, with the same names and time units in every format."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.columns import HEADERS
from nabviz.errors import NabvizWarning
from nabviz.formats.readers import holds_samples
from nabviz.hdf5_lock import lending_h5py, must_work_alone

Columns = dict[str, NDArray[Any]]
#: Headers are joined by this many threads, as one has under half the rate of a GPU's filter.
_JOINERS = 4
UNKNOWN_PIXEL = int(HEADERS["pixel"].missing)
#: Where only some inputs have one of these columns, the others get this value in it.
_UNKNOWN = {name: column.missing for name, column in HEADERS.items() if column.missing is not None}
CHANNEL_NAME = re.compile("ch|channels?", re.IGNORECASE)
_EVENT_NAME = re.compile("(event|evt)_?(id|n[or]|num|number)?", re.IGNORECASE)


class Beside(NamedTuple):
    """An array that is stored beside the samples, and may be a header."""

    shape: tuple[int, ...]
    #: Reads a span of its first dimension.
    read: Callable[[slice], NDArray[Any]]


def rows_of(columns: Columns, rows: slice | Integers) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def no_headers(span: slice) -> Columns:
    return {}


def daq_columns(columns: Mapping[str, NDArray[Any]]) -> Columns:
    """Rename a file's own numeric columns to `daq_<name>`, valid in Python and in NetCDF."""
    named: Columns = {}
    for name, values in columns.items():
        if values.ndim == 1 and (values.dtype.kind == "b" or holds_samples(values.dtype)):
            key = "daq_" + re.sub(r"\W", "_", name, flags=re.ASCII)
            while key in named:
                key += "_"
            dtype = {"b1": "u1", "f2": "f4"}.get(values.dtype.str[1:], values.dtype.str[1:])
            named[key] = values.astype(dtype, copy=False)
    return named


def nanoseconds(ticks: NDArray[Any], tick: float) -> Integers:
    """Convert a whole column of clock readings to int64 ns, and undo the counter's roll-overs.

    `tick` is the clock's period in ns. Rows need not be in time order, so only a jump of more than
    half the counter's range counts as a roll-over.
    """
    if ticks.dtype.kind == "f":
        whole = np.floor(np.nan_to_num(ticks.astype(float), posinf=0, neginf=0))
        part = np.rint(np.nan_to_num((ticks - whole) * tick, posinf=0, neginf=0))
        return np.asarray(nanoseconds(whole.astype(np.int64), tick) + part.astype(np.int64))
    counts = ticks.astype(np.int64)
    if ticks.dtype.kind == "u" and ticks.dtype.itemsize < 8:
        counts = np.unwrap(counts, period=1 << 8 * ticks.dtype.itemsize).astype(np.int64)
    return counts * round(tick) if tick >= 1 else counts // round(1 / tick)


def joined_names(parts: Sequence[Collection[str]]) -> list[str]:
    """Return the columns that remain when the parts are joined, and warn of those that are lost."""
    names = dict.fromkeys(name for part in parts for name in part)
    in_some = [name for name in names if not all(name in part for part in parts)]
    if lost := [name for name in in_some if name not in _UNKNOWN]:
        message = f"Left out because only some of the inputs have them: {', '.join(lost)}"
        warnings.warn(message, NabvizWarning, stacklevel=2)
    if "pixel" in in_some:
        message = "Only some of the inputs have a pixel map, so the others' waveforms get pixel −1"
        warnings.warn(message, NabvizWarning, stacklevel=2)
    return [name for name in names if name not in lost]


def unknown(name: str, count: int) -> NDArray[Any]:
    """Return `count` filler values for a part that lacks the column `name`."""
    return np.full(count, _UNKNOWN[name])


def joined(
    read: Callable[[int], Columns], places: Sequence[slice | Integers], count: int
) -> Columns:
    """Join the headers of several parts. `read(k)` gives part k, which belongs at `places[k]`.

    The result has the columns of `joined_names`, or no columns if any part has none. Each part is
    copied to its place as it is read, so the headers are never in memory twice.
    """
    first = read(0)
    columns = {name: np.zeros(count, np.result_type(values)) for name, values in first.items()}
    columns |= {name: unknown(name, count) for name in _UNKNOWN.keys() & first.keys()}
    deferred: list[tuple[str, int, NDArray[Any]]] = []

    def place(k: int) -> list[str]:
        part = read(k) if k else first
        for name, values in part.items():
            if name in columns and np.can_cast(values.dtype, columns[name].dtype):
                columns[name][places[k]] = values
            elif name in columns or name in _UNKNOWN:  # It needs a wider column, or a new one.
                deferred.append((name, k, values))
        return list(part)

    if must_work_alone():
        names = [place(k) for k in range(len(places))]
    else:
        with lending_h5py(), ThreadPoolExecutor(_JOINERS) as pool:
            names = list(pool.map(place, range(len(places))))
    if not all(names):
        return {}
    for name, k, values in deferred:
        if name not in columns:
            columns[name] = unknown(name, count)
        columns[name] = columns[name].astype(np.result_type(columns[name], values), copy=False)
        columns[name][places[k]] = values
    return {name: columns[name] for name in joined_names(names)}


def with_channel(own: Mapping[str, NDArray[Any]]) -> Columns:
    """Return the `daq_columns`, preceded by the standard `channel` if the file has that field."""
    columns: Columns = {"channel": own["channel"].astype(np.int32)} if "channel" in own else {}
    return columns | daq_columns(own)


def standard_columns(own: Mapping[str, NDArray[Any]]) -> Columns:
    """Return the `daq_columns` of a container whose names were chosen by the user.

    Integers named like "channel" or "ch" are also the `channel`, and integers named like "event_id"
    are also `daq_event`.
    """
    whole = sorted((n for n in own if own[n].dtype.kind in "iu"), key=lambda n: n != "channel")
    channel = next(filter(CHANNEL_NAME.fullmatch, whole), None)
    event = next(filter(_EVENT_NAME.fullmatch, whole), None)
    columns: Columns = {"channel": own[channel].astype(np.int32)} if channel else {}
    return columns | daq_columns(({"event": own[event]} if event else {}) | dict(own))


def with_indices(
    own: Columns, by_channel: Collection[str], events: Integers, channels: Integers
) -> Columns:
    """Return the `standard_columns` of rows that are the channels of events.

    A row's two indices are its event and its channel, unless `own` has those. Only the columns
    `by_channel` differ within an event, so only they can be the channel.
    """
    named = standard_columns({name: own[name] for name in own if name in by_channel})
    columns = standard_columns(own) | {"channel": named.get("channel", channels.astype(np.int32))}
    return columns if "daq_event" in columns else columns | {"daq_event": events}


def headers_beside(
    shape: tuple[int, ...], others: Mapping[str, Beside]
) -> Callable[[slice], Columns]:
    """Return the header reader for samples of a 2-D or 3-D `shape`.

    The headers are those of the `others` that have a value for each event or for each waveform,
    and a list of the channels.
    """
    fitting: dict[str, Callable[[slice], NDArray[Any]]] = {}
    for name, other in others.items():
        if len(shape) == 3 and other.shape == shape[1:2] and CHANNEL_NAME.fullmatch(name):
            fitting[name] = partial(_for_every_event, other)
        elif other.shape in (shape[:1], shape[:-1]):
            fitting[name] = other.read
    if len(shape) == 3:
        return partial(_columns_of_events, fitting, shape[1])
    return lambda span: standard_columns({name: read(span) for name, read in fitting.items()})


def _for_every_event(other: Beside, events: slice) -> NDArray[Any]:
    values = other.read(slice(0, other.shape[0]))
    return np.broadcast_to(values, (events.stop - events.start, len(values)))


def _columns_of_events(
    readers: Mapping[str, Callable[[slice], NDArray[Any]]], count: int, span: slice
) -> Columns:
    """Return the headers of the rows `span`, where each event has `count` rows."""
    events, channels = np.divmod(np.arange(span.start, span.stop), max(count, 1))
    first, stop = (int(events[0]), int(events[-1]) + 1) if len(events) else (0, 0)
    stored = {name: read(slice(first, stop)) for name, read in readers.items()}
    own = {name: each[(events - first, channels)[: each.ndim]] for name, each in stored.items()}
    by_channel = [name for name, each in stored.items() if each.ndim == 2 or count == 1]
    return with_indices(own, by_channel, events, channels)
