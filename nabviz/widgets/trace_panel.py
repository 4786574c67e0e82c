"""Stepping through the waveforms of a channel, with each one's traces and flags."""

from collections.abc import Callable
from typing import Any

import ipywidgets
import numpy as np
import xarray as xr

from nabviz.filters.flags import flag_names
from nabviz.formats import Waveforms
from nabviz.formats.readers import Mask
from nabviz.pipeline import shape
from nabviz.plots import traces
from nabviz.plots.style import adc
from nabviz.settings import Settings
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import Inputs, Notice, button, label, marked, row, show_only_if, styled

_MOST_CHANNELS = 5000


class TracePanel:
    def __init__(self, notice: Notice, on_channel: Callable[[], None]) -> None:
        self._notice, self._on_channel, self._inputs = notice, on_channel, Inputs()
        self._waves: Waveforms | None = None
        self._record: Waveforms | None = None
        self._settings: Settings | None = None
        self._drawn: tuple[xr.Dataset, Settings] | None = None
        self._window = (0.0, 1.0)
        #: Which waveforms are of the chosen channel, or None for all.
        self.mask: Mask | None = None
        self._positions: Any = range(0)

        self._channel = styled(ipywidgets.Dropdown(), "channel", "grow")
        self._index = styled(ipywidgets.BoundedIntText(continuous_update=False), "index", "grow")
        self._count = styled(label(""), "unit")
        self._inputs.on_change(self._channel, self._choose_channel)
        self._inputs.on_change(self._index, lambda _: self._step(0))
        self._channel_row = row(label("Channel", 78), self._channel)
        self.controls = [
            self._channel_row,
            row(label("Waveform", 78), self._index, self._count),
            row(
                styled(button("‹ Previous", lambda: self._step(-1), 100), "grow"),
                styled(button("Next ›", lambda: self._step(1), 100), "grow"),
            ),
        ]
        self._caption = styled(ipywidgets.HTML(), "line", "caption", "waveform")
        self.view = BokehView(traces.traces_figure(), "time", self._zoom)
        self.widget = ipywidgets.VBox([self._caption, styled(self.view, "traces")])

    @property
    def channel(self) -> int | None:
        return None if self.mask is None else int(self._channel.value)

    def open(self, waves: Waveforms, settings: Settings) -> None:
        options: list[tuple[str, int | None]] = [("All", None)]
        if "channel" in (headers := waves.headers):
            numbers, first, counts = np.unique(
                headers["channel"], return_index=True, return_counts=True
            )
            pixels = headers["pixel"].values[first] if "pixel" in headers else 0 * first
            for number, pixel, count in zip(numbers[:_MOST_CHANNELS], pixels, counts, strict=False):
                options.append(
                    (f"{number}{f', pixel {pixel}' * int(pixel > 0)} ({count:,})", int(number))
                )
        with self._inputs.showing():
            self._channel.options, self._channel.index = options, 0
        show_only_if(self._channel_row, len(options) > 1)
        self._waves, self._settings = waves, settings
        frame = traces.time_frame(waves.length, waves.sample_period)
        self._window = frame["time"]["start"], frame["time"]["end"]
        self.view.show(frame, again=True)
        self._select(None)

    def show(self, settings: Settings) -> None:
        self._settings = settings
        self._draw()

    def _choose_channel(self, channel: int | None) -> None:
        with self._notice.attempt():
            self._select(channel)
            self._on_channel()

    def _select(self, channel: int | None) -> None:
        assert self._waves is not None
        self.mask = None if channel is None else self._waves.headers["channel"].values == channel
        self._positions = (
            range(len(self._waves)) if self.mask is None else np.flatnonzero(self.mask)
        )
        with self._inputs.showing():
            self._index.value, self._index.max = 0, max(len(self._positions) - 1, 0)
        self._count.value = f"of {len(self._positions):,}"
        self._load()

    def _step(self, by: int) -> None:
        if len(self._positions):
            with self._notice.attempt(), self._inputs.showing():
                self._index.value = (self._index.value + by) % len(self._positions)
                self._load()

    def _load(self) -> None:
        self._record = None
        try:
            if self._waves is not None and len(self._positions):
                self._record = self._waves[self._positions[self._index.value]].in_memory()
        finally:
            self._draw()

    def _draw(self) -> None:
        if self._record is None or self._settings is None:
            self._drawn, self._caption.value = None, marked("No waveform to show", "quiet")
            self.view.show(traces.blank_traces_frame())
            return
        # One waveform is done on the CPU sooner than it gets to a GPU and back.
        shaped = shape(self._record, self._settings, device="cpu")
        channel = shaped["channel"].item() if "channel" in shaped else None
        overrides = self._settings.channels.get(channel, {}) if channel is not None else {}
        self._drawn = shaped, self._settings.replace(**overrides)
        self.view.show(traces.traces_frame(*self._drawn, self._window))
        self._caption.value = _caption(shaped, channel, list(overrides))

    def _zoom(self, start: float, end: float) -> None:
        self._window = start, end
        if self._drawn:
            self.view.show(traces.traces_frame(*self._drawn, self._window))


def _caption(shaped: xr.Dataset, channel: int | None, overridden: list[str]) -> str:
    energy, t0, noise, pulses = (shaped[x].item() for x in ("energy", "t0", "noise", "pulse_count"))
    step, unit = traces.time_unit(shaped.attrs.get("sample_period"))
    facts = [f"{pulses} pulse{'s' * (pulses != 1)}"]
    if np.isfinite(t0):
        facts = [f"t0 {t0 * step:.6g} {unit}", f"noise {adc(noise)} ADC", *facts]
    if channel is not None:
        facts.append(
            f"channel {channel}" + f", with its own {', '.join(overridden)}" * bool(overridden)
        )
    headline = f"<b>Energy {adc(energy)} ADC</b>" if np.isfinite(energy) else "<b>No energy</b>"
    flags = [marked(name.replace("_", " "), "flag") for name in flag_names(shaped["flags"].item())]
    return " ".join(
        [headline, marked("· " + " · ".join(facts + ["no flags"] * (not flags)), "quiet"), *flags]
    )
