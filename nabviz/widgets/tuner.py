"""The tuner: which waveforms and settings are current, and the panels that show them."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ipywidgets
import xarray as xr
from IPython.core.getipython import get_ipython

from nabviz.errors import InputError, SettingsError
from nabviz.formats import Source, Waveforms
from nabviz.gpu import choose_device
from nabviz.pipeline import Run, start
from nabviz.pipeline.job import plan_for
from nabviz.pipeline.results import rows_of
from nabviz.settings import MEASURED, Settings, for_channel, load_kernel, with_own
from nabviz.simulation import sample
from nabviz.widgets.board import Board
from nabviz.widgets.controls import Controls
from nabviz.widgets.feed import Feed
from nabviz.widgets.keeping import Keeping
from nabviz.widgets.parts import Notice, button, close_all, marked, row, show_only_if, styled
from nabviz.widgets.picker import Picker
from nabviz.widgets.run_panel import RunPanel
from nabviz.widgets.tabs import Tabs
from nabviz.widgets.tabs.base import Actions
from nabviz.widgets.trace_panel import TracePanel

if TYPE_CHECKING:
    from nabviz.analysis import Calibration


class Tuner(ipywidgets.VBox):  # type: ignore[misc]
    """See `nabviz.tune`."""

    def __init__(self, waves: Source, settings: Settings | None, device: str) -> None:
        self._closed = True
        choose_device(device)
        self._device, self._settings = device, settings
        self._waves: Waveforms | None = None
        #: Settings given from Python that no file has taken yet, and those that the user has tuned,
        #: by record length and sample period.
        self._waiting = settings
        self._tuned: dict[tuple[int, float | None], Settings] = {}
        #: The chosen channel's waveforms, and all those of the latest run.
        self._chosen: Waveforms | None = None
        self._run_waves: Waveforms | None = None
        #: Tabs change the settings from their own threads.
        self._changing = threading.RLock()
        self._notice = notice = Notice()
        self._picker = Picker(notice, self._open)
        self._cautions = styled(ipywidgets.HTML(), "line", "cautions")
        show_only_if(self._cautions, False)
        self._controls = Controls(self._change)
        self._traces = TracePanel(notice, self._choose_channel)
        self._feed = Feed(notice, self._show_result)
        self._board = Board(lambda *a, **k: self._tabs.show(*a, **k), self._show_traces)
        self._runner = RunPanel(notice, self._begin, self._follow)
        self._keeping = Keeping(notice, lambda: self.settings, self._adopt)
        self._keeping.on_output(self._show_code)
        super().__init__(self._arrange())
        self.add_class("nabviz")
        self._closed = False
        self._picker.open(waves)

    def _arrange(self) -> list[Any]:
        suggest = button("Suggest from the data", self._suggest)
        self._forget = styled(button("", self._forget_channels), "forget")
        show_only_if(self._forget, False)
        more = ipywidgets.VBox([*self._controls.folded, row(styled(suggest, "grow"))])
        folded = ipywidgets.Accordion(
            [more, self._keeping.files, self._keeping.code],
            titles=("More settings", "Save and load", "Python for this run"),
        )
        runner, board, traces = self._runner, self._board, self._traces
        side = [*traces.controls, *self._controls.main, self._forget, board.unit_switch]
        side += [runner.buttons, folded]
        lower = row(styled(board.spectrum.widget, "grow"), styled(runner.view, width=220))
        actions = Actions(
            self._revise, traces.choose, board.calibrate, board.select_line, board.pick
        )
        self._tabs = Tabs(
            ipywidgets.VBox([traces.widget, board.caption, lower]), actions, self._notice
        )
        plots = ipywidgets.VBox([self._tabs.widget, runner.status])
        middle = row(styled(ipywidgets.VBox(side), "side"), styled(plots, "grow"))
        middle.layout.align_items = "flex-start"
        return [self._picker.widget, self._notice.widget, self._cautions, middle]

    @property
    def waves(self) -> Waveforms | None:
        """The waveforms that are open."""
        return self._waves

    @property
    def settings(self) -> Settings | None:
        """What the controls show, in samples. Assigning to it moves them."""
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._adopt(settings)

    @property
    def calibration(self) -> "Calibration | None":
        """What the Calibrate tab made or loaded. Assigning to it turns keV on."""
        return self._board.calibration

    @calibration.setter
    def calibration(self, calibration: "Calibration | None") -> None:
        self._board.calibrate(calibration)

    @property
    def run(self) -> Run | None:
        """The latest run, which a cell can await."""
        return self._runner.run

    @property
    def result(self) -> xr.Dataset | None:
        """What the latest run has finished, or None before the first."""
        return self.run.partial() if self.run else None

    def close(self) -> None:
        """Stop any run, and give back the memory that the preview holds."""
        if not self._closed:
            self._closed = True
            self._runner.stop()
            self._runner.wait()
            self._feed.close()
            self._tabs.close()
            close_all(self)

    def __del__(self) -> None:
        """ipywidgets would close it here, which at exit may wait for threads that no longer run."""

    def __repr__(self) -> str:
        return f"<Tuner on {self._waves.describe() if self._waves is not None else 'nothing'}>"

    def _open(self, waves: Waveforms) -> None:
        # Settings in samples stay right when the user supplies the period that was missing.
        keys = (waves.length, waves.sample_period), (waves.length, None)
        given = self._waiting or waves.settings
        given = given or self._tuned.get(keys[0]) or self._tuned.get(keys[1])
        try:
            settings = self._fitted(waves, given)
        except SettingsError as error:
            settings = self._fitted(waves, None)
            self._notice.say(f"{error}. Using suggested settings for now", "error")
        else:
            self._waiting = None
            if given:
                self._tuned[keys[0]] = settings
        with self._changing:
            self._waves, self._settings = waves, settings
        self._notice.rest_on(waves.describe())
        self._cautions.value = "<br>".join(marked(text, "warning") for text in waves.cautions)
        show_only_if(self._cautions, bool(waves.cautions))
        self._runner.ready(f"Run filters all {len(waves):,} on {choose_device(self._device)}")
        self._board.open(waves)
        self._traces.open(waves, settings, self._board.scale)
        self._choose_channel()
        self._show_code()

    @staticmethod
    def _fitted(waves: Waveforms, settings: Settings | None) -> Settings:
        if not len(waves):
            raise InputError(f"There are no waveforms in this table: {waves.describe()}")
        return plan_for(waves, settings, "auto").settings

    def _choose_channel(self) -> None:
        assert self._waves is not None
        mask = self._traces.mask
        self._chosen = self._waves if mask is None else self._waves[mask]
        self._feed.open(self._chosen, self._device)
        self._board.expect()
        self._show_controls(anew=True)
        self._preview()

    def _change(self, name: str, value: Any) -> None:
        if self._waves is None or self._settings is None:
            return
        if (name, value) == ("filter", "fir") and self._settings.kernel is None:
            self._controls.ask_for_kernel()
            self._notice.say("Type the name of the file that holds the FIR kernel")
            return
        with self._notice.attempt():
            try:
                changes = {name: value}
                if name == "kernel":
                    changes = {"filter": "fir" if value else "trapezoid"}
                if name in ("filter", "kernel"):
                    changes["kernel"] = load_kernel(value) if name == "kernel" and value else None
                channel = self._traces.channel
                if channel is not None and name in self._settings.channels.get(channel, ()):
                    self._adopt(with_own(self._settings, changes, channel), anew=False)
                else:
                    self._adopt(self._settings.replace(**changes), anew=False)
                    deaf = sum(name in own for own in self._settings.channels.values())
                    if deaf and channel is None:
                        self._notice.say(
                            f"Channels with their own value do not follow this: {deaf}"
                        )
            except SettingsError:
                if name != "kernel":
                    self._show_controls(anew=False)  # Back to what is still in force.
                raise

    def _suggest(self) -> None:
        with self._notice.attempt():
            unset = dict.fromkeys((*MEASURED, "baseline_length"))
            self._adopt((self._settings or Settings()).replace(**unset))

    def _forget_channels(self) -> None:
        with self._notice.attempt():
            self._adopt((self._settings or Settings()).replace(channels={}))

    def _adopt(self, settings: Settings, anew: bool = True) -> None:
        with self._changing:
            if self._waves is None or self._closed:
                self._settings = self._waiting = settings
                return
            self._settings, self._waiting = self._fitted(self._waves, settings), None
            self._tuned[self._waves.length, self._waves.sample_period] = self._settings
            self._show_traces()
            self._show_controls(anew)
            self._show_code()
            self._preview()

    def _revise(self, waves: Waveforms, change: Callable[[Settings], Settings]) -> None:
        with self._changing:
            if waves is self._waves and self._settings:
                self._adopt(change(self._settings))

    def _show_traces(self) -> None:
        if self._settings:
            self._traces.show(self._settings, self._board.scale)

    def _show_controls(self, anew: bool) -> None:
        if self._waves is not None and self._settings:
            length, period = self._waves.length, self._waves.sample_period
            shown = for_channel(self._settings, self._traces.channel)
            self._controls.show(shown, length, period, anew=anew)
            count = len(self._settings.channels)
            whose = "1 channel's" if count == 1 else f"{count} channels'"
            self._forget.description = f"Forget {whose} own settings"
            show_only_if(self._forget, bool(count))

    def _show_code(self) -> None:
        if self._waves is not None and self._settings:
            self._keeping.show_code(self._waves, self._settings)

    def _preview(self) -> None:
        """A run of these waveforms is shown in place of a preview, until its settings are left."""
        run = self.run if self._run_waves is self._waves else None
        if run and run.wait(0) and run.settings == self._settings and run.partial().complete:
            self._follow(run)
        elif self._settings:
            self._feed.preview(self._settings)

    def _show_result(
        self, chosen: Waveforms, result: xr.Dataset, title: str, run: xr.Dataset | None = None
    ) -> None:
        if chosen is self._chosen:
            where = {"waves": self._waves, "channel": self._traces.channel, "device": self._device}
            self._board.show(title, run, chosen=chosen, result=result, **where)

    def _begin(self) -> Run:
        if self._waves is None:
            raise InputError("Open a file first")
        self._run_waves, files = self._waves, self._keeping
        return start(
            self._waves, self._settings,
            device=self._device, output=files.output, overwrite=files.overwrite,
        )  # fmt: skip

    def _follow(self, run: Run) -> None:
        """Show the run's spectrum for as long as it is of what the tuner shows."""
        waves, chosen, mask, ended = self._waves, self._chosen, self._traces.mask, run.wait(0)
        if waves is None or chosen is None or self._run_waves is not waves:
            return
        self._board.is_following = not ended
        if ended and (run.settings != self._settings or run.error or not run.progress.done):
            self._feed.preview(self._settings or run.settings)
            return
        whole = run.partial() if ended else _growing(run, waves)
        result = whole if mask is None else rows_of(whole, mask[: whole.sizes["waveform"]])
        part = "" if mask is None else f" in channel {self._traces.channel}"
        title = f"of the run, {result.sizes['waveform']:,} waveforms{part}"
        if ended:
            self._feed.overtake()
            self._show_result(chosen, result, title, whole)
        else:
            self._board.show_growing(result, title)


def _growing(run: Run, waves: Waveforms) -> xr.Dataset:
    """Enough of a result for a spectrum, with nothing copied or read."""
    energy, flags = run.energies()
    columns: dict[str, Any] = {"energy": energy, "flags": flags}
    if "channel" in waves.headers:
        columns["channel"] = waves.headers["channel"].to_numpy()[: len(flags)]
    return xr.Dataset({name: ("waveform", values) for name, values in columns.items()})


#: By notebook cell: the execution that made its tuners, and those tuners.
_BY_CELL: dict[str, tuple[str, list[Tuner]]] = {}


def tune(waves: Source = None, settings: Settings | None = None, *, device: str = "auto") -> Tuner:
    """The widget in which to tune settings on some waveforms, then run them all.

    waves: whatever `open` takes; a simulated source if None. Another file can be picked in it.
    settings: where to start. Fields left unset are measured, as by `suggest`.

    Afterwards `tuner.settings` and `tuner.result` hold the outcome. Running the cell again closes
    the tuner that it made before, which stops that one's run and frees its memory.
    """
    made = _tuners_of_this_cell()
    made.append(Tuner(sample("source") if waves is None else waves, settings, device))
    return made[-1]


def _tuners_of_this_cell() -> list[Tuner]:
    kernel = getattr(get_ipython(), "kernel", None)
    request = kernel.get_parent() if kernel else {}
    if not (cell := request.get("metadata", {}).get("cellId")):
        return []
    execution, tuners = _BY_CELL.get(cell, ("", []))
    if execution != request["header"]["msg_id"]:
        while tuners:
            tuners.pop().close()
        _BY_CELL[cell] = request["header"]["msg_id"], tuners
    return tuners
