"""What the user asked for, and the recipe that the first file makes of it."""

import dataclasses
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nabviz.errors import InputError, first_line
from nabviz.formats import Waveforms
from nabviz.formats.opening import open_quietly
from nabviz.formats.stored import StoredFile
from nabviz.pipeline.job import Job, make_job, plan_for
from nabviz.saving import PathLike
from nabviz.settings import Settings

_END_BYTES = 1 << 16


@dataclass(frozen=True)
class Order:
    settings: Settings | None
    #: Those of `open`.
    options: dict[str, Any]
    device: str | Sequence[str]
    engine: str
    streams: int | None
    batch_size: int | None
    output: PathLike | None
    overwrite: bool

    def open(self, path: Path, earlier: StoredFile | None = None) -> Waveforms:
        return open_quietly([path], earlier, **self.options)


@dataclass(frozen=True)
class Recipe:
    """All that any file's job needs. It travels to a cluster's workers."""

    order: Order
    #: Complete, and in samples.
    settings: Settings
    sample_period: float | None

    @classmethod
    def from_first(cls, order: Order, waves: Waveforms) -> "Recipe":
        settings = plan_for(waves, order.settings, order.engine).settings
        if waves.tables[0].is_default and "table" not in order.options:
            # So that a file whose default table is empty gives an empty result.
            order = dataclasses.replace(order, options={**order.options, "table": waves.table})
        return cls(order, settings, waves.sample_period)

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


def stamp_of(path: Path) -> str:
    """Changes when the file does, but not when it is moved: its size, its time and its ends."""
    try:
        if not path.is_file():
            raise OSError("it is gone" if not path.exists() else "it is not a regular file")
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            places = 0, max(0, status.st_size - _END_BYTES)
            ends = b"".join(os.pread(file.fileno(), _END_BYTES, at) for at in places)
    except OSError as error:
        raise InputError(f"Cannot open {path}: {first_line(error)}") from error
    return f"{_state(status)}{zlib.crc32(ends):08x}"


def state_of(path: Path) -> str | None:
    """How its stamp begins, which takes no reading. None if it is gone."""
    with suppress(OSError):
        return _state(path.stat())
    return None


def _state(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}-"
