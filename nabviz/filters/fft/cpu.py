"""The FFT engine on one CPU core, with SciPy's transforms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from nabviz.compiled import compiled
from nabviz.filters.fft.kernels import spectra, transform_size
from nabviz.filters.flags import Flag
from nabviz.filters.pickoff import read_energy
from nabviz.filters.plan import Features, Plan
from nabviz.filters.sums import cpu as sums

_BAD_SAMPLES, _CUT_OFF = int(Flag.BAD_SAMPLES), int(Flag.CUT_OFF)
_CACHED_SAMPLES = 1 << 16


class Convolver:
    """The FFT engine for one plan. Any number of threads may share one."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._size = transform_size(plan)
        self._spectra = spectra(plan, self._size)

    def analyse(
        self, samples: NDArray[Any], settings_index: NDArray[np.int32], with_traces: bool
    ) -> tuple[Features, NDArray[Any]]:
        """Run the sums engine, then take the energy, t0 and shaped trace from the convolution."""
        plan = self._plan
        features, levels = sums.analyse(plan, samples, settings_index, with_traces)
        traces = features.traces[0] if features.traces is not None else np.empty((0, 0), "f4")
        step = max(4, _CACHED_SAMPLES // self._size)
        padded = np.zeros((step, self._size), np.float32)
        corrected = plan.settings.kernel is None
        for start in range(0, len(samples), step):
            rows = slice(start, start + step)
            chosen, waveforms = settings_index[rows].clip(min=0), features.waveforms[rows]
            _prepare(
                samples[rows], plan.filters, chosen, waveforms, levels[rows], corrected, padded
            )
            # Always transform the whole block, so that rounding does not depend on the batch size.
            spectrum = fft.rfft(padded)
            spectrum[: len(chosen)] *= self._spectra[chosen if len(self._spectra) > 1 else 0]
            shaped = fft.irfft(spectrum, self._size, overwrite_x=True)
            found = levels[rows], waveforms, traces[rows]
            _read(shaped, plan.length, plan.filters, chosen, not corrected, *found)
        return features, levels


@compiled
def _prepare(
    samples: NDArray[Any],
    filters: NDArray[Any],
    settings_index: NDArray[np.int32],
    waveforms: NDArray[Any],
    levels: NDArray[Any],
    corrected: bool,
    out: NDArray[np.float32],
) -> None:
    """Write x, the samples minus their zero level, into `out`.

    If `corrected`, also subtract the exponential that pole-zero correction would turn into the
    offset that a pedestal leaves.
    """
    for i in range(len(samples)):
        f, raw, x = filters[settings_index[i]], samples[i], out[i]
        if waveforms[i].flags & _BAD_SAMPLES:
            x[:] = 0
            continue
        sign, zero, tail = f.sign, levels[i].zero, levels[i].offset
        for n in range(len(raw)):
            x[n] = sign * (raw[n] - zero)
        if corrected and tail:
            for n in range(len(raw)):
                x[n] -= tail
                tail *= 1 - f.pole_zero


@compiled
def _read(
    shaped: NDArray[np.float32],
    length: int,
    filters: NDArray[Any],
    settings_index: NDArray[np.int32],
    is_fir: bool,
    levels: NDArray[Any],
    waveforms: NDArray[Any],
    traces: NDArray[np.float32],
) -> None:
    """Replace the energy, t0 and shaped trace that the sums engine wrote.

    That engine flags `cut_off` by the rise and the flat top, and a FIR kernel may be longer.
    """
    for i in range(len(waveforms)):
        f, out, trace = filters[settings_index[i]], waveforms[i], shaped[i, :length]
        if out.flags & _BAD_SAMPLES:
            continue
        out.energy, out.t0 = read_energy(trace, f, levels[i].tallest)
        if is_fir and out.pulse_count and out.t0 + f.delay >= length:
            out.flags |= _CUT_OFF
        if len(traces):
            gap = f.rise + f.flat_top if f.doubled else length
            for n in range(length):
                traces[i, n] = trace[n] - (trace[n - gap] if n >= gap else 0)
