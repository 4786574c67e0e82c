"""The tuner: which waveforms and settings are current, and the panels that show them."""

from typing import Any

import ipywidgets
import xarray as xr
from IPython.core.getipython import get_ipython

from nabviz.errors import InputError, SettingsError
from nabviz.formats import Source, Waveforms
from nabviz.gpu import choose_device
from nabviz.pipeline import Run, start
from nabviz.pipeline.job import make_job
from nabviz.settings import MEASURED, Settings, load_kernel
from nabviz.simulation import sample
from nabviz.widgets.controls import Controls
from nabviz.widgets.keeping import Keeping
from nabviz.widgets.parts import Notice, button, close_all, row, styled
from nabviz.widgets.picker import Picker
from nabviz.widgets.run_panel import RunPanel
from nabviz.widgets.spectrum_panel import SpectrumPanel
from nabviz.widgets.trace_panel import TracePanel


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
        self._run_waves: Waveforms | None = None
        self._notice = notice = Notice()
        self._picker = Picker(notice, self._open)
        self._controls = Controls(self._change)
        self._traces = TracePanel(notice, self._choose_channel)
        self._spectrum = SpectrumPanel(notice)
        self._runner = RunPanel(notice, self._begin, self._follow)
        self._keeping = Keeping(notice, lambda: self.settings, self._adopt)
        self._keeping.on_output(self._show_code)
        super().__init__(self._arrange())
        self.add_class("nabviz")
        self._closed = False
        self._picker.open(waves)

    def _arrange(self) -> list[Any]:
        suggest = button("Suggest from the data", self._suggest, 100)
        more = ipywidgets.VBox([*self._controls.folded, row(styled(suggest, "grow"))])
        folded = ipywidgets.Accordion(
            [more, self._keeping.files, self._keeping.code],
            titles=("More settings", "Save and load", "Python for this run"),
        )
        runner = self._runner
        side = ipywidgets.VBox(
            [*self._traces.controls, *self._controls.main, runner.buttons, folded]
        )
        lower = row(styled(self._spectrum.view, "grow"), styled(runner.view, width=220))
        plots = ipywidgets.VBox([self._traces.widget, self._spectrum.caption, lower, runner.status])
        middle = row(styled(side, "side"), styled(plots, "grow"))
        middle.layout.align_items = "flex-start"
        return [self._picker.widget, self._notice.widget, middle]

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
            self._spectrum.close()
            close_all(self)

    def __del__(self) -> None:
        """ipywidgets would close it here, which at exit may wait for threads that no longer run."""

    def __repr__(self) -> str:
        return f"<Tuner on {self._waves.describe() if self._waves is not None else 'nothing'}>"

    def _open(self, waves: Waveforms) -> None:
        # Settings in samples stay right when the user supplies the period that was missing.
        keys = (waves.length, waves.sample_period), (waves.length, None)
        given = self._waiting or self._tuned.get(keys[0]) or self._tuned.get(keys[1])
        try:
            settings = self._fitted(waves, given)
        except SettingsError as error:
            settings = self._fitted(waves, None)
            self._notice.say(f"{error}. Using suggested settings for now", "error")
        else:
            self._waiting = None
            if given:
                self._tuned[keys[0]] = settings
        self._waves, self._settings = waves, settings
        self._notice.rest_on(waves.describe())
        self._runner.ready(f"Run filters all {len(waves):,} on {choose_device(self._device)}")
        self._controls.show(settings, waves.length, waves.sample_period, anew=True)
        self._traces.open(waves, settings)
        self._choose_channel()
        self._show_code()

    @staticmethod
    def _fitted(waves: Waveforms, settings: Settings | None) -> Settings:
        if not len(waves):
            raise InputError(f"There are no waveforms in this table: {waves.describe()}")
        return make_job(waves, settings, device="cpu", engine="auto").plan.settings

    def _choose_channel(self) -> None:
        assert self._waves is not None
        mask = self._traces.mask
        self._spectrum.open(self._waves if mask is None else self._waves[mask], self._device)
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
                self._adopt(self._settings.replace(**changes), anew=False)
            except SettingsError:
                if name != "kernel":
                    self._show_controls(anew=False)  # Back to what is still in force.
                raise

    def _suggest(self) -> None:
        with self._notice.attempt():
            unset = dict.fromkeys((*MEASURED, "baseline_length"))
            self._adopt((self._settings or Settings()).replace(**unset))

    def _adopt(self, settings: Settings, anew: bool = True) -> None:
        if self._waves is None:
            self._settings = self._waiting = settings
            return
        self._settings, self._waiting = self._fitted(self._waves, settings), None
        self._tuned[self._waves.length, self._waves.sample_period] = self._settings
        self._traces.show(self._settings)
        self._show_controls(anew)
        self._show_code()
        self._preview()

    def _show_controls(self, anew: bool) -> None:
        if self._waves is not None and self._settings:
            length, period = self._waves.length, self._waves.sample_period
            self._controls.show(self._settings, length, period, anew=anew)

    def _show_code(self) -> None:
        if self._waves is not None and self._settings:
            self._keeping.show_code(self._waves, self._settings)

    def _preview(self) -> None:
        if self._settings and not (self._runner.busy and self._run_waves is self._waves):
            self._spectrum.preview(self._settings)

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
        mask, channel = self._traces.mask, self._traces.channel
        if self._run_waves is not self._waves:
            return
        if run.wait(0) and run.settings != self._settings:
            self._preview()
            return
        energy, flags = run.energies()
        if mask is not None:
            energy, flags = energy[mask[: len(energy)]], flags[mask[: len(flags)]]
        part = "" if channel is None else f" in channel {channel}"
        self._spectrum.show_run((energy, flags), f"of the run, {len(energy):,} waveforms{part}")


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
