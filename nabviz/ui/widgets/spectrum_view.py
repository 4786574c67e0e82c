"""A spectrum that is binned again whenever the user zooms."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.analysis.inputs import Window
from nabviz.analysis.spectra import Histogram, histogram, natural_limits
from nabviz.filters.flags import FlagBits
from nabviz.ui.plots.frames import labels, span
from nabviz.ui.plots.spectrum import band_frame, spectrum_figure, spectrum_frame
from nabviz.ui.widgets.bokeh_view import BokehView, Listener
from nabviz.ui.widgets.parts import styled

_BINS = 400
Marks = Sequence[tuple[float, str]]


class SpectrumView:
    """A spectrum widget, whose methods may be called from any thread.

    `name` is the prefix of the names of its Bokeh models, as in `plots.spectrum`.
    """

    def __init__(
        self,
        name: str,
        height: int = 196,
        on_select: Listener | None = None,
        on_click: Listener | None = None,
    ) -> None:
        """If `on_select` is given, a drag selects instead of zooming, and it gets the two ends.

        `on_click` gets the clicked energy, and the tolerance of the click to either side.
        """
        self._name, self._drawing = name, threading.Lock()
        self._count: Callable[[Window, int], Histogram] | None = None
        self._window, self._limits, self._unit = (0.0, 1.0), (0.0, 0.0), ""
        self._marks: Marks = ()
        self._is_range_provisional = False
        #: The title of the x axis, if the values are not energies.
        self.title = ""
        figure = spectrum_figure(name, height, selecting=bool(on_select))
        selects = {f"{name}_plot": on_select} if on_select else None
        taps = {f"{name}_plot": partial(self._click, on_click)} if on_click else None
        view = BokehView(figure, f"{name}_x", self._zoom, on_tap=taps, on_select=selects)
        self.widget = styled(view, f"{name}-plot")

    def forget_zoom(self) -> None:
        self._limits = (0.0, 0.0)

    def forget_range(self) -> None:
        """Let the next spectrum choose the axis's range, unless the user has zoomed."""
        self._is_range_provisional = True

    def show(
        self,
        energy: NDArray[Any],
        flags: NDArray[FlagBits],
        unit: str,
        marks: Marks = (),
        is_growing: bool = False,
    ) -> Histogram:
        """Draw the energies that no flag rejects. `marks` are pairs of an energy and a label."""
        limits = natural_limits(energy, flags) if len(energy) else None
        return self.show_counted(partial(histogram, energy, flags), limits, unit, marks, is_growing)

    def show_counted(
        self,
        count: Callable[[Window, int], Histogram],
        limits: Window | None,
        unit: str,
        marks: Marks = (),
        is_growing: bool = False,
    ) -> Histogram:
        """Draw the histogram that `count` makes, now and after each zoom.

        `limits` is the range that the energy axis should span. A spectrum that `is_growing` may
        still lack the rare energies, so its range serves only until the whole spectrum is there.
        """
        with self._drawing:
            if unit != self._unit:
                self.forget_zoom()
            self._count, self._unit, self._marks = count, unit, marks
            # The axis stays fixed while a slider moves, unless the spectrum's range changes a lot.
            width = self._limits[1] - self._limits[0]
            zoomed = width and not np.allclose(self._window, self._limits)
            is_settled = width and not self._is_range_provisional
            is_near = limits and 0.5 * width < limits[1] - limits[0] < 1.5 * width
            if limits and not zoomed and not (is_settled and (is_growing or is_near)):
                self._window = self._limits = limits
                self._is_range_provisional = is_growing
                self.widget.show({f"{self._name}_x": span(*limits)}, again=True)
            return self._draw(count)

    def shade(self, window: Window | None) -> None:
        self.widget.show(band_frame(window, self._name))

    def _click(self, listener: Listener, energy: float, _: float) -> None:
        listener(energy, (self._window[1] - self._window[0]) / 60)

    def _zoom(self, start: float, end: float) -> None:
        with self._drawing:
            # Before the first spectrum, the browser reports the range of the empty figure.
            if self._count:
                self._window = start, end
                self._draw(self._count)

    def _draw(self, count: Callable[[Window, int], Histogram]) -> Histogram:
        counted = count(self._window, _BINS)
        frame = spectrum_frame(counted, self._name, self._unit, self._marks)
        self.widget.show(frame | labels(self._name, x=self.title) if self.title else frame)
        return counted
