"""`nabviz run`: its options, the line of progress while it works, and the summary at the end."""

import inspect
import logging
import signal
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import nabviz
from nabviz.cli.measure import Measure, with_measures
from nabviz.cli.terminal import (
    Dtype,
    Format,
    Length,
    Overwrite,
    Period,
    Table,
    Tick,
    complain,
    printable,
)
from nabviz.gpu import start_driver
from nabviz.settings import DECLARED, Settings, load_kernel
from nabviz.settings.kinds import Setting, Taps

if TYPE_CHECKING:
    from nabviz.runs import Progress, Run

#: The seconds between two lines of progress, when the output goes to a log and not to a terminal.
_LOG_SECONDS = 30


def run(
    inputs: Annotated[list[str], typer.Argument(help="Files, folders or globs.")],
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", help="A .nc file, or a folder that gets one .nc file for each input."
        ),
    ],
    settings: Annotated[
        Path | None, typer.Option(help="A settings file. The flags below override it.")
    ] = None,
    measure: Measure = None,
    table: Table = None,
    format: Format = None,
    length: Length = None,
    dtype: Dtype = None,
    sample_period: Period = None,
    tick: Tick = None,
    device: Annotated[
        str,
        typer.Option(help="auto, cpu, cuda, cuda:N, cuda:all, or a list such as cuda:0,cuda:1."),
    ] = "auto",
    engine: Annotated[str, typer.Option(help="auto, sums or fft.")] = "auto",
    streams: Annotated[
        int | None, typer.Option(help="The number of CUDA streams or CPU threads.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="The number of waveforms in a batch.")
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Annotated[
        str | None,
        typer.Option(help="A Dask scheduler's address, or its .json file.", metavar="ADDRESS"),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep processing the files that arrive in the folder.")
    ] = False,
    until_quiet: Annotated[
        float | None,
        typer.Option(
            help="End --follow when nothing has arrived for this long.", metavar="SECONDS"
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Filter whole files and write the result. Settings left out are measured from the data.

    A TIME is a number of samples, or has a unit, as in 5us. If the output is a folder, repeating
    the command processes only the files that have no result yet. The exit status is 1 if any file
    failed, and 130 if the run was stopped.
    """
    if scheduler is None:
        start_driver(device)  # CUDA starts while the rest of nabviz is imported.
    chosen = with_measures(_chosen_settings(settings, flags), measure)
    options = {
        "table": table, "format": format, "length": length, "dtype": dtype,
        "sample_period": sample_period, "tick": tick, "device": device, "engine": engine,
        "streams": streams, "batch_size": batch_size, "output": output, "overwrite": overwrite,
        "follow": follow, "until_quiet": until_quiet,
    }  # fmt: skip
    with nullcontext() if scheduler is None else _connect(scheduler) as client:
        running = nabviz.start(inputs, chosen, client=client, **options)  # type: ignore[arg-type]
        was_stopped = _wait_for(running)
    _summarise(running, output, was_stopped and not follow)


def _flag_for(setting: Setting) -> inspect.Parameter:
    """Make a setting's flag. It takes any text, so that only `Settings` decides what is valid."""
    note = " Give a text file or a .npy file." if isinstance(setting, Taps) else ""
    option = typer.Option(help=setting.description + note, metavar=setting.metavar)
    return inspect.Parameter(
        setting.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        default=None,
        annotation=Annotated[str | None, option],
    )


def _signature_with_flags() -> inspect.Signature:
    """Return the signature that Typer reads for `run`: `**flags` becomes the settings' flags."""
    *own, _ = inspect.signature(run).parameters.values()
    place = [parameter.name for parameter in own].index("settings") + 1
    return inspect.Signature([*own[:place], *map(_flag_for, DECLARED.values()), *own[place:]])


run.__signature__ = _signature_with_flags()  # type: ignore[attr-defined]


def _chosen_settings(file: Path | None, flags: dict[str, Any]) -> Settings:
    """Return the settings in `file`, overridden by the flags that were given."""
    changes = {
        name: load_kernel(text) if isinstance(DECLARED[name], Taps) else text
        for name, text in flags.items()
        if text is not None
    }
    if "kernel" in changes:
        changes.setdefault("filter", "fir")
    elif flags["filter"] and flags["filter"].lower() != "fir":
        changes["kernel"] = None  # Another filter has no use for the file's kernel.
    return (Settings.load(file) if file else Settings()).replace(**changes)


def _connect(scheduler: str) -> Any:
    from nabviz.runs.cluster import connect

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # nabviz prints its own errors.
    return connect(scheduler)


def _wait_for(run: "Run") -> bool:
    """Show the run's progress until it ends. Return whether a signal stopped it."""
    signals = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        run.stop()

    # A scheduler's time limit sends SIGTERM and a lost connection sends SIGHUP. Like Ctrl-C, they
    # stop the run and keep what it has finished.
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    for number, handler in before.items():
        if handler in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, stop)
    try:
        print(printable(run.describe()), flush=True)
        _show_progress(run)
    finally:
        run.stop()
        run.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
    return bool(signals)


def _show_progress(run: "Run") -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    console = Console(stderr=True)
    columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
    told: set[str] = set()
    has_ended, has_settings, logged = False, False, 0.0
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("starting")
        while not has_ended:
            now = run.progress
            # A run that follows a folder knows its settings only when waveforms have arrived.
            if not has_settings and (now.done or not now.inflow):
                has_settings = True
                print(f"In samples and ADC: {run.settings}", flush=True)
            has_ended = run.wait(0.1)
            news = dict.fromkeys(run.failures.values(), "failed")
            if now.inflow or has_ended:
                news |= dict.fromkeys(run.cautions(), "warning")
            for text in (text for text in news if text not in told):
                complain(news[text], text)
                told.add(text)
            bar.update(
                task, completed=now.done, total=now.total or None, description=_progress_line(now)
            )
            if not console.is_terminal and now.seconds > logged + _LOG_SECONDS:
                logged = now.seconds
                print(f"{now.done:,} waveforms; {_progress_line(now)}", flush=True)


def _progress_line(now: "Progress") -> str:
    where = f"{len(now.devices)} devices" if len(now.devices) > 1 else now.device
    parts = [f"{now.files_done:,} of {now.files_total:,} files"] if now.files_total > 1 else []
    if now.waveforms_per_second or now.inflow:
        speed = f"{now.waveforms_per_second:,.0f}/s, {now.bytes_per_second / 1e6:,.0f} MB/s"
        parts.append(f"{speed} on {where}")
    if now.inflow:
        rate, backlog, lag = now.inflow
        parts.append(f"{rate:,.0f}/s coming in, backlog {backlog:,} ({lag:.1f} s)")
    elif now.waveforms_per_second:
        parts.append(f"{now.seconds_left:.0f} s left" if now.seconds_left else "writing")
    return printable(", ".join(parts)) or "starting"


def _summarise(run: "Run", output: Path, was_stopped: bool) -> None:
    """Print what the run did. Exit with a status other than 0 if it failed or was stopped."""
    if run.error:
        raise run.error
    now = run.progress
    can_resume = now.files_total and output.suffix.lower() != ".nc"
    print(printable(now))
    for name, rate in now.devices.items() if len(now.devices) > 1 else ():
        print(printable(f"  {name}: {rate:,.0f} waveforms/s"))
    if now.files_reused:
        print(f"Reused {now.files_reused:,} of {now.files_total:,} results, which were up to date")
    if was_stopped and (now.done < now.total or now.files_done < now.files_total):
        kept = f"{output} has what was finished" if now.done else "nothing was written"
        if run.kept_earlier:
            kept = f"{output} still has the earlier, complete result"
        complain("stopped", kept + ("; the same command does the rest" if can_resume else ""))
        raise typer.Exit(130)
    failed = len(run.failures)
    unfinished = now.files_total - now.files_done - failed
    if now.inflow and unfinished > 0:
        complain("warning", f"{unfinished:,} files are unfinished; the same command does the rest")
    if failed:
        holds = "still has the earlier, complete result" if run.kept_earlier else "has the rest"
        complain("error", f"{failed:,} of {now.files_total:,} files failed; {output} {holds}")
        raise typer.Exit(1)
    if run.kept_earlier:
        print(printable(f"{output} still has an earlier, complete result"))
        return
    print(printable(f"Wrote {output}") if now.files_total or not now.inflow else "Nothing arrived")
