"""Everything about a run that is decided, and can be refused, before it starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz import formats
from nabviz.arrays import Mask
from nabviz.errors import SettingsError
from nabviz.filters.plan import DAMAGED, Features, Plan, make_plan
from nabviz.filters.sweep import Sweep, Swept
from nabviz.formats import Source, Waveforms
from nabviz.gpu import Device, choose_devices, labels_of, start_up
from nabviz.settings import Settings
from nabviz.suggestions import complete
from nabviz.units import whole

MAX_STREAMS = 256
MAX_BATCH = 1 << 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    waves: Waveforms
    plan: Plan
    device: Device
    #: Further devices that take some of the batches.
    peers: tuple[Device, ...] = ()
    #: How many jobs, this one among them, share the machine's cores.
    share: int = 1
    #: CUDA streams, or on the CPU threads. None leaves it, like the batch size, to the workers.
    streams: int | None = None
    batch_size: int | None = None
    #: Each waveform's row of `plan.filters`, or None if all use the first.
    settings_index: NDArray[np.int32] | None = None
    with_traces: bool = False
    #: A device array in which a GPU job leaves the samples.
    keep: Any = None
    #: Further filters to read some waveforms with, and the most rows that a batch may then have.
    sweep: Sweep | None = None
    most_rows: int = MAX_BATCH

    @property
    def row_bytes(self) -> int:
        return self.waves.length * self.waves.dtype.itemsize

    @property
    def devices(self) -> tuple[Device, ...]:
        return self.device, *self.peers

    @property
    def labels(self) -> list[str]:
        return labels_of(self.devices)

    def threads_from(self, cores: int) -> int:
        """Jobs that share take a few more than their part, to fill each other's pauses."""
        return min(cores, -(-4 * cores // (3 * self.share)))

    def rows_for(self, target_bytes: int) -> int:
        """The batch size: the user's, or whole chunks of about `target_bytes`."""
        chunk = max(table.reader.block_rows for table in self.waves.tables)
        chunks = max(1, round(min(target_bytes // self.row_bytes, 1 << 16) / chunk))
        return min(self.batch_size or chunks * chunk, self.most_rows, self.waves.stored_rows)

    def write_settings_index(
        self, out: NDArray[np.int32], start: int, damaged: Mask | None
    ) -> None:
        out[:] = 0 if self.settings_index is None else self.settings_index[start : start + len(out)]
        if damaged is not None and damaged.any():
            out[damaged] = DAMAGED


class Stages(NamedTuple):
    """Seconds that a batch spent in each stage. The CPU has no upload or download."""

    read: float = 0.0
    upload: float = 0.0
    compute: float = 0.0
    download: float = 0.0


class Batch(NamedTuple):
    start: int
    features: Features
    stages: Stages
    swept: Swept | None = None
    #: Which of the job's devices did it.
    device: int = 0


def device_array_of(waves: Waveforms) -> Any:
    """Return the CuPy array that holds the samples of `waves`, or None if there is none."""
    return waves.tables[0].reader.device_array()


def plan_for(waves: Waveforms, settings: Settings | None, engine: str) -> Plan:
    plan = make_plan(complete(waves, settings), waves.length, waves.full_scale, engine)
    if plan.settings.channels and len(waves) and "channel" not in waves.headers:
        raise SettingsError("The settings differ by channel, but these waveforms have none")
    return plan


def check_counts(streams: Any, batch_size: Any) -> tuple[int | None, int | None]:
    return (
        None if streams is None else whole("streams", streams, 1, MAX_STREAMS),
        None if batch_size is None else whole("batch_size", batch_size),
    )


def make_job(
    source: Source,
    settings: Settings | None,
    *,
    device: str | Sequence[str],
    engine: str,
    streams: int | None = None,
    batch_size: int | None = None,
    with_traces: bool = False,
    share: int = 1,
) -> Job:
    streams, batch_size = check_counts(streams, batch_size)
    waves = formats.open(source)
    array = device_array_of(waves)
    if array is not None:
        array.device.synchronize()  # Whatever stream is filling it must finish first.
    start_up(device)
    plan = plan_for(waves, settings, engine)
    chosen = choose_devices(device, near=0 if array is None else array.device.id)
    for each in chosen:
        if array is not None and each.index not in (None, array.device.id):
            raise SettingsError(f"The array is on cuda:{array.device.id}, not {each.name}")
    settings_index = None
    if plan.settings.channels and len(waves):
        settings_index = plan.settings_index(waves.headers["channel"].to_numpy())
    return Job(
        waves=waves,
        plan=plan,
        device=chosen[0],
        peers=chosen[1:],
        share=share,
        streams=streams,
        batch_size=batch_size,
        settings_index=settings_index,
        with_traces=with_traces,
    )
