"""A preview's energies on a GPU. They stay there, and so only a histogram is downloaded."""

from collections.abc import Callable, Generator
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from nabviz.arrays import Array
from nabviz.filters.flags import FlagBits
from nabviz.gpu import Device
from nabviz.gpu.memory import on_device, to_device, upload
from nabviz.pipeline.cuda import analyser_for, device_rows
from nabviz.pipeline.job import Job

#: A batch keeps a fast GPU busy for longer than Python needs to launch the next.
_BATCH_BYTES = 256 << 20


def uploaded(device: Device, values: NDArray[Any], dtype: DTypeLike) -> Array:
    with on_device(device):
        return to_device(np.asarray(values, dtype))


class DeviceColumns:
    """Room for the energies and flags of `count` waveforms."""

    def __init__(self, device: Device, count: int) -> None:
        self._device = device
        with on_device(device):
            self.energy, self.flags = cupy.empty(count, np.float32), cupy.empty(count, FlagBits)

    def add(self, start: int, records: NDArray[Any]) -> None:
        """Take the rows from `start` on from WAVEFORM records on the host."""
        with on_device(self._device):
            upload(self.energy[start:], np.ascontiguousarray(records["energy"]))
            upload(self.flags[start:], np.ascontiguousarray(records["flags"]))

    def filter(
        self, job: Job, index: Array | None, stop: Callable[[], bool]
    ) -> Generator[int, None, None]:
        """Fill the first rows from samples on the device, and yield how many have been queued."""
        count = len(job.waves)
        rows = job.rows_for(_BATCH_BYTES if job.plan.length <= 1 << 14 else _BATCH_BYTES // 4)
        with on_device(self._device):
            analyser = analyser_for(job, rows)
            earlier, later = (cupy.cuda.Event(disable_timing=True) for _ in range(2))
        for start in range(0, count, rows):
            if stop():
                return
            batch = slice(start, min(start + rows, count))
            with on_device(self._device):
                analyser.launch_energies(
                    device_rows(job, batch.start, batch.stop),
                    None if index is None else index[batch],
                    self.energy[batch],
                    self.flags[batch],
                )
                # Staying one batch ahead keeps the GPU busy, and still lets a stop take effect.
                later.record()
                earlier.synchronize()
            earlier, later = later, earlier
            yield batch.stop
