"""A job: everything about a run that is decided and checked before the run starts."""

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz import formats
from nabviz.arrays import Integers, Mask
from nabviz.errors import NabvizError, SettingsError
from nabviz.filters.plan import DAMAGED, Features, Plan, make_plan
from nabviz.filters.sweep import Sweep, Swept
from nabviz.formats import Source, Waveforms
from nabviz.gpu import Device, choose_devices, labels_of, may_use_gpu, start_up
from nabviz.settings import MEASURED, Settings
from nabviz.suggestions import completed
from nabviz.units import whole

if TYPE_CHECKING:
    from nabviz.measurements.stage import Stage

MAX_STREAMS = 256
MAX_BATCH = 1 << 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """The waveforms to filter, the plan to filter them with, and the devices that do it."""

    waves: Waveforms
    plan: Plan
    device: Device
    #: Further devices that take some of the batches.
    peers: tuple[Device, ...] = ()
    #: How many jobs, including this one, share the machine's cores.
    share: int = 1
    #: The number of CUDA streams, or of threads on the CPU. With None the workers choose it, and
    #: the same holds for `batch_size`.
    streams: int | None = None
    batch_size: int | None = None
    #: Each waveform's row of `plan.filters`, or None if all waveforms use the first row.
    settings_index: NDArray[np.int32] | None = None
    with_traces: bool = False
    #: A device array in which a GPU job leaves the samples.
    keep: Any = None
    #: Further filter lengths at which the energies of some waveforms are also read.
    sweep: Sweep | None = None
    #: The largest batch allowed. A sweep lowers it, because a sweep needs memory for each row.
    most_rows: int = MAX_BATCH
    #: Whether the user has been warned that the first waveforms have no pulses.
    has_no_pulses: bool = False
    #: The measurements, if the settings have any.
    stage: "Stage | None" = None
    #: Reads every waveform's channel. It is called only if a measurement needs them.
    read_channels: Callable[[], Integers] | None = None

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
        """Return how many threads the job should use on a machine with so many cores.

        Jobs that share the machine take a third more than their share, so that one job can use a
        core while another waits.
        """
        return min(cores, -(-4 * cores // (3 * self.share)))

    def rows_for(self, target_bytes: int) -> int:
        """Return the batch size: the user's choice, or whole chunks of about `target_bytes`."""
        chunk = max(table.reader.block_rows for table in self.waves.tables)
        chunks = max(1, round(min(target_bytes // self.row_bytes, 1 << 16) / chunk))
        return min(self.batch_size or chunks * chunk, self.most_rows, self.waves.stored_rows)

    def measure(
        self, xp: Any, start: int, samples: Any, index: Any, levels: Any, energies: Any, store: Any
    ) -> dict[str, NDArray[Any]]:
        """Make the measurements for the filtered batch that begins at row `start`."""
        from nabviz.measurements.batch import Batch as Filtered

        def channels() -> Integers:
            assert self.read_channels
            return self.read_channels()[start : start + len(samples)]

        assert self.stage
        period = self.waves.sample_period
        return self.stage(
            Filtered(xp, self.plan, period, samples, index, levels, energies, channels, store)
        )

    def write_settings_index(
        self, out: NDArray[np.int32], start: int, damaged: Mask | None
    ) -> None:
        """Fill `out` for the batch that begins at row `start`, and mark its damaged rows."""
        index = self.settings_index
        out[:] = 0 if index is None else index[start : start + len(out)]
        if damaged is not None and damaged.any():
            out[damaged] = DAMAGED


class Stages(NamedTuple):
    """Seconds that a batch spent in each stage. The CPU has no upload or download."""

    read: float = 0.0
    upload: float = 0.0
    compute: float = 0.0
    download: float = 0.0


class Batch(NamedTuple):
    """One finished batch. `start` is the number of its first waveform in the job."""

    start: int
    features: Features
    stages: Stages
    swept: Swept | None = None
    #: The index in `Job.devices` of the device that filtered the batch.
    device: int = 0


def device_array_of(waves: Waveforms) -> Any:
    """Return the CuPy array that holds the samples of `waves`, or None if there is none."""
    return waves.tables[0].reader.device_array()


def plan_for(waves: Waveforms, settings: Settings | None, engine: str) -> Plan:
    """Complete the settings from the data, and lay them out for these waveforms."""
    return _plan_of(waves, completed(waves, settings).settings, engine)


def _plan_of(waves: Waveforms, complete: Settings, engine: str) -> Plan:
    plan = make_plan(complete, waves.length, waves.full_scale, engine)
    if plan.settings.channels and len(waves) and "channel" not in waves.headers:
        raise SettingsError(
            "The settings differ by channel, but these waveforms have none; "
            "remove `channels` from the settings"
        )
    return plan


def check_counts(streams: Any, batch_size: Any) -> tuple[int | None, int | None]:
    return (
        None if streams is None else whole("streams", streams, 1, MAX_STREAMS),
        None if batch_size is None else whole("batch_size", batch_size),
    )


def compile_ahead(waves: Waveforms, settings: Settings | None, device: str | Sequence[str]) -> None:
    """Compile a process's first kernels in the background, while settings are being measured.

    With empty caches each of the two takes some seconds. No kernel depends on the settings.
    """
    are_given = all(getattr(settings, name, None) is not None for name in MEASURED)
    if (
        are_given
        or not (len(waves) and may_use_gpu(device))
        or "nabviz.pipeline.cuda" in sys.modules
    ):
        return

    def attempt() -> None:
        with suppress(NabvizError):  # The job itself will raise it again.
            if (first := choose_devices(device)[0]).is_gpu:
                from nabviz.pipeline.cuda import compile_filter

                compile_filter(first, waves)

    threading.Thread(target=attempt, name="nabviz-compile").start()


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
    """Open the source, check every argument and choose the devices."""
    streams, batch_size = check_counts(streams, batch_size)
    waves = formats.open(source)
    array = device_array_of(waves)
    if array is not None:
        array.device.synchronize()  # A stream that is still filling the array must finish first.
    start_up(device)
    if array is None:
        compile_ahead(waves, settings, device)
    settings, has_no_pulses = completed(waves, settings)
    plan = _plan_of(waves, settings, engine)
    chosen = choose_devices(device, near=0 if array is None else array.device.id)
    for each in chosen:
        if array is not None and each.index not in (None, array.device.id):
            raise SettingsError(
                f"The array is on cuda:{array.device.id}, not {each.name}; "
                f'pass device="cuda:{array.device.id}"'
            )
    settings_index = None
    if plan.settings.channels and len(waves):
        settings_index = plan.settings_index(waves.headers["channel"].to_numpy())
    stage, reading = None, threading.Lock()
    if plan.has_measurements:
        from nabviz.measurements.stage import Stage

        stage = Stage(plan.settings, waves[:1].columns())

    @cache
    def channels() -> Integers:
        has_channels = "channel" in waves.headers
        return waves.headers["channel"].to_numpy() if has_channels else np.zeros(len(waves), "i4")

    def read_channels() -> Integers:
        with reading:
            return channels()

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
        has_no_pulses=has_no_pulses,
        stage=stage,
        read_channels=read_channels,
    )
