"""Waveforms kept in the device's memory, so that a spectrum can follow a slider."""

import dataclasses
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.arrays import Array, Integers
from nabviz.filters.flags import Flag, FlagBits
from nabviz.filters.plan import DAMAGED, Plan
from nabviz.formats import Waveforms
from nabviz.formats.headers import Columns
from nabviz.formats.readers import ArrayReader
from nabviz.formats.table import Table
from nabviz.gpu import choose_device, cpu_cores
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import Batch, Job, device_array_of, make_job
from nabviz.pipeline.results import Collector
from nabviz.settings import Settings, without_measurements
from nabviz.suggestions import completed

#: Waveforms that are not kept are read from their file again, for at most this long.
READING_SECONDS = 3
#: The reading uses every core, so it first waits this long to see whether the slider moves again.
PAUSE_SECONDS = 0.1
#: The time after which the first energies are given, and the time between later ones.
_FIRST_SECONDS, _LATER_SECONDS = 0.008, 0.25
#: A CPU's batches are small, so that the first is done soon and a stop is quick.
_CPU_BATCH_SAMPLES = 1_500_000
#: The number of samples that one core filters in about 25 ms.
_CPU_SAMPLES_PER_CORE = 12_000_000
_MOST_CPU_SAMPLES = 128_000_000
#: A GPU makes a whole result of this many samples, or waveforms, in about the same time.
_QUICK_GPU_SAMPLES, _QUICK_GPU_ROWS = 2_000_000_000, 500_000
#: No more waveforms than this are read, beyond those that are kept.
_MOST_READ = 10_000_000
#: The rest of the GPU's memory is left for a run and for the user's own arrays.
_SHARE_OF_FREE_MEMORY = 0.7
#: What a GPU needs for each waveform beside its samples: energies, flags, channel and so on.
_ROW_BYTES = 40
T = TypeVar("T")


class Energies(NamedTuple):
    """What a spectrum needs of the first waveforms. On a GPU the arrays are CuPy's."""

    energy: Array
    flags: Array
    #: Returns the channel of at least as many waveforms.
    channels: Callable[[], Array]
    is_growing: bool = False


class Preview:
    """Waveforms that are filtered again and again. Only one thread at a time may use a preview.

    The device keeps the first `kept` of them: a GPU as many as fit in its memory, and a CPU as many
    as it filters in about 25 ms. They are loaded as they are first filtered.
    """

    def __init__(self, waves: Waveforms, device: str) -> None:
        array = device_array_of(waves)
        self.device = choose_device(device, near=0 if array is None else array.device.id)
        in_place = self.device.is_gpu and array is not None
        self.total = len(waves)
        self.kept = self.total if in_place else min(self._room(waves), self.total)
        self._waves = waves[: self.kept + _MOST_READ]
        self._closing = threading.Event()
        #: The kept samples, of which the first `_loaded` rows are filled.
        self._held: Waveforms | None = waves if in_place else None
        self._loaded = self.total if in_place else 0
        self._damaged = np.zeros(0, np.intp)
        self._cache: dict[str, tuple[object, Any]] = {}

    @property
    def bytes(self) -> int:
        return self.kept * self._waves.length * self._waves.dtype.itemsize

    @property
    def quick(self) -> int:
        """The number of waveforms whose `result` takes about 25 ms."""
        rows = min(_QUICK_GPU_SAMPLES // max(self._waves.length, 1) + 1, _QUICK_GPU_ROWS)
        return min(self.kept, rows) if self.device.is_gpu else self.kept

    def _room(self, waves: Waveforms) -> int:
        if self.device.index is None:
            samples = min(_CPU_SAMPLES_PER_CORE * cpu_cores(), _MOST_CPU_SAMPLES)
            return max(1, samples // max(waves.length, 1))
        from nabviz.gpu.memory import free_bytes

        size = int(_SHARE_OF_FREE_MEMORY * free_bytes(self.device.index))
        return max(1, size // (waves.length * waves.dtype.itemsize + _ROW_BYTES))

    @cached_property
    def _headers(self) -> Columns:
        return self._waves.columns()

    def _read_channels(self) -> Integers:
        return self._headers.get("channel", np.zeros(len(self._waves), np.int32))

    def _channels_on_device(self) -> Array:
        channels = self._read_channels()
        return self._on_gpu("channels", None, channels, "i8") if self.device.is_gpu else channels

    def _on_gpu(self, name: str, key: object, values: NDArray[Any] | None, dtype: str) -> Array:
        from nabviz.pipeline.preview_cuda import uploaded

        if values is None:
            return None
        return self._cached(name, key, lambda: uploaded(self.device, values, dtype))

    def _cached(self, name: str, key: object, make: Callable[[], T]) -> T:
        if name not in self._cache or self._cache[name][0] != key:
            self._cache[name] = key, make()
        return self._cache[name][1]  # type: ignore[no-any-return]

    def result(
        self, settings: Settings, count: int | None = None, cancelled: threading.Event | None = None
    ) -> xr.Dataset:
        """Return what `process` would return for the first `count` waveforms, or for all.

        The result is shorter if `cancelled` is set, or if the time for reading runs out.
        """
        job, cancelled = self._job(settings, count), cancelled or threading.Event()
        collector = Collector(job)
        with closing(self._batches(job, 0, cancelled.is_set, cancelled)) as batches:
            for batch in batches:
                collector.add(batch)
        return collector.dataset(lambda _: self._headers)

    def energies(
        self, settings: Settings, cancelled: threading.Event
    ) -> Generator[Energies, None, None]:
        """Yield the energies of ever more waveforms. `cancelled` stops this, after the first."""
        job = self._job(without_measurements(settings), None)
        total, shown = len(job.waves), 0
        if self.device.is_gpu:
            from nabviz.pipeline.preview_cuda import DeviceColumns

            columns: Any = DeviceColumns(self.device, total)
        else:
            columns = _HostColumns(total)

        def stop() -> bool:
            return self._closing.is_set() or (shown > 0 and cancelled.is_set())

        def counts() -> Generator[int, None, None]:
            done = 0
            if self.device.is_gpu and self._held and self._loaded:
                index = self._on_gpu(
                    "settings", self._index_key(job.plan), job.settings_index, "i4"
                )
                part = dataclasses.replace(job, waves=self._held[: self._loaded])
                for done in columns.filter(part, index, stop):
                    yield done
            with closing(self._batches(job, done, stop, cancelled)) as batches:
                for batch in batches:
                    columns.add(done, batch.features.waveforms)
                    yield (done := done + len(batch.features.waveforms))

        def first(count: int, is_growing: bool) -> Energies:
            found = columns.energy[:count], columns.flags[:count]
            return Energies(*found, self._channels_on_device, is_growing)

        due, done = perf_counter() + _FIRST_SECONDS, 0
        with closing(counts()) as growth:
            for done in growth:
                if done < total and not stop() and (perf_counter() > due or done == self.kept):
                    shown = done
                    yield first(done, is_growing=True)
                    due = perf_counter() + _LATER_SECONDS
        if not stop():
            yield first(done, is_growing=False)

    def _job(self, settings: Settings, count: int | None) -> Job:
        """Make a job in a time that does not grow with the number of waveforms."""
        settings = completed(self._waves, settings).settings
        job = make_job(self._waves[:1], settings, device=self.device.name, engine="auto")
        job = dataclasses.replace(
            job,
            waves=self._waves[:count],
            settings_index=self._settings_index(job.plan),
            read_channels=self._read_channels,
        )
        if self.device.is_gpu:
            return job
        rows = job.rows_for(_CPU_BATCH_SAMPLES * self._waves.dtype.itemsize)
        return dataclasses.replace(job, most_rows=rows)

    def _settings_index(self, plan: Plan) -> NDArray[np.int32] | None:
        def made() -> NDArray[np.int32] | None:
            index = plan.settings_index(self._read_channels()) if plan.settings.channels else None
            if len(self._damaged):
                index = np.zeros(len(self._waves), np.int32) if index is None else index
                index[self._damaged] = DAMAGED
            return index

        return self._cached("index", self._index_key(plan), made)

    def _index_key(self, plan: Plan) -> object:
        return tuple(plan.settings.channels), len(self._damaged)

    def _batches(
        self, job: Job, start: int, stop: Callable[[], bool], cancelled: threading.Event
    ) -> Generator[Batch, None, None]:
        """Yield the batches from row `start` on: those loaded, those to load, then the others."""
        count, deadline = len(job.waves), float("inf")
        kept = min(self.kept, count)

        def is_over() -> bool:
            # An exiting Python waits for this thread, and Jupyter kills a kernel that exits slowly.
            is_closing = self._closing.is_set() or not threading.main_thread().is_alive()
            return stop() or is_closing or perf_counter() > deadline

        def part(
            waves: Waveforms, a: int, b: int, keep: Any = None
        ) -> Generator[Batch, None, None]:
            if a < b and not is_over():
                index = job.settings_index
                some = dataclasses.replace(
                    job,
                    waves=waves[a:b],
                    settings_index=None if index is None else index[a:b],
                    read_channels=lambda: self._read_channels()[a:b],
                    keep=keep,
                )
                yield from run_batches(workers_for(some), is_over)

        if not count:
            return
        if self._held is None:
            self._held = self._allocated()
            # The CPU now knows which rows are damaged.
            job = dataclasses.replace(job, settings_index=self._settings_index(job.plan))
        yield from part(self._held, start, min(self._loaded, count))
        if self._loaded < kept:
            # This is an ordinary run that leaves its samples on the GPU. In this way a compressed
            # file is still uploaded compressed.
            keep = device_array_of(self._held)[self._loaded : kept]
            with closing(part(self._waves, self._loaded, kept, keep)) as batches:
                for batch in batches:
                    flags = batch.features.waveforms["flags"]
                    if (bad := np.flatnonzero(flags & int(Flag.BAD_SAMPLES))).size:
                        self._damaged = np.append(self._damaged, self._loaded + bad)
                    self._loaded += len(flags)
                    yield batch
        if kept < count and not is_over():
            cancelled.wait(PAUSE_SECONDS)
            deadline = perf_counter() + READING_SECONDS
            yield from part(self._waves, kept, count)

    def _allocated(self) -> Waveforms:
        """Make room for the kept samples. A CPU also loads them, as that takes no time."""
        shape, dtype = (self.kept, self._waves.length), self._waves.dtype
        if self.device.is_gpu:
            from nabviz.gpu.memory import unpooled_array

            samples = unpooled_array(self.device, shape, dtype)
        else:
            samples = np.empty(shape, dtype)
            self._damaged = np.flatnonzero(self._waves[: self.kept].read_into(samples))
            self._loaded = self.kept
        reader, period = ArrayReader(samples), self._waves.sample_period
        return Waveforms([Table(name="", format="array", reader=reader, sample_period=period)])

    def interrupt(self) -> None:
        """End this and all later calls early. Any thread may call this."""
        self._closing.set()

    def close(self) -> None:
        """Free the memory."""
        self._held, self._loaded, self._cache = None, 0, {}
        if self.device.index is not None:
            from nabviz.gpu.memory import release_cached

            release_cached(self.device.index)


class _HostColumns:
    """Room for the energies and flags. `preview_cuda.DeviceColumns` is the same on a GPU."""

    def __init__(self, count: int) -> None:
        self.energy, self.flags = np.empty(count, np.float32), np.empty(count, FlagBits)

    def add(self, start: int, records: NDArray[Any]) -> None:
        rows = slice(start, start + len(records))
        self.energy[rows], self.flags[rows] = records["energy"], records["flags"]
