"""The Fit tab. The user selects a line, which is fitted again whenever a slider moves."""

import ipywidgets

from nabviz.analysis.peaks.fits import close_up, fit_peak
from nabviz.analysis.spectra import histogram
from nabviz.errors import AnalysisError
from nabviz.ui.plots.spectrum import fit_figure, fit_frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import checkbox, line, marked, show_only_if, watch
from nabviz.ui.widgets.tabs.base import Snapshot, Tab
from nabviz.ui.widgets.tabs.line_picker import LinePicker


class FitTab(Tab):
    def build(self) -> None:
        self._tail = checkbox("Low-side tail")
        watch(self._tail, lambda: self.actions.set_tail(self._tail.value))
        self._picker = LinePicker(self, "fit", 230, self._tail)
        self._view = BokehView(fit_figure(275))
        self._scope = line("caption")
        self.widget = ipywidgets.VBox([self._picker.widget, self.caption, self._scope, self._view])

    def refresh(self, snapshot: Snapshot) -> None:
        self._picker.show(snapshot)
        about = f"from {snapshot.scope}"
        show_only_if(self._view, snapshot.line is not None)
        if snapshot.line is None:
            self._scope.value = ""
            self.say("Click a line to fit it, or drag across it and its sides. The wheel zooms.")
            return
        try:
            fit = fit_peak(snapshot.trusted, snapshot.line, tail=snapshot.tail)
            centre, width, *rest = fit.describe(snapshot.unit).split(" · ")
            self.caption.value = f"<b>{marked(width)}</b> {marked(' · '.join(['', centre]))}"
            about = " · ".join([*rest, about])
            frame = fit_frame(*close_up(snapshot.trusted, fit), fit, snapshot.unit)
        except AnalysisError as error:
            self.say(error, "warning")
            edges, counts, *_ = histogram(snapshot.energy, snapshot.flags, snapshot.line, 50)
            frame = fit_frame(counts, edges, None, snapshot.unit)
        self._scope.value = marked(about, "quiet")
        self._view.show(frame)
