"""Run and Stop, and the live readout of a run."""

import threading
from collections.abc import Callable

import ipywidgets

from nabviz.pipeline import Progress, Run
from nabviz.plots.rate import NAB_RATE, rate_figure, rate_frame
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import Notice, button, marked, row, styled

#: The kernel has no brake on what it pushes to the browser, so this is it.
_SECONDS_BETWEEN_UPDATES = 0.1
_MOST_POINTS = 600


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
        self.status = styled(row(self._bar, self._readout), "status")
        self.view = BokehView(rate_figure())

    @property
    def busy(self) -> bool:
        return self.run is not None and not self.run.wait(0)

    def ready(self, text: str) -> None:
        """Say what Run would do."""
        if not self.busy:
            self._bar.value, self._readout.value = 0, marked(text, "quiet")
            self.view.show(rate_frame([]))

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
                state = "" if not ended else "Done" if now.done == now.total else "Stopped"
                self._bar.value = now.done / now.total if now.total else 1
                self._readout.value = _readout(now, "Failed" if ended and run.error else state)
                self.view.show(rate_frame(history[:: -(len(history) // _MOST_POINTS + 1)][::-1]))
                self._on_update(run)
            self._bar.bar_style = (
                "danger" if run.error else "success" if state == "Done" else "warning"
            )
            if run.error:
                self._notice.fail(run.error)
            elif cautions := run.cautions():
                self._notice.say(". ".join(cautions))
        except Exception as error:
            run.stop()
            self._notice.fail(error)
        finally:
            self._run.disabled, self._stop.disabled = False, True


def _readout(now: Progress, state: str) -> str:
    rate = now.waveforms_per_second
    if state:
        when = f"{now.done:,} of {now.total:,} in {now.seconds:.3g} s"
    elif rate:
        when = f"{now.done:,} of {now.total:,}, {now.seconds_left:,.0f} s left"
    else:
        return marked(f"Starting on {now.device} …", "quiet")
    speed = f"{now.bytes_per_second / 1e6:,.0f} MB/s · {rate / NAB_RATE:,.2f} × Nab's 150 kHz"
    return (
        f"<b>{state or 'Running'}</b> {marked(f'{when} on {now.device}')}<br>"
        f"<b>{rate:,.0f} waveforms/s</b> {marked('· ' + speed)}"
    )
