"""A run in the terminal: a live line while it goes on, then what came of it."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from nabviz.cli.terminal import complain, printable

if TYPE_CHECKING:
    from nabviz.runs import Progress, Run

#: Between two lines of progress, where the output is a log and not a terminal.
_LOG_SECONDS = 30


def watch(run: "Run") -> bool:
    """Wait for its end. Returns whether a signal stopped it."""
    signals = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        run.stop()

    # A scheduler's time limit or a dropped connection keeps the work, as Ctrl-C does.
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    for number, handler in before.items():
        if handler in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, stop)
    try:
        print(printable(run.describe()), flush=True)
        _show(run)
    finally:
        run.stop()
        run.wait()
        for number, handler in before.items():
            signal.signal(number, handler)
    return bool(signals)


def _show(run: "Run") -> None:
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
            if not has_settings and (has_settings := bool(now.done or not now.inflow)):
                print(f"In samples and ADC: {run.settings}", flush=True)
            has_ended = run.wait(0.1)
            news = dict.fromkeys(run.failures.values(), "failed")
            if now.inflow or has_ended:
                news |= dict.fromkeys(run.cautions(), "warning")
            for text in (text for text in news if text not in told):
                complain(news[text], text)
                told.add(text)
            bar.update(task, completed=now.done, total=now.total or None, description=_line(now))
            if not console.is_terminal and now.seconds > logged + _LOG_SECONDS:
                logged = now.seconds
                print(f"{now.done:,} waveforms; {_line(now)}", flush=True)


def _line(now: "Progress") -> str:
    where = f"{len(now.devices)} devices" if len(now.devices) > 1 else now.device
    parts = [f"{now.files_done:,} of {now.files_total:,} files"] * (now.files_total > 1)
    if now.waveforms_per_second or now.inflow:
        speed = f"{now.waveforms_per_second:,.0f}/s, {now.bytes_per_second / 1e6:,.0f} MB/s"
        parts.append(f"{speed} on {where}")
    if now.inflow:
        rate, backlog, lag = now.inflow
        parts.append(f"{rate:,.0f}/s coming in, backlog {backlog:,} ({lag:.1f} s)")
    elif now.waveforms_per_second:
        parts.append(f"{now.seconds_left:.0f} s left" if now.seconds_left else "writing")
    return printable(", ".join(parts)) or "starting"


def sum_up(run: "Run", output: Path, was_stopped: bool) -> None:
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
    if now.inflow and (unfinished := now.files_total - now.files_done - len(run.failures)) > 0:
        complain("warning", f"{unfinished:,} files are unfinished; the same command does the rest")
    if failed := len(run.failures):
        holds = "still has the earlier, complete result" if run.kept_earlier else "has the rest"
        complain("error", f"{failed:,} of {now.files_total:,} files failed; {output} {holds}")
        raise typer.Exit(1)
    if run.kept_earlier:
        print(printable(f"{output} still has an earlier, complete result"))
        return
    print(printable(f"Wrote {output}") if now.files_total or not now.inflow else "Nothing arrived")
