"""Decides which result the tuner shows, and has it made.

The tuner shows the latest run's result while that run has the tuner's file and settings. Otherwise
it shows a preview. Both are prepared in background threads, so the traces never wait for them.

A preview answers at once with some of the waveforms, and then grows. While only the first tab is in
view it is just energies, which stay on the device. The other tabs need a whole result.
"""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import xarray as xr

from nabviz.analysis.detector.channels import of_channel
from nabviz.pipeline.preview import PAUSE_SECONDS, READING_SECONDS, Preview
from nabviz.pipeline.results import rows_of
from nabviz.settings import Settings
from nabviz.ui.widgets.measured_preview import MeasuredPreview
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.runner import pause_after
from nabviz.ui.widgets.snapshot_publisher import SnapshotPublisher
from nabviz.ui.widgets.state import OpenFile, TunerState
from nabviz.ui.widgets.tuner_run import TunerRun
from nabviz.ui.widgets.worker import Worker
from nabviz.wording import in_channel, share_of


def _counted(file: OpenFile, count: int) -> str:
    return f"{count:,} waveforms{in_channel(file.channel)}"


class _Held(NamedTuple):
    file: OpenFile
    preview: Preview
    #: `quick` makes the result of the first waveforms, and `whole` makes that of all waveforms.
    quick: MeasuredPreview
    whole: MeasuredPreview


def _title(file: OpenFile, preview: Preview, count: int, is_growing: bool) -> str:
    title = f"of {share_of(count, preview.total)}{in_channel(file.channel)}, "
    if is_growing:
        return title + "growing …"
    if count < preview.total:
        return title + f"as many as {preview.device} does in {READING_SECONDS} s; Run does all"
    if preview.device.is_gpu:
        return title + f"{preview.bytes / 1e9:,.2f} GB held on {preview.device}"
    return title + "on the CPU"


class PreviewController:
    """Makes previews and follows runs, and gives their results to the `SnapshotPublisher`."""

    def __init__(self, notice: Notice, publisher: SnapshotPublisher, device: str) -> None:
        self._publisher, self._device = publisher, device
        self._preview_worker, self._growth_worker, self._sum_worker = (
            Worker(notice.fail) for _ in range(3)
        )
        self._file: OpenFile | None = None
        self._settings, self._scale = Settings(), publisher.scale
        #: Held while choosing between a run and a preview, because a run ends in another thread.
        self._lock = threading.RLock()
        self._held: _Held | None = None
        #: Setting it stops the growth of the latest preview.
        self._cancelled = threading.Event()
        #: Whether a tab in view needs a result, and whether the latest request gives one.
        self._needs_result = self._gives_result = False
        #: It increases when earlier previews become outdated, so that they are not shown.
        self._generation = 0
        #: The latest run that the tuner started.
        self.latest_run: TunerRun | None = None

    def make_way_for(self, state: TunerState) -> None:
        """Stop a preview that `update` is about to replace, so that the traces get the cores."""
        with self._lock:
            if state.file and state.settings and state.settings != self._settings:
                self._cancelled.set()

    def update(self, state: TunerState) -> None:
        """Request the result for `state`, unless it is already shown or already requested."""
        if state.file is None or state.settings is None:
            return
        with self._lock:
            is_new = state.file is not self._file or state.settings != self._settings
            # If the first tab shows a run's spectrum, the publisher cannot rescale it alone.
            is_rescaled = self._publisher.is_following and state.scale is not self._scale
            self._settings, self._scale = state.settings, state.scale
            if state.file is not self._file:
                self._switch_to(state.file)
                self._publisher.show_loading()
            if is_new or is_rescaled:
                self._show()

    def _show(self) -> None:
        """Show a finished run if it has the current waveforms and settings, or else a preview."""
        tuner_run = self._run_of(self._file)
        is_running = tuner_run is not None and not tuner_run.run.wait(0)
        is_final = tuner_run and not is_running and self._is_current(tuner_run)
        if tuner_run and is_final and (tuner_run.is_by_file or tuner_run.result.complete):
            self._follow()
            return
        self._publisher.is_following &= is_running
        self._preview()

    def follow(self) -> None:
        """Show the latest run's spectrum, if it is of the waveforms that are open."""
        with self._lock:
            self._follow()

    def _follow(self) -> None:
        file, publisher = self._file, self._publisher
        tuner_run = self._run_of(file)
        if file is None or tuner_run is None:
            return
        run = tuner_run.run
        publisher.is_following = is_running = not run.wait(0)
        # A long run's spectrum can take seconds to make, and the rate readout must not wait.
        if is_running:
            self._growth_worker.submit(partial(self._show_growing, tuner_run, file))
            return
        self._growth_worker.wait()
        if (
            not self._is_current(tuner_run)
            or run.error
            or run.kept_earlier
            or not run.progress.done
        ):
            self._preview()
        elif tuner_run.is_row_for_row:
            result = whole = tuner_run.result
            if file.mask is not None:
                result = rows_of(whole, file.mask[: whole.sizes["waveform"]])
            self._generation += 1
            self._cancelled.set()
            self._gives_result = True
            whose = "the stopped run" if whole.sizes["waveform"] < len(file.waves) else "the run"
            title = f"of {whose}, {_counted(file, result.sizes['waveform'])}"
            publisher.show(file, result, whole, self._device, title, self._settings, {})
        else:  # The result's rows differ from the open waveforms, so only its spectrum is of use.
            publisher.is_following = True
            self._preview()
            self._sum_worker.submit(partial(self._show_finished, tuner_run, file))

    def need_result(self, is_needed: bool) -> None:
        """Say whether the tab in view needs a result. If so, one is made for the next snapshot."""
        with self._lock:
            self._needs_result = is_needed
            if is_needed and not self._gives_result:
                self._preview()

    def wait_for_result(self) -> None:
        """Have a result made if there is none, and wait for it."""
        with self._lock:
            if not self._gives_result:
                self._preview(with_result=True)
        self._preview_worker.wait()

    def wait(self) -> None:
        self._growth_worker.wait()
        self._sum_worker.wait()
        self._preview_worker.wait()

    def close(self) -> None:
        self._switch_to(None)
        self.wait()
        self._release()

    def _run_of(self, file: OpenFile | None) -> TunerRun | None:
        """Return the latest run if it was made from the waveforms of `file`, or else None."""
        tuner_run = self.latest_run
        return tuner_run if tuner_run and file and tuner_run.waves is file.waves else None

    def _is_current(self, tuner_run: TunerRun) -> bool:
        is_latest = tuner_run is self._run_of(self._file)
        return is_latest and tuner_run.run.settings == self._settings

    def _switch_to(self, file: OpenFile | None) -> None:
        self._file = file
        self._generation += 1
        self._cancelled.set()
        if held := self._held:
            held.preview.interrupt()

    def _release(self) -> None:
        if self._held:
            self._held.preview.close()
            self._held = None

    def _preview(self, with_result: bool = False) -> None:
        if file := self._file:
            self._cancelled.set()
            self._cancelled = threading.Event()
            self._gives_result = with_result or self._needs_result
            make = self._make_result if self._gives_result else self._make_spectrum
            work = partial(make, file, self._settings, self._generation, self._cancelled)
            self._preview_worker.submit(partial(self._attempt, file, work))

    def _attempt(self, file: OpenFile, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception:
            self._publisher.show_failure(file)
            raise

    def _holding(self, file: OpenFile) -> _Held:
        if not self._held or self._held.file is not file:
            self._release()
            preview = Preview(file.chosen, self._device)
            self._held = _Held(file, preview, MeasuredPreview(), MeasuredPreview())
        return self._held

    def _make_spectrum(
        self, file: OpenFile, settings: Settings, generation: int, cancelled: threading.Event
    ) -> None:
        preview = self._holding(file).preview
        with closing(preview.energies(settings, cancelled)) as growth:
            for energies in growth:
                if generation != self._generation:
                    return
                title = _title(file, preview, len(energies.flags), energies.is_growing)
                self._publisher.show_energies(file, energies, title)

    def _make_result(
        self, file: OpenFile, settings: Settings, generation: int, cancelled: threading.Event
    ) -> None:
        _, preview, quick, whole = self._holding(file)

        def show(result: xr.Dataset, failed: dict[str, str], is_growing: bool) -> None:
            if generation == self._generation:
                title = _title(file, preview, result.sizes["waveform"], is_growing)
                self._publisher.show(
                    file, result, None, self._device, title, settings, failed, is_growing
                )

        has_more = preview.quick < preview.total
        show(*quick.result(settings, partial(preview.result, count=preview.quick)), has_more)
        if has_more and not cancelled.wait(PAUSE_SECONDS):
            result, failed = whole.result(settings, partial(preview.result, cancelled=cancelled))
            if not cancelled.is_set():
                show(result, failed, is_growing=False)

    def _show_growing(self, tuner_run: TunerRun, file: OpenFile) -> None:
        if tuner_run.run.wait(0):
            return
        began = time.perf_counter()
        part = of_channel(tuner_run.latest(), file.channel)
        whose = "the files just finished" if tuner_run.is_by_file else "the run"
        count = part.sizes["waveform"]
        if count and file is self._file:
            earlier = "" if self._is_current(tuner_run) else ", with the earlier settings"
            self._publisher.show_growing(part, f"of {whose}, {_counted(file, count)}{earlier}")
        tuner_run.run.wait(pause_after(began))

    def _show_finished(self, tuner_run: TunerRun, file: OpenFile) -> None:
        def is_wanted() -> bool:
            return file is self._file and self._is_current(tuner_run)

        publisher = self._publisher
        if not is_wanted():
            return
        if not tuner_run.is_too_large:
            part = of_channel(tuner_run.result, file.channel)
            count = _counted(file, part.sizes["waveform"])
            publisher.show_growing(part, f"of the {count} that the run finished")
            return
        publisher.announce("Summing the spectra of the results …")
        spectrum = tuner_run.summed(file.channel, publisher.scale, is_wanted)
        if is_wanted():
            title = f"summed over {spectrum.files:,} results, {_counted(file, spectrum.total)}"
            publisher.show_summed(spectrum, f"{title}; too many to load, so tabs show the preview")
