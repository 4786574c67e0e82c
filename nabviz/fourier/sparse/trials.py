"""Test signals with known tones, and the methods timed on them."""

import math
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.fourier.sparse.readings import Integers, power_of_two_to
from nabviz.fourier.sparse.tones import Array, turn

#: A "clock" is a comb whose spacing is a power of two, the worst case for aliasing.
PATTERNS = ("random", "comb", "clock", "neighbours")


def planted(
    n: int, k: int, pattern: str = "random", seed: int = 0, weakest: float = 0.1
) -> tuple[Integers, NDArray[np.complex128]]:
    """Bins in order, and amplitudes of random phase whose sizes run from `weakest` to 1."""
    rng = np.random.default_rng(seed)
    if pattern == "random":
        bins = rng.choice(n, k, replace=False)
    else:
        steps = {
            "comb": rng.integers(n // k) + 1,
            "clock": power_of_two_to(n // k),
            "neighbours": 1,
        }
        bins = (rng.integers(n) + steps[pattern] * np.arange(k)) % n
    return np.sort(bins), rng.uniform(weakest, 1, k) * turn(rng.random(k))


def signal_of(
    xp: ModuleType, n: int, bins: Integers, amplitudes: NDArray[Any], decibels: float = math.inf
) -> Array:
    """In complex128, with white noise `decibels` under the power of all the tones together."""
    spectrum = xp.zeros(n, complex)
    spectrum[xp.asarray(bins)] = xp.asarray(amplitudes.astype(complex))
    x = xp.fft.ifft(spectrum, norm="forward")
    if decibels < math.inf:
        noise = xp.random.default_rng(int(bins[0])).standard_normal(2 * n).view(complex)
        x += noise * math.sqrt((abs(amplitudes) ** 2).sum() / 2 * 10 ** (-decibels / 10))
    return x
