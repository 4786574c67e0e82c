"""The four pages on which the Inspect tab shows the waveforms that pass its cuts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets

from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.cuts import Cutter, Selection
from nabviz.analysis.selection.history import energy_against, rate_against
from nabviz.analysis.selection.persistence import persistence
from nabviz.errors import AnalysisError
from nabviz.formats import Waveforms
from nabviz.ui.plots.density import density_figure
from nabviz.ui.plots.frames import span, time_scale
from nabviz.ui.plots.inspection import (
    energy_history_frame,
    overlay_figure,
    overlay_frame,
    rate_history_figure,
    rate_history_frame,
)
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import button, checkbox, label, row, styled, watch
from nabviz.ui.widgets.tabs.base import Snapshot
from nabviz.ui.widgets.trace_view import TraceView
from nabviz.wording import rounded, share_of, with_error

_HEIGHT = 330
#: One CPU core overlays this many waveforms, or this many samples, in about 0.5 s.
_MOST_OVERLAID, _MOST_SAMPLES = 1000, 8_000_000


class PageInput(NamedTuple):
    """The selected rows of `snapshot.result`, with the cutter and energy window that chose them."""

    snapshot: Snapshot
    cutter: Cutter
    selection: Selection
    energy: Window | None


class Page(ABC):
    """One page. Its `controls` go beside the buttons that switch pages, and its `plot` below."""

    controls: Any
    plot: Any

    @abstractmethod
    def __init__(self, request_refresh: Callable[[], None]) -> None:
        """The page calls `request_refresh` when it needs another call of `show`."""

    @abstractmethod
    def show(self, chosen: PageInput) -> str:
        """Draw a selection that is not empty, and return its caption."""


class Stepper(Page):
    def __init__(self, request_refresh: Callable[[], None]) -> None:
        self._waves: Waveforms | None = None
        self._selection: Selection | None = None
        #: The row of the result whose waveform is shown.
        self._position = -1
        self._index = ipywidgets.BoundedIntText(1, min=1, continuous_update=False)
        watch(self._index, request_refresh)
        self._count = styled(label(""), "unit")
        self.controls = row(
            styled(button("‹", lambda: self._step(-1), tooltip="Previous"), "inspect-previous"),
            styled(button("›", lambda: self._step(1), tooltip="Next"), "inspect-next"),
            styled(self._index, "inspect-index", width=76),
            self._count,
        )
        self.controls.layout.margin = "0 0 0 10px"
        self._view = TraceView((_HEIGHT - 54) // 3, "inspect-waveform")
        self.plot = self._view.widget

    def show(self, chosen: PageInput) -> str:
        snapshot, positions = chosen.snapshot, chosen.selection.positions
        if snapshot.waves is not self._waves:
            self._waves, self._position = snapshot.waves, -1
            self._view.open(snapshot.waves)
        if chosen.selection is not self._selection:
            # Keep showing the same waveform while it passes the cuts, so that the user can watch it
            # change as a slider moves.
            self._selection, place = chosen.selection, int(positions.searchsorted(self._position))
            stays = place < len(positions) and positions[place] == self._position
            self._index.max, self._count.value = len(positions), f"of {len(positions):,}"
            self._index.value = place + 1 if stays else 1
        self._position = int(positions[self._index.value - 1])
        record = snapshot.chosen[self._position]
        self._view.show(record.in_memory(), snapshot.settings, snapshot.scale)
        table, rows, _ = next(record.pieces())
        source = Path(table.source).name if table.file else table.source
        return f"Row {rows[0]} of {source}" + (f", {table.name}" if table.name else "")

    def _step(self, by: int) -> None:
        self._index.value = (self._index.value - 1 + by) % self._index.max + 1


class Persistence(Page):
    _NAME = "inspect_overlay"

    def __init__(self, request_refresh: Callable[[], None]) -> None:
        self._request_refresh = request_refresh
        self._waves: Waveforms | None = None
        self._held: tuple[Selection, Waveforms] | None = None
        self._drawn: object = None
        self._caption, self._window = "", (0.0, 1.0)
        self._shaped = styled(checkbox("Shaped"), "inspect-shaped")
        self._normalise = styled(checkbox("Unit height"), "inspect-normalise")
        for box in self._shaped, self._normalise:
            watch(box, request_refresh)
        self.controls = row(self._shaped, self._normalise)
        self.plot = BokehView(overlay_figure(self._NAME, _HEIGHT), f"{self._NAME}_x", self._zoom)

    def show(self, chosen: PageInput) -> str:
        snapshot, selection = chosen.snapshot, chosen.selection
        length, (step, _) = snapshot.waves.length, time_scale(snapshot.waves.sample_period)
        if snapshot.waves is not self._waves:
            self._waves, self._window = snapshot.waves, (0.0, length * step)
            self.plot.show({f"{self._NAME}_x": span(*self._window)}, again=True)
        if not self._held or self._held[0] is not selection:
            most = max(1, min(_MOST_OVERLAID, _MOST_SAMPLES // length))
            self._held = selection, snapshot.chosen[selection.positions[:most]].in_memory()
        held, trace = self._held[1], "shaped" if self._shaped.value else "raw"
        start = min(max(math.floor(self._window[0] / step), 0), length - 1)
        window = start, min(max(math.ceil(self._window[1] / step), start + 1), length)
        options = {"trace": trace, "normalise": self._normalise.value, "window": window}
        if self._drawn != (selection, options):
            image = persistence(held, snapshot.settings, calibration=snapshot.scale, **options)
            self.plot.show(overlay_frame(self._NAME, image, trace))
            share = share_of(len(held), len(selection)).capitalize()
            lost = image.attrs["left_out"]
            self._caption = f"{share} selected waveforms"
            if lost:
                self._caption += f", less {lost:,} damaged, flat or uncalibrated"
            self._drawn = selection, options
        return f"{self._caption}. Zoom in for detail."

    def _zoom(self, start: float, end: float) -> None:
        # Before the first image, the browser reports the range of the empty figure.
        if self._drawn:
            self._window = start, end
            self._request_refresh()


class EnergyHistory(Page):
    _NAME = "inspect_drift"

    def __init__(self, request_refresh: Callable[[], None]) -> None:
        self.controls, self.plot = row(), BokehView(density_figure(self._NAME, _HEIGHT))

    def show(self, chosen: PageInput) -> str:
        _, cutter, selection, window = chosen
        try:
            clock = cutter.clock
            note = f". {clock.caution}" if clock.caution else ""
        except AnalysisError as error:
            clock, note = None, f". {error}"
        bins = min(max(round(1.5 * len(selection) ** 0.45), 20), 150)
        closed = window if window and math.isfinite(window[1] - window[0]) else None
        image = energy_against(clock, cutter, selection, (bins, min(3 * bins, 200)), closed)
        self.plot.show(energy_history_frame(self._NAME, image))
        lost = image.attrs["left_out"]
        less = f", less {lost:,} off the scale" if lost else ""
        return f"Energies of all {len(selection):,} selected waveforms{less}{note}"


class RateHistory(Page):
    _NAME = "inspect_rate"

    def __init__(self, request_refresh: Callable[[], None]) -> None:
        self.controls, self.plot = row(), BokehView(rate_history_figure(self._NAME, _HEIGHT))

    def show(self, chosen: PageInput) -> str:
        bins = min(max(round(len(chosen.selection) ** 0.5), 5), 150)
        history = rate_against(chosen.cutter.clock, chosen.selection, bins)
        self.plot.show(rate_history_frame(self._NAME, history))
        mean, error = history.attrs["mean_rate"], history.attrs["mean_rate_error"]
        live = history["live_time"].sum().item()
        rate = with_error(mean, error)
        text = f"Mean {rate} Hz over {rounded(live)} s, with no dead-time correction"
        caution = chosen.cutter.clock.caution
        return f"{text}. {caution}" if caution else text


PAGES: dict[str, type[Page]] = {
    "Single": Stepper,
    "Persistence": Persistence,
    "Drift": EnergyHistory,
    "Rate": RateHistory,
}
