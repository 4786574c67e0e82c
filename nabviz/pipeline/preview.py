"""Waveforms kept in the device's memory, so that a spectrum can follow a slider."""

import dataclasses
import threading
from contextlib import closing
from functools import cached_property

import numpy as np
import xarray as xr

from nabviz.arrays import Integers, Mask
from nabviz.filters.flags import Flag
from nabviz.filters.plan import DAMAGED
from nabviz.formats import Waveforms
from nabviz.formats.headers import Columns
from nabviz.formats.readers import ArrayReader
from nabviz.formats.table import Table
from nabviz.gpu import choose_device, cpu_cores
from nabviz.pipeline.batches import run_batches, workers_for
from nabviz.pipeline.job import Job, device_array_of, make_job
from nabviz.pipeline.results import Collector
from nabviz.settings import Settings

#: The number of samples that one core filters in about 25 ms.
_CPU_SAMPLES_PER_CORE = 12_000_000
_MOST_CPU_SAMPLES = 128_000_000
#: The rest of the GPU's memory is left for a run and for the user's own arrays.
_SHARE_OF_FREE_MEMORY = 0.7


class Preview:
    """The first `count` waveforms of `waves`, kept ready to be filtered again and again.

    A GPU keeps as many as fit in its memory, and a CPU as many as it filters in about 25 ms. The
    first call of `result` loads them. Only one thread at a time may use a preview.
    """

    def __init__(self, waves: Waveforms, device: str) -> None:
        array = device_array_of(waves)
        self.device = choose_device(device, near=0 if array is None else array.device.id)
        self._in_place = self.device.is_gpu and array is not None
        self._closing = threading.Event()
        self._held: Waveforms | None = None
        self._damaged: Mask | None = None
        self.total = len(waves)
        self._waves = waves if self._in_place else waves[: self._room(waves)]

    @property
    def count(self) -> int:
        return len(self._waves)

    @property
    def bytes(self) -> int:
        return self.count * self._waves.length * self._waves.dtype.itemsize

    def _room(self, waves: Waveforms) -> int:
        samples = min(_CPU_SAMPLES_PER_CORE * cpu_cores(), _MOST_CPU_SAMPLES)
        if self.device.index is not None:
            from nabviz.gpu.memory import free_bytes

            samples = int(_SHARE_OF_FREE_MEMORY * free_bytes(self.device.index))
            samples //= waves.dtype.itemsize
        return max(1, samples // max(waves.length, 1))

    @cached_property
    def _headers(self) -> Columns:
        return self._waves.columns()

    def _read_channels(self) -> Integers:
        return self._headers.get("channel", np.zeros(self.count, np.int32))

    def result(self, settings: Settings) -> xr.Dataset:
        """Return what `process` would return for the waveforms that are kept."""
        job = make_job(self._waves, settings, device=self.device.name, engine="auto")
        collector = Collector(job)
        job = dataclasses.replace(job, read_channels=self._read_channels)
        if self._in_place or not self.count:
            self._filter(job, collector)
        elif self._held is None and self.device.is_gpu:
            from nabviz.gpu.memory import unpooled_array

            # This is an ordinary run that leaves its samples on the GPU. In this way a compressed
            # file is still uploaded compressed.
            samples = unpooled_array(self.device, (self.count, job.plan.length), job.waves.dtype)
            self._filter(dataclasses.replace(job, keep=samples), collector)
            if collector.done == self.count:
                self._hold(samples, collector.energies()[1] & Flag.BAD_SAMPLES != 0)
        else:
            if self._held is None:
                samples = np.empty((self.count, job.plan.length), job.waves.dtype)
                self._hold(samples, self._waves.read_into(samples))
            assert self._held is not None
            index = job.settings_index
            if self._damaged is not None:
                index = np.where(self._damaged, DAMAGED, 0 if index is None else index)
            job = dataclasses.replace(job, waves=self._held, settings_index=index)
            self._filter(job, collector)
        return collector.dataset(lambda _: self._headers)

    def _hold(self, samples: object, damaged: Mask) -> None:
        reader, period = ArrayReader(samples), self._waves.sample_period
        self._held = Waveforms(
            [Table(name="", format="array", reader=reader, sample_period=period)]
        )
        self._damaged = damaged if damaged.any() else None

    def _filter(self, job: Job, collector: Collector) -> None:
        if self.count:
            with closing(run_batches(workers_for(job), self._closing.is_set)) as batches:
                for batch in batches:
                    collector.add(batch)

    def interrupt(self) -> None:
        """End this and all later calls of `result` early. Any thread may call this."""
        self._closing.set()

    def close(self) -> None:
        """Free the memory."""
        self._held = None
        if self.device.index is not None:
            from nabviz.gpu.memory import release_cached

            release_cached(self.device.index)
