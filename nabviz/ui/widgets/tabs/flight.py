"""The Flight tab. It pairs electrons with protons, and shows the time between them."""

from typing import Any

import ipywidgets
import numpy as np
import xarray as xr

from nabviz.analysis.detector.pairs import PROTON, WINDOW, flight_histograms, pair_quietly
from nabviz.analysis.event_building.hits import best_time, hits_of
from nabviz.analysis.event_building.joining import join_hits
from nabviz.errors import NabvizError
from nabviz.ui.plots.detector import flight_figure, flight_frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import Inputs, entry, label, line, marked, row, show_only_if, styled
from nabviz.ui.widgets.tabs.base import Snapshot, Tab, TabCache
from nabviz.ui.widgets.tuner_run import MOST_LOADED
from nabviz.units import split_time
from nabviz.wording import counted, rounded, with_error


class FlightTab(Tab):
    def build(self) -> None:
        self._cache, self._inputs = TabCache(), Inputs()
        self._times = [self._entry("from"), self._entry("to")]
        self._energies = [self._entry(name) for name in ("proton-low", "proton-high", "electron")]
        #: The present unit of the energy boxes, and the text that was typed for each other unit.
        self._unit, self._typed = "", dict[str, list[str]]()
        self._units = [styled(label(""), "unit") for _ in range(2)]
        for box, time in zip(self._times, WINDOW, strict=True):
            box.placeholder = time.removesuffix(" us")
        (start, stop), (low, high, least) = self._times, self._energies
        least.placeholder = "any"
        self._join, self._column = self._entry("join"), self._entry("time", width=110)
        self._join.placeholder = "no"
        controls = row(
            row(label("Flight"), start, label("–"), stop, styled(label("µs"), "unit")),
            row(label("Proton"), low, label("–"), high, self._units[0]),
            row(label("Electron ≥"), least, self._units[1]),
            row(label("Join hits within"), self._join, styled(label("ns"), "unit")),
            row(label("Time from"), self._column),
        )
        styled(controls, "controls", "groups")
        self._view = BokehView(flight_figure())
        self._scope = line("caption", "flight-scope")
        self._plots = ipywidgets.VBox([self._scope, self._view])
        self.widget = ipywidgets.VBox([controls, self.caption, self._plots])

    def _entry(self, name: str, width: int = 40) -> Any:
        box = styled(entry(), "number", f"flight-{name}", width=width)
        self._inputs.on_change(box, lambda _: self.request_refresh())
        return box

    def refresh(self, snapshot: Snapshot) -> None:
        self._show_unit(snapshot.unit)
        result = self._cache.all_channels(snapshot, measured=True)
        self._column.placeholder = best_time(result)
        column, join = self._column.value.strip() or None, self._join.value.strip()
        try:
            hits = self._cache.get(
                "hits",
                result,
                (column, snapshot.scale),
                lambda: hits_of(result, time=column, calibration=snapshot.scale),
            )
            source = join_hits(hits, _time(join, "ns"), result) if join else hits
            window = [_time(box.value.strip() or box.placeholder, "us") for box in self._times]
            proton = [box.value.strip() or box.placeholder for box in self._energies[:2]]
            least = self._energies[2].value.strip() or None
            pairs = pair_quietly(source, window, proton if any(proton) else None, least)
        except NabvizError:
            show_only_if(self._plots, False)
            raise
        show_only_if(self._plots, True)
        self._view.show(flight_frame(flight_histograms(pairs)))
        self.caption.value = f"<b>{pairs.sizes['pair']:,} pairs</b> {marked(_accidentals(pairs))}"
        scope = f"From {snapshot.scope_of(result)}, {rounded(float(pairs['live_time']))} s"
        if snapshot.channel is not None:
            scope += ", in all channels"
        scope += f" · timed by {pairs.attrs['time_column']}"
        if untimed := pairs.attrs["untimed"]:
            scope += f", which leaves out {counted(untimed, 'pulse')}"
        if result.sizes["waveform"] < len(snapshot.waves) <= MOST_LOADED:
            scope += " · Run adds the rest"
        self._scope.value = marked(scope, "quiet")
        for doubt in filter(None, [self._unused_limits(), pairs.attrs["caution"]]):
            self._scope.value += f"<br>{self.message(doubt, 'warning')}"

    def _unused_limits(self) -> str:
        """Return a warning if an empty energy box was filled in for another unit, or else ""."""
        for unit, typed in self._typed.items():
            boxes = zip(self._energies, typed, strict=True)
            if unit != self._unit and any(t.strip() and not box.value.strip() for box, t in boxes):
                return f"Your limits in {unit} do not apply in {self._unit}; type them again"
        return ""

    def _show_unit(self, unit: str) -> None:
        """Switch the energy boxes to `unit`.

        Each unit keeps its own values, so 60 ADC is never read as 60 keV.
        """
        if self._unit not in ("", unit):
            self._typed[self._unit] = [box.value for box in self._energies]
            typed = self._typed.get(unit, ["", "", ""])
            with self._inputs.showing():
                for box, text in zip(self._energies, typed, strict=True):
                    box.value = text
        self._unit = self._units[0].value = self._units[1].value = unit
        for box, energy in zip(self._energies, PROTON.get(unit, (0, 0)), strict=False):
            box.placeholder = f"{energy:g}" if energy else ""


def _time(text: str, unit: str) -> str:
    """Add the unit with which a box is labelled to a bare number."""
    try:
        return text if split_time("", text)[1] else f"{text} {unit}"
    except NabvizError:
        return text


def _accidentals(pairs: xr.Dataset) -> str:
    if np.isnan(pairs["accidentals"]):
        return "· the run is too short to measure accidentals"
    if not pairs.protons:
        return "· no pulse has a proton's energy"
    count, rate = (
        with_error(float(pairs[name]), float(pairs[f"{name}_error"]))
        for name in ("accidentals", "accidental_rate")
    )
    return f"· {count} accidentals expected, or {rate} Hz"
