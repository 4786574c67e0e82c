"""`nabviz run`."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import nabviz
from nabviz.cli.readout import sum_up, watch
from nabviz.cli.terminal import Dtype, Format, Length, Overwrite, Period, Table


def _text(help: str, metavar: str = "TIME") -> Any:
    """Settings are taken as text, so that `Settings` alone decides what is valid."""
    return typer.Option(help=help, metavar=metavar)


def run(
    inputs: Annotated[list[str], typer.Argument(help="Files, folders or globs.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", help="A .nc file, or a folder for one per input.")
    ],
    settings: Annotated[Path | None, typer.Option(help="A TOML file; flags overrule it.")] = None,
    rise: Annotated[str | None, _text("As in 5us; a bare number is samples.")] = None,
    flat_top: Annotated[str | None, _text("The energy filter's top.")] = None,
    decay: Annotated[str | None, _text("The preamplifier's decay, or inf.")] = None,
    polarity: Annotated[str | None, _text("positive or negative.", "NAME")] = None,
    trigger_rise: Annotated[str | None, _text("The trigger filter's flanks.")] = None,
    trigger_flat_top: Annotated[str | None, _text("The trigger filter's top.")] = None,
    threshold: Annotated[str | None, _text("Where the trigger arms.", "ADC")] = None,
    filter: Annotated[
        str | None, _text("trapezoid, double_trapezoid, cusp or fir.", "NAME")
    ] = None,
    kernel: Annotated[Path | None, _text("The fir filter's taps: text or .npy.", "FILE")] = None,
    baseline_length: Annotated[str | None, _text("The window at the record's start.")] = None,
    pedestal: Annotated[str | None, _text("A fixed level in place of the baseline.", "ADC")] = None,
    pickoff: Annotated[str | None, _text("midpoint, max or fixed.", "NAME")] = None,
    saturation: Annotated[str | None, _text("The raw level that counts as clipped.", "ADC")] = None,
    table: Table = None,
    format: Format = None,
    length: Length = None,
    dtype: Dtype = None,
    sample_period: Period = None,
    device: Annotated[
        str, typer.Option(help="auto, cpu, cuda, cuda:N, cuda:all, or as in cuda:0,cuda:1.")
    ] = "auto",
    engine: Annotated[str, typer.Option(help="auto, sums or fft.")] = "auto",
    streams: Annotated[int | None, typer.Option(help="CUDA streams, or CPU threads.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Waveforms in a batch.")] = None,
    overwrite: Overwrite = False,
    scheduler: Annotated[
        str | None, _text("A Dask scheduler's address, or its .json file.", "ADDRESS")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on taking what arrives in the folder.")
    ] = False,
    until_quiet: Annotated[
        float | None, _text("End --follow once nothing has arrived for so long.", "SECONDS")
    ] = None,
) -> None:
    """Filter whole files and write the result. Settings left out are measured from the data.

    With a folder for output, the same command again does only what is missing. The exit status is
    1 if any file failed, and 130 if the run was stopped.
    """
    from nabviz.settings import load_kernel

    flags = {
        "rise": rise, "flat_top": flat_top, "decay": decay, "polarity": polarity,
        "trigger_rise": trigger_rise, "trigger_flat_top": trigger_flat_top, "threshold": threshold,
        "filter": filter or ("fir" if kernel else None), "kernel": kernel and load_kernel(kernel),
        "baseline_length": baseline_length, "pedestal": pedestal, "pickoff": pickoff,
        "saturation": saturation,
    }  # fmt: skip
    changes: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    if filter and filter.lower() != "fir":
        changes.setdefault("kernel", None)
    chosen = (nabviz.Settings.load(settings) if settings else nabviz.Settings()).replace(**changes)
    options = {
        "table": table, "format": format, "length": length, "dtype": dtype,
        "sample_period": sample_period, "device": device, "engine": engine, "streams": streams,
        "batch_size": batch_size, "output": output, "overwrite": overwrite, "follow": follow,
        "until_quiet": until_quiet,
    }  # fmt: skip
    with nullcontext() if scheduler is None else _connect(scheduler) as client:
        running = nabviz.start(inputs, chosen, client=client, **options)  # type: ignore[arg-type]
        was_stopped = watch(running)
    sum_up(running, output, was_stopped and not follow)


def _connect(scheduler: str) -> Any:
    from nabviz.runs.cluster import connect

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # Errors are told in one line.
    return connect(scheduler)
