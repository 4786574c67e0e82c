"""LEGEND's LH5: any group of `t0`, `dt` and `values`, with its siblings as headers."""

import dataclasses
import re
from functools import partial
from typing import Any

import h5py
import numpy as np

from nabviz.formats import hdf5
from nabviz.formats.readers import NoReader, Reader, StoredFile
from nabviz.formats.table import Columns, Table, daq_columns, nanoseconds
from nabviz.units import NANOSECONDS

_CHANNEL_GROUP = re.compile(r"(?<![^/])ch(\d{1,9})(?![^/])")
_MAX_PERIODS = 64


def tables(file: StoredFile, root: Any) -> list[Table]:
    found = []
    for name, node in {"/": root, **hdf5.everything_in(root)}.items():
        if isinstance(node, h5py.Group) and {"t0", "dt", "values"} <= set(node):
            found += _by_period(_table(file, name, node), node["dt"])
    return found


def _table(file: StoredFile, name: str, group: Any) -> Table:
    reader: Reader = NoReader(group["dt"].size, 0, np.dtype(np.uint16))
    problem = "its values are encoded or ragged, and only plain 2-D values are read"
    if hdf5.is_records(group["values"]):
        reader, problem = hdf5.reader_for(file, group["values"])
    if group["dt"].shape != (reader.count,):
        problem = f"it has {reader.count} waveforms but {group['dt'].size} sample periods"
    return Table(
        name=name,
        format="lh5",
        file=file,
        reader=reader,
        problem=problem,
        headers=partial(_read_headers, file, name, reader.count),
        kind=_CHANNEL_GROUP.sub("ch*", name),
    )


def _unit_in_ns(dataset: Any) -> float | None:
    return NANOSECONDS.get(hdf5.text_attribute(dataset, "units").casefold().replace("μ", "u"))


def _by_period(table: Table, dt: Any) -> list[Table]:
    """`table`, or where its rows differ in sample period, a table for each period."""
    if table.problem or not len(table):
        return [table]
    steps, owners = np.unique(hdf5.read_column(dt, slice(None)), return_inverse=True)
    if len(steps) > _MAX_PERIODS:
        problem = f"its rows have {len(steps)} sample periods, and the limit is {_MAX_PERIODS}"
        return [dataclasses.replace(table, problem=problem)]
    split, unit = [], _unit_in_ns(dt)
    for k, step in enumerate(steps):
        # Through text, so that a float32 0.016 us is 16 ns and not 16.00000076.
        period = float(f"{float(str(step)) * unit:.12g}") if unit and 0 < step < np.inf else None
        part = dataclasses.replace(table, sample_period=period)
        if len(steps) > 1:
            suffix = f"@{period:g}ns" if period else f"@{step}"
            rows = np.flatnonzero(owners == k)
            part = dataclasses.replace(
                part, name=table.name + suffix, kind=table.kind + suffix, rows=rows
            )
        split.append(part)
    return split


def _read_headers(file: StoredFile, name: str, count: int, span: slice) -> Columns:
    with hdf5.opened(file) as root:
        group = root[name]
        datasets = {
            key: node
            for key, node in [*group.parent.items(), ("t0", group["t0"]), ("dt", group["dt"])]
            if isinstance(node, h5py.Dataset) and node.shape == (count,)
        }
        own = daq_columns({key: hdf5.read_column(node, span) for key, node in datasets.items()})
        columns: Columns = {}
        if "daq_channel" in own:
            columns["channel"] = own["daq_channel"].astype(np.int32)
        elif numbered := _CHANNEL_GROUP.search(name):
            columns["channel"] = np.full(span.stop - span.start, int(numbered[1]), np.int32)
        if "daq_timestamp" in own and (tick := _unit_in_ns(datasets["timestamp"])):
            # From the first row, to count the roll-overs before this span.
            ticks = hdf5.read_column(datasets["timestamp"], slice(span.stop))
            columns["timestamp"] = nanoseconds(ticks, tick)[span]
        return columns | own
