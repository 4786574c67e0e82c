"""`open`: from what the user names to the tables that they mean."""

import dataclasses
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nabviz.errors import InputError, NabvizWarning, SettingsError
from nabviz.formats import arrays
from nabviz.formats.choosing import choose
from nabviz.formats.paths import passed_over, paths_of
from nabviz.formats.readers import holds_samples
from nabviz.formats.recognition import tables_in
from nabviz.formats.stored import HeldFile, StoredFile
from nabviz.formats.table import NoRecordsError, Table
from nabviz.formats.waveforms import Waveforms
from nabviz.units import ADC, parse_period, whole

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
    table: which table, by its name, part of its path, or the length of its records.
    format: such as "nab", "compass" or "wavedump", to overrule what the content suggests.
    length, dtype: for samples with no headers to give them. Other data must agree with them.
    sample_period: with a unit, as in "4 ns". It overrules the file.
    """
    waves = open_quietly(
        source, table=table, format=format, length=length, dtype=dtype, sample_period=sample_period
    )
    if not isinstance(source, Waveforms):
        for caution in waves.cautions:
            warnings.warn(caution, NabvizWarning, stacklevel=2)
    return waves


def open_quietly(source: Source, earlier: StoredFile | None = None, **options: Any) -> Waveforms:
    """As `open`, but it is left to the caller to pass on `Waveforms.cautions`.

    `earlier` is a file that is being followed, as it was when it was last opened.
    """
    given = checked(**options)
    table, format, length, dtype = map(given.get, ("table", "format", "length", "dtype"))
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
        tables = _tables_of_files(source, table, format, length, dtype, earlier)
    tables = [overruled(each, given) for each in tables]
    _check_alike(tables)
    waves = Waveforms(tables, index)
    if length is not None and len(waves) and length != waves.length:
        raise InputError(f"length={length} was given, but the records have {waves.length} samples")
    if dtype is not None and dtype.newbyteorder("=") not in (waves.dtype, tables[0].reader.dtype):
        raise InputError(f"dtype={dtype} was given, but the samples are {waves.dtype}")
    return waves


def checked(**options: Any) -> dict[str, Any]:
    """Those of `open`'s options that are given, with `length` and `dtype` in one spelling."""
    given = {name: value for name, value in options.items() if value is not None}
    if "length" in given:
        given["length"] = whole("length", given["length"])
    if "dtype" in given:
        given["dtype"] = _as_dtype(given["dtype"])
    if "sample_period" in given:
        parse_period(given["sample_period"])
    return given


def overruled(table: Table, options: dict[str, Any]) -> Table:
    """With a note of the `checked` options, and their sample period in place of its own."""
    period = options.get("sample_period")
    return dataclasses.replace(
        table,
        options={**table.options, **options},
        sample_period=table.sample_period if period is None else parse_period(period),
    )


def _as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError, ValueError, SyntaxError):
        if holds_samples(known := np.dtype(dtype)):
            return known
    raise SettingsError(f'Unknown dtype {dtype!r}; use a NumPy name, such as "int16"')


def _tables_of_files(
    source: Source,
    table: str | None,
    format: str | None,
    length: int | None,
    dtype: Any,
    earlier: StoredFile | None,
) -> list[Table]:
    """An empty file among others is passed over: a run has those, as for a silent channel."""
    found, empty = [], []
    for path in [source] if isinstance(source, HeldFile) else paths_of(source):
        try:
            found.append(tables_in(path, format, length, dtype, earlier))
        except NoRecordsError as error:
            empty.append(error)
    if not found:
        raise empty[0]
    (first, *others), caution = choose(found, table)
    cautions = [first.caution, caution, passed_over(source)]
    if empty:
        cautions.append(f"Left out {len(empty)} of the files for having no waveforms. {empty[0]}")
    return [dataclasses.replace(first, caution=". ".join(filter(None, cautions))), *others]


def _check_alike(tables: list[Table]) -> None:
    for table in tables:
        table.check()
    filled = [table for table in tables if len(table)]
    for table in filled[1:]:
        for what, first, other in (
            ("record length", filled[0].reader.length, table.reader.length),
            ("sample type", filled[0].dtype, table.dtype),
            ("sample period (ns)", filled[0].sample_period, table.sample_period),
            (
                "unit",
                filled[0].unit,
                filled[0].unit if ADC in (filled[0].unit, table.unit) else table.unit,
            ),
            ("full scale", filled[0].full_scale, table.full_scale),
        ):
            if first != other:
                raise InputError(
                    f"Cannot open these together: the {what} is {first} in {filled[0].source} "
                    f"but {other} in {table.source}"
                )
