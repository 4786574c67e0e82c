"""What the user asked for, and the recipe that the first file makes of it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nabviz.errors import InputError
from nabviz.formats import Waveforms
from nabviz.formats.opening import open_quietly
from nabviz.formats.stored import HeldFile, StoredFile
from nabviz.pipeline.job import Job, make_job, plan_for
from nabviz.saving import PathLike
from nabviz.settings import MEASURED, Settings


@dataclass(frozen=True)
class RunOptions:
    settings: Settings | None
    #: Those of `open`.
    options: dict[str, Any]
    device: str | Sequence[str]
    engine: str
    streams: int | None
    batch_size: int | None
    output: PathLike | None
    overwrite: bool
    follow: bool = False

    def open(self, file: Path | HeldFile, earlier: StoredFile | None = None) -> Waveforms:
        source = file if isinstance(file, HeldFile) else [file]
        return open_quietly(source, earlier, **self.options)


@dataclass(frozen=True)
class RunConfig:
    """All that any file's job needs. It travels to a cluster's workers."""

    order: RunOptions
    #: Complete, and in samples.
    settings: Settings
    sample_period: float | None
    #: Some of the settings were to be measured, and there were no waveforms to measure them on.
    is_provisional: bool = False

    @classmethod
    def from_first(cls, order: RunOptions, waves: Waveforms) -> "RunConfig":
        settings = plan_for(waves, order.settings, order.engine).settings
        if waves.tables[0].is_default and "table" not in order.options:
            # So that a file whose default table is empty gives an empty result.
            order = dataclasses.replace(order, options={**order.options, "table": waves.table})
        unset = any(getattr(order.settings, name, None) is None for name in MEASURED)
        return cls(order, settings, waves.sample_period, unset and not len(waves))

    @property
    def reading(self) -> dict[str, Any]:
        """What besides the settings decides a result, each in one spelling."""
        given = self.order.options
        spelt = {name: str(given[name]).strip().casefold() for name in given}
        return spelt | {"sample_period": self.sample_period}

    def job(self, waves: Waveforms, device: str | Sequence[str], share: int = 1) -> Job:
        if len(waves) and waves.sample_period != self.sample_period:
            raise InputError(
                f"The sample period (ns) is {waves.sample_period} in {waves.tables[0].source}, "
                f"but {self.sample_period} in the run's first file"
            )
        order = self.order
        return make_job(
            waves, self.settings, device=device, engine=order.engine, streams=order.streams,
            batch_size=order.batch_size, share=share,
        )  # fmt: skip
