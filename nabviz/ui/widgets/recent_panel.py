"""The latest waveforms of a followed folder: their spectrum, and the rate of each pixel."""

import threading

import ipywidgets
import xarray as xr

from nabviz.analysis.calibration.calibration import Calibration, unit_of
from nabviz.analysis.detector.channels import channel_rates, of_channel
from nabviz.analysis.inputs import Window, check_calibration
from nabviz.analysis.spectra import Histogram, column_bins, histogram
from nabviz.columns import column_title, measured_names, value_names
from nabviz.ui.widgets.channel_map import ChannelMap
from nabviz.ui.widgets.parts import headed, line, marked, row, show_only_if, styled, watch
from nabviz.ui.widgets.spectrum_view import SpectrumView
from nabviz.ui.widgets.tabs.base import energy_of
from nabviz.wording import in_channel


class RecentPanel:
    """Part of the monitor. Its methods may be called from any thread."""

    def __init__(self, height: int, calibration: Calibration | None) -> None:
        self._calibration, self._lock = calibration, threading.RLock()
        self._shown: tuple[xr.Dataset, xr.Dataset] | None = None
        self._channel: int | None = None
        self._ended = False
        self._spectrum = SpectrumView("rolling", height)
        self._spectrum_caption = line("rolling", "grow")
        self._rates_caption = line("rates")
        self._map = ChannelMap(220, self._pick)
        self._spectrum_caption.value = headed("Spectrum", "of the latest waveforms")
        self._menu = styled(ipywidgets.Dropdown(options=["energy"]), "column-menu", width=130)
        show_only_if(self._menu, False)
        watch(self._menu, self._choose_column)
        top = row(self._menu, self._spectrum_caption)
        self.spectrum = ipywidgets.VBox([top, self._spectrum.widget])
        self.rates = ipywidgets.VBox([self._rates_caption, self._map.widget])

    def show(self, recent: xr.Dataset, ended: bool) -> None:
        """Draw `recent`, which is from `Run.recent`. If `ended` is True, the captions say so."""
        if recent.sizes["waveform"]:
            check_calibration(self._calibration, recent)
            shown = recent, channel_rates(recent)
            with self._lock:
                self._shown, self._ended = shown, ended
                names = ("energy", *measured_names(recent))
                if names != self._menu.options:
                    self._menu.options = names
                    self._menu.value = "energy"
                    show_only_if(self._menu, len(names) > 1)
                self._draw(*shown)

    def _draw(self, recent: xr.Dataset, rates: xr.Dataset) -> None:
        part, scale, channel = of_channel(recent, self._channel), self._calibration, self._channel
        unit, why = unit_of(recent, scale), "flagged or uncalibrated" if scale else "flagged"
        name, flags = self._menu.value, part["flags"].to_numpy()
        if name == "energy" or name not in part:
            self._spectrum.title = ""
            counted = self._spectrum.show(energy_of(part, scale), flags, unit)
        else:
            values, about = part[name].to_numpy(), part[name].attrs
            self._spectrum.title = column_title(name, about)
            codes = value_names(about)
            limits, bars = column_bins(values, flags, codes)

            def count(window: Window, bins: int) -> Histogram:
                return histogram(values, flags, *((limits, bars) if codes else (window, bins)))

            counted = self._spectrum.show_counted(count, limits, name)
        which = in_channel(channel)
        latest, when = ("last", " before the stop") if self._ended else ("latest", "")
        text = f"of the {latest} {counted.total:,}{which or when}"
        if len(self._menu.options) > 1:  # The menu takes the heading's place, and more.
            caption = marked(f"{text} · {counted.left_out:,} left out", "quiet")
        else:
            caption = headed("Spectrum", f"{text} · {counted.left_out:,} {why}, left out")
        self._spectrum_caption.value = caption

        how = "of the DAQ's clock" if rates.attrs["by_clock"] else "of filtering"
        notes = [f"over the {latest} {rates.attrs['seconds']:,.1f} s {how}{when}"]
        notes += [*self._map.show(rates, "rate", channel), self._map.hint]
        self._rates_caption.value = headed("Rates", " · ".join(notes))
        if doubt := rates.attrs["caution"]:
            self._rates_caption.value += f"<br>{marked(doubt, 'warning')}"

    def _choose_column(self) -> None:
        with self._lock:
            if self._shown:
                self._draw(*self._shown)

    def _pick(self, channel: int | None) -> None:
        with self._lock:
            self._channel = channel
            if self._shown:
                self._draw(*self._shown)
