"""An excerpt: chosen waveforms with their headers and settings, small enough to send.

It is HDF5 with gzip, which any HDF5 reader unpacks. docs/layouts.md gives the layout.
"""

import math
from functools import partial
from typing import Any

import h5py
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.errors import InputError
from nabviz.formats import hdf5
from nabviz.formats.headers import Columns
from nabviz.formats.readers import Reader
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import Table
from nabviz.settings import Settings
from nabviz.units import ADC, voltage_unit

FORMAT_VERSION = 2
MARK = "nabviz excerpt"


def tables(file: StoredFile, root: Any) -> list[Table]:
    """The file's one table, or none if it is not an excerpt."""
    if hdf5.text_attribute(root, "content") != MARK:
        return []
    if (version := root.attrs.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"its format_version {version} needs a newer nabviz")
    for name in "samples", "headers", "damaged", "sources":
        if not isinstance(root.get(name), h5py.Dataset):
            raise ValueError(f"it is an excerpt with no {name}")
    reader, problem = hdf5.reader_for(file, root["samples"])
    if {root["headers"].shape, root["damaged"].shape} != {(reader.count,)}:
        raise ValueError(f"its headers are not those of its {reader.count} waveforms")
    period, bits = root.attrs.get("sample_period"), root.attrs.get("signed_bits")
    if period is not None and not 0 < period < math.inf:
        raise ValueError(f"its sample period is {period}")
    if bits is not None and not 1 < bits <= 16:
        raise ValueError(f"its digitizer has {bits} bits")
    table = Table(
        name=hdf5.text_attribute(root, "table"),
        format="excerpt",
        file=file,
        reader=_MarkedReader(reader, root["damaged"][:] != 0),
        problem=problem,
        sample_period=None if period is None else float(period),
        unit=voltage_unit(hdf5.text_attribute(root, "unit")) or ADC,
        signed_bits=None if bits is None else int(bits),
        headers=partial(_read_headers, file),
        simulated=bool(root.attrs.get("simulated")),
        # A group has `attrs`, which is all that is needed of a result.
        settings=Settings.from_result(root["settings"]) if "settings" in root else None,
        calibration=root["calibration"].asstr()[()] if "calibration" in root else "",
    )
    return [table]


def _read_headers(file: StoredFile, span: slice) -> Columns:
    with hdf5.opened(file) as root:
        records = root["headers"][span]
        columns = {name: records[name].copy() for name in records.dtype.names or ()}
        if "wall_time" in columns:
            columns["wall_time"] = columns["wall_time"].astype("M8[ns]")
        try:
            sources = root["sources"].asstr(errors="replace")[:]
            return columns | {"source_file": sources[columns["source_file"]]}
        except (KeyError, IndexError, TypeError):
            raise InputError(f"Cannot read {file.path}: its list of sources is damaged") from None


class _MarkedReader(Reader):
    """Rows that were damaged in the run are stored as zeros, and must not pass for quiet ones."""

    def __init__(self, stored: Reader, marks: Mask) -> None:
        super().__init__(stored.count, stored.length, stored.dtype, stored.block_rows)
        self._stored, self._marks, self.storage = stored, marks, stored.storage

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        self._stored.read_span(start, out, damaged)
        damaged |= self._marks[start : start + len(out)]
