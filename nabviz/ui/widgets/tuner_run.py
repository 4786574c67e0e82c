"""A run that the tuner started, and its result, which may be too large to load."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import xarray as xr

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.analysis.summed_spectra import NAMES, sum_over
from nabviz.errors import OutputError
from nabviz.runs import Run
from nabviz.runs.loading import Results
from nabviz.runs.output import is_one_file, result_name
from nabviz.saving import user_path
from nabviz.ui.widgets.state import OpenFile, TunerState

#: A folder's results are loaded only up to this many waveforms, which take about 1 GB.
MOST_LOADED = 10_000_000
#: The summed spectrum has enough bins to zoom into a line without reading the files again.
_SUMMED_BINS = 1 << 16


class TunerRun:
    """A `Run` with the waveforms and the output that it was started with."""

    def __init__(self, run: Run, file: OpenFile, output: str | None) -> None:
        self.run, self.waves, self.identity, self.output = run, file.waves, file.identity, output
        self.is_by_file = bool(run.progress.files_total)
        self._folder = None
        if output is not None and not is_one_file(output):
            self._folder = user_path(output).absolute()

    def is_of(self, state: TunerState) -> bool:
        """Return whether the run has the same file and settings as `state`."""
        is_same_file = state.file is not None and state.file.identity == self.identity
        return is_same_file and state.settings == self.run.settings

    @property
    def is_too_large(self) -> bool:
        return self.is_by_file and bool(self._folder) and self.run.progress.done > MOST_LOADED

    @property
    def result(self) -> xr.Dataset:
        """The result for the waveforms that are finished so far."""
        if self.is_too_large:
            raise OutputError(
                f"{self.run.progress.done:,} waveforms are too many to load unasked; "
                f"pass {self._folder} to nabviz.analysis.summed_spectrum, or to nabviz.load"
            )
        return self._final if self.run.wait(0) else self.run.partial()

    @cached_property
    def _final(self) -> xr.Dataset:
        return self.run.partial()

    @property
    def is_row_for_row(self) -> bool:
        """Whether row k of the result belongs to `waves[k]`. Ask only after the run has ended."""
        if not self.is_by_file:
            return True
        if self.is_too_large or self.result.sizes["waveform"] != len(self.waves):
            return False
        return list(map(Path, self.waves.inputs)) == list(map(Path, self.result.inputs))

    def latest(self) -> xr.Dataset:
        """Return the columns for a spectrum while the run is going. Nothing is copied or read."""
        recent = self.run.recent()
        if not self.is_by_file and "channel" in self.waves.headers:
            recent["channel"] = self.waves.headers["channel"][: recent.sizes["waveform"]]
        return recent

    def summed(
        self, channel: int | None, scale: Calibration | None, is_wanted: Callable[[], bool]
    ) -> xr.DataArray:
        """Sum the spectra of the output folder. Stop early if `is_wanted` returns False."""
        assert self._folder is not None
        paths = [self._folder / result_name(name) for name in self.waves.inputs]
        results = Results([path for path in paths if path.exists()], NAMES)
        return sum_over(results, _SUMMED_BINS, None, channel, scale, is_wanted)
