"""Run and Stop, and the live readout of a run."""

import threading
from collections.abc import Callable

import ipywidgets

from nabviz.pipeline import Progress, Run
from nabviz.plots.rate import NAB_RATE, rate_figure, rate_frame
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import Notice, button, marked, row, show_only_if, styled

#: The kernel has no brake on what it pushes to the browser, so this is it.
_SECONDS_BETWEEN_UPDATES = 0.1
_MOST_POINTS = 600
_MOST_NAMED, _MOST_DEVICES = 20, 8


class Troubles:
    """A run's bad files and cautions, a line for each."""

    def __init__(self) -> None:
        self.widget = styled(ipywidgets.HTML(), "line", "troubles")
        self.clear()

    def clear(self) -> None:
        self._show([])

    def show(self, run: Run, cautions: bool = True) -> None:
        failed = list(run.failures.values())
        lines = [marked(f"Failed: {why}", "error") for why in failed[:_MOST_NAMED]]
        if more := len(failed) - len(lines):
            lines.append(marked(f"{more:,} more files failed; see run.failures", "error"))
        self._show(
            lines + [marked(text, "warning") for text in (run.cautions() if cautions else ())]
        )

    def _show(self, lines: list[str]) -> None:
        self.widget.value = "<br>".join(lines)
        show_only_if(self.widget, bool(lines))


class RunPanel:
    def __init__(
        self, notice: Notice, begin: Callable[[], Run], on_update: Callable[[Run], None]
    ) -> None:
        """`on_update` is called from a background thread while a run goes on, and at its end."""
        self._notice, self._begin, self._on_update = notice, begin, on_update
        self.run: Run | None = None
        self._watcher: threading.Thread | None = None
        self._run = styled(button("Run", self._start, button_style="primary"), "run", "grow")
        self._stop = styled(button("Stop", self.stop, disabled=True), "stop", "grow")
        self._bar = styled(ipywidgets.FloatProgress(max=1), "progress", width=120)
        self._readout = styled(ipywidgets.HTML(), "line", "readout", "grow")
        self.buttons = styled(row(self._run, self._stop), "buttons")
        self._troubles = Troubles()
        lines = [row(self._bar, self._readout), self._troubles.widget]
        self.status = styled(ipywidgets.VBox(lines), "status")
        self.view = BokehView(rate_figure())

    @property
    def busy(self) -> bool:
        return self.run is not None and not self.run.wait(0)

    def ready(self, text: str) -> None:
        """Say what Run would do."""
        if not self.busy:
            self._bar.value, self._readout.value = 0, marked(text, "quiet")
            self.view.show(rate_frame([]))
            self._troubles.clear()

    def stop(self) -> None:
        if self.run:
            self.run.stop()

    def wait(self) -> None:
        if self._watcher:
            self._watcher.join()

    def _start(self) -> None:
        if self.busy:
            return
        self.wait()
        with self._notice.attempt():
            self.run = self._begin()
            self._run.disabled, self._stop.disabled, self._bar.bar_style = True, False, ""
            self._watcher = threading.Thread(
                target=self._watch, args=(self.run,), name="nabviz-watch"
            )
            self._watcher.start()

    def _watch(self, run: Run) -> None:
        history: list[tuple[float, float]] = []
        try:
            ended = False
            while not ended:
                ended = run.wait(_SECONDS_BETWEEN_UPDATES)
                now = run.progress
                if now.done and not (ended and history):
                    history.append((now.seconds, now.waveforms_per_second))
                is_all = (now.done, now.files_done) == (now.total, now.files_total)
                state = (
                    "" if not ended else "Failed" if run.error else "Done" if is_all else "Stopped"
                )
                self._bar.value = now.done / now.total if now.total else 1
                self._readout.value = _readout(now, state, len(run.failures))
                self._troubles.show(run, cautions=False)
                self.view.show(rate_frame(history[:: -(len(history) // _MOST_POINTS + 1)][::-1]))
                self._on_update(run)
            is_well = state == "Done" and not run.failures
            self._bar.bar_style = "danger" if run.error else "success" if is_well else "warning"
            if run.error:
                self._notice.fail(run.error)
            elif cautions := run.cautions():
                self._notice.say(". ".join(cautions))
        except Exception as error:
            run.stop()
            self._notice.fail(error)
        finally:
            self._run.disabled, self._stop.disabled = False, True


def _readout(now: Progress, state: str, failed: int) -> str:
    rate, count = now.waveforms_per_second, f"{now.done:,} of {now.total:,}"
    where = f"{len(now.devices)} devices" if len(now.devices) > 1 else now.device
    if state:
        when = f"{count} in {now.seconds:.3g} s"
    elif rate:
        when = f"{count}, {now.seconds_left:,.0f} s left"
    elif now.done:
        when = count
    else:
        return marked(f"Starting on {now.device} …", "quiet")
    lines = [f"<b>{state or 'Running'}</b> {marked(f'{when} on {where}')}"]
    if now.files_total:
        lines.append(marked(_files(now, failed)))
    if rate or not now.files_reused:
        speed = f"{now.bytes_per_second / 1e6:,.0f} MB/s · {rate / NAB_RATE:,.2f} × Nab's 150 kHz"
        lines.append(f"<b>{rate:,.0f} waveforms/s</b> {marked('· ' + speed)}")
    else:
        lines.append(marked("Results that are up to date are not made again", "quiet"))
    if rate and len(now.devices) > 1:
        each = [f"{name}: {own:,.0f}/s" for name, own in now.devices.items()]
        more = [f"{len(each) - _MOST_DEVICES} more"] * (len(each) > _MOST_DEVICES)
        lines.append(marked(" · ".join(each[:_MOST_DEVICES] + more), "quiet"))
    return "<br>".join(lines)


def _files(now: Progress, failed: int) -> str:
    kinds = {"reused": now.files_reused, "failed": failed}
    some = "".join(f", {count:,} {kind}" for kind, count in kinds.items() if count)
    return f"{now.files_done:,} of {now.files_total:,} files{some}"
