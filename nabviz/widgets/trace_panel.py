"""Choosing a channel, and stepping through its waveforms."""

from collections.abc import Callable
from typing import Any

import ipywidgets
import numpy as np

from nabviz.analysis.calibration import Calibration
from nabviz.arrays import Mask
from nabviz.formats import Waveforms
from nabviz.settings import Settings
from nabviz.widgets.notice import Notice
from nabviz.widgets.parts import Inputs, button, label, row, show_only_if, styled
from nabviz.widgets.trace_view import TraceView

_MOST_CHANNELS = 5000


class TracePanel:
    def __init__(self, notice: Notice, on_channel: Callable[[], None]) -> None:
        self._notice, self._on_channel, self._inputs = notice, on_channel, Inputs()
        self._waves: Waveforms | None = None
        self._record: Waveforms | None = None
        self._settings: Settings | None = None
        self._calibration: Calibration | None = None
        #: Which waveforms are of the chosen channel, or None for all.
        self.mask: Mask | None = None
        self._positions: Any = range(0)

        self._channel = styled(ipywidgets.Dropdown(), "channel", "grow")
        self._index = styled(ipywidgets.BoundedIntText(continuous_update=False), "index", "grow")
        self._count = styled(label(""), "unit")
        self._inputs.on_change(self._channel, self._choose_channel)
        self._inputs.on_change(self._index, lambda _: self._step(0))
        self._channel_row = row(label("Channel", 78), self._channel)
        previous = styled(button("‹", lambda: self._step(-1), tooltip="Previous"), "previous")
        following = styled(button("›", lambda: self._step(1), tooltip="Next"), "next")
        self.controls = [
            self._channel_row,
            row(label("Waveform", 78), previous, self._index, following, self._count),
        ]
        self._view = TraceView()
        self.widget = styled(self._view.widget, "traces")

    @property
    def channel(self) -> int | None:
        return None if self.mask is None else int(self._channel.value)

    def open(self, waves: Waveforms, settings: Settings, calibration: Calibration | None) -> None:
        options: list[tuple[str, int | str]] = [("All", "")]  # A menu set to None would go blank.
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
        self._waves, self._settings, self._calibration = waves, settings, calibration
        self._view.open(waves)
        self._select(None)

    def show(self, settings: Settings, calibration: Calibration | None) -> None:
        self._settings, self._calibration = settings, calibration
        self._draw()

    def choose(self, channel: int | None) -> None:
        """As if the user had picked it from the menu."""
        self._channel.value = "" if channel is None else channel

    def _choose_channel(self, choice: int | str) -> None:
        with self._notice.attempt():
            self._select(None if isinstance(choice, str) else choice)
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
        self._view.show(self._record, self._settings, self._calibration)
