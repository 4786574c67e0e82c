"""The convolution kernels of the FFT engine, and their spectra."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from nabviz.arrays import Floats
from nabviz.filters.plan import Plan


def step_response(name: str, rise: int, flat_top: int) -> Floats:
    """Return a filter's response to a unit step: 2 × rise + flat_top samples, with a top of 1."""
    flank = (np.arange(rise + 1) / rise) ** (2 if name == "cusp" else 1)
    return np.concatenate([flank[1:], np.ones(flat_top), flank[-2::-1]])


def _kernel(plan: Plan, f: Any) -> Floats:
    """Return the taps to convolve x with. Pole-zero correction adds c times their running sum."""
    if plan.settings.kernel is not None:
        return np.array(plan.settings.kernel)
    response = step_response(plan.settings.filter, f["rise"], f["flat_top"])
    delayed = np.concatenate([[0], response[:-1]])
    return np.asarray(response - delayed + f["pole_zero"] * delayed)


def transform_size(plan: Plan) -> int:
    """Return a fast, even FFT size at which no kernel of `plan` wraps around into the record."""
    taps = round(2 * plan.filters["delay"].max())
    return 2 * int(fft.next_fast_len((plan.length + taps) // 2, real=True))


def spectra(plan: Plan, size: int) -> NDArray[np.complex64]:
    """Return the transform of each filter's kernel, with the shape (filter, size / 2 + 1)."""
    return np.array([fft.rfft(_kernel(plan, f), size) for f in plan.filters], np.complex64)
