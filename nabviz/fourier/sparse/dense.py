"""method="dense": the whole FFT, and its k largest bins."""

from types import ModuleType

import numpy as np

from nabviz.arrays import Array
from nabviz.fourier.sparse.inputs import precision_of
from nabviz.fourier.sparse.tally import Tally
from nabviz.fourier.sparse.tones import Tones, merged, tones_of


class Dense:
    def __init__(self, backend: ModuleType, n: int, k: int) -> None:
        self._backend, self._n, self._k = backend, n, k

    def __call__(self, x: Array, tally: Tally) -> Tones:
        backend, n, is_real = self._backend, self._n, x.dtype.kind != "c"
        x = backend.to_device(x)
        x = x.astype(np.finfo(precision_of(x)).dtype, copy=False) if is_real else x
        tally.lap("copy", n)
        spectrum = backend.spectrum(x)
        tally.lap("fft")
        chosen = backend.strongest(spectrum, min(self._k, len(spectrum)))
        bins, values = backend.to_host(chosen), backend.to_host(spectrum[chosen])
        if is_real:
            paired = 2 * bins % n != 0
            bins, values = (
                np.append(bins, n - bins[paired]),
                np.append(values, values[paired].conj()),
            )
        with np.errstate(invalid="ignore"):  # The plan refuses what is not finite.
            tones = merged(tones_of(bins, values.astype(complex) / n))
        tally.lap("top-k")
        return tones
