"""The tuner: which waveforms and settings are current, and the panels that show them."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets
import xarray as xr

from nabviz.analysis.calibration import Calibration
from nabviz.errors import InputError, SettingsError
from nabviz.formats import Source, Waveforms
from nabviz.gpu import choose_devices, labels_of
from nabviz.pipeline import Run, start
from nabviz.pipeline.job import plan_for
from nabviz.pipeline.storage import is_one_file
from nabviz.settings import MEASURED, Settings, for_channel, load_kernel, with_own
from nabviz.simulation import sample
from nabviz.widgets.board import Board
from nabviz.widgets.cells import Panel, widgets_of_this_cell
from nabviz.widgets.controls import Controls
from nabviz.widgets.feed import Feed
from nabviz.widgets.keeping import Keeping
from nabviz.widgets.notice import Notice
from nabviz.widgets.outcome import Outcome
from nabviz.widgets.parts import button, line, marked, row, show_only_if, styled
from nabviz.widgets.picker import Picker
from nabviz.widgets.run_panel import RunPanel
from nabviz.widgets.tabs import Tabs
from nabviz.widgets.tabs.base import Actions
from nabviz.widgets.trace_panel import TracePanel
from nabviz.wording import some_of

if TYPE_CHECKING:
    from distributed import Client


class Tuner(Panel):
    """See `nabviz.tune`."""

    def __init__(
        self,
        waves: Source,
        settings: Settings | None,
        device: str | Sequence[str],
        client: "Client | None" = None,
    ) -> None:
        devices = choose_devices(device)
        self._runs_on = "the cluster" if client else some_of(labels_of(devices), 4)
        self._where: dict[str, Any] = {"device": device, "client": client}
        # "auto" and "cuda" stay as they are, since they follow an array to its own card.
        previews_on = str(device) if device in ("auto", "cuda") else devices[0].name
        self._settings = settings
        self._waves: Waveforms | None = None
        #: Settings given from Python that no file has taken yet, and those that the user has tuned,
        #: by record length and sample period.
        self._waiting = settings
        self._tuned: dict[tuple[int, float | None], Settings] = {}
        #: Every file that was named, if some of them could not be opened.
        self._with_bad: list[Path] = []
        #: Tabs change the settings from their own threads.
        self._changing = threading.RLock()
        self._notice = notice = Notice()
        self._picker = Picker(notice, self._open)
        self._cautions = line("cautions")
        show_only_if(self._cautions, False)
        self._controls = Controls(self._change)
        self._traces = TracePanel(notice, self._choose_channel)
        self._board = Board(lambda *a, **k: self._tabs.show(*a, **k), self._rescale)
        self._feed = Feed(notice, self._board, previews_on)
        self._runner = RunPanel(notice, self._begin, self._feed.follow)
        self._keeping = Keeping(notice, lambda: self.settings, self._adopt, self._show_code)
        super().__init__(self._arrange())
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
        side += [runner.widget, folded]
        actions = Actions(
            self._revise, traces.choose, board.calibrate, board.select_line, board.pick
        )
        first = ipywidgets.VBox([traces.widget, board.caption, board.spectrum.widget])
        self._tabs = Tabs(first, actions, self._notice)
        middle = row(styled(ipywidgets.VBox(side), "side"), styled(self._tabs.widget, "grow"))
        middle.layout.align_items = "flex-start"
        return [self._picker.widget, self._notice.widget, self._cautions, runner.troubles, middle]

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
    def calibration(self) -> Calibration | None:
        """What the Calibrate tab made or loaded. Assigning to it turns keV on."""
        return self._board.calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        self._board.calibrate(calibration)

    @property
    def run(self) -> Run | None:
        """The latest run, which a cell can await."""
        return self._runner.run

    @property
    def result(self) -> xr.Dataset | None:
        """What the latest run has finished, or None before the first.

        A folder of results is refused if it holds more than ten million waveforms.
        """
        return self._feed.outcome.result if self._feed.outcome else None

    def _end(self) -> None:
        self._runner.stop()
        self._runner.wait()
        self._feed.close()
        self._tabs.close()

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
        bad = self._picker.left_out
        self._with_bad = self._picker.files if bad else []
        cautions = [*(f"Left out: {why}" for why in bad.values()), *waves.cautions]
        self._cautions.value = "<br>".join(marked(text, "warning") for text in cautions)
        show_only_if(self._cautions, bool(cautions))
        self._runner.ready(f"Run filters all {len(waves):,} on {self._runs_on}")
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
        self._feed.open(self._waves, self._traces.channel, self._traces.mask)
        self._show_controls(anew=True)
        self._show_spectrum()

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
            self._show_spectrum()

    def _revise(self, waves: Waveforms, change: Callable[[Settings], Settings]) -> None:
        with self._changing:
            if waves is self._waves and self._settings:
                self._adopt(change(self._settings))

    def _show_traces(self) -> None:
        if self._settings:
            self._traces.show(self._settings, self._board.scale)

    def _rescale(self) -> None:
        self._show_traces()
        if self._board.is_following and not self._runner.busy:
            self._show_spectrum()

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

    def _show_spectrum(self) -> None:
        if self._settings:
            self._feed.show(self._settings)

    def _begin(self) -> Run:
        if self._waves is None:
            raise InputError("Open a file first")
        waves, output, overwrite = self._waves, self._keeping.output, self._keeping.overwrite
        source: Source = waves
        options = self._where
        if self._with_bad and output and not is_one_file(output):  # The folder then misses them.
            source, options = self._with_bad, {**waves.tables[0].options, **options}
        run = start(source, self._settings, output=output, overwrite=overwrite, **options)
        self._feed.outcome = Outcome(run, waves, output)
        return run


def tune(
    waves: Source = None,
    settings: Settings | None = None,
    *,
    device: str | Sequence[str] = "auto",
    client: "Client | None" = None,
) -> Tuner:
    """The widget in which to tune settings on some waveforms, then run them all.

    waves: whatever `open` takes; a simulated source if None. Another file can be picked in it.
        Of several files, those that cannot be opened are named and left out.
    settings: where to start. Fields left unset are measured, as by `suggest`.
    device: as in `process`. Of several, the first previews and all of them run.
    client: a `dask.distributed.Client`, on whose workers Run filters the files.

    Afterwards `tuner.settings` and `tuner.result` hold the outcome. Running the cell again closes
    the tuner that it made before, which stops that one's run and frees its memory.
    """
    made = widgets_of_this_cell()
    tuner = Tuner(sample("source") if waves is None else waves, settings, device, client)
    made.append(tuner)
    return tuner
