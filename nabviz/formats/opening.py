"""`open`: from what the user names to the tables that they mean."""

import dataclasses
import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nabviz.errors import InputError, NabvizWarning, SettingsError
from nabviz.formats import arrays
from nabviz.formats.paths import paths_of
from nabviz.formats.recognition import tables_in
from nabviz.formats.table import Table
from nabviz.formats.waveforms import Waveforms
from nabviz.units import parse_period

#: A path, several, a glob, a folder, a 2-D NumPy, CuPy or xarray array, or `Waveforms`.
Source = Any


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
    waves = open_quietly(
        source, table=table, format=format, length=length, dtype=dtype, sample_period=sample_period
    )
    if not isinstance(source, Waveforms):
        for caution in waves.cautions:
            warnings.warn(caution, NabvizWarning, stacklevel=2)
    return waves


def open_quietly(source: Source, **options: Any) -> Waveforms:
    """As `open`, but it is left to the caller to pass on `Waveforms.cautions`."""
    given = {name: value for name, value in options.items() if value is not None}
    table, format, length, dtype = map(given.get, ("table", "format", "length", "dtype"))
    if length is not None and (not isinstance(length, int | np.integer) or length < 1):
        raise SettingsError(f"length must be a positive number of samples, not {length!r}")
    if dtype is not None:
        dtype = _as_dtype(dtype)
    changes: dict[str, Any] = {}
    if "sample_period" in given:
        changes["sample_period"] = parse_period(given["sample_period"])
    if isinstance(source, Waveforms) and not given:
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
        found = [tables_in(path, format, length, dtype) for path in paths_of(source)]
        tables = [chosen for each in found for chosen in _choose(each, table)]
        if table is None and not any(map(len, tables)) and any(any(map(len, f)) for f in found):
            others = next(each for each in found if any(map(len, each)))
            raise InputError(f"The {tables[0].name} table is empty; {_listing(others)}")
    tables = [dataclasses.replace(t, options={**t.options, **given}, **changes) for t in tables]
    _check_alike(tables)
    waves = Waveforms(tables, index)
    if length is not None and len(waves) and length != waves.length:
        raise InputError(f"length={length} was given, but the records have {waves.length} samples")
    if dtype is not None and dtype not in (waves.dtype, tables[0].reader.dtype):
        raise InputError(f"dtype={dtype} was given, but the samples are {waves.dtype}")
    return waves


def _as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        return np.dtype(dtype)
    except TypeError:
        raise SettingsError(f'Unknown dtype {dtype!r}; use a NumPy name, such as "int16"') from None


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
