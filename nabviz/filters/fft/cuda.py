"""The FFT engine on a GPU: batched float32 cuFFT between the kernels of `convolve.cu`."""

from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import cufft

from nabviz.filters.fft.kernels import spectra, transform_size
from nabviz.filters.plan import Plan
from nabviz.filters.sums.cuda import Analyser
from nabviz.filters.sums.layout import MACROS
from nabviz.gpu.kernels import kernel
from nabviz.gpu.sources import c_type

_CONVOLVE = Path(__file__).with_name("convolve.cu")
_THREADS = 256
#: The values in one cuFFT call. It is fixed, so that rounding does not depend on the batch size.
_GROUP_VALUES = 1 << 23


class Convolver(Analyser):
    """The sums engine, with the energy, t0 and shaped trace replaced by the convolution's."""

    def __init__(self, plan: Plan, dtype: np.dtype[Any], capacity: int, with_traces: bool) -> None:
        super().__init__(plan, dtype, capacity, with_traces)
        macros = MACROS | {"SAMPLE": c_type(dtype), "THREADS": _THREADS}
        self._prepare, self._multiply, self._read = (
            kernel(_CONVOLVE, name, **macros) for name in ("prepare", "multiply", "read_energy")
        )
        size = transform_size(plan)
        group = max(1, _GROUP_VALUES // size)
        # cuFFT's inverse is not normalised, so the kernels' spectra are divided by the size.
        self._kernels = cupy.asarray(spectra(plan, size) / np.float32(size))
        self._padded = cupy.zeros((group, size), np.float32)
        self._spectra = cupy.empty((group, size // 2 + 1), np.complex64)
        self._convolved = cupy.empty((group, size), np.float32)
        self._forward = cufft.Plan1d(size, cufft.CUFFT_R2C, group)
        self._inverse = cufft.Plan1d(size, cufft.CUFFT_C2R, group)

    def launch_filter(self, samples: Any, count: int, settings_index: Any) -> None:
        super().launch_filter(samples, count, settings_index)
        group, size = self._padded.shape
        corrected = int(self._plan.settings.kernel is None)
        for first in range(0, count, group):
            rows = min(group, count - first)
            batch = (
                first, self._plan.length, size, self._filters, settings_index, self._waveforms,
                self.levels,
            )  # fmt: skip
            self._prepare(rows, _THREADS, *batch, samples, corrected, self._padded)
            self._forward.fft(self._padded, self._spectra, cufft.CUFFT_FORWARD)
            self._multiply(
                rows, _THREADS, first, size // 2 + 1, settings_index, self._kernels, self._spectra
            )
            self._inverse.fft(self._spectra, self._convolved, cufft.CUFFT_INVERSE)
            self._read(rows, _THREADS, *batch, 1 - corrected, self._convolved, self._traces)
