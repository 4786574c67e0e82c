"""From waveform groups to tables: one for each channel, record length and sample period."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import h5py
import numpy as np

from nabviz.arrays import Integers
from nabviz.formats import hdf5
from nabviz.formats.headers import Columns, daq_columns, nanoseconds, unknown
from nabviz.formats.lh5 import ragged
from nabviz.formats.readers import NoReader, Reader, groups, holds_samples
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import MAX_TABLES, Table
from nabviz.units import NANOSECONDS, time_unit

_CHANNEL_GROUP = re.compile(r"(?<![^/])ch(\d{1,9})(?![^/])")
#: A table, and the text for its sample period in the table's name.
Part = tuple[Table, str]


def tables(file: StoredFile, root: Any) -> list[Table]:
    kinds: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for name, node in {"/": root, **hdf5.everything_in(root)}.items():
        if isinstance(node, h5py.Group) and all(key in node for key in ("t0", "dt", "values")):
            kinds[_CHANNEL_GROUP.sub("ch*", name)][name] = node
    found = []
    for kind, members in kinds.items():
        parts = []
        for (name, group), channel in zip(members.items(), _channels(file, members), strict=True):
            parts += _parts(file, name, group, kind, channel)
        found += _named(parts)
    return found


def _channels(file: StoredFile, members: dict[str, Any]) -> list[int | None]:
    """Return each group's channel: the NNN of `chNNN`, or None to use its `channel` column.

    The columns are used only if they differ between all the groups. They count within a crate, so
    two detectors may have the same number there.
    """
    numbers = [int(found[1]) if found else None for found in map(_CHANNEL_GROUP.search, members)]
    firsts = []
    for group in members.values():
        column = group.parent.get("channel")
        if not _is_column(file, column, getattr(group["dt"], "size", 0)):
            return numbers
        try:
            firsts += hdf5.read_column(column, slice(1)).tolist()
        except OSError:
            return numbers
    return numbers if len(set(firsts)) < len(firsts) else [None] * len(members)


def _parts(file: StoredFile, name: str, group: Any, kind: str, channel: int | None) -> list[Part]:
    count = min(getattr(group["dt"], "size", 1) or 0, 1 << 62)
    if file.is_live:  # Its writer adds to one dataset after another.
        growing = (d for d in (*group.values(), *group.parent.values()) if _can_grow(d))
        count = min([hdf5.rows_written(group["dt"]), *map(len, growing)])
        if hdf5.is_records(group["values"]):
            count = min(count, hdf5.rows_written(group["values"]))
    table = Table(
        name=name,
        format="lh5",
        file=file,
        reader=NoReader(count, 0, np.dtype(np.uint16)),
        headers=partial(_read_headers, file, name, count, channel),
        kind=kind,
    )
    try:
        if not _is_column(file, group["dt"], count):
            raise ValueError("its dt is not a column of numbers")
        if count > file.size:
            raise ValueError(f"it claims {count:,} waveforms, in a file of {file.size:,} bytes")
        lengths, reader_of = _rows_in(file, group["values"], count)
        return _split(table, lengths, reader_of, group["dt"]) if count else [(table, "")]
    except (ValueError, OSError) as error:
        return [(dataclasses.replace(table, problem=str(error)), "")]


def _rows_in(file: StoredFile, values: Any, count: int) -> tuple[Integers, Callable[[int], Reader]]:
    if not hdf5.is_records(values):
        return ragged.rows_in(file, values, count)
    reader, problem = hdf5.reader_for(file, values)
    if file.is_live:
        reader.count = min(reader.count, count)
    if problem or reader.count != count:
        raise ValueError(problem or f"it has {reader.count} waveforms but {count} sample periods")
    return np.full(count, reader.length), lambda length: reader


def _split(
    table: Table, lengths: Integers, reader_of: Callable[[int], Reader], dt: Any
) -> list[Part]:
    """Split the rows of `table` by record length and sample period."""
    steps, owners = np.unique(hdf5.read_column(dt, slice(len(lengths))), return_inverse=True)
    order = np.lexsort((owners, lengths))
    order = order[lengths[order] > 0]
    if not len(order):
        raise ValueError("its records have no samples")
    changes = (np.diff(lengths[order], prepend=0) != 0) | (np.diff(owners[order], prepend=0) != 0)
    if (kinds := changes.sum()) > MAX_TABLES:
        what = "record lengths and sample periods"
        raise ValueError(f"its rows have {kinds:,} different {what}, and the limit is {MAX_TABLES}")
    if empty := len(lengths) - len(order):
        caution = f"Rows of {table.name} that have no samples are left out: {empty:,}"
        table = dataclasses.replace(table, caution=caution)
    parts, unit = [], _unit_in_ns(dt)
    for rows in (order[group] for group in groups(np.cumsum(changes))):
        step = steps[owners[rows[0]]]
        # Converting through text makes a float32 0.016 us into 16 ns, and not 16.00000076 ns.
        period = float(f"{float(str(step * 1)) * unit:.12g}") if unit else 0
        part = dataclasses.replace(
            table,
            reader=reader_of(int(lengths[rows[0]])),
            sample_period=period if 0 < period < np.inf else None,
            rows=rows if len(rows) < len(lengths) else None,
        )
        parts.append((part, f"{period:.12g}ns" if part.sample_period else f"dt={step}"))
    return parts


def _named(parts: list[Part]) -> list[Table]:
    """Add to the names of tables of one kind what they differ in, as in "raw/waveform@1400@16ns".

    Every channel gets the ending, so that channels with the same ending open together.
    """
    parts = [part for part in parts if len(part[0]) or part[0].problem] or parts
    sound = [(table.reader.length, period) for table, period in parts if period]
    by_length, by_period = (len({each[k] for each in sound}) > 1 for k in (0, 1))
    named = []
    for table, period in parts:
        ending = f"@{table.reader.length}" if period and by_length else ""
        ending += f"@{period}" if period and by_period else ""
        named.append(dataclasses.replace(table, name=table.name + ending, kind=table.kind + ending))
    return named


def _unit_in_ns(dataset: Any) -> float | None:
    return NANOSECONDS.get(time_unit(hdf5.text_attribute(dataset, "units")))


def _can_grow(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and bool(node.ndim) and node.maxshape[0] is None


def _is_column(file: StoredFile, node: Any, count: int) -> bool:
    fits = isinstance(node, h5py.Dataset) and hdf5.is_column_of(file, node, count)
    return fits and (node.dtype.kind == "b" or holds_samples(node.dtype))


def _read_headers(
    file: StoredFile, name: str, count: int, channel: int | None, span: slice
) -> Columns:
    """Read the datasets beside a waveform group as header columns.

    `channel` is the channel of all rows, or None to take it from the `channel` column.
    """
    with hdf5.opened(file) as root:
        group = root[name]
        datasets = {
            key: node
            for key, node in [*group.parent.items(), ("t0", group["t0"]), ("dt", group["dt"])]
            if _is_column(file, node, count)
        }
        own = daq_columns({key: hdf5.read_column(node, span) for key, node in datasets.items()})
        columns: Columns = {}
        with np.errstate(all="ignore"):  # A damaged number need not fit an integer.
            if channel is not None:
                columns["channel"] = np.full(span.stop - span.start, channel, np.int32)
            elif "channel" in datasets:
                columns["channel"] = own["daq_channel"].astype(np.int32)
            if "timestamp" in datasets and (tick := _unit_in_ns(datasets["timestamp"])):
                # Read from the first row, to count the roll-overs before this span.
                ticks = hdf5.read_column(datasets["timestamp"], slice(span.stop))
                columns["timestamp"] = nanoseconds(ticks, tick)[span]
                if "unix time" in hdf5.text_attribute(datasets["timestamp"], "description").lower():
                    times, is_set = columns["timestamp"].astype("M8[ns]"), columns["timestamp"] > 0
                    columns["wall_time"] = np.where(is_set, times, unknown("wall_time", 1))
        return columns | own
