"""`nabviz run`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nabviz
from nabviz.cli.terminal import Format, Length, Overwrite, Table, complain, printable

if TYPE_CHECKING:
    from nabviz.pipeline import Run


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
    dtype: Annotated[str | None, _text("The samples' type, as in int16.", "NAME")] = None,
    sample_period: Annotated[str | None, _text("With a unit, as in 4ns.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    engine: Annotated[str, typer.Option(help="auto, sums or fft.")] = "auto",
    streams: Annotated[int | None, typer.Option(help="CUDA streams, or CPU threads.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Waveforms in a batch.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Filter whole files and write the result. Settings left out are measured from the data."""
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
    waves = nabviz.open(
        inputs, table=table, format=format, length=length, dtype=dtype, sample_period=sample_period
    )
    running = nabviz.start(
        waves, chosen, device=device, engine=engine, streams=streams, batch_size=batch_size,
        output=output, overwrite=overwrite,
    )  # fmt: skip
    # A scheduler's time limit or a dropped connection keeps the work, as Ctrl-C does.
    handled = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in handled:
        signal.signal(number, lambda *_: running.stop())
    try:
        print(printable(waves.describe()), f"In samples and ADC: {running.settings}", sep="\n")
        _show_progress(running)
    except KeyboardInterrupt:
        running.stop()
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_DFL)
    complete = running.result().attrs["complete"]
    print(running.progress)
    if not complete:
        kept = f"{output} has what was finished" if running.progress.done else "nothing was written"
        complain("stopped", kept)
        raise typer.Exit(130)
    print(printable(f"Wrote {output}"))


def _show_progress(running: "Run") -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=running.progress.total)
        while not running.wait(0.1):
            if (now := running.progress).waveforms_per_second:
                rate = f"{now.waveforms_per_second:,.0f}/s, {now.bytes_per_second / 1e6:,.0f} MB/s"
                text = f"{rate} on {now.device}, {now.seconds_left:.0f} s left"
                writing = now.seconds_left == 0
                bar.update(task, completed=now.done, description="writing" if writing else text)
