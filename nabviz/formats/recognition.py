"""Finding out which format a file is in. Every format is listed here."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nabviz.errors import InputError, first_line, one_of
from nabviz.formats import (
    bare,
    compass,
    drs4,
    excerpt,
    foreign,
    hdf5,
    hdf5_events,
    lh5,
    nab,
    nab_binary,
    nab_daq,
    netcdf,
    npy,
    root,
    text,
    wavedump,
    wavedump2,
)
from nabviz.formats.paths import TEXT_SUFFIXES
from nabviz.formats.records.lines import is_text
from nabviz.formats.stored import Candidate, HeldFile, StoredFile, location_of
from nabviz.formats.table import NoRecordsError, Table
from nabviz.hdf5_files import open_hdf5
from nabviz.hdf5_lock import h5py_turn
from nabviz.wording import counted

# The formats are tried in this order. Each function returns no tables for a file of another format.
# It raises ValueError, with the cause, for a file of its own format that cannot be read.
_IN_HDF5 = {
    "excerpt": excerpt.tables,
    "nab": nab.tables,
    "lh5": lh5.tables,
    "netcdf": netcdf.tables,
    "hdf5": hdf5_events.tables,
}
_OTHERS: dict[str, Callable[[Candidate], list[Table]]] = {
    "npy": npy.npy_tables,
    "npz": npy.npz_tables,
    "netcdf": netcdf.classic_tables,
    "root": root.tables,
    "drs4": drs4.tables,
    "lanl": nab_binary.lanl_tables,
    "ca45": nab_binary.ca45_tables,
    "nab_binary": nab_binary.versioned_tables,
    "wavedump": wavedump.tables,
    "wavedump2": wavedump2.tables,
    "wave": nab_daq.wave_tables,
    "compass": compass.tables,
    "text": text.tables,
}
FORMATS = tuple(_IN_HDF5 | _OTHERS)
_READABLE = f"nabviz reads these formats: {', '.join(FORMATS)}"
_START_BYTES = 1 << 16


def tables_in(
    source: Path | HeldFile,
    format: str | None = None,
    length: int | None = None,
    dtype: np.dtype[Any] | None = None,
    earlier: StoredFile | None = None,
) -> list[Table]:
    """Return every table of waveforms in one file. `earlier` is that file before it grew."""
    formats = FORMATS if format is None else (one_of("format", format, FORMATS),)
    path = Path(source)
    try:
        if not location_of(source).is_file():
            raise ValueError("it is not a regular file")
        file = StoredFile(source).growing(earlier)
        with file.opened() as stream:
            start = stream.read(min(file.size, _START_BYTES))
        if not start:
            raise NoRecordsError("the file is empty")
        foreign.refuse_known(start)
        is_hdf5 = h5py.is_hdf5(location_of(source))
        if is_hdf5:
            with h5py_turn(), open_hdf5(path) as stored:
                if stored.mode == "r+":  # This process is writing it, so HDF5 may hold data back.
                    hdf5.flush_datasets(stored)
                    file = StoredFile(path)
                file = file.live() if stored.swmr_mode else file.fixed()
                hdf5.warn_of_lost_links(stored)
                if "nab" in formats:
                    nab_daq.refuse_parameter_file(file, stored)
                for name in filter(_IN_HDF5.__contains__, formats):
                    if tables := _IN_HDF5[name](file, stored):
                        return list(map(_as_unfinished, tables)) if file.is_live else tables
        else:
            candidate = Candidate(file, start, length, dtype, bool(format))
            for name in filter(_OTHERS.__contains__, formats):
                if name == "text" and not format and (tables := _by_name(candidate)):
                    return tables
                if tables := _OTHERS[name](candidate):
                    return tables
        if format:
            raise ValueError(f"it has no waveforms in the {formats[0]} format")
        if is_hdf5:
            raise ValueError(
                f"this HDF5 file has no 2-D numeric dataset, and no 3-D one; {_READABLE}"
            )
        raise ValueError(_why_unknown(candidate))
    except NoRecordsError as error:
        raise NoRecordsError(f"Cannot open {path}: {error}") from None
    # h5py and NumPy may raise any of these for a damaged header.
    except (OSError, ValueError, KeyError, RuntimeError, TypeError, OverflowError) as error:
        raise InputError(f"Cannot open {path}: {first_line(error)}") from error


def _why_unknown(candidate: Candidate) -> str:
    """Word the refusal of a file in no known format. Advise `length=` only if that could work."""
    may_be_bare = candidate.length is None and _may_be_bare(candidate.file.path, candidate.start)
    if may_be_bare and (sign := bare.sign_of_headers(candidate)):
        return f"{sign}, in a format that nabviz does not know; {bare.READ_IT_YOURSELF}"
    advice = ". If it is bare samples, give length="
    is_advised = may_be_bare and not bare.is_random(candidate.start)
    return f"not a waveform file; {_READABLE}{advice if is_advised else ''}"


def _as_unfinished(table: Table) -> Table:
    caution = (
        f"{Path(table.source).name} is still being written in SWMR mode, or its writer did not "
        f"close it; it has {counted(len(table), 'waveform')} so far"
    )
    return dataclasses.replace(table, caution=". ".join(filter(None, [table.caution, caution])))


def _by_name(candidate: Candidate) -> list[Table]:
    """Open a binary file by its name or `length=`, when its content shows no format.

    Such a file is damaged, has only just been started, or holds samples without headers.
    """
    path, named = candidate.file.path, candidate._replace(named=True)
    if not _may_be_bare(path, candidate.start):
        return []
    if path.suffix.lower() == ".wave":
        return nab_daq.wave_tables(named)
    if path.suffix.lower() in nab_binary.TABLE_OF_SUFFIX:
        return nab_binary.versioned_tables(named)
    suggested = candidate.length or wavedump.has_own_name(path)
    return wavedump.tables(named) if suggested else []


def _may_be_bare(path: Path, start: bytes) -> bool:
    return path.suffix.lower() not in TEXT_SUFFIXES and not is_text(start)
