"""`nabviz info`."""

from typing import Annotated

import typer

from nabviz.cli.terminal import Format, Length, printable


def info(
    files: Annotated[list[str], typer.Argument(help="Files, folders or globs.")],
    format: Format = None,
    length: Length = None,
) -> None:
    """List the tables of waveforms in a file."""
    from nabviz.formats import Waveforms
    from nabviz.formats.paths import paths_of
    from nabviz.formats.recognition import tables_in

    for path in paths_of(files):
        tables = tables_in(path, format, length)
        simulated = ", simulated" * tables[0].simulated
        size = path.stat().st_size / 1e6
        print(printable(f"{path}: {tables[0].format} format, {size:,.2f} MB{simulated}"))
        for table in tables:
            name = printable(table.name or "waveforms") + " (default)" * table.is_default
            if table.problem or not len(table):
                print(f"  {name}: {printable(table.problem) or 'empty'}")
                continue
            table.check()
            waves = Waveforms([table])
            print(f"  {name}: {waves.describe_records()}, {table.reader.storage}")
            if "channel" in (headers := waves.headers):
                channels = sorted(set(headers["channel"].values.tolist()))
                print(f"    channels: {len(channels)}, from {channels[0]} to {channels[-1]}")
            if "timestamp" in headers:
                ticks = headers["timestamp"].values
                print(f"    time covered: {(int(ticks.max()) - int(ticks.min())) / 1e9:.4g} s")
            print(f"    headers: {', '.join(map(str, headers))}")
