"""The options of a run that goes file by file, before and after its first file is opened."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nabviz.formats import Waveforms
from nabviz.formats.opening import open_quietly
from nabviz.formats.stored import HeldFile, StoredFile
from nabviz.pipeline.job import plan_for
from nabviz.saving import PathLike
from nabviz.settings import MEASURED, Settings
from nabviz.suggestions import completed


@dataclass(frozen=True)
class RunOptions:
    """The arguments of `start`, as the user gave them."""

    settings: Settings | None
    #: The keyword arguments for `nabviz.open`.
    open_options: dict[str, Any]
    device: str | Sequence[str]
    engine: str
    streams: int | None
    batch_size: int | None
    output: PathLike | None
    overwrite: bool
    follow: bool = False

    def open(self, file: Path | HeldFile, earlier: StoredFile | None = None) -> Waveforms:
        """Open one input. `earlier` is a followed file as it was when it was last opened."""
        source = file if isinstance(file, HeldFile) else [file]
        return open_quietly(source, earlier, **self.open_options)


@dataclass(frozen=True)
class RunConfig:
    """The options, with what the first file decides for all files.

    This is all that is needed to filter any of the run's files, and a cluster's workers get a copy.
    """

    options: RunOptions
    #: The settings with every field set, and with times in samples.
    settings: Settings
    #: In ns, or None if the files do not state it.
    sample_period: float | None
    #: True if some settings were left unset, and the file had no waveforms to measure them on.
    is_provisional: bool = False

    @classmethod
    def from_first(cls, options: RunOptions, waves: Waveforms) -> "RunConfig":
        """Measure the unset settings on `waves`, which is the run's first file."""
        settings = completed(waves, options.settings, has_more_files=True).settings
        settings = plan_for(waves, settings, options.engine).settings
        if waves.tables[0].is_default and "table" not in options.open_options:
            # All files use this table. So a file in which it is empty gives an empty result.
            options = dataclasses.replace(
                options, open_options={**options.open_options, "table": waves.table}
            )
        unset = any(getattr(options.settings, name, None) is None for name in MEASURED)
        return cls(options, settings, waves.sample_period, unset and not len(waves))

    @property
    def reading(self) -> dict[str, Any]:
        """How the inputs are opened, in a normal form that two runs can compare."""
        given = self.options.open_options
        normalised = {name: str(given[name]).strip().casefold() for name in given}
        return normalised | {"sample_period": self.sample_period}
