"""The tuner's Run and Stop buttons, with the progress and the rate of the run below them."""

import threading
from collections.abc import Callable

import ipywidgets

from nabviz.formats import Waveforms
from nabviz.runs import Progress, Run
from nabviz.ui.plots.rate import NAB_RATE, rate_figure, rate_frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import line, marked, row, show_only_if, styled
from nabviz.ui.widgets.runner import Runner
from nabviz.ui.widgets.state import TunerState
from nabviz.ui.widgets.tuner_run import TunerRun
from nabviz.wording import rounded

_SECONDS_BETWEEN_UPDATES = 0.1
_MOST_POINTS, _MOST_DEVICES = 600, 8


class RunPanel(Runner):
    def __init__(
        self,
        notice: Notice,
        begin: Callable[[], Run],
        on_update: Callable[[bool], None],
        device: str,
    ) -> None:
        """During a run, `on_update` is called in the background, with True once it has ended."""
        super().__init__(notice, "Run", begin, self._update, _SECONDS_BETWEEN_UPDATES)
        self._on_update, self._device = on_update, device
        self._waves: Waveforms | None = None
        #: The two parts of the readout: the run's progress, and a warning if the run has another
        #: file or other settings than the tuner has now.
        self._report = self._mismatch = ""
        self._writing = threading.Lock()
        #: Pairs of the time since the start (s) and the rate (waveforms/s).
        self._history: list[tuple[float, float]] = []
        self._bar = styled(ipywidgets.FloatProgress(max=1), "progress")
        self._readout = line("readout")
        self._rates = BokehView(rate_figure())
        buttons = row(*(styled(each, "grow") for each in self.buttons))
        self.widget = ipywidgets.VBox([buttons, self._bar, self._readout, self._rates])
        for part in self._bar, self._rates:
            show_only_if(part, False)

    def show(self, state: TunerState, tuner_run: TunerRun | None) -> None:
        """Say what Run would do, and warn if the latest run does not match `state`."""
        if state.file is None:
            return
        if state.file.waves is not self._waves and not self.busy:
            text = f"Run filters all {len(state.file.waves):,} on {self._device}"
            self._write(report=marked(text, "quiet"))
            self.list_problems(None)
            for part in self._bar, self._rates:
                show_only_if(part, False)
        self._waves, mismatch = state.file.waves, ""
        if tuner_run and tuner_run.identity != state.file.identity:
            mismatch = f"The latest run is of {tuner_run.identity.name}, not of what is open now"
        elif tuner_run and not tuner_run.is_of(state):
            mismatch = "The latest run has other settings than these"
        self._write(mismatch=marked(mismatch, "warning") if mismatch else "")

    def _write(self, report: str | None = None, mismatch: str | None = None) -> None:
        with self._writing:
            self._report = self._report if report is None else report
            self._mismatch = self._mismatch if mismatch is None else mismatch
            self._readout.value = " <br>".join(filter(None, [self._report, self._mismatch]))

    def _update(self, run: Run, ended: bool) -> None:
        now, history = run.progress, self._history
        # The final rate is the mean of the whole run, so it is plotted only if it is alone.
        if now.waveforms_per_second and not (ended and history):
            history.append((now.seconds, now.waveforms_per_second))
        if ended:
            self._history = []
        is_all = (now.done, now.files_done) == (now.total, now.files_total)
        ending = "Failed" if self.has_failed else "Done" if is_all else "Stopped"
        state = ending if ended else ""
        colours = {"": "", "Failed": "danger", "Done": "warning" if run.failures else "success"}
        self._bar.bar_style = colours.get(state, "warning")
        self._bar.value = now.done / now.total if now.total else 1
        self._write(report=_readout(now, state, len(run.failures)))
        self._rates.show(rate_frame(history[:: -(len(history) // _MOST_POINTS + 1)][::-1]))
        show_only_if(self._bar, True)
        show_only_if(self._rates, bool(history) or not ended)
        self._on_update(ended)


def _readout(now: Progress, state: str, failed: int) -> str:
    rate, count = now.waveforms_per_second, f"{now.done:,} of {now.total:,}"
    if state:
        count += f" in {rounded(now.seconds)} s"
    elif rate:
        count += f", {now.seconds_left:,.0f} s left"
    elif not now.done:
        return marked(f"Starting on {now.device} …", "quiet")
    where = f"on {len(now.devices)} devices" if len(now.devices) > 1 else f"on {now.device}"
    lines = [f"<b>{state or 'Running'}</b> {count}"]
    if now.files_total:
        kinds = {"reused": now.files_reused, "failed": failed}
        some = "".join(f", {number:,} {kind}" for kind, number in kinds.items() if number)
        lines.append(f"{now.files_done:,} of {now.files_total:,} files{some}")
    if rate or not now.files_reused:
        lines.append(marked(f"{where} · {now.bytes_per_second / 1e6:,.0f}\N{NO-BREAK SPACE}MB/s"))
        lines.append(f"<b>{rate:,.0f} waveforms/s</b> · {rate / NAB_RATE:,.2f} × Nab's rate")
    else:
        lines.append(marked("Results that are up to date are not made again", "quiet"))
    if rate and len(now.devices) > 1:
        each = [f"{name}: {own:,.0f}/s" for name, own in now.devices.items()]
        more = [f"{len(each) - _MOST_DEVICES} more"] if len(each) > _MOST_DEVICES else []
        lines.append(marked(" · ".join(each[:_MOST_DEVICES] + more), "quiet"))
    return " <br>".join(lines)
