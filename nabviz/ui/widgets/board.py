"""What the tabs share: the newest result of the tuner's state, the selected line and the cuts.

It also holds the first tab's spectrum.
"""

import dataclasses
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.analysis.inputs import Window
from nabviz.analysis.spectra import Histogram, followed
from nabviz.analysis.summed_spectra import rebinned
from nabviz.filters.flags import FlagBits
from nabviz.formats import Waveforms
from nabviz.gpu import choose_device, cpu_cores
from nabviz.runs import process
from nabviz.settings import Settings
from nabviz.ui.widgets.parts import (
    headed,
    line,
    marked,
)
from nabviz.ui.widgets.spectrum_view import SpectrumView
from nabviz.ui.widgets.state import OpenFile, TunerState
from nabviz.ui.widgets.tabs.base import Cut, Snapshot, energy_of

#: What a core, or a GPU, reads and filters in about half a second.
_SAMPLES_PER_CORE, _SAMPLES_ON_A_GPU = 100_000_000, 4_000_000_000


class SnapshotPublisher:
    """Any thread may use it."""

    def __init__(self, on_bench: Callable[..., None]) -> None:
        self._on_bench, self._lock = on_bench, threading.RLock()
        self._state, self._title = TunerState(), ""
        self.bench: Snapshot | None = None
        #: The bench on which the line was selected, whose events it follows.
        self._anchor: Snapshot | None = None
        #: While a run grows, or if the tabs cannot have it, the first tab's spectrum is that run's.
        self.is_following = False
        self.spectrum = SpectrumView("spectrum")
        self.caption = line("caption", "spectrum")

    @property
    def scale(self) -> Calibration | None:
        return self._state.scale

    def take(self, state: TunerState) -> None:
        """Show the newest result as `state` asks, unless that result is of another file."""
        with self._lock:
            before, self._state = self._state, state
            if self.bench and not (state.file and state.file.waves is self.bench.waves):
                self.bench, self._anchor, self.is_following = None, None, False
            if self.bench and _looks_of(state) != _looks_of(before):
                self._publish(dataclasses.replace(self.bench, **_looks_of(state)))

    def expect(self) -> None:
        """A result of other waveforms is on its way."""
        self.spectrum.forget_zoom()
        self.announce("Loading waveforms for the spectrum …")

    def announce(self, text: str) -> None:
        self.caption.value = marked(text, "quiet")

    def show(
        self, file: OpenFile, result: xr.Dataset, run: xr.Dataset | None, device: str, title: str
    ) -> None:
        """A new result of the file's chosen channel. `run` is of all channels, if Run made it."""
        with self._lock:
            if file is not self._state.file:
                return
            old, settings = self.bench, Settings.from_result(result)
            whole: Callable[[], xr.Dataset]
            if run is not None or file.channel is None:
                whole = partial(_itself, result if run is None else run)
            elif old and old.settings == settings:
                whole = old.whole
            else:
                whole = cache(partial(_first_of, file.waves, settings, device))
            bench = Snapshot(
                file=file,
                device=device,
                result=result,
                settings=old.settings if old and old.settings == settings else settings,
                whole=whole,
                line=old.line if old else None,
                selection=old.selection if old else None,
                cut=old.cut if old else None,
                **_looks_of(self._state),
            )
            if old and old.file is not file:  # Other events, so none can be followed.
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

    def select_line(self, window: Window | None) -> None:
        with self._lock:
            if self.bench:
                self._anchor = self.bench = self._changed(self.bench, line=window, selection=window)
                self._on_bench(self.bench)

    def pick(self, cut: Cut) -> None:
        with self._lock:
            if self.bench:
                self.bench = self._changed(self.bench, cut=cut)
                self._on_bench(self.bench, refresh=False)

    def _publish(self, bench: Snapshot) -> None:
        if not self.is_following:
            self._draw(bench.energy, bench.flags, self._title)
        if (anchor := self._anchor) and anchor.line:
            unmoved = anchor.line if anchor.unit == bench.unit else None
            line = followed(anchor.line, anchor.trusted, bench.trusted) or unmoved
            bench = self._changed(bench, line=line)
        self.bench = bench
        self._on_bench(bench)

    @staticmethod
    def _changed(bench: Snapshot, **changes: Any) -> Snapshot:
        """A copy on the same scale, which keeps the energies that have been worked out."""
        copy = dataclasses.replace(bench, **changes)
        vars(copy).update(vars(bench) | changes)
        return copy

    def _draw(self, energy: NDArray[Any], flags: NDArray[FlagBits], title: str) -> None:
        unit = "keV" if self.scale else self._state.sample_unit
        self._describe(self.spectrum.show(energy, flags, unit), title)

    def _describe(self, counted: Histogram, title: str) -> None:
        why = "flagged or uncalibrated" if self.scale and self.scale.channels else "flagged"
        text = f"{title} · {counted.left_out:,} {why}, left out"
        self.caption.value = headed("Spectrum", text)


def _looks_of(state: TunerState) -> dict[str, Any]:
    """The fields of a bench that say how its result is shown, and need no new result."""
    return {"calibration": state.calibration, "in_kev": state.scale is not None, "tail": state.tail}


def _itself(result: xr.Dataset) -> xr.Dataset:
    return result


def _first_of(waves: Waveforms, settings: Settings, device: str) -> xr.Dataset:
    on_gpu = choose_device(device).is_gpu
    samples = _SAMPLES_ON_A_GPU if on_gpu else _SAMPLES_PER_CORE * cpu_cores()
    return process(waves[: max(1, samples // waves.length)], settings, device=device)
