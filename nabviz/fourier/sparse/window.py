"""GPU-SFFT's window: Dolph and Chebyshev's, times the sinc that makes its pass band flat."""

import math
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array
from nabviz.fourier.sparse.readings import power_of_two_from
from nabviz.fourier.sparse.tones import turn

#: acosh(1 / side lobe).
DEPTH = math.acosh(1e8)


def flat_window(xp: ModuleType, n: int, taps: int, band: int) -> Array:
    """chebyshev[t] · sin(π band t / n) / sin(π t / n) for centred t, summing to 1. Odd `taps`."""
    size = power_of_two_from(taps)
    half = xp.fft.irfft(_chebyshev(xp, taps, xp.arange(size // 2 + 1.0) / size))[: taps // 2 + 1]
    t = xp.arange(len(half) + 0.0) / n
    half = half * xp.sinc(band * t) / xp.sinc(t)
    window = xp.concatenate([half[:0:-1], half])
    return window / window.sum()


def flat_response(n: int, taps: int, band: int, reach: int) -> NDArray[np.complex128]:
    """What a unit tone leaves in a bucket whose centre it is −reach to reach bins above.

    The sinc is `band` tones side by side, so this is a running sum of Chebyshev's response. The
    phase is that of a window which starts at sample 0.
    """
    places = np.arange(2 * reach + band) - reach - (band - 1) / 2
    sums = np.append(0, np.cumsum(_chebyshev(np, taps, abs(places) / n)))
    gain = sums[band:] - sums[:-band]
    return np.asarray(gain / gain[reach] * turn(np.arange(-reach, reach + 1) * (taps // 2), n))


def _chebyshev(xp: ModuleType, taps: int, frequency: Array) -> Array:
    """T_m(cosh(DEPTH / m) · cos(π frequency)) for m = taps − 1, from 0 to 1/2 cycle a sample.

    The argument is within 1e-11 of 1 for long windows, so only its excess over 1 is formed.
    """
    m, angle = taps - 1, math.pi * frequency
    excess = math.sinh(DEPTH / m / 2) ** 2 * xp.cos(angle) - xp.sin(angle / 2) ** 2
    above, below = xp.sqrt(xp.maximum(excess, 0.0)), xp.sqrt(xp.maximum(-excess, 0.0))
    return xp.cosh(2.0 * m * xp.arcsinh(above)) * xp.cos(2.0 * m * xp.arcsin(below))
