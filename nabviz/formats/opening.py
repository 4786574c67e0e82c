"""`open`: from what the user names to the tables that they mean."""

import dataclasses
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from nabviz.errors import InputError, SettingsError, first_line, one_of
from nabviz.formats import arrays, excerpt, hdf5, lh5, nab
from nabviz.formats.readers import StoredFile
from nabviz.formats.table import Table
from nabviz.formats.waveforms import Waveforms
from nabviz.saving import PathLike, user_path
from nabviz.units import parse_period

#: A path, several, a glob, a folder, a 2-D NumPy, CuPy or xarray array, or `Waveforms`.
Source = Any

#: Tried in this order. Each gives no tables for a file that is not its own.
_HDF5_FORMATS = {
    "excerpt": excerpt.tables,
    "nab": nab.tables,
    "lh5": lh5.tables,
    "hdf5": hdf5.tables,
}
FORMATS = (*_HDF5_FORMATS, "npy")
#: What a folder is searched for. A file that is named is known by its content.
SUFFIXES = (".h5", ".hdf5", ".hdf", ".lh5", ".npy")
_READABLE = "nabviz reads Nab HDF5, LH5, 2-D HDF5 datasets and .npy"


def open(
    source: Source,
    *,
    table: str | None = None,
    format: str | None = None,
    length: int | None = None,
    dtype: DTypeLike | None = None,
    sample_period: str | None = None,
) -> Waveforms:
    """Open waveforms without reading them.

    source: a path, a list of paths, a glob, a folder, or a 2-D NumPy, CuPy or xarray array.
    table: which table of an HDF5 file, by its name or part of its path.
    format: "nab", "lh5", "hdf5", "npy" or "excerpt", to overrule what the content suggests.
    length: cuts a flat array into records. Other data must agree with it, as with `dtype`.
    sample_period: with a unit, as in "4 ns". It overrules the file.
    """
    if length is not None and (not isinstance(length, int | np.integer) or length < 1):
        raise SettingsError(f"length must be a positive number of samples, not {length!r}")
    changes = {} if sample_period is None else {"sample_period": parse_period(sample_period)}
    options = (table, format, length, dtype, sample_period)
    if isinstance(source, Waveforms) and all(option is None for option in options):
        return source
    index = None
    if isinstance(source, Waveforms) or arrays.is_array(source):
        if table is not None or format is not None:
            raise SettingsError("table= and format= apply to files, and this data is already open")
        if isinstance(source, Waveforms):
            tables, index = list(source.tables), source.index
        else:
            tables = [arrays.array_table(source, length)]
    else:
        found = [tables_in(path, format, length) for path in paths_of(source)]
        tables = [chosen for each in found for chosen in _choose(each, table)]
        if table is None and not any(map(len, tables)) and any(any(map(len, f)) for f in found):
            others = next(each for each in found if any(map(len, each)))
            raise InputError(f"The {tables[0].name} table is empty; {_listing(others)}")
    tables = [dataclasses.replace(each, **changes) for each in tables]  # type: ignore[arg-type]
    _check_alike(tables)
    waves = Waveforms(tables, index)
    if length is not None and len(waves) and length != waves.length:
        raise InputError(f"length={length} was given, but the records have {waves.length} samples")
    if dtype is not None and _as_dtype(dtype) not in (waves.dtype, tables[0].reader.dtype):
        raise InputError(f"dtype={_as_dtype(dtype)} was given, but the samples are {waves.dtype}")
    return waves


def _as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(dtype)
    except TypeError:
        raise SettingsError(f'Unknown dtype {dtype!r}; use a NumPy name, such as "int16"') from None


def natural_order(path: Path) -> list[Any]:
    """A sort key that puts Run7_2 before Run7_10."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if k % 2 else part.casefold() for k, part in enumerate(parts)]


def files_in(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """The folder's visible files with one of `suffixes`, in natural order."""
    try:
        files = [p for p in folder.iterdir() if p.suffix.lower() in suffixes and p.is_file()]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {first_line(error)}") from error
    return sorted((p for p in files if not p.name.startswith(".")), key=natural_order)


def paths_of(
    source: PathLike | Iterable[PathLike], suffixes: tuple[str, ...] = SUFFIXES
) -> list[Path]:
    """The files that a path, folder or glob names. A list keeps its order."""
    if not isinstance(source, str | os.PathLike):
        items = list(source) if isinstance(source, Iterable) else [source]
        if not items:
            raise InputError("No files were given")
        if not all(isinstance(item, str | os.PathLike) for item in items):
            kind = type(source).__name__
            raise InputError(f"Cannot open this {kind}; give paths, or a 2-D NumPy array")
        return [path for item in items for path in paths_of(item, suffixes)]
    path = user_path(source)
    if os.path.isdir(path):  # noqa: PTH112 - Path's raises for a name that is too long
        if not (files := files_in(path, suffixes)):
            raise InputError(f"The folder {path} has no {', '.join(suffixes)} files")
        return files
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not (files := sorted(filter(Path.is_file, matches), key=natural_order)):
        raise InputError(f"No file {'matches' if glob.has_magic(str(path)) else 'named'} {path}")
    return files


def tables_in(path: Path, format: str | None = None, length: int | None = None) -> list[Table]:
    """Every table of waveforms in one file."""
    formats = FORMATS if format is None else (one_of("format", format, FORMATS),)
    try:
        if not path.is_file():
            raise ValueError("it is not a regular file")
        file = StoredFile(path)
        with file.opened() as stream:
            start = stream.read(16)
        if not start:
            raise ValueError("the file is empty")
        if "npy" in formats and arrays.is_npy(start):
            return arrays.npy_tables(file, length)
        is_hdf5 = h5py.is_hdf5(path)
        if is_hdf5:
            with hdf5.opened(file) as root:
                for name in filter(_HDF5_FORMATS.__contains__, formats):
                    if tables := _HDF5_FORMATS[name](file, root):
                        return tables
        if format:
            raise ValueError(f"it has no waveforms in the {formats[0]} format")
        what = "this HDF5 file has no 2-D numeric dataset" if is_hdf5 else "not a waveform file"
        raise ValueError(f"{what}; {_READABLE}")
    # h5py and NumPy meet a damaged header with any of these.
    except (OSError, ValueError, KeyError, RuntimeError, TypeError, OverflowError) as error:
        raise InputError(f"Cannot open {path}: {first_line(error)}") from error


def _choose(tables: list[Table], wanted: str | None) -> list[Table]:
    """The table that `wanted` names or that is the obvious one, with its sibling channels."""
    if wanted is None:
        chosen = [t for t in tables if t.is_default] or [t for t in tables if len(t)] or tables[:1]
    else:
        name = str(wanted).strip().strip("/")
        part = re.compile(rf"(?<![^/@]){re.escape(name)}(?![^/@])", re.IGNORECASE)
        chosen = [t for t in tables if name in (t.name, t.kind)]
        chosen = chosen or [t for t in tables if part.search(t.name)]
        if not chosen:
            raise InputError(f"{tables[0].source} has no table {wanted!r}; {_listing(tables)}")
    if len({(t.kind or t.name, t.reader.length, t.sample_period) for t in chosen}) > 1:
        raise InputError(f"{tables[0].source} has several tables; {_listing(chosen)}")
    return chosen


def _listing(tables: list[Table]) -> str:
    named = [f"{t.name} ({len(t):,} × {t.reader.length})" for t in tables if t.name]
    more = f" and {len(named) - 12} more" if len(named) > 12 else ""
    return f"choose with table= from {', '.join(named[:12])}{more}" if named else "it has only one"


def _check_alike(tables: list[Table]) -> None:
    for table in tables:
        table.check()
    filled = [table for table in tables if len(table)]
    for table in filled[1:]:
        for what, first, other in (
            ("record length", filled[0].reader.length, table.reader.length),
            ("sample type", filled[0].dtype, table.dtype),
            ("sample period (ns)", filled[0].sample_period, table.sample_period),
            ("full scale", filled[0].full_scale, table.full_scale),
        ):
            if first != other:
                raise InputError(
                    f"Cannot open these together: the {what} is {first} in {filled[0].source} "
                    f"but {other} in {table.source}"
                )
