"""An excerpt: chosen waveforms with their headers and settings, small enough to send.

It is HDF5 with gzip, which any HDF5 reader unpacks. docs/layouts.md gives the layout.
"""

import math
import os
from functools import partial
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.errors import InputError, OutputError, SettingsError
from nabviz.formats import hdf5
from nabviz.formats.readers import Reader, StoredFile
from nabviz.formats.table import Columns, Table
from nabviz.formats.waveforms import Waveforms
from nabviz.saving import PathLike, user_path, whole_file
from nabviz.settings import Settings, as_attributes
from nabviz.version import __version__

FORMAT_VERSION = 1
_MARK = "nabviz excerpt"
_CHUNK_BYTES = 1 << 18
_CHUNKS_PER_BATCH = 128
_PACKING = {"compression": "gzip", "compression_opts": 4, "shuffle": True, "fletcher32": True}


def save_waveforms(
    waves: Any, path: PathLike, settings: Settings | None = None, *, overwrite: bool = False
) -> None:
    """Write some waveforms as one compressed file that `nabviz.open` reads.

    waves: a selection such as `waves[mask]`, or whatever `open` takes.
    settings: these come back as `waves.settings`. If None, any that `waves` came with are kept.

    The headers gain `source_file` and `source_row`, which say where each waveform was first found.
    """
    from nabviz.formats.opening import open  # It imports this module, to read what it writes.

    waves, target = open(waves), user_path(path)
    if not isinstance(settings, Settings | None):
        raise SettingsError(f"settings must be a nabviz.Settings, not a {type(settings).__name__}")
    if not len(waves):
        raise InputError("There are no waveforms to save")
    with whole_file(target, overwrite) as draft:
        if any(
            table.file and table.file.path.resolve() == target.resolve() for table in waves.tables
        ):
            raise OutputError(f"{target} is an input, and is never overwritten")
        with h5py.File(draft, "w") as root:
            _write_facts(root, waves, settings or waves.settings)
            _write_headers(root, waves)
            _write_samples(root, waves)


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _write_facts(root: Any, waves: Waveforms, settings: Settings | None) -> None:
    root.attrs.update(
        content=_MARK,
        format_version=FORMAT_VERSION,
        nabviz_version=__version__,
        table=_as_text(waves.table),
        simulated=int(waves.simulated),
    )
    if waves.sample_period:
        root.attrs["sample_period"] = waves.sample_period
    if bits := next(waves.pieces())[0].signed_bits:
        root.attrs["signed_bits"] = bits
    if settings:
        root.create_group("settings").attrs.update(as_attributes(settings))


def _write_headers(root: Any, waves: Waveforms) -> None:
    columns = dict(waves.columns())
    names = np.array([_as_text(name) for name in waves.inputs], object)
    # An excerpt of an excerpt still points at the run.
    columns.setdefault("source_file", names[columns.pop("file")])
    columns.setdefault("source_row", columns.pop("row"))
    sources, columns["source_file"] = np.unique(columns["source_file"], return_inverse=True)
    root.create_dataset("sources", data=sources, dtype=h5py.string_dtype())
    records = np.rec.fromarrays(list(columns.values()), [(k, v.dtype) for k, v in columns.items()])
    root.create_dataset("headers", data=records, **_PACKING)


def _write_samples(root: Any, waves: Waveforms) -> None:
    count, length, dtype = len(waves), waves.length, waves.dtype
    rows = min(count, max(1, _CHUNK_BYTES // (length * dtype.itemsize)))
    samples = root.create_dataset(
        "samples", (count, length), dtype, chunks=(rows, length), **_PACKING
    )
    size = rows * _CHUNKS_PER_BATCH if rows > 1 else 1
    damaged = np.zeros(count, np.uint8)
    for start in range(0, count, size):
        batch = np.empty((min(size, count - start), length), dtype)
        damaged[start : start + size] = waves.read_into(batch, start)
        samples[start : start + size] = batch
    root.create_dataset("damaged", data=damaged, **_PACKING)


def tables(file: StoredFile, root: Any) -> list[Table]:
    """The file's one table, or none if it is not an excerpt."""
    if hdf5.text_attribute(root, "content") != _MARK:
        return []
    if (version := root.attrs.get("format_version")) != FORMAT_VERSION:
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
        signed_bits=None if bits is None else int(bits),
        headers=partial(_read_headers, file),
        simulated=bool(root.attrs.get("simulated")),
        # A group has `attrs`, which is all that is needed of a result.
        settings=Settings.from_result(root["settings"]) if "settings" in root else None,
    )
    return [table]


def _read_headers(file: StoredFile, span: slice) -> Columns:
    with hdf5.opened(file) as root:
        records = root["headers"][span]
        columns = {name: records[name].copy() for name in records.dtype.names or ()}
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
