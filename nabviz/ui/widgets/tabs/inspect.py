"""The Inspect tab: cuts, the spectrum that they leave, and the waveforms behind it."""

from typing import Any

import ipywidgets
import numpy as np

from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.cuts import Cutter, Selection
from nabviz.analysis.spectra import natural_limits
from nabviz.errors import AnalysisError, NabvizError
from nabviz.ui.widgets.parts import headed, line, marked, row, show_only_if, styled, toggles, watch
from nabviz.ui.widgets.spectrum_view import SpectrumView
from nabviz.ui.widgets.tabs.base import Snapshot, Tab
from nabviz.ui.widgets.tabs.inspect_cuts import CutControls, Cuts
from nabviz.ui.widgets.tabs.inspect_pages import PAGES, Chosen, Page

_CUT_BY = {"having": "flags", "without": "flags"}


class InspectTab(Tab):
    def build(self) -> None:
        self._controls = CutControls(self.again)
        self._spectrum = SpectrumView("inspect", 156, self._controls.set_energy)
        self._switch = styled(toggles(list(PAGES)), "inspect-page")
        watch(self._switch, self.again)
        #: Each page is made when it is first wanted.
        self._pages: dict[str, Page] = {}
        self._beside, self._below = row(self._switch), ipywidgets.VBox()
        self._note = line("caption", "inspect-note")
        #: The bench last seen, and its selection with the cuts that made it.
        self._seen: Snapshot | None = None
        self._cutter: Cutter | None = None
        self._made: tuple[Cuts, Selection] | None = None
        spectrum = row(styled(self._spectrum.widget, "grow"), self._controls.flags)
        spectrum.layout.align_items = "flex-start"
        self.caption.layout.padding = "0 2px"  # Unindented, it fits one line in a narrow window.
        upper = self._controls.top, spectrum, self.caption
        self.widget = ipywidgets.VBox([*upper, self._beside, self._below, self._note])

    def refresh(self, bench: Snapshot) -> None:
        before = self._made
        chosen = self.cut(bench)
        self._show_page(chosen)
        # A pick that has been overtaken would put these cuts on another file.
        if (
            self._made
            and self._made is not before
            and self.bench
            and self.bench.waves is bench.waves
        ):
            cuts, scale = self._made[0], bench.scale
            self.actions.pick(lambda result: Cutter(result, scale).select(*cuts).positions)

    def cut(self, bench: Snapshot) -> Chosen:
        """From the controls to the counts and the spectrum."""
        cutter = self._cutter_for(bench)
        cuts = self._controls.cuts
        if not self._made or self._made[0] != cuts:
            self._made = cuts, cutter.select(*cuts)
            self._show_spectrum(cutter, self._made[1], cuts.energy)
        counts = self._made[1].counts
        self._controls.show(counts)
        removed = [f"{_CUT_BY.get(cut, cut)} {n:,}" for cut, n in counts.removed.items() if n]
        rest = f"of {bench.scope.removeprefix('all ')}" + " · cut by " * bool(removed)
        rest += ", ".join(removed)
        self.caption.value = headed(f"{counts.selected:,}", rest)
        return Chosen(bench, cutter, self._made[1], cuts.energy)

    def _cutter_for(self, bench: Snapshot) -> Cutter:
        seen, cutter, self._seen = self._seen, self._cutter, bench
        if seen is None or seen.waves is not bench.waves:
            self._controls.open("channel" in bench.result)
        if seen is None or seen.chosen is not bench.chosen:
            self._spectrum.forget_zoom()
        self._controls.set_unit(bench.unit)
        if not cutter or cutter.result is not bench.result or cutter.calibration is not bench.scale:
            cutter = self._cutter = Cutter(bench.result, bench.scale)
            self._made = None
        return cutter

    def _show_spectrum(self, cutter: Cutter, selection: Selection, window: Window | None) -> None:
        # To a spectrum, 1 is a flag that leaves a waveform out.
        hidden: Any = ~selection.in_spectrum
        self._spectrum.show(cutter.energies, hidden, cutter.unit)
        if window and np.isinf(window).any():  # An open end is shaded to far off the plot.
            far = 100 * np.abs(natural_limits(cutter.energies, hidden)).max()
            window = max(window[0], -far), min(window[1], far)
        self._spectrum.shade(window)

    def _show_page(self, chosen: Chosen) -> None:
        title = self._switch.value
        if title not in self._pages:
            self._pages[title] = PAGES[title](self.again)
        shown: Page | None = self._pages[title]
        try:
            if not len(chosen.selection):
                raise AnalysisError("No waveform passes these cuts")
            self._note.value = marked(self._pages[title].show(chosen), "quiet")
        except NabvizError as error:
            self._note.value = marked(error, "warning")
            shown = None
        for page in self._pages.values():
            show_only_if(page.plot, page is shown)
            # They stay after an error, to step past a waveform that cannot be read.
            show_only_if(page.controls, page is self._pages[title] and len(chosen.selection) > 0)
        self._beside.children = [self._switch, *(page.controls for page in self._pages.values())]
        self._below.children = [page.plot for page in self._pages.values()]
