"""The Inspect tab's controls for channels, energy and flags."""

import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple

import ipywidgets

from nabviz.analysis.inputs import Window
from nabviz.analysis.selection.cuts import FLAGS, Counts, energy_limits
from nabviz.filters.flags import ALL_FLAGS, Flag
from nabviz.ui.widgets.parts import checkbox, entry, label, row, styled, watch
from nabviz.wording import words


class Cuts(NamedTuple):
    """The arguments of `Cutter.select`."""

    without: int
    having: int
    channels: str
    energy: Window | None
    where: Mapping[str, Window] = {}


class CutControls:
    def __init__(self, on_change: Callable[[], None]) -> None:
        #: Held while both energy limits are set, so that no cut mixes an old limit and a new one.
        self._setting = threading.Lock()
        self._channels = styled(entry("3, 7-12"), "inspect-channels", "grow")
        self._ends = [
            styled(entry(), "number", f"inspect-{end}", width=64) for end in ("low", "high")
        ]
        self._unit = styled(label("ADC", 34), "unit")
        only = [(f"Only {words(name)}", int(flag)) for name, flag in FLAGS.items()]
        options = [("Leave out the ticked:", 0), ("Only flagged, any flag", int(ALL_FLAGS)), *only]
        self._only = styled(ipywidgets.Dropdown(options=options), "inspect-only", width=170)
        self._ticks = {
            name: styled(checkbox(words(name), flag in Flag.UNTRUSTED), f"inspect-{name}")
            for name, flag in FLAGS.items()
        }
        for tick in self._ticks.values():
            tick.layout.height, tick.layout.margin, tick.layout.align_items = "19px", "0", "center"
        for widget in self._channels, *self._ends, self._only, *self._ticks.values():
            watch(widget, on_change)
        energy = label("Energy"), self._ends[0], label("to"), self._ends[1], self._unit
        self.top = row(label("Channels", 62), self._channels, *energy, self._only)
        #: The tick boxes. They go below the menu, and get wider as the counts grow.
        self.flags = ipywidgets.VBox(list(self._ticks.values()), layout={"min_width": "172px"})

    @property
    def cuts(self) -> Cuts:
        with self._setting:
            low, high = (box.value.strip() for box in self._ends)
        ticked = sum(FLAGS[name] for name, tick in self._ticks.items() if tick.value)
        return Cuts(
            0 if self._only.value else ticked,
            self._only.value,
            self._channels.value,
            energy_limits((low, high)) if low or high else None,
        )

    def open(self, has_channels: bool) -> None:
        """Clear the channels and energies, because they were typed for other waveforms."""
        self._channels.value, self._channels.disabled = "", not has_channels
        self._channels.placeholder = "3, 7-12" if has_channels else "none"
        self.set_energy()

    def set_unit(self, unit: str) -> None:
        if unit != self._unit.value:
            self._unit.value = unit
            self.set_energy()

    def set_energy(self, *ends: float) -> None:
        with self._setting:
            for k, box in enumerate(self._ends):
                box.value = f"{ends[k]:.6g}" if ends else ""

    def show(self, counts: Counts) -> None:
        for name, tick in self._ticks.items():
            tick.description = f"{words(name)} ({counts.flags[name]:,})"
            tick.disabled = bool(self._only.value)
