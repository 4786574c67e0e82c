"""`nabviz simulate`."""

from pathlib import Path
from typing import Annotated

import typer

import nabviz
from nabviz.cli.terminal import Overwrite, printable


def simulate(
    output: Annotated[Path, typer.Option("-o", "--output", help="The HDF5 file to write.")],
    kind: Annotated[str, typer.Argument(help="beta, source or noise.")] = "beta",
    count: Annotated[int, typer.Option(help="Waveforms to make.")] = 10_000,
    length: Annotated[int, typer.Option(help="Samples in each.")] = 7000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same waveforms.")] = 0,
    compress: Annotated[bool, typer.Option("--compress", help="Use delta-Rice.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a simulated run in Nab's HDF5 layout, with its truth."""
    waves = nabviz.simulate(
        kind, count, length=length, seed=seed, output=output, compress=compress, overwrite=overwrite
    )
    size = sum(waves.inputs.values()) / 1e6
    print(printable(f"Wrote {output}: {waves.describe_records()}, simulated, {size:,.1f} MB"))
