"""The Noise tab. It shows the baselines' power spectrum, and the noise after the filter."""

import ipywidgets
import numpy as np

from nabviz.analysis.noise.baselines import SAMPLES, Baselines, baselines_of
from nabviz.analysis.noise.curves import curve_of
from nabviz.analysis.noise.power import spectrum_of
from nabviz.errors import NabvizError
from nabviz.settings import Settings, for_channel
from nabviz.ui.plots.frames import time_scale
from nabviz.ui.plots.noise import curve_figure, curve_frame, line_words, power_figure, power_frame
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import headed, line, marked, show_only_if
from nabviz.ui.widgets.tabs.base import Snapshot, Tab, TabCache
from nabviz.wording import rounded, some_of

#: This many records give a smooth curve, and are fast enough to follow a slider.
_RECORDS = 1000


class NoiseTab(Tab):
    def build(self) -> None:
        self._cache = TabCache()
        self._power, self._curve = BokehView(power_figure()), BokehView(curve_figure())
        self._curve_caption = line("caption", "noise-filter")
        self._plots = ipywidgets.VBox([self._power, self._curve_caption, self._curve])
        self.widget = ipywidgets.VBox([self.caption, self._plots])
        self.say("Measuring the baselines …")

    def refresh(self, snapshot: Snapshot) -> None:
        waves, own = snapshot.chosen, for_channel(snapshot.settings, snapshot.channel)
        records = max(1, min(_RECORDS, SAMPLES // waves.length))
        trigger = own.trigger_rise, own.trigger_flat_top, own.baseline_length
        try:
            baselines = self._cache.get(
                "baselines", waves, trigger, lambda: baselines_of(waves, own, records)
            )
        except NabvizError:
            show_only_if(self._plots, False)
            raise
        show_only_if(self._plots, True)
        self._show_spectrum(snapshot, baselines)
        show_only_if(self._curve, own.filter != "fir")
        try:
            self._show_curve(snapshot, baselines, own)
        except NabvizError as error:
            self._curve_caption.value = self.message(error, "warning")

    def _show_spectrum(self, snapshot: Snapshot, baselines: Baselines) -> None:
        spectrum = self._cache.get("power", baselines, None, lambda: spectrum_of(baselines, False))
        self._power.show(power_frame(spectrum))
        words = line_words(spectrum.sortby("line_amplitude", ascending=False))
        lines = f"Pickup at {some_of(words)}" if words else "No pickup lines"
        where = f" of channel {snapshot.channel}" if snapshot.channel is not None else ""
        if (channels := len(baselines.channels)) > 1:
            where = f", the mean of {channels} channels"
        rms = rounded(float(spectrum["rms"]))
        text = f"of {spectrum.records:,} waveforms{where} · {rms} {baselines.unit} rms"
        self.caption.value = f"<b>Baselines</b> {marked(text, 'quiet')}<br>{marked(lines)}"

    def _show_curve(self, snapshot: Snapshot, baselines: Baselines, own: Settings) -> None:
        settings, rise = snapshot.settings, int(own.rise or 1)
        shape = [
            getattr(settings, n) for n in ("filter", "flat_top", "decay", "pedestal", "channels")
        ]
        curve = self._cache.get(
            "curve", baselines, shape, lambda: curve_of(baselines, settings, None, False)
        )
        now = float(curve_of(baselines, settings, [rise], False)["noise"][0])
        gain, unit = _scale(snapshot)
        self._curve.show(curve_frame(curve, rise, now, gain, unit))
        text = "the baselines are too short to measure this rise"
        if np.isfinite(now):
            text = f"σ {rounded(gain * now)} {unit} at this rise"
        if curve["noise"].notnull().any():
            best = curve.sel(rise=curve["noise"].idxmin())
            step, time = time_scale(snapshot.waves.sample_period)
            least = float(f"{step * int(best['rise']):.3g}")
            text += f" · least near {least:g}\N{NO-BREAK SPACE}{time}"
        self._curve_caption.value = headed("After the filter", text)


def _scale(snapshot: Snapshot) -> tuple[float, str]:
    """Return the gain and unit for the noise. In keV, use the chosen channel's or the median gain.

    If keV is off or the gain is unknown, return 1 and the unit of the samples.
    """
    if (scale := snapshot.scale) is None:
        return 1.0, snapshot.waves.unit
    channels = (scale.channels or None) if snapshot.channel is None else snapshot.channel
    gain = float(np.median(scale.gain(channels)))
    return (gain, "keV") if np.isfinite(gain) else (1.0, snapshot.waves.unit)
