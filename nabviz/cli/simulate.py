"""`nabviz simulate`, which writes a simulated file or imitates the DAQ."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nabviz
from nabviz.cli.terminal import Overwrite, complain, printable
from nabviz.errors import SettingsError

if TYPE_CHECKING:
    from nabviz.simulation import Daq

#: There is a warning if the DAQ reaches less than this share of the requested rate.
_LEAST_SHARE_OF_RATE = 0.95


def simulate(
    output: Annotated[
        Path, typer.Option("-o", "--output", help="The HDF5 file to write; with --rate, a folder.")
    ],
    kind: Annotated[
        str, typer.Argument(help="beta, decay, source, noise or scintillator.")
    ] = "beta",
    count: Annotated[
        int | None, typer.Option(help="The number of waveforms. The default is 10,000.")
    ] = None,
    length: Annotated[int, typer.Option(help="The number of samples in a waveform.")] = 7000,
    seed: Annotated[int, typer.Option(help="The same seed gives the same waveforms.")] = 0,
    compress: Annotated[bool, typer.Option("--compress", help="Compress with delta-Rice.")] = False,
    tiled: Annotated[
        bool, typer.Option("--tiled", help="Use checksummed tiles, as nabPy does by default.")
    ] = False,
    rate: Annotated[
        float | None, typer.Option(help="Imitate the DAQ, at this many waveforms per second.")
    ] = None,
    seconds: Annotated[
        float | None, typer.Option(help="With --rate: the run's duration. The default is 60.")
    ] = None,
    per_file: Annotated[
        int | None,
        typer.Option(help="With --rate: the waveforms in a subrun. The default is 5 s of them."),
    ] = None,
    crates: Annotated[
        int | None,
        typer.Option(
            help="With --rate: write the folder as Nab's DAQ does, with this many crates."
        ),
    ] = None,
    hdf5: Annotated[
        bool, typer.Option("--hdf5", help="With --rate: write HDF5 subruns in place of raw files.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a simulated run in Nab's HDF5 layout, or fill a folder at a set rate as a DAQ does."""
    options: dict[str, Any] = {
        "length": length, "seed": seed, "compress": compress, "tiled": tiled,
        "overwrite": overwrite,
    }  # fmt: skip
    if rate is not None:
        if count is not None:
            raise SettingsError("With --rate, give --seconds in place of --count")
        options |= {"seconds": 60 if seconds is None else seconds, "per_file": per_file}
        daq = nabviz.simulate_daq(output, kind, rate=rate, crates=crates, hdf5=hdf5, **options)
        return _wait_for(daq, rate)
    if seconds is not None or per_file is not None or crates is not None or hdf5:
        raise SettingsError("--seconds, --per-file, --crates and --hdf5 go with --rate")
    waves = nabviz.simulate(kind, 10_000 if count is None else count, output=output, **options)
    size = sum(waves.inputs.values()) / 1e6
    print(printable(f"Wrote {output}: {waves.describe_records()}, simulated, {size:,.1f} MB"))
    return None


def _wait_for(daq: "Daq", rate: float) -> None:
    clear = "\r\x1b[K" if sys.stderr.isatty() else ""
    try:
        print(
            printable(f"Writing {rate:,.10g} waveforms/s to {daq.folder}; Ctrl-C stops"), flush=True
        )
        while not daq.wait(0.25):
            if clear:
                print(f"{clear}{daq}", end="", file=sys.stderr, flush=True)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    finally:
        daq.stop()
        print(clear, end="", file=sys.stderr, flush=True)
        print(f"Wrote {daq}")
    if daq.error:
        raise daq.error
    share = daq.waveforms_per_second / rate
    if share < _LEAST_SHARE_OF_RATE:
        complain(
            "warning", f"The simulated DAQ held only {share:.0%} of the rate that was asked for"
        )
