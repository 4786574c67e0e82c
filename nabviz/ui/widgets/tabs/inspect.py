"""The Inspect tab. It applies cuts, and shows the spectrum and the waveforms that pass them."""

from typing import Any

import ipywidgets
import numpy as np

from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.cuts import Cutter, Selection
from nabviz.analysis.spectra import natural_limits
from nabviz.errors import AnalysisError, NabvizError
from nabviz.ui.widgets.parts import (
    button,
    headed,
    line,
    marked,
    row,
    show_only_if,
    styled,
    toggles,
    watch,
)
from nabviz.ui.widgets.spectrum_view import SpectrumView
from nabviz.ui.widgets.tabs.base import Snapshot, Tab
from nabviz.ui.widgets.tabs.inspect_cuts import CutControls, Cuts
from nabviz.ui.widgets.tabs.inspect_pages import PAGES, Page, PageInput

_CUT_BY = {"having": "flags", "without": "flags"}


class InspectTab(Tab):
    def build(self) -> None:
        self._controls = CutControls(self.request_refresh)
        self._spectrum = SpectrumView("inspect", 156, self._controls.set_energy)
        self._switch = styled(toggles(list(PAGES)), "inspect-page")
        watch(self._switch, self.request_refresh)
        #: Each page is made when it is first shown.
        self._pages: dict[str, Page] = {}
        self._beside, self._below = row(self._switch), ipywidgets.VBox()
        self._note = line("caption", "inspect-note")
        #: The latest snapshot that was cut. `_selected` holds the cuts and their selection.
        self._last_snapshot: Snapshot | None = None
        self._cutter: Cutter | None = None
        self._selected: tuple[Cuts, Selection] | None = None
        spectrum = row(styled(self._spectrum.widget, "grow"), self._controls.flags)
        spectrum.layout.align_items = "flex-start"
        # Without an indent, the caption fits on one line in a narrow window.
        self.caption.layout.padding = "0 2px"
        self._box = line("inspect-box")
        drop = button("Drop it", lambda: self.actions.act(lambda state: state.with_cut({})))
        self._box_row = row(styled(self._box, "grow"), styled(drop, "inspect-drop-box"))
        show_only_if(self._box_row, False)
        upper = self._controls.top, self._box_row, spectrum, self.caption
        self.widget = ipywidgets.VBox([*upper, self._beside, self._below, self._note])

    def refresh(self, snapshot: Snapshot) -> None:
        before = self._selected
        chosen = self.cut(snapshot)
        self._show_page(chosen)
        # If another file was opened in the meantime, these cuts must not be applied to it.
        if (
            self._selected
            and self._selected is not before
            and self.snapshot
            and self.snapshot.waves is snapshot.waves
        ):
            cuts, scale = self._selected[0], snapshot.scale
            self.actions.pick(
                lambda result, where: (
                    Cutter(result, scale).select(*cuts._replace(where=where)).positions
                )
            )

    def cut(self, snapshot: Snapshot) -> PageInput:
        """Apply the cuts in the controls, and show the counts and the spectrum."""
        cutter = self._cutter_for(snapshot)
        cuts = self._controls.cuts._replace(where=snapshot.where)
        ranges = (f"{key} from {low:g} to {high:g}" for key, (low, high) in cuts.where.items())
        self._box.value = headed("The Shape tab's box:", " and ".join(ranges))
        show_only_if(self._box_row, bool(cuts.where))
        if not self._selected or self._selected[0] != cuts:
            self._selected = cuts, cutter.select(*cuts)
            self._show_spectrum(cutter, self._selected[1], cuts.energy)
        counts = self._selected[1].counts
        self._controls.show(counts)
        removed = [f"{_CUT_BY.get(cut, cut)} {n:,}" for cut, n in counts.removed.items() if n]
        rest = f"of {snapshot.scope.removeprefix('all ')}"
        if removed:
            rest += " · cut by " + ", ".join(removed)
        self.caption.value = headed(f"{counts.selected:,}", rest)
        return PageInput(snapshot, cutter, self._selected[1], cuts.energy)

    def _cutter_for(self, snapshot: Snapshot) -> Cutter:
        last, cutter, self._last_snapshot = self._last_snapshot, self._cutter, snapshot
        if last is None or last.waves is not snapshot.waves:
            self._controls.open("channel" in snapshot.result)
        if last is None or last.chosen is not snapshot.chosen:
            self._spectrum.forget_zoom()
        self._controls.set_unit(snapshot.unit)
        if (
            not cutter
            or cutter.result is not snapshot.result
            or cutter.calibration is not snapshot.scale
        ):
            cutter = self._cutter = Cutter(snapshot.result, snapshot.scale)
            self._selected = None
        return cutter

    def _show_spectrum(self, cutter: Cutter, selection: Selection, window: Window | None) -> None:
        # To a spectrum, 1 is a flag that leaves a waveform out.
        hidden: Any = ~selection.in_spectrum
        self._spectrum.show(cutter.energies, hidden, cutter.unit)
        if window and np.isinf(window).any():  # An open end is shaded to far off the plot.
            far = 100 * np.abs(natural_limits(cutter.energies, hidden)).max()
            window = max(window[0], -far), min(window[1], far)
        self._spectrum.shade(window)

    def _show_page(self, chosen: PageInput) -> None:
        title = self._switch.value
        if title not in self._pages:
            self._pages[title] = PAGES[title](self.request_refresh)
        shown: Page | None = self._pages[title]
        try:
            if not len(chosen.selection):
                raise AnalysisError("No waveform passes these cuts")
            self._note.value = marked(self._pages[title].show(chosen), "quiet")
        except NabvizError as error:
            self._note.value = self.message(error, "warning")
            shown = None
        for page in self._pages.values():
            show_only_if(page.plot, page is shown)
            # The controls stay after an error, so the user can step past an unreadable waveform.
            show_only_if(page.controls, page is self._pages[title] and len(chosen.selection) > 0)
        self._beside.children = [self._switch, *(page.controls for page in self._pages.values())]
        self._below.children = [page.plot for page in self._pages.values()]
