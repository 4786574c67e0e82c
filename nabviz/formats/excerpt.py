"""Reading and writing an excerpt: a few waveforms with their headers and settings, to share.

An excerpt is HDF5 with gzip, which any HDF5 reader unpacks. docs/layouts.md gives the layout. The
public function that writes one is `opening.save_waveforms`.
"""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.errors import InputError, OutputError
from nabviz.formats import hdf5
from nabviz.formats.headers import Columns
from nabviz.formats.readers import Reader
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import Table
from nabviz.formats.waveforms import Waveforms
from nabviz.hdf5_files import check_written, new_hdf5
from nabviz.saving import whole_file
from nabviz.settings import Settings, as_attributes, with_measurements
from nabviz.units import ADC, voltage_unit
from nabviz.version import __version__

FORMAT_VERSION = 2
MARK = "nabviz excerpt"
_CHUNK_BYTES = 1 << 18
_CHUNKS_PER_BATCH = 128
_COMPRESSION = {"compression": "gzip", "compression_opts": 4, "shuffle": True, "fletcher32": True}


def tables(file: StoredFile, root: Any) -> list[Table]:
    """Return the excerpt's one table, or none if the file is not an excerpt."""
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
        # `from_result` reads only `attrs`, which an HDF5 group has too.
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
    """Reports the rows that were damaged in the original.

    They are stored as zeros, and would otherwise pass for waveforms with no pulse.
    """

    def __init__(self, stored: Reader, marks: Mask) -> None:
        super().__init__(stored.count, stored.length, stored.dtype, stored.block_rows)
        self._stored, self._marks, self.storage = stored, marks, stored.storage

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        self._stored.read_span(start, out, damaged)
        damaged |= self._marks[start : start + len(out)]


def write(
    waves: Waveforms, target: Path, settings: Settings | None, calibration: str, overwrite: bool
) -> None:
    """Write an excerpt. `calibration` is the text of a calibration file, or "" for none."""
    with whole_file(target, overwrite) as draft:
        if any(
            table.file and table.file.path.resolve() == target.resolve() for table in waves.tables
        ):
            raise OutputError(f"{target} is an input, and is never overwritten")
        with new_hdf5(draft) as root:
            _write_attributes(root, waves, settings)
            if calibration:
                root["calibration"] = calibration
            _write_headers(root, waves)
            _write_samples(root, waves)


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _write_attributes(root: Any, waves: Waveforms, settings: Settings | None) -> None:
    root.attrs.update(
        content=MARK,
        format_version=FORMAT_VERSION,
        nabviz_version=__version__,
        table=_as_text(waves.table),
        unit=waves.unit,
        simulated=int(waves.simulated),
    )
    if waves.sample_period:
        root.attrs["sample_period"] = waves.sample_period
    if bits := next(waves.pieces())[0].signed_bits:
        root.attrs["signed_bits"] = bits
    if settings:
        # Whoever opens the excerpt lacks the user's functions, and could not use the settings.
        settings = with_measurements(settings, lambda _, each: None if callable(each) else each)
        root.create_group("settings").attrs.update(as_attributes(settings))


def _write_headers(root: Any, waves: Waveforms) -> None:
    columns = dict(waves.columns())
    names = np.array([_as_text(name) for name in waves.inputs], object)
    if "wall_time" in columns:  # HDF5 has no type for a time, so it is kept as ns since 1970.
        columns["wall_time"] = columns["wall_time"].astype(np.int64)
    # An excerpt of an excerpt still names the original file and row.
    columns.setdefault("source_file", names[columns.pop("file")])
    columns.setdefault("source_row", columns.pop("row"))
    sources, columns["source_file"] = np.unique(columns["source_file"], return_inverse=True)
    root.create_dataset("sources", data=sources, dtype=h5py.string_dtype())
    records = np.rec.fromarrays(list(columns.values()), [(k, v.dtype) for k, v in columns.items()])
    root.create_dataset("headers", data=records, **_COMPRESSION)


def _write_samples(root: Any, waves: Waveforms) -> None:
    count, length, dtype = len(waves), waves.length, waves.dtype
    rows = min(count, max(1, _CHUNK_BYTES // (length * dtype.itemsize)))
    samples = root.create_dataset(
        "samples", (count, length), dtype, chunks=(rows, length), **_COMPRESSION
    )
    size = rows * _CHUNKS_PER_BATCH if rows > 1 else 1
    damaged = np.zeros(count, np.uint8)
    for start in range(0, count, size):
        batch = np.empty((min(size, count - start), length), dtype)
        damaged[start : start + size] = waves.read_into(batch, start)
        samples[start : start + size] = batch
        check_written(root)
    root.create_dataset("damaged", data=damaged, **_COMPRESSION)
