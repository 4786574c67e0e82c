"""The monitor: a run that follows a folder, and whether it keeps up."""

import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import ipywidgets
import xarray as xr

from nabviz.analysis.inputs import check_calibration
from nabviz.analysis.live import Flow, Moment
from nabviz.errors import NabvizError
from nabviz.pipeline import Progress, Run, start
from nabviz.plots import flow as plots
from nabviz.saving import PathLike
from nabviz.settings import Settings
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.cells import widgets_of_this_cell
from nabviz.widgets.parts import Notice, button, close_all, marked, row, styled
from nabviz.widgets.recent_panel import RecentPanel
from nabviz.widgets.run_panel import Troubles

if TYPE_CHECKING:
    from nabviz.analysis import Calibration

_SECONDS_BETWEEN_UPDATES = 0.3
#: Drawing takes at most about this share of a core from the run.
_MOST_SHARE = 0.2
#: After this long with nothing new, the readout says so.
_QUIET_SECONDS = 10
_HEIGHT = 190


class Monitor(ipywidgets.VBox):  # type: ignore[misc]
    """See `nabviz.monitor`."""

    def __init__(self, begin: Callable[[], Run], calibration: "Calibration | None") -> None:
        self._closed, self._begin = True, begin
        #: The latest run, or None if it was refused.
        self.run: Run | None = None
        self._watcher: threading.Thread | None = None
        self._notice, self._troubles = Notice(), Troubles()
        self._recent = RecentPanel(_HEIGHT, calibration)
        self._rates = BokehView(plots.rates_figure(_HEIGHT))
        self._lag = BokehView(plots.lag_figure(_HEIGHT))
        self._start = styled(button("Start", self._follow), "start", width=70)
        self._stop = styled(button("Stop", self.stop, disabled=True), "stop", width=70)
        self._readout = styled(ipywidgets.HTML(), "line", "readout", "grow")
        self._of_rates = styled(ipywidgets.HTML(), "line", "key", "flow")
        self._of_lag = styled(ipywidgets.HTML(), "line", "key", "lag")
        charts = row(
            styled(self._recent.spectrum, "grow", "double"),
            styled(ipywidgets.VBox([self._of_rates, self._rates]), "grow"),
            styled(ipywidgets.VBox([self._of_lag, self._lag]), "grow"),
        )
        top = row(self._start, self._stop, self._readout)
        lines = [self._notice.widget, self._troubles.widget]
        super().__init__([top, *lines, styled(charts, "charts"), self._recent.rates])
        self.add_class("nabviz")
        self._closed = False
        self._follow()

    def stop(self) -> None:
        """End the run, which first writes what it has finished."""
        if self.run:
            self.run.stop()

    def wait(self) -> None:
        """Until the run has ended, and that is shown."""
        if self._watcher:
            self._watcher.join()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.stop()
            self.wait()
            self._recent.forget()
            close_all(self)

    def __del__(self) -> None:
        """ipywidgets would close it here, which at exit may wait for threads that no longer run."""

    def __repr__(self) -> str:
        return f"<Monitor: {self.run.describe() if self.run else 'not started'}>"

    def _follow(self) -> None:
        if self._closed or (self.run and not self.run.wait(0)):
            return
        self.wait()
        self._notice.say("")
        try:
            self.run = run = self._begin()
        except NabvizError as error:
            self._readout.value = "<b>Not started</b>"
            self._notice.fail(error)
            return
        self._notice.rest_on(run.describe())
        self._start.disabled, self._stop.disabled = True, False
        self._watcher = threading.Thread(target=self._watch, args=(run,), name="nabviz-watch")
        self._watcher.start()

    def _watch(self, run: Run) -> None:
        flow, pause, ended = Flow(), 0.0, False
        try:
            while not ended:
                if not threading.main_thread().is_alive():  # Or Python would never exit.
                    run.stop()
                ended = run.wait(pause)
                began, now = perf_counter(), run.progress
                self._show_flow(flow, flow.add(now), ended)
                if ended or flow.quiet_seconds < _QUIET_SECONDS:
                    self._recent.show(run.recent())
                state = "Failed" if run.error else "Stopped" if ended else _state(now, flow)
                self._readout.value = f"<b>{state}</b> {marked(_tally(now))}"
                self._troubles.show(run)
                pause = max(_SECONDS_BETWEEN_UPDATES, (perf_counter() - began) / _MOST_SHARE)
            if run.error:
                self._notice.fail(run.error)
        except Exception as error:
            run.stop()
            run.wait()
            self._readout.value = f"<b>Failed</b> {marked(_tally(run.progress))}"
            self._notice.fail(error)
        finally:
            self._start.disabled, self._stop.disabled = False, True

    def _show_flow(self, flow: Flow, now: Moment, ended: bool) -> None:
        self._rates.show(plots.rates_frame(flow.moments))
        self._lag.show(plots.lag_frame(flow.moments))
        arriving, filtered = ("", "") if ended else (_hertz(now.arriving), _hertz(now.filtered))
        keys = _key(plots.ARRIVING, "In", arriving), _key(plots.FILTERED, "Filtered", filtered)
        self._of_rates.value = "".join(keys)
        self._of_lag.value = _key(plots.LAG, "Lag", f"{now.lag:,.1f} s · backlog {now.backlog:,}")


def _state(now: Progress, flow: Flow) -> str:
    if not now.done:
        return "Starting" if now.files_total else "Waiting for the first file"
    if flow.quiet_seconds > _QUIET_SECONDS:
        return f"Nothing new for {flow.quiet_seconds:,.0f} s"
    return "Live"


def _tally(now: Progress) -> str:
    files = f"{now.files_total:,} file{'s' * (now.files_total != 1)}"
    reused = f" ({now.files_reused:,} reused)" * bool(now.files_reused)
    return f"· {now.done:,} waveforms of {files}{reused} on {now.device}"


def _hertz(rate: float) -> str:
    return f"{rate / 1e3:,.1f} kHz" if rate >= 1000 else f"{rate:.0f} Hz"


def _key(colour: str, name: str, value: str) -> str:
    return f'<span style="border-color: {colour}"><b>{name}</b> {value}</span> '


def monitor(
    folder: PathLike,
    settings: Settings | None = None,
    output: PathLike | None = None,
    *,
    calibration: "Calibration | None" = None,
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
    made = widgets_of_this_cell()
    begin = partial(start, folder, settings, output=output, follow=True, **options)
    made.append(widget := Monitor(begin, calibration))
    return widget
