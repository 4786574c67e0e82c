"""Which result the board shows: a run's while that is of the tuner's settings, or else a preview.

Both come from the background, so that the traces never wait for them.
"""

import threading
import time
from functools import partial

from nabviz.analysis.detector.channels import of_channel
from nabviz.pipeline.preview import Preview
from nabviz.pipeline.results import rows_of
from nabviz.settings import Settings
from nabviz.ui.widgets.board import SnapshotPublisher
from nabviz.ui.widgets.latest import Latest
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.outcome import Outcome
from nabviz.ui.widgets.runner import rest_after
from nabviz.ui.widgets.state import OpenFile, TunerState
from nabviz.wording import in_channel, share_of

#: A preview on the CPU takes every core, so the browser gets this long to draw the traces first.
_HEAD_START_SECONDS = 0.06


def _counted(file: OpenFile, count: int) -> str:
    return f"{count:,} waveforms{in_channel(file.channel)}"


class PreviewController:
    def __init__(self, notice: Notice, board: SnapshotPublisher, device: str) -> None:
        self._board, self._device = board, device
        self._previews, self._growth, self._sums = (Latest(notice.fail) for _ in range(3))
        self._file: OpenFile | None = None
        self._settings, self._scale = Settings(), board.scale
        #: Held while choosing between a run and a preview, as a run ends in another thread.
        self._deciding = threading.RLock()
        self._held: tuple[OpenFile, Preview] | None = None
        #: Counts requests, so that a preview which has been overtaken is not shown.
        self._turn = 0
        #: Of the latest run.
        self.outcome: Outcome | None = None

    def take(self, state: TunerState) -> None:
        """Ask for the result of `state`, unless the board has it or will get it."""
        if state.file is None or state.settings is None:
            return
        with self._deciding:
            is_new = state.file is not self._file or state.settings != self._settings
            # The board cannot put a run's spectrum that is not the tabs' on another scale.
            is_rescaled = self._board.is_following and state.scale is not self._scale
            self._settings, self._scale = state.settings, state.scale
            if state.file is not self._file:
                self._turn_to(state.file)
                self._board.expect()
            if is_new or is_rescaled:
                self._show()

    def _show(self) -> None:
        """A finished run of these waveforms serves in place of a preview, at its own settings."""
        outcome = self._outcome_of(self._file)
        is_going = outcome is not None and not outcome.run.wait(0)
        is_final = outcome and not is_going and self._is_current(outcome)
        if outcome and is_final and (outcome.is_by_file or outcome.result.complete):
            self._follow()
            return
        self._board.is_following &= is_going
        self._preview()

    def follow(self) -> None:
        """Show the latest run's spectrum, if it is of the waveforms that are open."""
        with self._deciding:
            self._follow()

    def _follow(self) -> None:
        file, board = self._file, self._board
        if file is None or (outcome := self._outcome_of(file)) is None:
            return
        run = outcome.run
        board.is_following = is_going = not run.wait(0)
        if is_going:  # A long run's spectrum can take seconds, and its rate must not wait.
            self._growth.submit(partial(self._show_growing, outcome, file))
            return
        self._growth.wait()
        if not self._is_current(outcome) or run.error or run.kept_earlier or not run.progress.done:
            self._preview()
        elif outcome.is_row_for_row:
            result = whole = outcome.result
            if file.mask is not None:
                result = rows_of(whole, file.mask[: whole.sizes["waveform"]])
            self._turn += 1
            title = f"of the run, {_counted(file, result.sizes['waveform'])}"
            board.show(file, result, whole, self._device, title)
        else:  # Other rows give a spectrum, but are no use to the tabs.
            board.is_following = True
            self._preview()
            self._sums.submit(partial(self._show_finished, outcome, file))

    def wait_for_preview(self) -> None:
        self._previews.wait()

    def wait(self) -> None:
        self._growth.wait()
        self._sums.wait()
        self._previews.wait()

    def close(self) -> None:
        self._turn_to(None)
        self.wait()
        self._release()

    def _outcome_of(self, file: OpenFile | None) -> Outcome | None:
        """The latest run's, if that was of these waveforms."""
        outcome = self.outcome
        return outcome if outcome and file and outcome.waves is file.waves else None

    def _is_current(self, outcome: Outcome) -> bool:
        is_latest = outcome is self._outcome_of(self._file)
        return is_latest and outcome.run.settings == self._settings

    def _turn_to(self, file: OpenFile | None) -> None:
        self._file = file
        self._turn += 1
        if held := self._held:
            held[1].interrupt()

    def _release(self) -> None:
        if self._held:
            self._held[1].close()
            self._held = None

    def _preview(self) -> None:
        if file := self._file:
            self._previews.submit(partial(self._make_preview, file, self._settings, self._turn))

    def _make_preview(self, file: OpenFile, settings: Settings, turn: int) -> None:
        if not self._held or self._held[0] is not file:
            self._release()
            self._held = file, Preview(file.chosen, self._device)
        preview = self._held[1]
        if not preview.device.is_gpu:
            time.sleep(_HEAD_START_SECONDS)
        result = preview.result(settings)
        if turn == self._turn:
            where = "on the CPU"
            if preview.device.is_gpu:
                where = f"{preview.bytes / 1e9:,.2f} GB held on {preview.device}"
            title = f"of {share_of(preview.count, preview.total)}, {where}"
            self._board.show(file, result, None, self._device, title)

    def _show_growing(self, outcome: Outcome, file: OpenFile) -> None:
        if outcome.run.wait(0):
            return
        began = time.perf_counter()
        part = of_channel(outcome.latest(), file.channel)
        whose = "the files just finished" if outcome.is_by_file else "the run"
        if (count := part.sizes["waveform"]) and file is self._file:
            self._board.show_growing(part, f"of {whose}, {_counted(file, count)}")
        outcome.run.wait(rest_after(began))

    def _show_finished(self, outcome: Outcome, file: OpenFile) -> None:
        def is_wanted() -> bool:
            return file is self._file and self._is_current(outcome)

        board = self._board
        if not is_wanted():
            return
        if not outcome.is_too_large:
            part = of_channel(outcome.result, file.channel)
            count = _counted(file, part.sizes["waveform"])
            board.show_growing(part, f"of the {count} that the run finished")
            return
        board.announce("Summing the spectra of the results …")
        spectrum = outcome.summed(file.channel, board.scale, is_wanted)
        if is_wanted():
            title = f"summed over {spectrum.files:,} results, {_counted(file, spectrum.total)}"
            board.show_summed(spectrum, f"{title}; too many to load, so tabs show the preview")
