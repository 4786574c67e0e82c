"""`tick=`, which turns time tags of an unknown unit into the header `timestamp`."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.errors import InputError
from nabviz.formats.headers import Columns, nanoseconds
from nabviz.formats.table import Table

_NAMES = ("daq_time_tag", "daq_timetag", "daq_timestamp")
#: WaveDump's time tag counts in 31 bits. On some boards the bit above them flags a roll-over.
_WAVEDUMP_RANGE = 1 << 31


def column_for_tick(table: Table) -> str:
    """Return the header that `tick=` would convert, or "" if there is none."""
    names = table.headers(slice(0, 0))
    if "timestamp" in names and "tick" not in table.options:
        return ""
    return time_tag_among(names)


def time_tag_among(names: Collection[str]) -> str:
    return next((name for known in _NAMES for name in names if name.lower() == known), "")


def headers_with_tick(table: Table, tick: float) -> Callable[[slice], Columns]:
    """Return a reader of the table's headers that adds `timestamp`. `tick` is in ns."""
    if not len(table) or table.problem:
        return table.headers
    if name := column_for_tick(table):
        return partial(_read, table.headers, name, tick, table.format == "wavedump")
    has_unit = "timestamp" in table.headers(slice(0, 0))
    cause = "states the unit of its times" if has_unit else "has no time tags"
    raise InputError(f"{table.source} {cause}, so leave out tick=")


def _read(
    read: Callable[[slice], Columns], name: str, tick: float, is_wavedump: bool, span: slice
) -> Columns:
    columns = read(span)
    tags = columns[name]
    if is_wavedump or (tags.dtype.kind == "u" and tags.dtype.itemsize < 8):
        # The roll-overs are counted from the first row, so that a selection gets the same times.
        every = read(slice(0, span.stop))[name] if span.start else tags
        tags = (_unrolled(every) if is_wavedump else nanoseconds(every, 1))[span.start :]
    return columns | {"timestamp": _in_nanoseconds(tags, tick)}


def _unrolled(tags: NDArray[Any]) -> Integers:
    """Undo the roll-overs. WaveDump writes in time order, so every step back is one."""
    steps: NDArray[Any] = np.diff(tags.astype(np.int64), prepend=0)
    return np.asarray(np.where(steps < 0, steps % _WAVEDUMP_RANGE, steps).cumsum())


def _in_nanoseconds(tags: NDArray[Any], tick: float) -> Integers:
    """Multiply by `tick`. The whole parts are multiplied as integers, as a float has 53 bits."""
    with np.errstate(all="ignore"):
        tags = np.nan_to_num(tags, posinf=0, neginf=0)
        whole, whole_tick = tags.astype(np.int64), np.float64(tick).astype(np.int64)
        rest = whole * (tick - whole_tick) + (tags - whole if tags.dtype.kind == "f" else 0) * tick
        return np.asarray(whole * whole_tick + np.rint(rest).astype(np.int64))
