"""Makes the `Snapshot` that the tabs share, and draws the spectrum of the first tab.

A snapshot holds the newest result for the tuner's state, the selected line and the cuts.
"""

import dataclasses
import threading
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import xarray as xr

from nabviz.analysis.calibration.calibration import Calibration, scaled_where_held
from nabviz.analysis.inputs import Window
from nabviz.analysis.spectra import Histogram, followed, thinned
from nabviz.analysis.summed_spectra import rebinned
from nabviz.formats import Waveforms
from nabviz.gpu import choose_device, cpu_cores
from nabviz.pipeline.advice import why_flagged
from nabviz.pipeline.preview import Energies
from nabviz.runs import process
from nabviz.settings import Settings, with_measurements, without_measurements
from nabviz.ui.widgets.notice import in_tuner_words
from nabviz.ui.widgets.parts import (
    headed,
    line,
    marked,
    show_only_if,
)
from nabviz.ui.widgets.spectrum_view import SpectrumView
from nabviz.ui.widgets.state import OpenFile, TunerState
from nabviz.ui.widgets.tabs.base import Cut, Snapshot
from nabviz.wording import in_channel

#: The number of samples that one CPU core, or a GPU, reads and filters in about 0.5 s.
_SAMPLES_PER_CORE, _SAMPLES_ON_A_GPU = 100_000_000, 4_000_000_000


class SnapshotPublisher:
    """Calls `on_snapshot` with each new snapshot. Its methods may be called from any thread."""

    def __init__(self, on_snapshot: Callable[..., None]) -> None:
        self._on_snapshot, self._lock = on_snapshot, threading.RLock()
        self._state, self._title = TunerState(), ""
        #: What the first tab's spectrum is of, unless it follows a run.
        self._energies: Energies | None = None
        #: True if the spectrum has newer settings than the snapshot. No tab gets such a snapshot.
        self._is_outdated = False
        self.snapshot: Snapshot | None = None
        #: The snapshot in which the line was selected. The line follows the events it had there.
        self._selected_on: Snapshot | None = None
        #: True if the first tab shows a run's spectrum instead of the snapshot's. That is so while
        #: the run is going, and afterwards if the other tabs cannot use its result.
        self.is_following = False
        self.spectrum = SpectrumView("spectrum")
        self.caption = line("caption", "spectrum")
        #: Says why the spectrum has few waveforms, if that is so.
        self.advice = line("caption", "advice")
        self._advise("")
        #: Names the measurements that are left out, and says why.
        self.left_out = line("left-out")
        self._say_left_out()

    @property
    def scale(self) -> Calibration | None:
        return self._state.scale

    def update(self, state: TunerState) -> None:
        """Apply the calibration and tail of `state`. Drop the snapshot if it is of another file."""
        with self._lock:
            before, self._state = self._state, state
            if not (state.file and before.file and state.file.waves is before.file.waves):
                self.snapshot, self._selected_on, self.is_following = None, None, False
                self.spectrum.forget_zoom()
            if state.file is not before.file:
                self._energies = None
            if state.scale is not before.scale:
                self._draw_energies()
            if self.snapshot and _display_fields(state) != _display_fields(before):
                self._publish(dataclasses.replace(self.snapshot, **_display_fields(state)))
            self._say_left_out()

    def show_loading(self) -> None:
        """Tell the user that the spectrum of other waveforms is being made."""
        self.spectrum.forget_range()
        self._advise("")
        self.announce("Loading waveforms for the spectrum …")

    def announce(self, text: str) -> None:
        self.caption.value = marked(text, "quiet")

    def show_failure(self, file: OpenFile) -> None:
        """Say in the caption that a preview has ended with an error, which the notice shows."""
        with self._lock:
            if file is not self._state.file or self.is_following:
                return
            if self._energies:
                count = f"{len(self._energies.flags):,} waveforms{in_channel(file.channel)}"
                self._title = f"of {count}; an error stopped it, so it may be of earlier settings"
                self._draw_energies()
            else:
                self.announce("An error stopped the spectrum")

    def show_energies(self, file: OpenFile, energies: Energies, title: str) -> None:
        """Draw a spectrum for which there is no result, as no tab needs one."""
        with self._lock:
            if file is self._state.file:
                self._energies, self._title, self._is_outdated = energies, title, True
                self._draw_energies()
                self._on_snapshot(None)
                self._say_left_out()

    def show(
        self,
        file: OpenFile,
        result: xr.Dataset,
        run: xr.Dataset | None,
        device: str,
        title: str,
        measured: Settings,
        failed: Mapping[str, str],
        is_growing: bool = False,
    ) -> None:
        """Publish a new result for the chosen channel of `file`.

        `run` is the result for all channels if the Run button made it, and None for a preview.
        `measured` are the settings that were asked for, and the result lacks what has `failed`.
        """
        with self._lock:
            if file is not self._state.file:
                return
            old, settings = self.snapshot, without_measurements(measured)
            all_channels: Callable[[bool], xr.Dataset]
            if run is not None or file.channel is None:
                all_channels = partial(_itself, result if run is None else run)
            elif old and old.measured == measured and old.failed == failed:
                all_channels = old.all_channels
            else:
                working = with_measurements(measured, lambda k, each: None if k in failed else each)
                all_channels = cache(partial(_process_first, file.waves, working, device))
            snapshot = Snapshot(
                file=file,
                device=device,
                result=result,
                settings=old.settings if old and old.settings == settings else settings,
                measured=measured,
                failed=failed,
                all_channels=all_channels,
                line=old.line if old else None,
                selection=old.selection if old else None,
                cut=old.cut if old else None,
                **_display_fields(self._state),
            )
            # These are other events, so the line cannot follow the old ones.
            if old and old.file is not file:
                self._selected_on = snapshot
            self._energies = _energies_of(result)._replace(is_growing=is_growing)
            self._title, self._is_outdated = title, False
            self._draw_energies()
            self._publish(snapshot)
            self._say_left_out()

    def _say_left_out(self) -> None:
        tuning = self._state.tuning
        failed = self.snapshot.failed if self.snapshot and not self._is_outdated else {}
        texts = [
            f"The measurement {key} is left out, because files hold no code and its function "
            f"{name} is not loaded. To add it, run: tuner.settings = tuner.settings.replace("
            f'measurements={{**tuner.settings.measurements, "{key}": {name}}})'
            for key, name in (tuning.unloaded if tuning else {}).items()
        ]
        texts += [f"{error}. The plots go on without {key}" for key, error in failed.items()]
        self.left_out.value = "<br>".join(marked(text, "warning") for text in texts)
        show_only_if(self.left_out, bool(texts))

    def show_growing(self, part: xr.Dataset, title: str) -> None:
        """Draw a run's spectrum in the first tab only. `part` has energies, flags and channels."""
        with self._lock:
            self._draw(_energies_of(part), title)

    def show_summed(self, spectrum: xr.DataArray, title: str) -> None:
        """Draw the result of `summed_spectrum` in the first tab."""
        axis, count = spectrum["energy"].attrs, partial(rebinned, spectrum)
        with self._lock:
            self._describe(self.spectrum.show_counted(count, axis["limits"], axis["units"]), title)

    def select_line(self, window: Window | None) -> None:
        with self._lock:
            if self.snapshot:
                self._selected_on = self.snapshot = self._copy_with(
                    self.snapshot, line=window, selection=window
                )
                self._on_snapshot(self.snapshot)

    def pick(self, cut: Cut) -> None:
        """Put the Inspect tab's cuts into the snapshot, without refreshing any tab."""
        with self._lock:
            if self.snapshot:
                self.snapshot = self._copy_with(self.snapshot, cut=cut)
                self._on_snapshot(self.snapshot, refresh=False)

    def _publish(self, snapshot: Snapshot) -> None:
        if (selected_on := self._selected_on) and selected_on.line:
            unmoved = selected_on.line if selected_on.unit == snapshot.unit else None
            line = followed(selected_on.line, selected_on.trusted, snapshot.trusted) or unmoved
            snapshot = self._copy_with(snapshot, line=line)
        self.snapshot = snapshot
        if not self._is_outdated:
            self._on_snapshot(snapshot)

    @staticmethod
    def _copy_with(snapshot: Snapshot, **changes: Any) -> Snapshot:
        """Copy a snapshot with its cached energies. `changes` must not change the energy scale."""
        copy = dataclasses.replace(snapshot, **changes)
        vars(copy).update(vars(snapshot) | changes)
        return copy

    def _draw_energies(self) -> None:
        if self._energies and not self.is_following:
            self._draw(self._energies, self._title)

    def _draw(self, energies: Energies, title: str) -> None:
        energy, flags, unit = energies.energy, energies.flags, self._state.sample_unit
        if self.scale:
            energy, unit = scaled_where_held(energy, self.scale, energies.channels), "keV"
        self._describe(self.spectrum.show(energy, flags, unit, (), energies.is_growing), title)
        some, settings = thinned(flags), self._state.settings or Settings()
        self._advise(why_flagged(some, settings, is_sample=len(some) < len(flags)))

    def _advise(self, text: str) -> None:
        self.advice.value = marked(in_tuner_words(text), "warning") if text else ""
        show_only_if(self.advice, bool(text))

    def _describe(self, counted: Histogram, title: str) -> None:
        why = "flagged or uncalibrated" if self.scale and self.scale.channels else "flagged"
        text = f"{title} · {counted.left_out:,} {why}, left out"
        self.caption.value = headed("Spectrum", text)


def _display_fields(state: TunerState) -> dict[str, Any]:
    """Return the fields of a snapshot that can change without a new result."""
    return {
        "calibration": state.calibration,
        "in_kev": state.scale is not None,
        "tail": state.tail,
        "where": state.where,
    }


def _energies_of(result: xr.Dataset) -> Energies:
    energy, flags = result["energy"].to_numpy(), result["flags"].to_numpy()
    return Energies(energy, flags, lambda: result["channel"].to_numpy())


def _itself(result: xr.Dataset, measured: bool) -> xr.Dataset:
    return result


def _process_first(waves: Waveforms, settings: Settings, device: str, measured: bool) -> xr.Dataset:
    """Filter as many of the first waveforms as the device can do in about 0.5 s."""
    settings = settings if measured else without_measurements(settings)
    on_gpu = choose_device(device).is_gpu
    samples = _SAMPLES_ON_A_GPU if on_gpu else _SAMPLES_PER_CORE * cpu_cores()
    return process(waves[: max(1, samples // waves.length)], settings, device=device)
