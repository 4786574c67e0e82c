"""The Optimise tab: the selected line's resolution map, and a button for its best settings."""

import math
from typing import Any

import ipywidgets
import numpy as np
import xarray as xr

from nabviz.analysis.resolution.maps import best_cell, map_of
from nabviz.analysis.resolution.optimum import MOST_EVENTS, Optimum, search
from nabviz.errors import AnalysisError
from nabviz.formats import Waveforms
from nabviz.interrupts import stop_event
from nabviz.settings import Settings, for_channel, with_shared
from nabviz.ui.plots.resolution import cell_at, map_figure, map_frame, place_frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import button, checkbox, headed, line, marked, show_only_if, styled
from nabviz.ui.widgets.tabs.base import Snapshot, Tab
from nabviz.ui.widgets.tabs.line_picker import LinePicker

_MOST_SAMPLES = 1 << 31
_TUNED = ("rise", "flat_top", "decay", "pedestal", "channels")


class OptimiseTab(Tab):
    def build(self) -> None:
        self._apart = styled(checkbox("Each channel"), "optimise-apart")
        self._button = styled(button("Optimise", self._pressed, button_style="primary"), "optimise")
        self._picker = LinePicker(self, "optimise", 150, self._button, self._apart)
        self._view = styled(BokehView(map_figure(320), on_tap={"map_plot": self._tapped}), "map")
        self._outcome = line("caption", "optimum")
        self.widget = ipywidgets.VBox(
            [self._picker.widget, self.caption, self._view, self._outcome]
        )
        #: The map on show, after everything that it depends on.
        self._map: tuple[tuple[Any, ...], xr.Dataset] | None = None
        self._stopping = stop_event()
        #: Why the latest search on some waveforms gave no optimum.
        self._trouble: tuple[Waveforms | None, str] = None, ""
        #: The latest optimum, with all that it was made for and the settings that it led to.
        self._found: tuple[Optimum, Snapshot, Settings] | None = None

    def refresh(self, bench: Snapshot) -> None:
        self._picker.show(bench)
        channel = bench.result.get("channel", np.zeros(1))
        several = len(channel) and channel.min() < channel.max()
        show_only_if(self._apart, bool(several) or bench.channel is not None)
        self._button.disabled = bench.line is None and self._button.description != "Stop"
        if self._button.description != "Stop":
            self._show_optimum(bench)
        now = for_channel(bench.settings, bench.channel)
        # The map is of every rise and flat top, so moving those only moves the ring.
        others = with_shared(bench.settings, {"rise": 1, "flat_top": 0}, bench.settings.channels)
        key = bench.chosen, len(bench.flags), bench.selection, bench.scale, others
        if not self._map or self._map[0] != key:
            self._map = None
            try:
                self._make_map(bench, key)
            finally:
                show_only_if(self._view, self._map is not None)
        if self._map:
            self._view.show(place_frame("map_now", vars(now), self._map[1]))

    def _show_optimum(self, bench: Snapshot) -> None:
        if (found := self._found) is None:
            self._outcome.value = self._trouble[1] if self._trouble[0] is bench.waves else ""
            return
        best, then, settings = found
        same = {
            "channel": bench.channel == then.channel,
            "line": bench.selection == then.selection,
            "settings": bench.settings == settings,
            "energy scale": bench.scale is then.scale,
        }
        changed = [name for name, is_same in same.items() if not is_same]
        self._outcome.value = _summary(best, changed) if bench.waves is then.waves else ""

    def close(self) -> None:
        self._stopping.set()
        super().close()

    def _make_map(self, bench: Snapshot, key: tuple[Any, ...]) -> None:
        if bench.line is None:
            self.say("Click a line, or drag across it, to map its width over rise and flat top.")
            return
        self.say("Mapping …")
        events = _in_line(bench)[:MOST_EVENTS]
        everything = -math.inf, math.inf
        widths = map_of(events, bench.settings, everything, None, None, bench.scale, bench.device)
        self._view.show(map_frame(widths, best_cell(widths)))
        self._map = key, widths
        about = f"of {widths.events:,} events · ★ is best · click to try one"
        self.caption.value = headed("Resolution map", about)

    def _tapped(self, x: float, y: float) -> None:
        if (bench := self.bench) and self._map and (cell := cell_at(self._map[1], x, y)):
            with self.notice.attempt():
                self.actions.revise(
                    bench.waves,
                    lambda now: with_shared(
                        now, cell, now.channels if bench.channel is None else [bench.channel]
                    ),
                )

    def _pressed(self) -> None:
        if self._button.description == "Stop":
            self._stopping.set()
        elif self.bench and self.bench.line:
            self._stopping.clear()
            self._button.description, self._found = "Stop", None
            self._trouble = self.bench.waves, ""
            self.in_background(self._optimise, self._ended)

    def _ended(self) -> None:
        self._button.description = "Optimise"
        self.again()

    def _optimise(self, bench: Snapshot) -> None:
        def heard(done: int, total: int) -> None:
            if self._stopping.is_set():
                raise AnalysisError("Stopped; the settings are as they were")
            which = f" channel {done + 1} of {total}" if total > 1 else ""
            self._outcome.value = marked(f"Tuning{which} …", "quiet")

        try:
            if bench.line is None:
                raise AnalysisError("Select a line first")
            heard(0, 1)
            apart = self._apart.value and self._apart.layout.display != "none"
            best = search(
                _in_line(bench), bench.settings, bench.line, None, None, apart, bench.scale,
                bench.device, heard,
            )  # fmt: skip
            heard(0, 1)
            tuned = {name: getattr(best.settings, name) for name in _TUNED}
            if self.actions.revise(bench.waves, lambda now: now.replace(**tuned)):
                self._found = best, bench, bench.settings.replace(**tuned)
        except AnalysisError as error:
            self._trouble = bench.waves, marked(error, "warning")


def _in_line(bench: Snapshot) -> Waveforms:
    assert bench.line is not None
    rows = np.flatnonzero((bench.trusted >= bench.line[0]) & (bench.trusted <= bench.line[1]))
    if not len(rows):
        raise AnalysisError("There are no trusted events in the selected line")
    return bench.chosen[rows[: max(1, _MOST_SAMPLES // bench.chosen.length)]]


def _summary(best: Optimum, changed: list[str]) -> str:
    if changed:
        note = marked(f"Old result: the {' and the '.join(changed)} changed since.", "warning")
        first = f"Tuned {len(best.channels)} channels" if best.channels else best.describe()
        return f"{note} {marked(first, 'quiet')}"
    if not best.channels:
        headline, _, rest = best.describe().partition(", ")
        return f"<b>{marked(headline)}</b>{marked(', ' + rest)}"
    lines = "<br>".join(map(marked, repr(best).splitlines()))
    count = f"{len(best.channels)} of {len(best.channels) + len(best.failed)} channels"
    return f'<b>Tuned {count}</b><div class="nabviz-list">{lines}</div>'
