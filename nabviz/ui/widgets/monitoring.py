"""The monitor: a widget that follows a folder, and shows whether filtering keeps up with it."""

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
#: After this time with no new waveforms, the readout says that nothing is arriving.
_QUIET_SECONDS = 10
_HEIGHT = 190


class Monitor(Panel):
    """The widget that `nabviz.monitor` returns. See that function for the parameters.

    Examples
    --------
    >>> import os
    >>> import nabviz
    >>> os.makedirs("daq", exist_ok=True)
    >>> monitor = nabviz.monitor("daq", device="cpu")
    >>> monitor.close()
    """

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
        """The run that follows the folder.

        Returns
        -------
        Run or None
            The latest run, or None if no run could be started.

        Examples
        --------
        >>> import os
        >>> import nabviz
        >>> os.makedirs("daq", exist_ok=True)
        >>> monitor = nabviz.monitor("daq", device="cpu")
        >>> monitor.run.progress.done
        0
        >>> monitor.close()
        """
        return self._runner.run

    def stop(self) -> None:
        """Stop the run. The run first writes the results that it has finished.

        Examples
        --------
        >>> import os
        >>> import nabviz
        >>> os.makedirs("daq", exist_ok=True)
        >>> monitor = nabviz.monitor("daq", device="cpu")
        >>> monitor.stop()
        >>> monitor.close()
        """
        self._runner.stop()

    def wait(self) -> None:
        """Wait until the run has ended and its final state is shown.

        Examples
        --------
        >>> import os
        >>> import nabviz
        >>> os.makedirs("daq", exist_ok=True)
        >>> monitor = nabviz.monitor("daq", device="cpu")
        >>> monitor.stop()
        >>> monitor.wait()
        >>> monitor.close()
        """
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
        """Draw the rates and the lag. After the run has ended, their present values are unknown."""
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
    """Make the monitor: a widget that filters the files of a folder while a DAQ writes them.

    The monitor shows the spectrum and the pixel rates of the latest waveforms, and whether
    filtering keeps up with the DAQ. If the settings have measurements, a menu puts any of their
    columns in the spectrum's place. Closing the monitor stops its run, and so does running its
    notebook cell again.

    Parameters
    ----------
    folder : path
        The folder that the DAQ writes to.
    settings : Settings, optional
        Fields that are not set are measured from the first records that arrive.
    output : path, optional
        A folder that gets one result for each file. Without it, no results are kept.
    calibration : Calibration, optional
        If given, the spectrum is in keV.
    **options
        Other arguments of `nabviz.start`, such as `device`, `overwrite`, `until_quiet` and `table`.

    Returns
    -------
    Monitor
        The widget, which has already started. `monitor.run` is its `Run`.

    Examples
    --------
    >>> import os
    >>> import nabviz
    >>> os.makedirs("daq", exist_ok=True)
    >>> monitor = nabviz.monitor("daq", device="cpu")
    >>> monitor.run.progress.done  # No file has arrived yet.
    0
    >>> monitor.close()
    """
    check_calibration(calibration, xr.Dataset({"channel": 0}))
    begin = partial(start, folder, settings, output=output, follow=True, **options)
    # Raise a TypeError now if an option is mistyped.
    signature(start).bind(*begin.args, **begin.keywords)
    made = widgets_of_this_cell()
    made.append(widget := Monitor(begin, calibration))
    return widget
