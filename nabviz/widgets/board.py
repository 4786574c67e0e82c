"""What the tabs share: the newest result, the calibration, the selected line and the picked events.

It also holds the first tab's spectrum, and the switch between ADC and keV.
"""

import dataclasses
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import ipywidgets
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration import Calibration, changed_since
from nabviz.analysis.inputs import Window, check_calibration
from nabviz.analysis.spectra import Histogram, followed
from nabviz.analysis.totals import rebinned
from nabviz.formats import Waveforms
from nabviz.gpu import choose_device, cpu_cores
from nabviz.pipeline import process
from nabviz.settings import Settings
from nabviz.widgets.parts import (
    Inputs,
    headed,
    label,
    line,
    marked,
    row,
    show_only_if,
    styled,
    toggles,
)
from nabviz.widgets.spectrum_view import SpectrumView
from nabviz.widgets.tabs.base import Bench, Cut, energy_of

#: What a core, or a GPU, reads and filters in about half a second.
_SAMPLES_PER_CORE, _SAMPLES_ON_A_GPU = 100_000_000, 4_000_000_000


class Board:
    """Any thread may use it."""

    def __init__(self, on_bench: Callable[..., None], on_unit: Callable[[], None]) -> None:
        self._on_bench, self._on_unit = on_bench, on_unit
        self._lock, self._inputs = threading.RLock(), Inputs()
        self._bench: Bench | None = None
        self._title, self._headers = "", xr.Dataset({"channel": 0})
        self.calibration: Calibration | None = None
        #: The bench on which the line was selected, whose events it follows.
        self._anchor: Bench | None = None
        #: While a run grows, or if the tabs cannot have it, the first tab's spectrum is that run's.
        self.is_following = False
        self.spectrum = SpectrumView("spectrum")
        self.caption = line("caption", "spectrum")
        self._unit = styled(toggles(["ADC", "keV"]), "energy-unit")
        self._inputs.on_change(self._unit, lambda _: self._rescale())
        self._stale = line("stale")
        self.unit_switch = ipywidgets.VBox([row(label("Energy in", 78), self._unit), self._stale])
        show_only_if(self.unit_switch, False)

    @property
    def scale(self) -> Calibration | None:
        """The calibration, while keV is on."""
        return self.calibration if self._unit.value == "keV" else None

    def open(self, waves: Waveforms) -> None:
        """A calibration carries over to other waveforms, unless they lack its channels."""
        with self._lock:
            self._headers, self._anchor, self.is_following = waves.headers, None, False
            if self.calibration and self.calibration.channels and "channel" not in self._headers:
                self._set_calibration(None)

    def expect(self) -> None:
        """A result of other waveforms is on its way."""
        self.spectrum.forget_zoom()
        self.announce("Loading waveforms for the spectrum …")

    def announce(self, text: str) -> None:
        self.caption.value = marked(text, "quiet")

    def show(self, title: str, run: xr.Dataset | None, **fields: Any) -> None:
        """A new result, with the `Bench` fields that say what of. `run` is of all channels."""
        with self._lock:
            old, settings = self._bench, Settings.from_result(fields["result"])
            same_waves = old is not None and old.waves is fields["waves"]
            whole: Callable[[], xr.Dataset]
            if run is not None or fields["channel"] is None:
                whole = partial(_itself, fields["result"] if run is None else run)
            elif old and same_waves and old.settings == settings:
                whole = old.whole
            else:
                whole = cache(partial(_first_of, fields["waves"], settings, fields["device"]))
            bench = Bench(
                **fields,
                settings=old.settings if old and old.settings == settings else settings,
                whole=whole,
                calibration=self.calibration,
                in_kev=self.scale is not None,
                line=old.line if old and same_waves else None,
                selection=old.selection if old and same_waves else None,
                cut=old.cut if old and same_waves else None,
            )
            if old and old.chosen is not bench.chosen:  # Other events, so none can be followed.
                self._anchor = bench
            self._title = title
            self._publish(bench)

    def show_growing(self, part: xr.Dataset, title: str) -> None:
        """The energies, flags and channels of a run under way, which only the first tab follows."""
        with self._lock:
            self._draw(energy_of(part, self.scale), part["flags"].to_numpy(), title)

    def show_summed(self, spectrum: xr.DataArray, title: str) -> None:
        """A `summed_spectrum`, for the first tab."""
        axis, count = spectrum["energy"].attrs, partial(rebinned, spectrum)
        with self._lock:
            self._describe(self.spectrum.show_counted(count, axis["limits"], axis["units"]), title)

    def calibrate(self, calibration: Calibration | None) -> None:
        check_calibration(calibration, self._headers)
        self._set_calibration(calibration)
        self._rescale()

    def select_line(self, window: Window | None) -> None:
        with self._lock:
            if self._bench:
                self._anchor = self._bench = self._changed(
                    self._bench, line=window, selection=window
                )
                self._on_bench(self._bench)

    def pick(self, cut: Cut) -> None:
        with self._lock:
            if self._bench:
                self._bench = self._changed(self._bench, cut=cut)
                self._on_bench(self._bench, refresh=False)

    def _set_calibration(self, calibration: Calibration | None) -> None:
        with self._lock, self._inputs.showing():
            self.calibration, self._unit.value = calibration, "keV" if calibration else "ADC"
            show_only_if(self.unit_switch, calibration is not None)

    def _rescale(self) -> None:
        with self._lock:
            if self._bench:
                changes = {"calibration": self.calibration, "in_kev": self.scale is not None}
                self._publish(dataclasses.replace(self._bench, **changes))  # type: ignore[arg-type]
        self._on_unit()

    def _publish(self, bench: Bench) -> None:
        if not self.is_following:
            self._draw(bench.energy, bench.flags, self._title)
        if (anchor := self._anchor) and anchor.line:
            unmoved = anchor.line if anchor.unit == bench.unit else None
            line = followed(anchor.line, anchor.trusted, bench.trusted) or unmoved
            bench = self._changed(bench, line=line)
        differ = changed_since(bench.calibration, bench.settings) if bench.calibration else ""
        note = f"Calibrated at other settings: {differ}"
        self._stale.value = marked(note, "warning") if differ else ""
        show_only_if(self._stale, bool(differ))
        self._bench = bench
        self._on_bench(bench)

    @staticmethod
    def _changed(bench: Bench, **changes: Any) -> Bench:
        """A copy on the same scale, which keeps the energies that have been worked out."""
        copy = dataclasses.replace(bench, **changes)
        vars(copy).update(vars(bench) | changes)
        return copy

    def _draw(self, energy: NDArray[Any], flags: NDArray[np.uint8], title: str) -> None:
        self._describe(self.spectrum.show(energy, flags, "keV" if self.scale else "ADC"), title)

    def _describe(self, counted: Histogram, title: str) -> None:
        why = "flagged or uncalibrated" if self.scale and self.scale.channels else "flagged"
        text = f"{title} · {counted.left_out:,} {why}, left out"
        self.caption.value = headed("Spectrum", text)


def _itself(result: xr.Dataset) -> xr.Dataset:
    return result


def _first_of(waves: Waveforms, settings: Settings, device: str) -> xr.Dataset:
    on_gpu = choose_device(device).is_gpu
    samples = _SAMPLES_ON_A_GPU if on_gpu else _SAMPLES_PER_CORE * cpu_cores()
    return process(waves[: max(1, samples // waves.length)], settings, device=device)
