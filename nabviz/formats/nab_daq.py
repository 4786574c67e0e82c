"""What Nab's DAQ leaves in its folder for a subrun, before nabPy converts it.

`NAMERIO<n>.wave` holds the records of crate n, with all event types mixed. `NAME.h5`, the
parameter file, has the pixel map and the start time but no waveforms. `NAME.end` is empty.
"""

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nabviz.errors import InputError, first_line
from nabviz.formats import hdf5, nab, nab_binary
from nabviz.formats.readers import as_array
from nabviz.formats.records import Layout, RecordReader, SizeField
from nabviz.formats.records.framing import no_records
from nabviz.formats.stored import Candidate, StoredFile
from nabviz.formats.table import EventTypes, NoRecordsError, Table
from nabviz.wording import counted

#: `size` counts the 16-bit words that follow it: 13 of header, and the samples.
WAVE_HEADER = np.dtype([("size", "<u2"), *nab.HEADER.descr[:-1]])

_LAYOUT = Layout(WAVE_HEADER, np.dtype("<u2"), SizeField("size", 2, 26))
_TYPE_BYTE = 20
_CRATE_FILE = re.compile(r"(.+)RIO[0-9]+\.wave", re.IGNORECASE)
_PARAMETER_FILE_GROUPS = ("Parameters", "triggers", "events", "FPGATemperatures")
#: Opening a file reads every record's event type up to the first number of records. In a larger
#: file it reads only the second number of them, spread evenly.
_ALL_RECORDS_UP_TO, _SAMPLED_RECORDS = 1 << 14, 128
_UNREADABLE = (OSError, ValueError, KeyError, RuntimeError, TypeError, OverflowError)


def parameter_file_of(path: Path) -> Path | None:
    """Return the path of the parameter file for a `.wave` file, whether or not that exists."""
    match = _CRATE_FILE.fullmatch(path.name)
    return path.with_name(f"{match[1]}.h5") if match else None


@contextmanager
def _without_lock(path: Path) -> Iterator[Any]:
    """Open an HDF5 file without HDF5's lock, which would block either the DAQ or nabviz."""
    with path.open("rb") as stream, h5py.File(stream, "r") as root:
        yield root


def _has_only_parameters(root: Any, has_crates: bool) -> bool:
    """Return whether an HDF5 file has a subrun's parameters and no waveforms.

    If there are no `.wave` files beside it, any other 2-D dataset is assumed to hold waveforms.
    """
    if nab.has_tables(root) or not (has_crates or nab.PIXEL_MAP in root or "triggers" in root):
        return False
    return "Parameters" in root and (has_crates or not any(
        hdf5.is_records(node) and name.partition("/")[0] not in _PARAMETER_FILE_GROUPS
        for name, node in hdf5.everything_in(root).items()
    ))  # fmt: skip


def _is_unconverted(path: Path, named: set[Path]) -> bool:
    """Return whether `path` is a parameter file that nabPy has not yet converted.

    `named` holds the paths of the parameter files of the `.wave` files beside it.
    """
    try:
        with _without_lock(path) as root:
            return _has_only_parameters(root, path in named or nab.START_TIME in root)
    except _UNREADABLE:  # The DAQ has not finished writing it.
        return path in named


def is_daq_folder(files: list[Path]) -> bool:
    """Return whether these files are the DAQ's, so that their `.wave` files should be opened.

    The answer is False if every subrun has been converted, or if the `.h5` files hold further
    subruns.
    """
    named = set(filter(None, map(parameter_file_of, files)))
    stored = {path for path in files if path.suffix.lower() == ".h5"}
    if not (named and stored):
        return False
    return stored < named or any(_is_unconverted(path, named) for path in stored)


def without_parameter_files(paths: list[Path]) -> list[Path]:
    """Leave out the `.h5` and `.end` files of the DAQ, if its `.wave` files are there too.

    A converted `.h5` file is left out if its own `.wave` files are there, as it repeats them.
    """
    if not (named := set(filter(None, map(parameter_file_of, paths)))):
        return paths

    def is_beside(path: Path) -> bool:
        if path.suffix.lower() == ".h5":
            return path in named or _is_unconverted(path, named)
        return path.suffix.lower() == ".end"

    return [path for path in paths if not is_beside(path)]


def refuse_parameter_file(file: StoredFile, root: Any) -> None:
    """Raise NoRecordsError for a parameter file, whose pixel map would pass for waveforms."""
    has_crates = "Parameters" in root and any(
        file.path.with_name(f"{file.path.stem}RIO{crate}.wave").exists() for crate in range(4)
    )
    if _has_only_parameters(root, has_crates):
        crates = file.path.with_name(f"{file.path.stem}RIO*.wave")
        raise NoRecordsError(
            f"it has the parameters of a subrun, but no waveforms; open {crates}, or the folder"
        )


def parameters_beside(path: Path) -> nab.Parameters:
    """Read the parameter file of a `.wave` file. The result is empty if there is no such file."""
    if (beside := parameter_file_of(path)) is None:
        return nab.Parameters()
    try:
        with _without_lock(beside) as root:
            return nab.read_parameters(root)
    except FileNotFoundError:
        return nab.Parameters()
    except _UNREADABLE as error:
        why = f"{beside.name} cannot be read ({first_line(error)})"
        return nab.Parameters(caution=f"{why}, so its .wave files have no pixel and no wall_time")


def _parameters_of(file: StoredFile) -> nab.Parameters:
    """Return a `.wave` file's parameters, and remember them.

    A file that is being followed then keeps them when the converter moves the parameter file away.
    """
    found = parameters_beside(file.path)
    if found.pixel_map is None and found.start is None:
        return file.notes.get(nab.Parameters, found)  # type: ignore[no-any-return]
    file.notes[nab.Parameters] = found
    return found


def wave_tables(candidate: Candidate) -> list[Table]:
    if not (found := nab_binary.record_tables(candidate, "wave", _LAYOUT)):
        return []
    parameters = _parameters_of(candidate.file)
    return [_WaveTypes(table, parameters).all() for table in found]


class _WaveTypes(EventTypes):
    """The event types among a `.wave` file's records of one length."""

    names = nab.TABLES

    def __init__(self, table: Table, parameters: nab.Parameters) -> None:
        assert isinstance(table.reader, RecordReader)
        self._table, self._reader, self._parameters = table, table.reader, parameters

    def all(self) -> Table:
        return self._table_of(self._reader, event_types=self)

    def table(self, name: str) -> Table:
        types = self._reader.headers(slice(0, self._reader.count))["event type"]
        caution = self._table.caution
        if unknown := np.count_nonzero(types >= len(self.names)):
            left = f"{counted(int(unknown), 'record')} of an unknown event type, in no table"
            caution = f"{self._reader.file.path.name} has {left}. {caution}".rstrip(". ")
        reader = RecordReader(self._reader.file, _LAYOUT, no_records(_LAYOUT))
        if (rows := np.flatnonzero(types == self.names.index(name))).size:
            reader = self._reader.select(rows)
        tags = self._table.tags and self._table.tags._replace(name=name)
        return self._table_of(reader, name=name, tags=tags, caution=caution)

    def _table_of(self, reader: RecordReader, **fields: Any) -> Table:
        parameters = self._parameters
        headers = nab.Headers(reader.headers, reader.count, lambda: parameters)
        return dataclasses.replace(
            self._table, reader=reader, headers=headers, header_cautions=headers.cautions,
            simulated=parameters.simulated, **fields,
        )  # fmt: skip

    def seen(self) -> set[str]:
        read = np.flatnonzero(np.bincount(self._reader.header_byte_so_far(_TYPE_BYTE)))
        numbers = self._sampled | set(read.tolist())
        return {self.names[k] if k < len(self.names) else f"type {k}" for k in numbers}

    @cached_property
    def _sampled(self) -> set[int]:
        count = self._reader.count
        rows = np.linspace(0, count - 1, count if count <= _ALL_RECORDS_UP_TO else _SAMPLED_RECORDS)
        places = as_array(self._reader.starts(rows.round().astype(int))) + _TYPE_BYTE
        with suppress(InputError), self._reader.file.opened() as stream:
            return set(b"".join(os.pread(stream.fileno(), 1, at) for at in places.tolist()))
        return set()
