"""What the user asked for, and the recipe that the first file makes of it."""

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


@dataclass(frozen=True)
class RunOptions:
    settings: Settings | None
    #: Those of `open`.
    open_options: dict[str, Any]
    device: str | Sequence[str]
    engine: str
    streams: int | None
    batch_size: int | None
    output: PathLike | None
    overwrite: bool
    follow: bool = False

    def open(self, file: Path | HeldFile, earlier: StoredFile | None = None) -> Waveforms:
        source = file if isinstance(file, HeldFile) else [file]
        return open_quietly(source, earlier, **self.open_options)


@dataclass(frozen=True)
class RunConfig:
    """All that any file's job needs. It travels to a cluster's workers."""

    options: RunOptions
    #: Complete, and in samples.
    settings: Settings
    sample_period: float | None
    #: Some of the settings were to be measured, and there were no waveforms to measure them on.
    is_provisional: bool = False

    @classmethod
    def from_first(cls, options: RunOptions, waves: Waveforms) -> "RunConfig":
        settings = plan_for(waves, options.settings, options.engine).settings
        if waves.tables[0].is_default and "table" not in options.open_options:
            # So that a file whose default table is empty gives an empty result.
            options = dataclasses.replace(
                options, open_options={**options.open_options, "table": waves.table}
            )
        unset = any(getattr(options.settings, name, None) is None for name in MEASURED)
        return cls(options, settings, waves.sample_period, unset and not len(waves))

    @property
    def reading(self) -> dict[str, Any]:
        """What besides the settings decides a result, each in one spelling."""
        given = self.options.open_options
        normalised = {name: str(given[name]).strip().casefold() for name in given}
        return normalised | {"sample_period": self.sample_period}
