"""Shows one quantity for every channel: on the detectors' pixels, or as bars with no pixel map."""

import math
from collections.abc import Callable

import ipywidgets
import xarray as xr

from nabviz.ui.plots import detector
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import show_only_if


class ChannelMap:
    def __init__(self, bars_height: int, on_pick: Callable[[int | None], None]) -> None:
        """`on_pick` gets the clicked channel, or None if that channel was already chosen."""
        self._on_pick = on_pick
        self._summary: xr.Dataset | None = None
        self._channel: int | None = None
        self._map = BokehView(detector.map_figure(), on_tap={"detector_plot": self._tap_pixel})
        bars = detector.bars_figure(bars_height)
        self._bars = BokehView(bars, on_tap={"channels_plot": self._tap_bar})
        self._target = "pixel"
        for view in self._map, self._bars:
            show_only_if(view, False)
        self.widget = ipywidgets.VBox([self._map, self._bars])

    @property
    def hint(self) -> str:
        """A sentence that tells the user what a click will do."""
        if self._channel is None:
            return f"Click a {self._target} to pick its channel"
        return f"Channel {self._channel} is picked; click its {self._target} again for all channels"

    def show(self, summary: xr.Dataset, quantity: str, channel: int | None) -> list[str]:
        """Draw a quantity of `summary`, which is from `by_channel`.

        Return notes for the caption.
        """
        self._summary, on_map = summary, detector.placed(summary).sizes["pixel"]
        self._target = "pixel" if on_map else "bar"
        show_only_if(self._map, bool(on_map))
        show_only_if(self._bars, not on_map)
        self.outline(channel)
        if not on_map:
            self._bars.show(detector.bars_frame(summary, quantity, channel))
            return ["no pixel map"]
        self._map.show(detector.map_frame(summary, quantity))
        lost = summary.sizes["channel"] - on_map
        return [f"channels with no pixel of their own, and not shown: {lost}"] if lost else []

    def outline(self, channel: int | None) -> None:
        self._channel = channel
        if self._summary is not None:
            self._map.show(detector.chosen_frame(self._summary, channel))

    def _tap_pixel(self, x: float, y: float) -> None:
        if self._summary is not None and (pixel := detector.pixel_at(x, y)) is not None:
            channels = detector.placed(self._summary)["channel"]
            if pixel in channels["pixel"]:
                self._pick(int(channels.sel(pixel=pixel)))

    def _tap_bar(self, x: float, _: float) -> None:
        if self._summary is not None and 0 <= x < self._summary.sizes["channel"]:
            self._pick(int(self._summary["channel"][math.floor(x)]))

    def _pick(self, channel: int) -> None:
        self._on_pick(None if channel == self._channel else channel)
