"""`open`: from what the user names to the tables that they mean."""

import dataclasses
import re
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nabviz.errors import InputError, NabvizWarning, SettingsError
from nabviz.formats import arrays, excerpt
from nabviz.formats.paths import paths_of, skipped_files_caution
from nabviz.formats.readers import holds_samples
from nabviz.formats.recognition import tables_in
from nabviz.formats.stored import HeldFile, StoredFile
from nabviz.formats.table import NoRecordsError, Table, with_distinct_names
from nabviz.formats.waveforms import Waveforms
from nabviz.saving import PathLike, user_path
from nabviz.settings import Settings
from nabviz.units import ADC, parse_period, whole
from nabviz.wording import naming, some_of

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
    excerpt.write(waves, target, settings or waves.settings, text, overwrite)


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
    (first, *others), caution = _choose(found, table)
    cautions = [first.caution, caution, skipped_files_caution(source)]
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


def _choose(found: list[list[Table]], wanted: str | None) -> tuple[list[Table], str]:
    """From each file's tables, those to open, and a caution if whole files were passed over."""
    name = None if wanted is None else str(wanted).strip().strip("/")
    if all(table.tags for each in found for table in each):
        return _across_files([table for each in found for table in each], name)
    tables = [
        table
        for each in found
        for table in (_across_files(each, name)[0] if each[0].tags else _in_file(each, name))
    ]
    if name is None and not any(map(len, tables)) and any(any(map(len, f)) for f in found):
        others = next(each for each in found if any(map(len, each)))
        raise InputError(f"The {tables[0].name} table is empty; {_listing(others)}")
    return tables, ""


def _in_file(tables: list[Table], name: str | None) -> list[Table]:
    """One table, with its sibling channels."""
    if name is None:
        chosen = [t for t in tables if t.is_default] or [t for t in tables if len(t)] or tables[:1]
    else:
        part = re.compile(rf"(?<![^/@]){re.escape(name)}(?![^/@])", re.IGNORECASE)
        chosen = [t for t in tables if name in (t.name, t.kind)]
        chosen = chosen or [t for t in tables if part.search(t.name)]
        if not chosen:
            raise InputError(f"{tables[0].source} has no table {name!r}; {_listing(tables)}")
    if len({(t.kind or t.name, t.reader.length, t.sample_period) for t in chosen}) > 1:
        raise InputError(f"{tables[0].source} has several tables; {_listing(chosen)}")
    return chosen


def _across_files(tables: list[Table], name: str | None) -> tuple[list[Table], str]:
    """Files of records share their tables, and each may hold any of them."""
    sources = dict.fromkeys(table.source for table in tables)
    parts = set((name or "").lower().replace(" ", "").split("@")) - {""}
    every, tables = tables, with_distinct_names(_narrowed_to_event_type(tables, parts))
    has = f"{tables[0].source} has" if len(sources) == 1 else f"These {len(sources)} files have"
    if name is None:
        chosen = [t for t in tables if t.is_default] or tables
    else:
        # A file with no record of the event type has an empty table of it.
        chosen = [t for t in tables if parts <= set(t.tags or ()) or not len(t)]
        if any(map(len, tables)) and not any(map(len, chosen)):
            raise InputError(f"{has} no table {name!r}; {_listing(_with_event_types(every))}")
    if len({table.tags for table in chosen if len(table)}) > 1:
        raise InputError(f"{has} several tables; {_listing(_with_event_types(chosen))}")
    used = {table.source for table in chosen}
    if name is not None or not (passed := [Path(s).name for s in sources if s not in used]):
        return chosen, ""
    return chosen, f"Opened {chosen[0].name}, leaving out {some_of(passed, 1)}; {_listing(tables)}"


def _narrowed_to_event_type(tables: list[Table], words: set[str]) -> list[Table]:
    """If `words` name an event type, each table that mixes types gives way to that part of it."""
    picked = []
    for table in tables:
        types = table.event_types
        names = sorted(words & set(types.names)) if types else []
        picked.append(types.table(names[0]) if types and names else table)
    return picked


def _with_event_types(tables: list[Table]) -> list[Table]:
    """All that `table=` could choose, with the event types first."""
    parts = [t.event_types.table(n) for t in tables if t.event_types for n in t.event_types.names]
    return with_distinct_names([part for part in parts if len(part)]) + with_distinct_names(
        list(filter(len, tables))
    )


def _listing(tables: list[Table]) -> str:
    counts: Counter[tuple[str, int]] = Counter()
    for table in tables:
        counts[table.name, table.reader.length] += len(table)
    named = [f"{name} ({count:,} × {length})" for (name, length), count in counts.items() if name]
    return f"choose with table= from {some_of(named, 12)}" if named else "it has only one"


def open_readable_files(source: Source, **options: Any) -> tuple[Waveforms, dict[Path, str]]:
    """As `open_quietly`, without the files that cannot be read, and what is wrong with each."""
    try:
        return open_quietly(source, **options), {}
    except InputError:
        paths = paths_of(source)
        bad = {p: why for p in paths if len(paths) > 1 and (why := _why_unreadable(p, **options))}
        if not (bad and (good := [path for path in paths if path not in bad])):
            raise
    return open_quietly(good, **options), bad


def _why_unreadable(path: Path, table: str | None = None, **options: Any) -> str:
    try:
        tables = tables_in(path, **checked(**options))
        try:
            chosen, _ = _choose([tables], table)
        except InputError:  # Which table is meant is a question, and no fault of the file's.
            return ""
        for each in chosen:
            each.check()
    except InputError as error:
        return naming(path, error)
    return ""
