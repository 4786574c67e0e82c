"""The Fit tab: drag over a line, and its fit follows the sliders."""

import ipywidgets
import numpy as np

from nabviz.analysis.fits import PeakFit, fit_peak
from nabviz.analysis.spectra import histogram
from nabviz.errors import AnalysisError
from nabviz.plots.fit import fit_figure, fit_frame
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import checkbox, marked, show_only_if, styled
from nabviz.widgets.tabs.base import Bench, Tab
from nabviz.widgets.tabs.line_picker import LinePicker


class FitTab(Tab):
    def build(self) -> None:
        self._tail = checkbox("Low-side tail")
        self._tail.observe(lambda _: self.again(), "value")
        self._picker = LinePicker(self, "fit", 230, self._tail)
        self._view = BokehView(fit_figure(275))
        self._scope = styled(ipywidgets.HTML(), "line", "caption")
        self.widget = ipywidgets.VBox([self._picker.widget, self.caption, self._scope, self._view])

    def refresh(self, bench: Bench) -> None:
        self._picker.show(bench)
        about = f"from {bench.scope}"
        show_only_if(self._view, bench.line is not None)
        if bench.line is None:
            self._scope.value = ""
            self.say("Drag across a line and a little of its sides to fit it. The wheel zooms.")
            return
        fit: PeakFit | None = None
        try:
            fit = fit_peak(bench.trusted, bench.line, tail=self._tail.value)
            centre, width, *rest = fit.describe(bench.unit).split(" · ")
            self.caption.value = f"<b>{marked(width)}</b> {marked(' · '.join(['', centre]))}"
            about = " · ".join([*rest, about])
        except AnalysisError as error:
            self.say(error, "warning")
        self._scope.value = marked(about, "quiet")
        (low, high), bins = bench.line, 50
        if fit:  # Close to the line, and in finer bins where there are counts to fill them.
            low, high = max(low, fit.centre - 6 * fit.fwhm), min(high, fit.centre + 6 * fit.fwhm)
            bins = max(int(np.clip(fit.counts ** (1 / 3), 3, 12) * (high - low) / fit.fwhm), 12)
        counted = histogram(bench.energy, bench.flags, (low, high), bins)
        self._view.show(fit_frame(counted, fit, bench.unit))
