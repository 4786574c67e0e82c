"""The latest waveforms of a followed folder: their spectrum, and the rate of each pixel."""

import math
import threading
from typing import TYPE_CHECKING

import ipywidgets
import xarray as xr

from nabviz.analysis.inputs import check_calibration
from nabviz.analysis.live import channel_rates, of_channel
from nabviz.plots import detector
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.parts import marked, show_only_if, styled
from nabviz.widgets.spectrum_view import SpectrumView
from nabviz.widgets.tabs.base import energy_of

if TYPE_CHECKING:
    from nabviz.analysis import Calibration


class RecentPanel:
    """Any thread may use it."""

    def __init__(self, height: int, calibration: "Calibration | None") -> None:
        self._calibration, self._lock = calibration, threading.RLock()
        self._shown: tuple[xr.Dataset, xr.Dataset] | None = None
        self._channel: int | None = None
        self._spectrum = SpectrumView("rolling", height)
        self._of_spectrum = styled(ipywidgets.HTML(), "line", "rolling")
        self._of_rates = styled(ipywidgets.HTML(), "line", "rates")
        hexagons, bars = detector.map_figure(), detector.bars_figure()
        hexagons.height, hexagons.y_range.range_padding, bars.height = 400, 0.06, 220
        self._map = BokehView(hexagons, on_tap={"detector_map": self._tap_pixel})
        self._bars = BokehView(bars, on_tap={"detector_chart": self._tap_bar})
        for view in self._map, self._bars:
            show_only_if(view, False)
        self._of_spectrum.value = f"<b>Spectrum</b> {marked('of the latest waveforms', 'quiet')}"
        self.spectrum = ipywidgets.VBox([self._of_spectrum, self._spectrum.widget])
        self.rates = ipywidgets.VBox([self._of_rates, self._map, self._bars])

    def show(self, recent: xr.Dataset) -> None:
        """`recent` is from `Run.recent`."""
        if recent.sizes["waveform"]:
            check_calibration(self._calibration, recent)
            shown = recent, channel_rates(recent)
            with self._lock:
                self._shown = shown
                self._draw(*shown)

    def forget(self) -> None:
        self._shown = None

    def _draw(self, recent: xr.Dataset, rates: xr.Dataset) -> None:
        part, scale, channel = of_channel(recent, self._channel), self._calibration, self._channel
        unit, why = ("keV", "flagged or uncalibrated") if scale else ("ADC", "flagged")
        counted = self._spectrum.show(energy_of(part, scale), part["flags"].to_numpy(), unit)
        whose = "" if channel is None else f" in channel {channel}"
        text = f"of the latest {counted.total:,}{whose} · {counted.left_out:,} {why}, left out"
        self._of_spectrum.value = f"<b>Spectrum</b> {marked(text, 'quiet')}"

        on_map = detector.placed(rates).sizes["pixel"]
        show_only_if(self._map, bool(on_map))
        show_only_if(self._bars, not on_map)
        how = "of the DAQ's clock" if rates.attrs["by_clock"] else "of filtering"
        notes = [f"over the latest {rates.attrs['seconds']:,.1f} s {how}"]
        if on_map:
            self._map.show(
                detector.map_frame(rates, "rate") | detector.chosen_frame(rates, channel)
            )
            if lost := rates.sizes["channel"] - on_map:
                notes.append(f"channels with no pixel of their own, and not shown: {lost}")
        else:
            self._bars.show(detector.bars_frame(rates, "rate", channel))
            notes.append("these files have no pixel map")
        target = "pixel" if on_map else "bar"
        again = f"click channel {channel}'s {target} again for all channels"
        notes.append(f"click a {target} for its spectrum" if channel is None else again)
        title = "Pixel rates" if on_map else "Channel rates"
        self._of_rates.value = f"<b>{title}</b> {marked(' · '.join(notes), 'quiet')}"

    def _tap_pixel(self, x: float, y: float) -> None:
        if (shown := self._shown) and (pixel := detector.pixel_at(x, y)) is not None:
            channels = detector.placed(shown[1])["channel"]
            self._pick(int(channels.sel(pixel=pixel)) if pixel in channels["pixel"] else None)

    def _tap_bar(self, x: float, _: float) -> None:
        if (shown := self._shown) and 0 <= x < shown[1].sizes["channel"]:
            self._pick(int(shown[1]["channel"][math.floor(x)]))

    def _pick(self, channel: int | None) -> None:
        with self._lock:
            self._channel = None if channel == self._channel else channel
            if self._shown:
                self._draw(*self._shown)
