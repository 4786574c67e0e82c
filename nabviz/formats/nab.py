"""The Nab experiment's HDF5 files: `waveforms/<table>/{waveforms,headers}` and a pixel map."""

import warnings
from functools import partial
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.errors import NabvizWarning
from nabviz.formats import hdf5
from nabviz.formats.headers import Columns, daq_columns, nanoseconds
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import Table

SAMPLE_PERIOD = 4.0
BITS = 14
PIXEL_MAP = "Parameters/BoardChannelToPixelMap"
TABLES = ("singles", "coincidences", "pulsers", "baselines", "cosmics")
HEADER = np.dtype(
    [
        ("result", "u1"), ("bc", "u1"), ("timestamp", "<u8"), ("req", "<u8"),
        ("event type", "u1"), ("hit type", "u1"), ("blank", "<u2"), ("eventid", "<u4"),
        ("checksum", "<u4"),
    ]
)  # fmt: skip
UNPLUGGED = -1


def tables(file: StoredFile, root: Any) -> list[Table]:
    """The file's tables, or none if it is not laid out as Nab's are."""
    group = root.get("waveforms")
    if not isinstance(group, h5py.Group) or not set(group) & {*TABLES, "pulser"}:
        return []
    found = []
    for name, node in group.items():
        samples, headers = node, None
        if isinstance(node, h5py.Group):
            samples = node.get("waveforms", node.get("waveform"))
            headers = node.get("headers", node.get("header"))
        if not isinstance(samples, h5py.Dataset) or (samples.size and samples.ndim != 2):
            continue
        reader, problem = hdf5.reader_for(file, samples)
        header_path = headers.name if isinstance(headers, h5py.Dataset) and reader.count else None
        if header_path and headers is not None and headers.shape != (reader.count,):
            problem = f"it has {reader.count} waveforms but {headers.size or 0} headers"
        found.append(
            Table(
                name=name,
                format="nab",
                file=file,
                reader=reader,
                problem=problem,
                sample_period=SAMPLE_PERIOD,
                signed_bits=BITS,
                headers=partial(_read_headers, file, header_path),
                is_default=name == "singles",
                simulated="simulated" in root.attrs,
            )
        )
    return found


def _read_headers(file: StoredFile, path: str | None, span: slice) -> Columns:
    if path is None:
        return {}
    with hdf5.opened(file) as root:
        pixel_map = root.get(PIXEL_MAP)
        mapped = isinstance(pixel_map, h5py.Dataset) and pixel_map.size
        records = hdf5.read_column(root[path], span)
        truth = root[path].parent.get("truth") if "simulated" in root.attrs else None
        return header_columns(
            records,
            hdf5.read_column(pixel_map, slice(None)) if mapped else None,
            None if truth is None else truth[span],
        )


def header_columns(
    records: NDArray[Any], pixel_map: NDArray[Any] | None, truth: NDArray[Any] | None
) -> Columns:
    """The standard headers, the file's own, and a simulation's truth."""
    own = {name: records[name] for name in records.dtype.names or ()}
    columns: Columns = {}
    if "bc" in own:
        columns["channel"] = own["bc"].astype(np.int32)
        if pixel_map is not None:
            columns["pixel"] = _pixels(columns["channel"], pixel_map)
    if "timestamp" in own:
        columns["timestamp"] = nanoseconds(own["timestamp"], SAMPLE_PERIOD)
    if truth is not None:
        columns |= {f"true_{name}": truth[name] for name in truth.dtype.names or ()}
    return columns | daq_columns(own)


def _pixels(channels: NDArray[np.int32], pixel_map: NDArray[Any]) -> NDArray[np.int32]:
    """Look up by the first column of the map's (bc, pixel) rows, which are in no order."""
    if pixel_map.dtype.names:
        pixel_map = np.column_stack([pixel_map[name] for name in pixel_map.dtype.names])
    rows = pixel_map[:, :2].astype(int) if pixel_map.ndim == 2 else np.zeros((0, 2), int)
    known, pixels = np.unique(rows[rows[:, -1] > 0], axis=0).T[[0, -1]]
    lookup = np.full(1 << 16, UNPLUGGED, np.int32)
    lookup[known.clip(0, len(lookup) - 1)] = pixels
    if (twice := np.unique(known[1:][known[1:] == known[:-1]])).size:
        message = f"The pixel map gives several pixels for bc {twice.tolist()}; they get none"
        warnings.warn(message, NabvizWarning, stacklevel=2)
        lookup[twice.clip(0, len(lookup) - 1)] = UNPLUGGED
    return lookup.take(channels, mode="clip")
