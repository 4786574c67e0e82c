"""`open` and `save_waveforms`, and choosing which tables of which files the user means."""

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
from nabviz.formats.time_tags import headers_with_tick
from nabviz.formats.waveforms import Waveforms
from nabviz.saving import PathLike, user_path
from nabviz.settings import Settings
from nabviz.units import ADC, parse_period, whole
from nabviz.wording import naming, some_of

#: A path, several, a glob, a folder, a 2-D or 3-D NumPy, CuPy or xarray array, or `Waveforms`.
Source = Any


def open(
    source: Source,
    *,
    table: str | None = None,
    format: str | None = None,
    length: int | None = None,
    dtype: DTypeLike | None = None,
    sample_period: str | None = None,
    tick: str | None = None,
) -> Waveforms:
    """Open waveforms from files or an array. The samples are read only when they are needed.

    Parameters
    ----------
    source : path, list of paths, array or Waveforms
        A file, a folder, a glob such as "run7_*.h5", a list of those, or a NumPy, CuPy or xarray
        array of shape (waveform, sample) or (event, channel, sample). Several files are joined end
        to end.
    table : str, optional
        The table to open, if a file has several. Give its name, part of its path, or the number
        of samples in its records. The default is Nab's "singles", or the file's only table.
    format : str, optional
        The files' format, such as "nab", "compass" or "wavedump". By default the format is
        recognised from the content.
    length : int, optional
        The number of samples in a record, for a file that has no headers to give it. A file that
        states its own length must agree.
    dtype : str or numpy.dtype, optional
        The type of the samples, such as "int16", for a file that does not state it. A file that
        states its own type must agree.
    sample_period : str, optional
        The time between samples with its unit, such as "4 ns". It replaces the file's own value.
    tick : str, optional
        The unit of the time tags, such as "8 ns", for files that do not state it, as WaveDump's do
        not. The waveforms then have a `timestamp`.

    Returns
    -------
    Waveforms
        The records of the chosen table in all the files.

    Raises
    ------
    InputError
        If a file cannot be read, or if it has several tables and `table` does not choose one.

    Examples
    --------
    >>> import numpy as np
    >>> import nabviz
    >>> np.save("run.npy", np.zeros((10, 500), "int16"))
    >>> waves = nabviz.open("run.npy", sample_period="4 ns")
    >>> waves
    <Waveforms: 10 × 500 int16, 4 ns, from run.npy>
    """
    waves = open_quietly(
        source,
        table=table,
        format=format,
        length=length,
        dtype=dtype,
        sample_period=sample_period,
        tick=tick,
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
    """Save some waveforms as an excerpt: one compressed HDF5 file that `nabviz.open` reads.

    The headers are saved too. They gain the columns `source_file` and `source_row`, which say
    where each waveform first came from.

    Parameters
    ----------
    waves : Waveforms, or anything that `nabviz.open` takes
        The waveforms to save, usually a selection such as `waves[mask]`.
    path : str or path
        The file to write.
    settings : Settings, optional
        Settings to save with the waveforms. They come back as `waves.settings`. By default, any
        settings that `waves` already has are kept.
    calibration : Calibration or False, optional
        A calibration to save with the waveforms. The tuner and `nabviz report` then show the
        excerpt in keV, and `Calibration.load` can read it from the excerpt. By default, any
        calibration that `waves` already has is kept. False leaves it out.
    overwrite : bool, default False
        If True, replace a file that already exists at `path`. An input is never replaced.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("beta", 10, length=2000)
    >>> nabviz.save_waveforms(waves[[2, 7]], "excerpt.h5")
    >>> nabviz.open("excerpt.h5").headers.source_row.values.tolist()
    [2, 7]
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
    """Do what `open` does, but leave it to the caller to show `Waveforms.cautions`.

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
    """Validate `open`'s options, and return those that are given in a standard form."""
    given = {name: value for name, value in options.items() if value is not None}
    if "length" in given:
        given["length"] = whole("length", given["length"])
    if "dtype" in given:
        given["dtype"] = _as_dtype(given["dtype"])
    if "sample_period" in given:
        parse_period(given["sample_period"])
    if "tick" in given:
        given["tick"] = f"{parse_period(given['tick'], 'tick'):.13g} ns"
    return given


def overruled(table: Table, options: dict[str, Any]) -> Table:
    """Return the table with the `checked` options recorded, and their period and tick applied."""
    period, tick = options.get("sample_period"), options.get("tick")
    return dataclasses.replace(
        table,
        options={**table.options, **options},
        sample_period=table.sample_period if period is None else parse_period(period),
        headers=table.headers if tick is None else headers_with_tick(table, parse_period(tick)),
    )


def _as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    with suppress(TypeError, ValueError, SyntaxError):
        known = np.dtype(dtype)
        if holds_samples(known):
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
    """Return the chosen tables of all the files.

    An empty file among others is skipped, because a run can have one, as for a silent channel.
    """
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
    """Raise InputError unless the tables can all be read, and can be opened together."""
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
    """Choose among each file's tables those that `table=` names, or else the obvious ones.

    Also return a warning if whole files are left out, or else "".
    """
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
    """Choose one table of a file, together with the same table of its other channels."""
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
    """Choose among the tables of files of records, where any file may hold part of any table."""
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
    unused = [Path(source).name for source in sources if source not in used]
    if name is not None or not unused:
        return chosen, ""
    return chosen, f"Opened {chosen[0].name}, leaving out {some_of(unused, 1)}; {_listing(tables)}"


def _narrowed_to_event_type(tables: list[Table], words: set[str]) -> list[Table]:
    """If `words` name an event type, replace each table of mixed types by its rows of that type."""
    picked = []
    for table in tables:
        types = table.event_types
        names = sorted(words & set(types.names)) if types else []
        picked.append(types.table(names[0]) if types and names else table)
    return picked


def _with_event_types(tables: list[Table]) -> list[Table]:
    """List every table that `table=` could choose, with the event types first."""
    parts = [t.event_types.table(n) for t in tables if t.event_types for n in t.event_types.names]
    return with_distinct_names([part for part in parts if len(part)]) + with_distinct_names(
        list(filter(len, tables))
    )


def _listing(tables: list[Table]) -> str:
    counts: Counter[tuple[str, int]] = Counter()
    kinds = Counter(table.kind for table in tables)
    for table in tables:
        # Channels that open together are listed once, or a hundred of them would hide the rest.
        name = table.kind if table.kind and kinds[table.kind] > 1 else table.name
        counts[name, table.reader.length] += len(table)
    named = [f"{name} ({count:,} × {length})" for (name, length), count in counts.items() if name]
    return (
        f"choose with table= from {some_of(named, 12)}"
        if named
        else "it has only one table, so leave out table="
    )


def open_readable_files(source: Source, **options: Any) -> tuple[Waveforms, dict[Path, str]]:
    """Do what `open_quietly` does, but skip the files that cannot be read.

    Return the waveforms, and the reason for each file that was skipped.
    """
    try:
        return open_quietly(source, **options), {}
    except InputError:
        paths = paths_of(source)
        if len(paths) < 2:
            raise
        reasons = {path: _why_unreadable(path, **options) for path in paths}
        bad = {path: reason for path, reason in reasons.items() if reason}
        good = [path for path in paths if path not in bad]
        if not (bad and good):
            raise
    return open_quietly(good, **options), bad


def _why_unreadable(
    path: Path, table: str | None = None, tick: str | None = None, **options: Any
) -> str:
    """Return the reason why a file cannot be opened, or "" if it can."""
    try:
        tables = tables_in(path, **checked(**options))
        try:
            chosen, _ = _choose([tables], table)
        except InputError:  # The user must choose a table, but the file itself is readable.
            return ""
        for each in chosen:
            each.check()
    except InputError as error:
        return naming(path, error)
    return ""
