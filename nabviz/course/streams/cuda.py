"""Lesson 2's measurements."""

from collections import defaultdict
from functools import cache
from typing import Any

import cupy
import numpy as np

from nabviz.course.convolution import cpu
from nabviz.course.streams import ENGINES, STREAMS
from nabviz.course.streams.workers import TimedRun, TimedWorkers
from nabviz.errors import DeviceError
from nabviz.gpu import cpu_cores
from nabviz.gpu.memory import is_out_of_memory, pinned
from nabviz.pipeline.job import make_job

#: The length of Nab's waveforms, and Nab's usual filter, in samples.
LENGTH, RISE, FLAT_TOP = 7000, 1250, 50
#: Every batch is a multiple of one unit of 12 MB, which is `UNIT_ROWS` waveforms. All `UNITS` units
#: together are far larger than any cache.
UNIT_ROWS, UNITS = 857, 32
#: This many batches can be shared equally among 1, 2, 3 or 4 streams.
BATCHES = 12
_ENOUGH_SECONDS, _MOST_REPEATS = 0.15, 5


@cache
def _distinct() -> tuple[Any, Any]:
    """Return one unit of simulated waveforms, and their energies computed in float64."""
    random = np.random.default_rng(2)
    times, heights = random.uniform((3400, 200), (3600, 2300), (UNIT_ROWS, 1, 2)).T.swapaxes(1, 2)
    samples = cpu.digitized(times, heights, LENGTH)
    shaped = cpu.by_fft(cpu.less_baseline(samples), cpu.taps_for(RISE, FLAT_TOP, (1, -1)))
    return samples, shaped.max(axis=1)


@cache
def _samples(is_pinned: bool) -> Any:
    """Return all units of waveforms. They are cached, because pinning memory is slow."""
    few = _distinct()[0]
    samples = (pinned if is_pinned else np.empty)(UNITS * few.size, few.dtype)
    samples.reshape(UNITS, *few.shape)[:] = few
    return samples.reshape(-1, LENGTH)


def measure(
    batch: int, memory: str, engine: str, streams: int, threads: int, count: int
) -> tuple[float, TimedRun | None]:
    """Run `count` batches of `batch` MB a few times, and return the median run.

    Returns its rate in bytes per second and the run itself, or NaN and None if the batches do not
    fit in the GPU's memory.
    """
    job = make_job(
        _samples(memory == "pinned"),
        cpu.settings_for("trapezoid", RISE, FLAT_TOP),
        device=f"cuda:{cupy.cuda.Device().id}",
        engine=ENGINES[engine],
    )
    rows = batch // 12 * UNIT_ROWS
    try:
        workers = TimedWorkers(job, rows, count, streams, threads, staged=memory == "staged")
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            return np.nan, None
        raise
    runs = [workers.run()]
    while len(runs) < _MOST_REPEATS and sum(run.seconds for run in runs) < _ENOUGH_SECONDS:
        runs.append(workers.run())
    median = sorted(runs, key=lambda run: run.seconds)[(len(runs) - 1) // 2]
    energies = np.array([each.features.waveforms["energy"] for each in median.batches])
    worst = np.abs(energies.reshape(-1, UNIT_ROWS) - _distinct()[1]).max()
    if not worst <= 0.05:
        raise DeviceError(f"The {engine} engine's energies are out by {worst:.3g} ADC")
    return count * rows * job.row_bytes / median.seconds, median


def timeline(batch: int, memory: str, engine: str) -> dict[str, Any]:
    """Measure bytes per second and the bars in µs, for 1 to 4 streams with one thread each."""
    values: dict[str, Any] = {"rate": []}
    for streams in STREAMS:
        rate, run = measure(batch, memory, engine, streams, streams, BATCHES)
        values["rate"].append(rate)
        bars = np.empty((0, 4)) if run is None else run.bars
        values[f"bars {streams}"] = np.rint(bars * (1, 1, 1e6, 1e6)).astype(int).T
    return values


def readers() -> dict[str, Any]:
    """Measure bytes per second as nabviz really runs: many threads read, on 1 or 4 streams."""
    counts = [threads for threads in (1, 2, 4, 8, 16) if threads <= cpu_cores()]
    rates = defaultdict(list)
    for engine in ENGINES:
        for streams in 1, 4:
            for threads in counts:
                rate, _ = measure(96, "staged", engine, min(streams, threads), threads, 4 * threads)
                rates[f"{engine} {streams}"].append(rate)
    return {"threads": counts, "bus": measure(96, "pinned", "fused", 3, 3, 24)[0], **rates}
