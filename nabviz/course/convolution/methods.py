"""The double trapezoid four ways on a GPU. Each is set up once, and then called to queue it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from nabviz.course.convolution import cpu
from nabviz.filters.plan import make_plan
from nabviz.filters.sums.cuda import Analyser
from nabviz.gpu.kernels import kernel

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


def by_fft(x: Any, rise: int, flat_top: int) -> Work:
    taps = cpu.taps_for(rise, flat_top)
    length = x.shape[1]
    # An FFT wraps round, so the record is padded with zeros.
    size = cpu.padded_size(length, len(taps))
    response = cupy.asarray(np.fft.rfft(taps, size), np.complex64)

    def work() -> Any:
        # Each line is at least one trip through device memory.
        spectra = cupy.fft.rfft(x, size)
        spectra *= response
        return cupy.fft.irfft(spectra, size)[:, :length]

    return work


def running_sums(x: Any, rise: int, flat_top: int) -> Work:
    (rows, length), out = x.shape, cupy.empty_like(x)
    launch = kernel(_FILTERS, "running_sums", THREADS=_THREADS)
    c = np.float64(cpu.POLE_ZERO)

    def work() -> Any:
        launch(rows, _THREADS, x, out, length, rise, flat_top, c, shared=8 * length)
        return out

    return work


#: These take float32 samples less their baseline, and give whole traces.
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
