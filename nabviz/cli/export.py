"""`nabviz export`, which writes a result as CSV, Parquet or ROOT."""

from pathlib import Path
from typing import Annotated

import typer

import nabviz
from nabviz.cli.terminal import Overwrite, printable


def export(
    results: Annotated[list[str], typer.Argument(help="Result files, or a folder of them.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="A .csv, .parquet or .root file.")],
    pulses: Annotated[
        bool, typer.Option("--pulses", help="Write a row for each pulse, not each waveform.")
    ] = False,
    calibration: Annotated[
        Path | None, typer.Option(help="A saved calibration, which adds energies in keV.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a result as CSV, Parquet or ROOT."""
    from nabviz.analysis import Calibration
    from nabviz.analysis.export import check_target, export_csv

    check_target(output, overwrite)
    curve = Calibration.load(calibration) if calibration else None
    export_csv(nabviz.load(results), output, pulses=pulses, calibration=curve, overwrite=overwrite)
    print(printable(f"Wrote {output}"))
