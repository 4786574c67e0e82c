"""The switch between the samples' unit and keV, with any warnings about the calibration."""

from collections.abc import Callable

import ipywidgets

from nabviz.analysis.calibration.calibration import changed_since
from nabviz.ui.widgets.parts import (
    Inputs,
    button,
    label,
    line,
    marked,
    row,
    show_only_if,
    styled,
    toggles,
)
from nabviz.ui.widgets.state import TunerState


class UnitSwitch:
    def __init__(self, on_kev: Callable[[bool], None], on_forget: Callable[[], None]) -> None:
        self._inputs = Inputs()
        self._unit = styled(toggles(["ADC", "keV"]), "energy-unit")
        self._inputs.on_change(self._unit, lambda unit: on_kev(unit == "keV"))
        forget = button("Forget", on_forget, tooltip="Forget the calibration")
        self._stale = line("stale")
        switch = row(label("Energy in", 78), self._unit, styled(forget, "forget-calibration"))
        self.widget = ipywidgets.VBox([switch, self._stale])
        show_only_if(self.widget, False)

    def show(self, state: TunerState) -> None:
        doubts = []
        if state.calibrated and state.file and state.settings:
            calibration, made_on, _ = state.calibrated
            if made_on and made_on != state.file.identity:
                doubts.append(f"Calibration from {made_on.name}")
            if differ := changed_since(calibration, state.settings):
                doubts.append(f"Calibrated at other settings: {differ}")
        with self._inputs.showing():
            if state.sample_unit not in self._unit.options:
                self._unit.options = state.sample_unit, "keV"
            self._unit.value = "keV" if state.scale else state.sample_unit
        self._stale.value = "<br>".join(marked(doubt, "warning") for doubt in doubts)
        show_only_if(self._stale, bool(doubts))
        show_only_if(self.widget, state.calibrated is not None)
