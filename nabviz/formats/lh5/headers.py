"""The datasets beside a waveform group, as its headers."""

from typing import Any

import h5py
import numpy as np

from nabviz.formats import hdf5
from nabviz.formats.readers import StoredFile
from nabviz.formats.table import Columns, daq_columns, holds_samples, nanoseconds
from nabviz.units import NANOSECONDS


def unit_in_ns(dataset: Any) -> float | None:
    return NANOSECONDS.get(hdf5.text_attribute(dataset, "units").casefold().replace("μ", "u"))


def is_column(node: Any, count: int) -> bool:
    fits = isinstance(node, h5py.Dataset) and node.shape == (count,)
    return fits and (node.dtype.kind == "b" or holds_samples(node.dtype))


def read_headers(
    file: StoredFile, name: str, count: int, channel: int | None, span: slice
) -> Columns:
    """`channel` is that of all the rows, or None to go by the column of that name."""
    with hdf5.reading(file) as root:
        group = root[name]
        datasets = {
            key: node
            for key, node in [*group.parent.items(), ("t0", group["t0"]), ("dt", group["dt"])]
            if is_column(node, count)
        }
        own = daq_columns({key: hdf5.read_column(node, span) for key, node in datasets.items()})
        columns: Columns = {}
        with np.errstate(all="ignore"):  # A damaged number need not fit an integer.
            if channel is not None:
                columns["channel"] = np.full(span.stop - span.start, channel, np.int32)
            elif "channel" in datasets:
                columns["channel"] = own["daq_channel"].astype(np.int32)
            if "timestamp" in datasets and (tick := unit_in_ns(datasets["timestamp"])):
                # From the first row, to count the roll-overs before this span.
                ticks = hdf5.read_column(datasets["timestamp"], slice(span.stop))
                columns["timestamp"] = nanoseconds(ticks, tick)[span]
        return columns | own
