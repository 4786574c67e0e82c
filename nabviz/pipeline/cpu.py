"""Workers for the CPU. Each thread reads a batch, then filters it."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.filters.plan import Features
from nabviz.filters.sums.cpu import analyse
from nabviz.filters.sweep.cpu import swept
from nabviz.gpu import cpu_cores
from nabviz.pipeline.job import Batch, Job, Stages

_BATCH_BYTES = 8 << 20


class CpuWorkers:
    def __init__(self, job: Job) -> None:
        self._job = job
        threads = job.streams or job.threads_from(cpu_cores())
        share = job.waves.stored_rows * job.row_bytes // (2 * threads)
        self.spans = job.waves.spans(job.rows_for(min(max(share, _BATCH_BYTES // 8), _BATCH_BYTES)))
        self._rows = max(stop - start for start, stop in self.spans)
        self.threads = min(threads, len(self.spans))
        self._convolver = None
        if job.plan.engine == "fft":
            from nabviz.filters.fft.cpu import Convolver

            self._convolver = Convolver(job.plan)
        # Load the compiled loops now, so that the loading time does not lower the measured rate.
        self._analyse(np.zeros((1, job.plan.length), job.waves.dtype), np.zeros(1, np.int32))

    def _analyse(
        self, samples: NDArray[Any], settings_index: NDArray[np.int32]
    ) -> tuple[Features, NDArray[Any]]:
        if self._convolver:
            return self._convolver.analyse(samples, settings_index, self._job.with_traces)
        return analyse(self._job.plan, samples, settings_index, self._job.with_traces)

    def worker(self, index: int) -> Callable[[int, int], Batch]:
        job = self._job
        samples = np.empty((self._rows, job.plan.length), job.waves.dtype)
        settings_index = np.empty(self._rows, np.int32)

        store: dict[Any, Any] = {}

        def work(start: int, stop: int) -> Batch:
            count, began = stop - start, perf_counter()
            batch, damaged = job.waves.view(start, stop), None
            if batch is None or not batch.flags.carray:  # numba would recompile for read-only.
                batch = samples[:count]
                damaged = job.waves.read_into(batch, start)
            job.write_settings_index(settings_index[:count], start, damaged)
            read = perf_counter()
            features, levels = self._analyse(batch, settings_index[:count])
            if job.stage:
                found = batch, settings_index[:count], levels.view(float).reshape(count, -1)
                measured = job.measure(np, start, *found, features.waveforms["energy"], store)
                features = features._replace(measured=measured)
            cells = job.sweep and swept(job.sweep, job.plan, start, features, batch, settings_index)
            stages = Stages(read=read - began, compute=perf_counter() - read)
            return Batch(start, features, stages, cells)

        return work
