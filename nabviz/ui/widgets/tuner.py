"""The tuner. It turns each action of the user into a new state, which its panels then draw."""

import threading
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ipywidgets
import xarray as xr

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.errors import NabvizError, NabvizWarning, SettingsError
from nabviz.formats import Source, Waveforms
from nabviz.gpu import choose_devices, labels_of
from nabviz.runs import Run, start
from nabviz.runs.output import is_one_file
from nabviz.settings import CORRECTIONS, MEASURED, Settings, load_kernel, with_own
from nabviz.simulation import sample
from nabviz.ui.widgets.cells import Panel, widgets_of_this_cell
from nabviz.ui.widgets.controls import Controls
from nabviz.ui.widgets.notice import Notice, in_tuner_words
from nabviz.ui.widgets.parts import button, line, marked, row, show_only_if, styled
from nabviz.ui.widgets.picker import Picker
from nabviz.ui.widgets.preview_controller import PreviewController
from nabviz.ui.widgets.run_panel import RunPanel
from nabviz.ui.widgets.save_panel import SavePanel
from nabviz.ui.widgets.snapshot_publisher import SnapshotPublisher
from nabviz.ui.widgets.state import OpenFile, TunerState
from nabviz.ui.widgets.tabs import Tabs
from nabviz.ui.widgets.tabs.base import Actions, Snapshot
from nabviz.ui.widgets.trace_panel import TracePanel
from nabviz.ui.widgets.tuner_run import TunerRun
from nabviz.ui.widgets.unit_switch import UnitSwitch
from nabviz.wording import some_of

if TYPE_CHECKING:
    from distributed import Client


class Tuner(Panel):
    """The widget that `nabviz.tune` returns. See that function for the parameters.

    Examples
    --------
    >>> import nabviz
    >>> tuner = nabviz.tune(nabviz.simulate("source", 20, length=2500), device="cpu")
    >>> len(tuner.waves)
    20
    >>> tuner.settings = tuner.settings.replace(rise=80)  # The slider moves.
    >>> tuner.calibration, tuner.run, tuner.result  # Calibrate and Run have not been pressed.
    (None, None, None)
    >>> tuner.close()
    """

    def __init__(
        self,
        waves: Source,
        settings: Settings | None,
        device: str | Sequence[str],
        client: "Client | None" = None,
    ) -> None:
        devices = choose_devices(device)
        self._runs_on = "the cluster" if client else some_of(labels_of(devices), 4)
        self._run_options: dict[str, Any] = {"device": device, "client": client}
        # "auto" and "cuda" are passed on unchanged, so that an array on a GPU is previewed there.
        previews_on = str(device) if device in ("auto", "cuda") else devices[0].name
        self._state = TunerState(waiting=settings)
        #: The state needs a lock, because tabs change it from their own threads.
        self._state_lock = threading.RLock()
        #: All the files that were named if some could not be opened, and otherwise empty.
        self._named_files: list[Path] = []
        self._notice = notice = Notice(in_tuner_words)
        self._picker = Picker(notice, self._open, lambda: self._act(TunerState.failed))
        self._cautions = line("cautions")
        show_only_if(self._cautions, False)
        self._controls = Controls(self._change)
        self._traces = TracePanel(notice, self._choose_channel, lambda: self._tabs.show_waveform())
        self._units = UnitSwitch(
            lambda in_kev: self._attempt(lambda state: state.with_kev(in_kev)),
            lambda: self._attempt(lambda state: state.with_calibration(None, None)),
        )
        self._publisher = SnapshotPublisher(lambda *a, **k: self._tabs.show(*a, **k))
        self._preview_controller = PreviewController(notice, self._publisher, previews_on)
        self._runner = RunPanel(notice, self._begin, self._follow_run, self._runs_on)
        self._save_panel = SavePanel(notice, lambda settings: setattr(self, "settings", settings))
        super().__init__(self._arrange())
        self._picker.open(waves)

    def _arrange(self) -> list[Any]:
        suggest = button("Suggest from the data", self._suggest)
        self._forget = styled(button("", self._forget_channels), "forget")
        show_only_if(self._forget, False)
        more = ipywidgets.VBox([*self._controls.folded, row(styled(suggest, "grow"))])
        folded = ipywidgets.Accordion(
            [more, self._save_panel.files, self._save_panel.code],
            titles=("More settings", "Save and load", "Python for this run"),
        )
        runner, publisher, traces = self._runner, self._publisher, self._traces
        side = [*traces.controls, *self._controls.main, self._forget, self._units.widget]
        side += [runner.widget, folded]
        actions = Actions(
            lambda: self._state,
            self._current_snapshot,
            self._revise,
            self._choose_channel,
            self._calibrate,
            lambda tail: self._act(lambda state: state.with_tail(tail)),
            publisher.select_line,
            publisher.pick,
            self._act,
            lambda: traces.position,
            self._go_to,
        )
        first = ipywidgets.VBox(
            [traces.widget, publisher.caption, publisher.advice, publisher.spectrum.widget]
        )
        self._tabs = Tabs(
            styled(first, "first"), actions, self._notice, self._preview_controller.need_result
        )
        middle = row(styled(ipywidgets.VBox(side), "side"), styled(self._tabs.widget, "grow"))
        middle.layout.align_items = "flex-start"
        messages = self._notice.widget, self._cautions, publisher.left_out, runner.problems
        return [self._picker.widget, *messages, middle]

    @property
    def waves(self) -> Waveforms | None:
        """The waveforms that are open, in all channels.

        Returns
        -------
        Waveforms or None
            None if no file has been opened.

        Examples
        --------
        >>> import nabviz
        >>> tuner = nabviz.tune(nabviz.simulate("source", 20, length=2500), device="cpu")
        >>> len(tuner.waves)
        20
        >>> tuner.close()
        """
        return self._state.file.waves if self._state.file else None

    @property
    def settings(self) -> Settings | None:
        """The settings that the controls show. Assign new settings to move the controls.

        Returns
        -------
        Settings or None
            Once a file is open, the settings are complete, and their times are in samples.

        Examples
        --------
        >>> import nabviz
        >>> tuner = nabviz.tune(nabviz.simulate("source", 20, length=2500), device="cpu")
        >>> tuner.settings = tuner.settings.replace(rise=80)
        >>> tuner.settings.rise
        80
        >>> tuner.close()
        """
        return self._state.settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._act(lambda state: state.adopted(settings))

    @property
    def calibration(self) -> Calibration | None:
        """The calibration in use. Assign one to switch to keV, or assign None to remove it.

        Returns
        -------
        Calibration or None
            None if no calibration has been made, loaded or assigned.

        Examples
        --------
        >>> import nabviz
        >>> tuner = nabviz.tune(nabviz.simulate("source", 20, length=2500), device="cpu")
        >>> tuner.calibration is None
        True
        >>> tuner.close()
        """
        return self._state.calibration

    @calibration.setter
    def calibration(self, calibration: Calibration | None) -> None:
        self._calibrate(calibration, self._state.file)

    @property
    def run(self) -> Run | None:
        """The latest run. In a notebook, `await tuner.run` waits for it to end.

        Returns
        -------
        Run or None
            None until Run has been pressed.

        Examples
        --------
        >>> import nabviz
        >>> tuner = nabviz.tune(nabviz.simulate("source", 20, length=2500), device="cpu")
        >>> tuner.run is None
        True
        >>> tuner.close()
        """
        return self._runner.run

    @property
    def result(self) -> xr.Dataset | None:
        """The result for the waveforms that the latest run has finished.

        A folder of results with more than ten million waveforms is not loaded, and raises an
        `OutputError`. If another file has been opened since the run, a warning names the file that
        the result belongs to.

        Returns
        -------
        xarray.Dataset or None
            A result like that of `nabviz.process`, or None until Run has been pressed.

        Examples
        --------
        >>> import nabviz
        >>> tuner = nabviz.tune(nabviz.simulate("source", 20, length=2500), device="cpu")
        >>> tuner.result is None
        True
        >>> tuner.close()
        """
        if (tuner_run := self._preview_controller.latest_run) is None:
            return None
        if self._state.file and self._state.file.identity != tuner_run.identity:
            message = (
                f"tuner.result is of {tuner_run.identity.name}, as it was when Run was pressed, "
                f"and not of {self._state.file.identity.name} as it is open now"
            )
            warnings.warn(message, NabvizWarning, stacklevel=2)
        return tuner_run.result

    def _end(self) -> None:
        self._runner.stop()
        self._runner.wait()
        self._preview_controller.close()
        self._tabs.close()

    def __repr__(self) -> str:
        return f"<Tuner on {self.waves.describe() if self.waves is not None else 'nothing'}>"

    def _act(self, action: Callable[[TunerState], TunerState]) -> None:
        """Replace the state and draw the new one. No other method changes the state."""
        with self._state_lock:
            before, self._state = self._state, action(self._state)
            if not self._closed:
                self._draw(self._state, before)

    def _attempt(self, action: Callable[[TunerState], TunerState]) -> None:
        with self._notice.attempt():
            self._act(action)

    def _draw(self, state: TunerState, before: TunerState) -> None:
        self._preview_controller.make_way_for(state)
        is_other_file = state.file is not before.file
        # The tab in view follows a slider closely, and fading it would make it flicker.
        if is_other_file or state.settings != before.settings:
            self._tabs.fade(with_visible=is_other_file)
        self._publisher.update(state)
        try:
            self._traces.show(state)
        finally:  # Update the other panels even if the waveform cannot be read.
            self._show_controls(anew=is_other_file)
            self._units.show(state)
            self._save_panel.show(state, self._preview_controller.latest_run)
            self._runner.show(state, self._preview_controller.latest_run)
            self._preview_controller.update(state)

    def _show_controls(self, anew: bool) -> None:
        self._controls.show(self._state, anew=anew)
        count = len(self._state.as_typed.channels)
        whose = "1 channel's" if count == 1 else f"{count} channels'"
        self._forget.description = f"Forget {whose} own settings"
        show_only_if(self._forget, bool(count))

    def _open(self, waves: Waveforms) -> None:
        def opened(state: TunerState) -> TunerState:
            state, problem = state.opened(waves)
            self._notice.set_default(waves.describe())
            self._notice.say(problem, "error")
            bad = self._picker.left_out
            self._named_files = self._picker.files if bad else []
            cautions = [*(f"Left out: {why}" for why in bad.values()), *waves.cautions]
            self._cautions.value = "<br>".join(
                marked(in_tuner_words(text), "warning") for text in cautions
            )
            show_only_if(self._cautions, bool(cautions))
            return state

        self._act(opened)

    def _choose_channel(self, channel: int | None) -> None:
        self._attempt(lambda state: state.in_channel(channel))

    def _go_to(self, position: int) -> None:
        with self._state_lock:
            self._traces.go_to(position)

    def _change(self, name: str, value: Any) -> None:
        """Apply the new `value` of a control, which may be any text."""
        if (name, value) == ("filter", "fir") and self._state.as_typed.kernel is None:
            self._controls.ask_for_kernel()
            self._notice.say("Type the name of the file that holds the FIR kernel")
            return
        with self._notice.attempt():
            try:
                self._act(lambda state: self._with_control(state, name, value))
            except SettingsError:
                if name != "kernel":
                    self._show_controls(anew=False)  # Show the settings that are still in use.
                raise

    def _with_control(self, state: TunerState, name: str, value: Any) -> TunerState:
        changes, typed = {name: value}, state.as_typed
        if name == "kernel":
            changes = {"filter": "fir" if value else "trapezoid"}
        if name in ("filter", "kernel"):
            changes["kernel"] = load_kernel(value) if name == "kernel" and value else None
        channel = state.file.channel if state.file else None
        if channel is not None and name in typed.channels.get(channel, ()):
            return state.changed(channels=with_own(typed, changes, channel).channels)
        unaffected = sum(name in own for own in typed.channels.values())
        if channel is None and unaffected:
            self._notice.say(f"Channels with their own value do not follow this: {unaffected}")
        return state.changed(**changes)

    def _suggest(self) -> None:
        unset = dict.fromkeys((*MEASURED, *CORRECTIONS, "baseline_length"))
        self._attempt(lambda state: state.changed(**unset))

    def _forget_channels(self) -> None:
        self._attempt(lambda state: state.changed(channels={}))

    def _revise(self, waves: Waveforms, change: Callable[[Settings], Settings]) -> bool:
        with self._state_lock:
            settings = self.settings
            if waves is not self.waves or settings is None:
                return False
            self._act(lambda state: state.revised(change(settings)))
            return True

    def _calibrate(self, calibration: Calibration | None, made_on: OpenFile | None) -> None:
        identity = made_on.identity if made_on else None
        self._act(lambda state: state.with_calibration(calibration, identity))

    def _current_snapshot(self) -> Snapshot:
        """Return the snapshot of the present state, after waiting for its preview if necessary."""
        while True:
            with self._state_lock:
                state = self._state
                file = state.usable_file()
            self._preview_controller.wait_for_result()
            snapshot = self._publisher.snapshot
            if snapshot and snapshot.file is file and snapshot.measured == state.settings:
                return snapshot
            if state is self._state:
                raise NabvizError("There is no spectrum of this file at these settings")

    def _begin(self) -> Run:
        with self._state_lock:
            file, settings = self._state.usable_file(), self.settings
            output, overwrite = self._save_panel.output, self._save_panel.overwrite
            source: Source = file.waves
            options = self._run_options
            # Give the run the unreadable files too, so that it knows that the folder lacks them.
            if self._named_files and output and not is_one_file(output):
                source, options = self._named_files, {**file.waves.tables[0].options, **options}
            run = start(source, settings, output=output, overwrite=overwrite, **options)
            self._preview_controller.latest_run = tuner_run = TunerRun(run, file, output)
            self._runner.show(self._state, tuner_run)
            return run

    def _follow_run(self, has_ended: bool) -> None:
        self._preview_controller.follow()
        if has_ended:  # The output exists now, which changes the Python lines.
            with self._state_lock:
                self._save_panel.show(self._state, self._preview_controller.latest_run)


def tune(
    waves: Source = None,
    settings: Settings | None = None,
    *,
    device: str | Sequence[str] = "auto",
    client: "Client | None" = None,
) -> Tuner:
    """Make the tuner: a widget in which you tune the settings and then filter all the waveforms.

    Running the notebook cell again closes the tuner that it made before. That stops the old
    tuner's run and frees its memory.

    Parameters
    ----------
    waves : Waveforms, path or array, optional
        Anything that `nabviz.open` accepts. The default is a simulated source. You can pick another
        file in the tuner. If some of several files cannot be opened, they are named and left out.
    settings : Settings, optional
        The settings to start from. Fields that are not set are measured, as `suggest` does.
    device : str or sequence of str, default "auto"
        Where to filter, as in `process`. If there are several devices, the first makes the
        previews, and Run uses all of them.
    client : dask.distributed.Client, optional
        If given, Run filters the files on the workers of this cluster.

    Returns
    -------
    Tuner
        The widget. Make it the last line of a cell to show it. Afterwards, `tuner.settings` holds
        the settings that you chose, and `tuner.result` holds the result of Run.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("source", 20, length=2500)
    >>> tuner = nabviz.tune(waves, nabviz.Settings(rise=100, flat_top=20), device="cpu")
    >>> tuner.settings.rise
    100
    >>> tuner.close()
    """
    made = widgets_of_this_cell()
    tuner = Tuner(sample("source") if waves is None else waves, settings, device, client)
    made.append(tuner)
    return tuner
