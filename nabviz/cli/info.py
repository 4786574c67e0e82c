"""`nabviz info`, which lists what waveform files hold."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nabviz.cli.terminal import (
    Dtype,
    Format,
    Length,
    Period,
    Tick,
    complain,
    in_shell_words,
    printable,
)
from nabviz.errors import InputError
from nabviz.wording import rounded

if TYPE_CHECKING:
    from nabviz.formats.table import Table

#: If a file's headers lie between its samples, only about this many bytes of it are read.
_MOST_BYTES = 1 << 26


def info(
    files: Annotated[list[str], typer.Argument(help="Files, folders or globs.")],
    format: Format = None,
    length: Length = None,
    dtype: Dtype = None,
    sample_period: Period = None,
    tick: Tick = None,
) -> None:
    """List the tables of waveforms in each file."""
    from nabviz.formats.opening import checked, overruled
    from nabviz.formats.paths import paths_of
    from nabviz.formats.recognition import tables_in

    options = checked(length=length, dtype=dtype, sample_period=sample_period, tick=tick)
    failures = []

    def fail(error: InputError) -> None:
        complain("error", error)
        failures.append(error)

    for name in files:
        try:
            paths = paths_of(name)
        except InputError as error:
            fail(error)
            continue
        for path in paths:
            try:
                tables = tables_in(path, format, length, options.get("dtype"))
                _show_file(path, [overruled(table, options) for table in tables])
            except InputError as error:
                fail(error)
    if failures:
        raise typer.Exit(1)


def _show_file(path: Path, tables: list["Table"]) -> None:
    """Print each table of a file. Then raise an InputError if any table could not be read."""
    size = path.stat().st_size / 1e6
    simulated = ", simulated" if tables[0].simulated else ""
    _say(f"{path}: {tables[0].format} format, {size:,.2f} MB{simulated}")
    errors = []
    for table in tables:
        name = (table.name or "waveforms") + (" (default)" if table.is_default else "")
        try:
            table.check()
            _show_table(name, table, _MOST_BYTES // len(tables))
        except InputError as error:
            _say(f"  {name}: {in_shell_words(table.problem or error)}")
            errors.append(error)
    for note in dict.fromkeys(table.note for table in tables if table.note):
        _say(f"  note: {in_shell_words(note)}")
    cautions = (text for table in tables for text in (table.caution, *table.header_cautions()))
    for caution in dict.fromkeys(filter(None, cautions)):
        _say(f"  caution: {in_shell_words(caution)}")
    if errors:
        raise errors[0]


def _show_table(name: str, table: "Table", most_bytes: int) -> None:
    import numpy as np

    from nabviz.analysis.clocks import time_covered
    from nabviz.formats import Waveforms
    from nabviz.formats.time_tags import time_tag_among

    if not len(table):
        return _say(f"  {name}: empty")
    waves = Waveforms([table])
    parts, scope = [waves], ""
    if table.reader.headers_with_samples:
        count = max(1, most_bytes // (waves.length * waves.dtype.itemsize) // 2)
        if len(waves) > 2 * count:
            parts = [waves[:count], waves[-count:]]
            scope = f" (from the first and last {count:,} records)"
    read = [part.columns() for part in parts]
    headers = {key: np.concatenate([each[key] for each in read]) for key in read[0]}
    _say(f"  {name}: {waves.describe_records()}, {table.reader.storage}")
    if "channel" in headers:
        channels = np.unique(headers["channel"])
        span = f"{len(channels)}, from {channels[0]} to {channels[-1]}"
        _say(f"    {f'channels: {span}' if len(channels) > 1 else f'channel {channels[0]}'}{scope}")
    if "timestamp" in headers:
        seconds, caution = time_covered(headers["timestamp"], headers.get("channel"), not scope)
        _say(f"    time covered: {rounded(seconds, 4)} s{scope}")
        if caution:
            _say(f"    caution: {caution}")
    elif time_tag_among(headers):
        _say(in_shell_words("    time covered: unknown; give the unit of the time tags with tick="))
    times = headers.get("wall_time", np.empty(0, "M8[ns]"))
    known = times[~np.isnat(times)]
    if known.size:
        first, last = (str(each)[:19].replace("T", " ") for each in (known.min(), known.max()))
        _say(f"    wall time: {first} to {last} UTC{scope}")
    if table.event_types:
        counts = zip(table.event_types.names, np.bincount(headers["daq_event_type"]), strict=False)
        types = ", ".join(f"{kind} {number:,}" for kind, number in counts if number)
        _say(f"    event types, for --table: {types}{scope}")
    return _say(f"    headers: {', '.join(headers)}")


def _say(line: str) -> None:
    print(printable(line), flush=True)  # Flushing keeps errors in order with these lines.
