"""What the tuner shows of a run that goes file by file, whose result may not fit in memory."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import xarray as xr

from nabviz.analysis.live import of_channel
from nabviz.analysis.totals import NAMES, sum_over
from nabviz.formats import Waveforms
from nabviz.pipeline import Run
from nabviz.pipeline.loading import Results
from nabviz.pipeline.storage import is_one_file, result_name
from nabviz.saving import user_path
from nabviz.widgets.board import Board

#: A folder's results are loaded only up to this many waveforms, which take about 1 GB.
MOST_LOADED = 10_000_000
#: Fine enough to zoom into a line without reading the files again.
_SUMMED_BINS = 1 << 16


class FileRun:
    def __init__(self, run: Run, waves: Waveforms, output: str | None) -> None:
        self.run, self._waves = run, waves
        self._folder = None if output is None or is_one_file(output) else user_path(output)

    @cached_property
    def loaded(self) -> xr.Dataset | None:
        """Once the run has ended: its result, unless that is too large."""
        is_large = self._folder is not None and self.run.progress.done > MOST_LOADED
        return None if is_large else self.run.partial()

    @property
    def whole(self) -> xr.Dataset | None:
        """Once the run has ended: its result, if that has a row for each of the open waveforms."""
        if (result := self.loaded) is None or result.sizes["waveform"] != len(self._waves):
            return None
        ours, theirs = (list(map(Path, names)) for names in (self._waves.inputs, result.inputs))
        return result if ours == theirs else None

    def show_latest(self, board: Board, channel: int | None) -> None:
        if (part := of_channel(self.run.recent(), channel)).sizes["waveform"]:
            count = f"{part.sizes['waveform']:,} waveforms{_in(channel)}"
            board.show_growing(part, f"of the files just finished, {count}")

    def show_finished(
        self, board: Board, channel: int | None, is_wanted: Callable[[], bool]
    ) -> None:
        """For a run that has ended and is not `whole`. It gives up once it is not wanted."""
        if not is_wanted():
            return
        if (result := self.loaded) is not None:
            part = of_channel(result, channel)
            count = f"{part.sizes['waveform']:,} waveforms{_in(channel)}"
            board.show_growing(part, f"of the {count} that the run finished")
            return
        assert self._folder is not None
        paths = [self._folder / result_name(name) for name in self._waves.inputs]
        results = Results([path for path in paths if path.exists()], NAMES)
        board.announce(f"Summing the spectra of {len(results.paths):,} results …")
        spectrum = sum_over(results, _SUMMED_BINS, None, channel, board.scale, is_wanted)
        title = (
            f"summed over {spectrum.files:,} results, {spectrum.total:,} waveforms{_in(channel)}; "
            f"too many to load (over {MOST_LOADED:,}), so other tabs show the preview"
        )
        if is_wanted():
            board.show_summed(spectrum, title)


def _in(channel: int | None) -> str:
    return "" if channel is None else f" in channel {channel}"
