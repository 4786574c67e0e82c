"""Lists of tones: x[t] = Σ amplitude · exp(2πi · bin · t / n). They are kept on the host."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nabviz.arrays import Floats
from nabviz.errors import InputError

Tones = NDArray[np.void]
#: Fresh samples, and what a list of tones makes of them.
Comparison = tuple[NDArray[np.complex128], NDArray[np.complex128]]
#: As `Tone` in tones.cuh.
TONE = np.dtype([("amplitude", "c16"), ("bin", "i8")])
NO_TONES: Tones = np.empty(0, TONE)
#: Power under this share of the strongest tone's is rounding, or a window's side lobes.
ROUNDING = 4e-14


def tones_of(bins: ArrayLike, amplitudes: NDArray[Any]) -> Tones:
    tones = np.empty(len(amplitudes), TONE)
    tones["bin"], tones["amplitude"] = bins, amplitudes
    return tones


def power_of(values: NDArray[Any]) -> Floats:
    return np.asarray(values.real**2 + values.imag**2)


def turn(phase: Any, n: int = 1) -> NDArray[np.complex128]:
    """exp(2πi · phase / n). Whole turns are dropped first, which for integers is exact."""
    return np.asarray(np.exp(2j * np.pi / n * (phase % n)))


def merged(tones: Tones) -> Tones:
    """One entry a bin, in order. Entries that largely cancel were a mistake and its undoing."""
    tones = tones.take(tones["bin"].argsort())
    bins, amplitudes = tones["bin"], tones["amplitude"]
    if not (bins[1:] == bins[:-1]).any():
        return tones
    bins, starts = np.unique(bins, return_index=True)
    sums = np.add.reduceat(amplitudes, starts)
    return tones_of(bins, sums)[abs(sums) > 0.5 * np.maximum.reduceat(abs(amplitudes), starts)]


def largest(tones: Tones, k: int) -> Tones:
    """At most k, in the order given, and none that is mere rounding."""
    power = power_of(tones["amplitude"])
    check_finite(top := power.max(initial=0))
    keep = power > ROUNDING * top
    if len(tones) > k:
        keep[np.argpartition(power, -k)[:-k]] = False
    return tones if keep.all() else tones.compress(keep)


def check_finite(power: float) -> None:
    if not power < np.inf:
        raise InputError("x holds NaN or infinity, or numbers too large to square")
