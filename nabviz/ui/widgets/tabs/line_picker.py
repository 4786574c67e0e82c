"""The spectrum on which a line is selected, by a click, a drag or typing its two ends."""

import ipywidgets

from nabviz.analysis.inputs import window_of
from nabviz.analysis.peaks.search import peak_windows
from nabviz.analysis.resolution.wanted_lines import MOST_SEARCHED
from nabviz.errors import AnalysisError, SettingsError
from nabviz.formats import Waveforms
from nabviz.ui.widgets.parts import Inputs, entry, label, row, styled
from nabviz.ui.widgets.spectrum_view import SpectrumView
from nabviz.ui.widgets.tabs.base import Snapshot, Tab
from nabviz.units import parse_number
from nabviz.wording import energy_text


class LinePicker:
    def __init__(self, tab: Tab, name: str, height: int, *beside: object) -> None:
        """`beside` are the tab's own controls, which go in the same row as the entries."""
        self._tab, self._inputs = tab, Inputs()
        self._waves: Waveforms | None = None
        select = tab.actions.select_line
        self._view = SpectrumView(name, height, lambda *ends: select(ends), self._clicked)
        self._ends = [
            styled(entry(), "number", f"{name}-{end}", width=72) for end in ("low", "high")
        ]
        for box in self._ends:
            self._inputs.on_change(box, self._typed)
        self._unit = styled(label("ADC", 40), "unit")
        controls = row(
            label("Line"), self._ends[0], label("to"), self._ends[1], self._unit, *beside
        )
        self.widget = ipywidgets.VBox([styled(controls, "controls"), self._view.widget])

    def show(self, snapshot: Snapshot) -> None:
        if snapshot.waves is not self._waves:
            self._waves = snapshot.waves
            self._view.forget_zoom()
        self._view.show(snapshot.energy, snapshot.flags, snapshot.unit)
        self._view.shade(snapshot.line)
        self._unit.value = snapshot.unit
        with self._inputs.showing():
            for k, box in enumerate(self._ends):
                box.value = f"{snapshot.line[k]:.6g}" if snapshot.line else ""

    def _clicked(self, energy: float, reach: float) -> None:
        if snapshot := self._tab.snapshot:
            with self._tab.notice.attempt():
                near = energy - reach, energy + reach
                windows = peak_windows(snapshot.trusted[:MOST_SEARCHED], near)
                if not windows:
                    raise AnalysisError(
                        f"No line stands out near {energy_text(energy)} {snapshot.unit}"
                    )
                self._tab.actions.select_line(windows[0])

    def _typed(self, _: str) -> None:
        ends = [box.value.strip() for box in self._ends]
        with self._tab.notice.attempt():
            if not any(ends):
                self._tab.actions.select_line(None)
            elif all(ends):
                window = window_of("The line", ends)
                # Do not swap the ends. The user may be about to type the other end.
                if window[0] != parse_number("The line", ends[0]):
                    raise SettingsError("The line's ends are out of order; now type the other")
                self._tab.actions.select_line(window)
