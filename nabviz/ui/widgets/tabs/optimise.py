"""The Optimise tab. It maps the selected line's resolution, and finds the best settings."""

import math
from typing import Any

import ipywidgets
import numpy as np
import xarray as xr

from nabviz.analysis.resolution.cell_choice import best_cell
from nabviz.analysis.resolution.maps import map_of
from nabviz.analysis.resolution.optimum import MOST_EVENTS, Optimum, search
from nabviz.analysis.resolution.wanted_lines import WantedLines, parse_peak
from nabviz.errors import AnalysisError, SettingsError
from nabviz.formats import Waveforms
from nabviz.interrupts import stop_event
from nabviz.settings import (
    Settings,
    for_channel,
    with_measurements_from,
    with_shared,
    without_measurements,
)
from nabviz.ui.plots.resolution import cell_at, map_figure, map_frame, place_frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import (
    button,
    checkbox,
    entry,
    headed,
    label,
    line,
    marked,
    row,
    show_only_if,
    styled,
)
from nabviz.ui.widgets.tabs.base import Snapshot, Tab
from nabviz.ui.widgets.tabs.line_picker import LinePicker

_MOST_SAMPLES = 1 << 31
_TUNED = ("rise", "flat_top", "decay", "pedestal", "channels")


class OptimiseTab(Tab):
    def build(self) -> None:
        self._per_channel = styled(checkbox("Each channel"), "optimise-apart")
        self._button = styled(button("Optimise", self._pressed, button_style="primary"), "optimise")
        self._picker = LinePicker(self, "optimise", 150, self._button, self._per_channel)
        example = "Th-228, or energies in keV: 238.6, 2614.5"
        self._lines = styled(entry(example), "optimise-lines", width=300)
        self._lines.observe(lambda _: self.request_refresh(), "value")
        several = styled(row(label("Or optimise for several lines"), self._lines), "controls")
        self._view = styled(BokehView(map_figure(320), on_tap={"map_plot": self._tapped}), "map")
        self._optimum_line = line("caption", "optimum")
        self.widget = ipywidgets.VBox(
            [self._picker.widget, several, self.caption, self._view, self._optimum_line]
        )
        #: The values that the visible map depends on, and the map itself.
        self._map: tuple[tuple[Any, ...], xr.Dataset] | None = None
        self._stopping = stop_event()
        #: The waveforms of the latest search, and the message if it found no optimum.
        self._failure: tuple[Waveforms | None, str] = None, ""
        #: The latest optimum, the snapshot and the typed lines that it was found for, and the
        #: resulting settings.
        self._found: tuple[Optimum, Snapshot, str, Settings] | None = None

    @property
    def _typed(self) -> str:
        """The lines that were typed. If there are any, they replace the selected line."""
        return str(self._lines.value).strip()

    def refresh(self, snapshot: Snapshot) -> None:
        self._picker.show(snapshot)
        channel = snapshot.result.get("channel", np.zeros(1))
        several = len(channel) and channel.min() < channel.max()
        show_only_if(self._per_channel, bool(several) or snapshot.channel is not None)
        has_line = snapshot.line is not None or bool(self._typed)
        self._button.disabled = not has_line and self._button.description != "Stop"
        if self._button.description != "Stop":
            self._show_optimum(snapshot)
        now = for_channel(snapshot.settings, snapshot.channel)
        # The map covers every rise and flat top, so changing those two only moves the ring.
        others = with_shared(
            snapshot.settings, {"rise": 1, "flat_top": 0}, snapshot.settings.channels
        )
        key = snapshot.chosen, len(snapshot.flags), snapshot.selection, snapshot.scale, others
        if not self._map or self._map[0] != key:
            self._map = None
            try:
                self._make_map(snapshot, key)
            finally:
                show_only_if(self._view, self._map is not None)
        if self._map:
            self._view.show(place_frame("map_now", vars(now), self._map[1]))

    def _show_optimum(self, snapshot: Snapshot) -> None:
        if (found := self._found) is None:
            self._optimum_line.value = (
                self._failure[1] if self._failure[0] is snapshot.waves else ""
            )
            return
        best, then, typed, settings = found
        same = {
            "channel": snapshot.channel == then.channel,
            "line": self._typed == typed and (bool(typed) or snapshot.selection == then.selection),
            "settings": snapshot.settings == settings,
            "energy scale": snapshot.scale is then.scale,
        }
        changed = [name for name, is_same in same.items() if not is_same]
        self._optimum_line.value = _summary(best, changed) if snapshot.waves is then.waves else ""

    def close(self) -> None:
        self._stopping.set()
        super().close()

    def _make_map(self, snapshot: Snapshot, key: tuple[Any, ...]) -> None:
        if snapshot.line is None:
            self.say("Click a line, or drag across it, to map its width over rise and flat top.")
            return
        self.say("Mapping …")
        events = _in_line(snapshot)[:MOST_EVENTS]
        everything = -math.inf, math.inf
        widths = map_of(
            events, snapshot.settings, everything, None, None, snapshot.scale, snapshot.device
        )
        self._view.show(map_frame(widths, best_cell(widths)))
        self._map = key, widths
        about = f"of {widths.events:,} events · ★ is best for this line alone · click to try one"
        self.caption.value = headed("Resolution map", about)

    def _tapped(self, x: float, y: float) -> None:
        snapshot = self.snapshot
        cell = cell_at(self._map[1], x, y) if self._map else None
        if snapshot and cell:
            with self.notice.attempt():
                self.actions.revise(
                    snapshot.waves,
                    lambda now: with_shared(
                        now, cell, now.channels if snapshot.channel is None else [snapshot.channel]
                    ),
                )

    def _pressed(self) -> None:
        if self._button.description == "Stop":
            self._stopping.set()
        elif self.snapshot and (self.snapshot.line or self._typed):
            self._stopping.clear()
            self._button.description, self._found = "Stop", None
            self._failure = self.snapshot.waves, ""
            self.in_background(self._optimise, self._ended)

    def _ended(self) -> None:
        self._button.description = "Optimise"
        self.request_refresh()

    def _optimise(self, snapshot: Snapshot) -> None:
        def on_progress(done: int, total: int) -> None:
            if self._stopping.is_set():
                raise AnalysisError("Stopped; the settings are as they were")
            which = f" channel {done + 1} of {total}" if total > 1 else ""
            self._optimum_line.value = marked(f"Tuning{which} …", "quiet")

        try:
            if typed := self._typed:
                wanted = parse_peak(typed, snapshot.scale)
            elif snapshot.line:
                wanted = WantedLines([snapshot.line], [])
            else:
                raise AnalysisError("Select a line first")
            on_progress(0, 1)
            per_channel = self._per_channel.value and self._per_channel.layout.display != "none"
            best = search(
                snapshot.chosen, snapshot.result, wanted, None, None, per_channel,
                snapshot.scale, snapshot.device, on_progress,
            )  # fmt: skip
            on_progress(0, 1)
            found = without_measurements(best.settings)
            tuned = {name: getattr(found, name) for name in _TUNED}
            if self.actions.revise(snapshot.waves, lambda now: _with_tuned(now, tuned)):
                self._found = best, snapshot, typed, snapshot.settings.replace(**tuned)
        except (AnalysisError, SettingsError) as error:
            self._failure = snapshot.waves, self.message(error, "warning")


def _with_tuned(settings: Settings, tuned: dict[str, Any]) -> Settings:
    """Replace the tuned fields, and keep the measurements that single channels have."""
    return with_measurements_from(settings.replace(**tuned), settings)


def _in_line(snapshot: Snapshot) -> Waveforms:
    assert snapshot.line is not None
    rows = np.flatnonzero(
        (snapshot.trusted >= snapshot.line[0]) & (snapshot.trusted <= snapshot.line[1])
    )
    if not len(rows):
        raise AnalysisError("There are no trusted events in the selected line")
    return snapshot.chosen[rows[: max(1, _MOST_SAMPLES // snapshot.chosen.length)]]


def _summary(best: Optimum, changed: list[str]) -> str:
    if changed:
        note = marked(f"Old result: the {' and the '.join(changed)} changed since.", "warning")
        first = f"Tuned {len(best.channels)} channels" if best.channels else best.describe()
        return f"{note} {marked(first, 'quiet')}"
    if not best.channels:
        headline, _, rest = best.describe().partition(", ")
        first = f"<b>{marked(headline)}</b>{marked(', ' + rest)}"
        return "<br>".join([first, *map(marked, best.describe_lines())])
    lines = "<br>".join(map(marked, repr(best).splitlines()))
    count = f"{len(best.channels)} of {len(best.channels) + len(best.failed)} channels"
    return f'<b>Tuned {count}</b><div class="nabviz-list">{lines}</div>'
