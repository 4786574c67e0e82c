"""Writing an excerpt, which `excerpt` reads."""

import os
from typing import Any

import h5py
import numpy as np

from nabviz.errors import InputError, OutputError, SettingsError
from nabviz.formats.excerpt import FORMAT_VERSION, MARK
from nabviz.formats.opening import open
from nabviz.formats.waveforms import Waveforms
from nabviz.hdf5_files import check_written, new_hdf5
from nabviz.saving import PathLike, user_path, whole_file
from nabviz.settings import Settings, as_attributes
from nabviz.version import __version__

_CHUNK_BYTES = 1 << 18
_CHUNKS_PER_BATCH = 128
_PACKING = {"compression": "gzip", "compression_opts": 4, "shuffle": True, "fletcher32": True}


def save_waveforms(
    waves: Any,
    path: PathLike,
    settings: Settings | None = None,
    *,
    calibration: Any = None,
    overwrite: bool = False,
) -> None:
    """Write some waveforms as one compressed file that `nabviz.open` reads.

    waves: a selection such as `waves[mask]`, or whatever `open` takes.
    settings: these come back as `waves.settings`. If None, any that `waves` came with are kept.
    calibration: the tuner and `nabviz report` then show the excerpt in keV, and `Calibration.load`
        reads it from the excerpt. If None, any that `waves` came with is kept; False leaves it out.

    The headers gain `source_file` and `source_row`, which say where each waveform was first found.
    """

    waves, target = open(waves), user_path(path)
    if not isinstance(settings, Settings | None):
        raise SettingsError(f"settings must be a nabviz.Settings, not a {type(settings).__name__}")
    if not len(waves):
        raise InputError("There are no waveforms to save")
    text = waves.saved_calibration if calibration is None else ""
    if calibration is not None and calibration is not False:
        if not hasattr(calibration, "as_toml"):
            kind = type(calibration).__name__
            raise SettingsError(f"calibration must be a Calibration, not a {kind}")
        if calibration.channels and "channel" not in waves.headers:
            raise InputError("This calibration is by channel, and these waveforms have no channels")
        text = calibration.as_toml()
    with whole_file(target, overwrite) as draft:
        if any(
            table.file and table.file.path.resolve() == target.resolve() for table in waves.tables
        ):
            raise OutputError(f"{target} is an input, and is never overwritten")
        with new_hdf5(draft) as root:
            _write_facts(root, waves, settings or waves.settings)
            if text:
                root["calibration"] = text
            _write_headers(root, waves)
            _write_samples(root, waves)


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def _write_facts(root: Any, waves: Waveforms, settings: Settings | None) -> None:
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
        root.create_group("settings").attrs.update(as_attributes(settings))


def _write_headers(root: Any, waves: Waveforms) -> None:
    columns = dict(waves.columns())
    names = np.array([_as_text(name) for name in waves.inputs], object)
    if "wall_time" in columns:  # HDF5 has no type for a time, so it is kept as ns since 1970.
        columns["wall_time"] = columns["wall_time"].astype(np.int64)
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
        check_written(root)
    root.create_dataset("damaged", data=damaged, **_PACKING)
