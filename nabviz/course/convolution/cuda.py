"""Lesson 6's measurements, and the four ways to compute the double trapezoid on a GPU.

Each way is set up once, which gives a function. Calling that function queues the work on the GPU.
"""

import timeit
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from nabviz.course.convolution import cpu
from nabviz.errors import DeviceError
from nabviz.filters.plan import make_plan
from nabviz.filters.sums.cuda import Analyser
from nabviz.filters.sums.layout import layouts
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import free_bytes
from nabviz.gpu.timing import device_seconds

_FILTERS = Path(__file__).with_name("filters.cu")
_THREADS = 256

Work = Callable[[], Any]


def direct(x: Any, rise: int, flat_top: int) -> Work:
    (rows, length), out = x.shape, cupy.empty_like(x)
    taps = cupy.asarray(cpu.taps_for(rise, flat_top), np.float32)
    launch = kernel(_FILTERS, "direct", THREADS=_THREADS)

    def work() -> Any:
        launch((rows, -(-length // _THREADS)), _THREADS, x, taps, out, length, len(taps))
        return out

    return work


# region by_fft
def by_fft(x: Any, rise: int, flat_top: int) -> Work:
    taps = cpu.taps_for(rise, flat_top)
    length = x.shape[1]
    # An FFT wraps around, so the record is padded with zeros.
    size = cpu.padded_size(length, len(taps))
    response = cupy.asarray(np.fft.rfft(taps, size), np.complex64)

    def work() -> Any:
        # Each line is at least one trip through device memory.
        spectra = cupy.fft.rfft(x, size)
        spectra *= response
        return cupy.fft.irfft(spectra, size)[:, :length]

    return work


# endregion


def running_sums(x: Any, rise: int, flat_top: int) -> Work:
    (rows, length), out = x.shape, cupy.empty_like(x)
    launch = kernel(_FILTERS, "running_sums", THREADS=_THREADS)
    c = np.float64(cpu.POLE_ZERO)

    def work() -> Any:
        launch(rows, _THREADS, x, out, length, rise, flat_top, c, shared=8 * length)
        return out

    return work


#: These take float32 samples with the baseline subtracted, and give whole traces.
TEACHING = {"direct": direct, "FFT": by_fft, "running sums": running_sums}


class Fused:
    """nabviz's own engine, on raw int16 samples."""

    def __init__(self, samples: Any, rise: int, flat_top: int, with_traces: bool) -> None:
        settings = cpu.settings_for("double_trapezoid", rise, flat_top)
        plan = make_plan(settings, samples.shape[1], (-32768, 32767), "sums")
        self._samples = samples
        self._analyser = Analyser(plan, samples.dtype, len(samples), with_traces)

    def __call__(self) -> None:
        self._analyser.launch(self._samples, len(self._samples), None)

    def features(self) -> Any:
        self._analyser.download(len(self._samples))
        cupy.cuda.get_current_stream().synchronize()
        return self._analyser.collect(len(self._samples))


#: With a flat top of half the rise, the filter is four rises long.
RISES = tuple(2**k for k in range(1, 10))
MOST_ROWS, DISTINCT_ROWS = 1 << 14, 16
#: The error allowed, in ADC. On pulses of 1000 ADC, float32 does far better than this.
_TOLERANCE = 0.05
_KEPT_EVERY = 16


def _error(method: str, got: Any, want: Any) -> float:
    error = float(np.abs(got - want).max())
    if not error <= _TOLERANCE:
        raise DeviceError(f"The {method} filter is out by {error:.3g} ADC")
    return error


def two_pulses(rise: int, separation: int) -> dict[str, Any]:
    samples = cpu.pair(separation)
    x = cupy.asarray(cpu.less_baseline(samples), np.float32)
    traces = {name: make(x, rise, cpu.FLAT_TOP)().get()[0] for name, make in TEACHING.items()}
    engine = Fused(cupy.asarray(samples), rise, cpu.FLAT_TOP, with_traces=True)
    engine()
    features = engine.features()
    traces["nabviz"] = features.traces[0, 0]
    want, kept = cpu.exact(samples, rise, cpu.FLAT_TOP)[0], np.arange(0, cpu.LENGTH, _KEPT_EVERY)
    return {
        "sample": kept,
        **{name: trace[kept].astype(float).round(1) for name, trace in traces.items()},
        **{f"{name} error": _error(name, trace, want) for name, trace in traces.items()},
        "pulse_time": features.pulses["time"],
        "pulse_energy": features.pulses["energy"],
    }


def _batch() -> tuple[Any, int]:
    """Return a few waveforms, and how many copies of them the GPU has room to filter at once."""
    random = np.random.default_rng(6)
    times = cpu.FIRST + random.integers([0, 1000], [200, 2000], (DISTINCT_ROWS, 2))
    few = cpu.digitized(times, cpu.HEIGHTS * random.uniform(0.9, 1.1, times.shape))
    rows = min(MOST_ROWS, free_bytes(None) // (100 * cpu.LENGTH))  # cuFFT needs the most.
    return few, max(1, rows // DISTINCT_ROWS)


def _fused_seconds(samples: Any, few: Any, rise: int, flat_top: int) -> float:
    """Return the fused kernel's seconds per waveform, after checking its energies.

    The energy that the kernel reads is the double trapezoid at the single trapezoid's peak.
    """
    engine = Fused(samples, rise, flat_top, with_traces=False)
    seconds = device_seconds(engine)
    single = cpu.direct(cpu.less_baseline(few), cpu.taps_for(rise, flat_top, (1, -1)))
    # Rounding may choose between samples that tie for the peak.
    ties = single >= single.max(axis=1, keepdims=True) - 0.01
    energies = engine.features().waveforms["energy"][-len(few) :, None]
    misses = np.abs(cpu.exact(few, rise, flat_top) - energies)
    _error("nabviz", misses.min(axis=1, where=ties, initial=np.inf), 0)
    return seconds / len(samples)


def filter_cost() -> dict[str, Any]:
    """Measure each method's seconds per waveform, with the samples already on its device."""
    few, copies = _batch()
    host_x = cpu.less_baseline(few).astype(np.float32)
    samples, x = (cupy.tile(cupy.asarray(each), (copies, 1)) for each in (few, host_x))
    seconds: dict[str, list[float]] = defaultdict(list)
    for rise in RISES:
        flat_top = rise // 2
        want, taps = cpu.exact(few, rise, flat_top), cpu.taps_for(rise, flat_top).astype(np.float32)
        for name, on_cpu in {
            "direct": partial(cpu.direct, host_x, taps),
            "FFT": partial(cpu.by_fft, host_x, taps),
            "running sums": partial(cpu.running_sums, host_x, rise, flat_top),
        }.items():
            _error(name, on_cpu(), want)
            timings = timeit.repeat(on_cpu, number=1, repeat=11)
            seconds[f"CPU {name}"].append(np.median(timings) / len(few))
            work = TEACHING[name](x, rise, flat_top)
            _error(name, work()[-len(few) :].get(), want)
            seconds[f"GPU {name}"].append(device_seconds(work, 3) / len(x))
        seconds["GPU nabviz"].append(_fused_seconds(samples, few, rise, flat_top))
        cupy.fft.config.get_plan_cache().clear()  # Each plan holds a batch's worth of memory.
        cupy.get_default_memory_pool().free_all_blocks()
    return {"taps": 4 * np.array(RISES), "rows": len(x), **seconds}


def fused() -> dict[str, Any]:
    """Return the fused kernel's layout on this GPU, its bytes per second, and those of a copy."""
    few, copies = _batch()
    samples = cupy.tile(cupy.asarray(few), (4 * copies, 1))
    card, spare = cupy.cuda.Device().attributes, cupy.empty_like(samples)
    layout = layouts(cpu.LENGTH, few.dtype, card["MaxSharedMemoryPerBlockOptin"])[0]
    return {
        "threads": layout.threads,
        "stretch": 2 * layout.stretch,
        "block_bytes": layout.block_bytes,
        "shared_bytes": card["MaxSharedMemoryPerMultiprocessor"],
        "rate": few[0].nbytes / _fused_seconds(samples, few, 200, 100),
        "memory_rate": 2 * samples.nbytes / device_seconds(lambda: cupy.copyto(spare, samples)),
    }
