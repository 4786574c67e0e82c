"""Which result the board shows: a run's while that is of the tuner's settings, or else a preview.

Both come from the background, so that the traces never wait for them.
"""

import time
from dataclasses import dataclass
from functools import partial

import xarray as xr

from nabviz.analysis.channels import of_channel
from nabviz.arrays import Mask
from nabviz.formats import Waveforms
from nabviz.pipeline.preview import Preview
from nabviz.pipeline.results import rows_of
from nabviz.settings import Settings
from nabviz.widgets.board import Board
from nabviz.widgets.latest import Latest
from nabviz.widgets.notice import Notice
from nabviz.widgets.outcome import Outcome
from nabviz.widgets.runner import rest_after
from nabviz.wording import in_channel, share_of

#: A preview on the CPU takes every core, so the browser gets this long to draw the traces first.
_HEAD_START_SECONDS = 0.06


@dataclass(frozen=True, eq=False)
class _Choice:
    """All that is open, and those of the chosen channel."""

    waves: Waveforms
    channel: int | None
    mask: Mask | None
    chosen: Waveforms

    def counted(self, count: int) -> str:
        return f"{count:,} waveforms{in_channel(self.channel)}"


class Feed:
    def __init__(self, notice: Notice, board: Board, device: str) -> None:
        self._board, self._device = board, device
        self._previews, self._growth, self._sums = (Latest(notice.fail) for _ in range(3))
        self._choice: _Choice | None = None
        self._settings = Settings()
        self._held: tuple[_Choice, Preview] | None = None
        #: Counts requests, so that a preview which has been overtaken is not shown.
        self._turn = 0
        #: Of the latest run.
        self.outcome: Outcome | None = None

    def open(self, waves: Waveforms, channel: int | None, mask: Mask | None) -> None:
        """Later results are of the waveforms of `channel`, which `mask` marks."""
        self._turn_to(_Choice(waves, channel, mask, waves if mask is None else waves[mask]))
        self._board.expect()

    def show(self, settings: Settings) -> None:
        """A finished run of these waveforms serves in place of a preview, at its own settings."""
        self._settings, outcome = settings, self._outcome_of(self._choice)
        is_going = outcome is not None and not outcome.run.wait(0)
        is_final = outcome and not is_going and self._is_current(outcome)
        if outcome and is_final and (outcome.is_by_file or outcome.result.complete):
            self.follow()
            return
        self._board.is_following &= is_going
        self._preview()

    def follow(self) -> None:
        """Show the latest run's spectrum, if it is of the waveforms that are open."""
        choice, board = self._choice, self._board
        if choice is None or (outcome := self._outcome_of(choice)) is None:
            return
        run = outcome.run
        board.is_following = is_going = not run.wait(0)
        if is_going:  # A long run's spectrum can take seconds, and its rate must not wait.
            self._growth.submit(partial(self._show_growing, outcome, choice))
            return
        self._growth.wait()
        if not self._is_current(outcome) or run.error or not run.progress.done:
            self._preview()
        elif outcome.is_row_for_row:
            result = whole = outcome.result
            if choice.mask is not None:
                result = rows_of(whole, choice.mask[: whole.sizes["waveform"]])
            self._turn += 1
            title = f"of the run, {choice.counted(result.sizes['waveform'])}"
            self._publish(choice, result, title, whole)
        else:  # Other rows give a spectrum, but are no use to the tabs.
            board.is_following = True
            self._preview()
            self._sums.submit(partial(self._show_finished, outcome, choice))

    def wait(self) -> None:
        self._growth.wait()
        self._sums.wait()
        self._previews.wait()

    def close(self) -> None:
        self._turn_to(None)
        self.wait()
        self._release()

    def _outcome_of(self, choice: _Choice | None) -> Outcome | None:
        """The latest run's, if that was of these waveforms."""
        outcome = self.outcome
        return outcome if outcome and choice and outcome.waves is choice.waves else None

    def _is_current(self, outcome: Outcome) -> bool:
        is_latest = outcome is self._outcome_of(self._choice)
        return is_latest and outcome.run.settings == self._settings

    def _turn_to(self, choice: _Choice | None) -> None:
        self._choice = choice
        self._turn += 1
        if held := self._held:
            held[1].interrupt()

    def _release(self) -> None:
        if self._held:
            self._held[1].close()
            self._held = None

    def _preview(self) -> None:
        if choice := self._choice:
            self._previews.submit(partial(self._make_preview, choice, self._settings, self._turn))

    def _make_preview(self, choice: _Choice, settings: Settings, turn: int) -> None:
        if not self._held or self._held[0] is not choice:
            self._release()
            self._held = choice, Preview(choice.chosen, self._device)
        preview = self._held[1]
        if not preview.device.is_gpu:
            time.sleep(_HEAD_START_SECONDS)
        result = preview.result(settings)
        if turn == self._turn:
            where = "on the CPU"
            if preview.device.is_gpu:
                where = f"{preview.bytes / 1e9:,.2f} GB held on {preview.device}"
            self._publish(choice, result, f"of {share_of(preview.count, preview.total)}, {where}")

    def _publish(
        self, choice: _Choice, result: xr.Dataset, title: str, run: xr.Dataset | None = None
    ) -> None:
        if choice is self._choice:
            of = {"waves": choice.waves, "channel": choice.channel, "chosen": choice.chosen}
            self._board.show(title, run, result=result, device=self._device, **of)

    def _show_growing(self, outcome: Outcome, choice: _Choice) -> None:
        if outcome.run.wait(0):
            return
        began = time.perf_counter()
        part = of_channel(outcome.latest(), choice.channel)
        whose = "the files just finished" if outcome.is_by_file else "the run"
        if (count := part.sizes["waveform"]) and choice is self._choice:
            self._board.show_growing(part, f"of {whose}, {choice.counted(count)}")
        outcome.run.wait(rest_after(began))

    def _show_finished(self, outcome: Outcome, choice: _Choice) -> None:
        def is_wanted() -> bool:
            return choice is self._choice and self._is_current(outcome)

        board = self._board
        if not is_wanted():
            return
        if not outcome.is_too_large:
            part = of_channel(outcome.result, choice.channel)
            count = choice.counted(part.sizes["waveform"])
            board.show_growing(part, f"of the {count} that the run finished")
            return
        board.announce("Summing the spectra of the results …")
        spectrum = outcome.summed(choice.channel, board.scale, is_wanted)
        if is_wanted():
            title = f"summed over {spectrum.files:,} results, {choice.counted(spectrum.total)}"
            board.show_summed(spectrum, f"{title}; too many to load, so tabs show the preview")
