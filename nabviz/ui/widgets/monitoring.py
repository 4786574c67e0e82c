"""The monitor: a run that follows a folder, and whether it keeps up."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import ipywidgets
import xarray as xr

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.analysis.inputs import check_calibration
from nabviz.analysis.live import Flow, Moment
from nabviz.runs import Progress, Run, start
from nabviz.saving import PathLike
from nabviz.settings import Settings
from nabviz.ui.plots import rate as plots
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.cells import Panel, widgets_of_this_cell
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import line, marked, row, styled
from nabviz.ui.widgets.recent_panel import RecentPanel
from nabviz.ui.widgets.runner import Runner
from nabviz.wording import counted

_SECONDS_BETWEEN_UPDATES = 0.3
#: After this long with nothing new, the readout says so.
_QUIET_SECONDS = 10
_HEIGHT = 190


class Monitor(Panel):
    """See `nabviz.monitor`."""

    def __init__(self, begin: Callable[[], Run], calibration: Calibration | None) -> None:
        self._begin, self._flow = begin, Flow()
        self._notice = Notice()
        self._runner = Runner(
            self._notice, "Start", self._follow, self._show, _SECONDS_BETWEEN_UPDATES
        )
        self._recent = RecentPanel(_HEIGHT, calibration)
        self._rates = BokehView(plots.flow_figure(_HEIGHT))
        self._lag = BokehView(plots.lag_figure(_HEIGHT))
        self._readout = line("readout", "grow")
        self._readout.value = "<b>Not started</b>"
        self._rates_legend = line("key", "flow")
        self._lag_legend = line("key", "lag")
        charts = row(
            styled(self._recent.spectrum, "grow", "double"),
            styled(ipywidgets.VBox([self._rates_legend, self._rates]), "grow"),
            styled(ipywidgets.VBox([self._lag_legend, self._lag]), "grow"),
        )
        top = row(*(styled(each, width=70) for each in self._runner.buttons), self._readout)
        lines = [self._notice.widget, self._runner.problems]
        super().__init__([top, *lines, styled(charts, "charts"), self._recent.rates])
        self._runner.start()

    @property
    def run(self) -> Run | None:
        """The latest run, or None if the first was refused."""
        return self._runner.run

    def stop(self) -> None:
        """End the run, which first writes what it has finished."""
        self._runner.stop()

    def wait(self) -> None:
        """Until the run has ended, and that is shown."""
        self._runner.wait()

    def _end(self) -> None:
        self.stop()
        self.wait()

    def __repr__(self) -> str:
        return f"<Monitor: {self.run.describe() if self.run else 'not started'}>"

    def _follow(self) -> Run:
        run, self._flow = self._begin(), Flow()
        self._notice.set_default(run.describe())
        return run

    def _show(self, run: Run, ended: bool) -> None:
        now, flow = run.progress, self._flow
        try:
            self._show_flow(flow.add(now), ended)
            if ended or flow.quiet_seconds < _QUIET_SECONDS:
                recent = run.recent()
                self._recent.show(recent, ended)
                simulated = " (simulated)" if recent.attrs.get("simulated") else ""
                self._notice.set_default(_title(run, ended) + simulated)
        finally:
            has_failed = self._runner.has_failed
            state = "Failed" if has_failed else "Stopped" if ended else _state(now, flow)
            self._readout.value = f"<b>{state}</b> {marked(_totals(now))}"

    def _show_flow(self, now: Moment, ended: bool) -> None:
        """Once the run has ended, nobody watches the folder, so no present value is known."""
        arriving, filtered = ("", "") if ended else (_hertz(now.arriving), _hertz(now.filtered))
        lag = "until the stop" if ended else f"{now.lag:,.1f} s · backlog {now.backlog:,}"
        keys = (
            _legend_entry(plots.ARRIVING, "In", arriving),
            _legend_entry(plots.FILTERED, "Filtered", filtered),
        )
        self._rates_legend.value = "".join(keys)
        self._lag_legend.value = _legend_entry(plots.LAG, "Lag", lag)
        self._rates.show(plots.flow_frame(self._flow.moments))
        self._lag.show(plots.lag_frame(self._flow.moments))


def _title(run: Run, ended: bool) -> str:
    title = run.describe()
    return title.replace("Following", "No longer following", 1) if ended else title


def _state(now: Progress, flow: Flow) -> str:
    if not now.done:
        return "Starting" if now.files_total else "Waiting for the first file"
    if flow.quiet_seconds > _QUIET_SECONDS:
        return f"Nothing new for {flow.quiet_seconds:,.0f} s"
    return "Live"


def _totals(now: Progress) -> str:
    files = counted(now.files_total, "file")
    reused = f" ({now.files_reused:,} reused)" if now.files_reused else ""
    return f"· {now.done:,} waveforms of {files}{reused} on {now.device}"


def _hertz(rate: float) -> str:
    return f"{rate / 1e3:,.1f} kHz" if rate >= 1000 else f"{rate:.0f} Hz"


def _legend_entry(colour: str, name: str, value: str) -> str:
    return f'<span style="border-color: {colour}"><b>{name}</b> {value}</span> '


def monitor(
    folder: PathLike,
    settings: Settings | None = None,
    output: PathLike | None = None,
    *,
    calibration: Calibration | None = None,
    **options: Any,
) -> Monitor:
    """The widget that follows a folder while a DAQ fills it.

    It shows the latest waveforms' spectrum and pixel rates, and whether filtering keeps up.

    settings: fields left unset are measured from the first records to arrive.
    output: a folder that gets a result for each file. Without one, nothing is kept.
    calibration: puts the spectrum in keV.
    options: those of `start`, such as `device`, `overwrite`, `until_quiet` and `table`.

    `monitor.run` is the `Run`. Closing the monitor stops it, and so does running its cell again.
    """
    check_calibration(calibration, xr.Dataset({"channel": 0}))
    begin = partial(start, folder, settings, output=output, follow=True, **options)
    signature(start).bind(*begin.args, **begin.keywords)  # A mistyped option is a TypeError here.
    made = widgets_of_this_cell()
    made.append(widget := Monitor(begin, calibration))
    return widget
