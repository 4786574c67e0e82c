"""The traces of one waveform, below a caption with its energy and flags."""

from collections.abc import Sequence
from typing import Any

import ipywidgets
import numpy as np
import xarray as xr

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.analysis.traces import in_kev
from nabviz.filters.flags import flag_names
from nabviz.formats import Waveforms
from nabviz.pipeline import shape
from nabviz.settings import Settings, for_channel
from nabviz.ui.plots import traces
from nabviz.ui.plots.frames import time_scale
from nabviz.ui.widgets.bokeh_view import BokehView
from nabviz.ui.widgets.parts import line, marked, row, styled
from nabviz.wording import counted, energy_text, words


class TraceView:
    def __init__(
        self, height: int = 106, name: str = "waveform", beside: Sequence[Any] = ()
    ) -> None:
        """`height` is in pixels for each plot. `name` is the caption's CSS class.

        The widgets in `beside` are put next to the caption.
        """
        self._drawn: tuple[xr.Dataset, Settings] | None = None
        self._window = (0.0, 1.0)
        self._caption = line("caption", name)
        self._view = BokehView(traces.traces_figure(height), "time", self._zoom)
        self.widget = ipywidgets.VBox(
            [row(styled(self._caption, "grow", "facts"), *beside), self._view]
        )

    def open(self, waves: Waveforms) -> None:
        """Set the time axis to the full length of a record of `waves`."""
        frame = traces.time_frame(waves.length, waves.sample_period)
        self._window = frame["time"]["start"], frame["time"]["end"]
        self._view.show(frame, again=True)

    def show(
        self, record: Waveforms | None, settings: Settings | None, calibration: Calibration | None
    ) -> None:
        """Draw one waveform, which should be `in_memory`. A calibration puts energies in keV."""
        if record is None or settings is None:
            self._drawn, self._caption.value = None, marked("No waveform to show", "quiet")
            self._view.show(traces.blank_traces_frame())
            return
        # The CPU filters one waveform in less time than a copy to a GPU and back would take.
        shaped = in_kev(shape(record, settings, device="cpu"), calibration)
        channel = shaped["channel"].item() if "channel" in shaped else None
        overrides = settings.channels.get(channel, {}) if channel is not None else {}
        self._drawn = shaped, for_channel(settings, channel)
        self._view.show(traces.traces_frame(*self._drawn, self._window))
        self._caption.value = _caption(shaped, channel, list(overrides))

    def _zoom(self, start: float, end: float) -> None:
        self._window = start, end
        if drawn := self._drawn:
            self._view.show(traces.traces_frame(*drawn, self._window))


def _caption(shaped: xr.Dataset, channel: int | None, overridden: list[str]) -> str:
    energy, t0, noise, pulses = (shaped[x].item() for x in ("energy", "t0", "noise", "pulse_count"))
    step, unit = time_scale(shaped.attrs.get("sample_period"), shaped["raw"].shape[1])
    facts = [counted(pulses, "pulse")]
    if np.isfinite(t0):
        noise = f"noise {energy_text(noise)} {shaped['noise'].attrs['units']}"
        facts = [f"t0 {t0 * step:.6g} {unit}", noise, *facts]
    if channel is not None:
        own = f", with its own {words(', '.join(overridden))}" if overridden else ""
        facts.append(f"channel {channel}{own}")
    reading = f"Energy {energy_text(energy)} {shaped['energy'].attrs['units']}"
    headline = f"<b>{reading if np.isfinite(energy) else 'No energy'}</b>"
    flags = [marked(words(name), "flag") for name in flag_names(shaped["flags"].item())]
    return " ".join(
        [
            headline,
            marked("· " + " · ".join(facts + ([] if flags else ["no flags"])), "quiet"),
            *flags,
        ]
    )
