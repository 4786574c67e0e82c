"""What every method returns: a list of tones, and a log of the search.

The tones describe the signal x[t] = Σ amplitude · exp(2πi · bin · t / n). Lists of tones are kept
in host memory.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nabviz.arrays import Floats
from nabviz.errors import InputError

Tones = NDArray[np.void]
#: The samples used to check an answer, and the values that the tones predict for them.
Comparison = tuple[NDArray[np.complex128], NDArray[np.complex128]]
#: This has the layout of `Tone` in tones.cuh.
TONE = np.dtype([("amplitude", "c16"), ("bin", "i8")])
NO_TONES: Tones = np.empty(0, TONE)
#: Power below this fraction of the strongest tone's is rounding error or a window's side lobe.
ROUNDING = 4e-14


def tones_of(bins: ArrayLike, amplitudes: NDArray[Any]) -> Tones:
    tones = np.empty(len(amplitudes), TONE)
    tones["bin"], tones["amplitude"] = bins, amplitudes
    return tones


def power_of(values: NDArray[Any]) -> Floats:
    return np.asarray(values.real**2 + values.imag**2)


def turn(phase: Any, n: int = 1) -> NDArray[np.complex128]:
    """Return exp(2πi · phase / n). Whole turns are removed first, which is exact for integers."""
    return np.asarray(np.exp(2j * np.pi / n * (phase % n)))


def merged(tones: Tones) -> Tones:
    """Sort the tones by bin, and add up the entries that have the same bin.

    A bin whose entries mostly cancel is dropped: one entry was a mistake that another corrected.
    """
    tones = tones.take(tones["bin"].argsort())
    bins, amplitudes = tones["bin"], tones["amplitude"]
    if not (bins[1:] == bins[:-1]).any():
        return tones
    bins, starts = np.unique(bins, return_index=True)
    sums = np.add.reduceat(amplitudes, starts)
    return tones_of(bins, sums)[abs(sums) > 0.5 * np.maximum.reduceat(abs(amplitudes), starts)]


def largest(tones: Tones, k: int) -> Tones:
    """Return the k strongest tones in their given order, without those that are rounding error."""
    power = power_of(tones["amplitude"])
    top = power.max(initial=0)
    check_finite(top)
    keep = power > ROUNDING * top
    if len(tones) > k:
        keep[np.argpartition(power, -k)[:-k]] = False
    return tones if keep.all() else tones.compress(keep)


def check_finite(power: float) -> None:
    if not power < np.inf:
        raise InputError(
            "x holds NaN or infinity, or numbers too large to square; clean or rescale x"
        )


class SearchLog:
    """Records the time of each stage of a search, and the number of samples read.

    Times are in seconds by the host's clock. A stage ends when the device has finished its work.
    """

    def __init__(self, wait: Callable[[], None]) -> None:
        self.seconds: dict[str, float] = {}
        self.samples, self._wait, self._stage_start = 0, wait, perf_counter()
        #: The mean power per sample that the search saw and that no tone explains.
        self.leftover = 0.0
        #: If the search has checked its own answer: the number of tones checked, and the
        #: comparison.
        self.compared: tuple[int, Comparison | None] = 0, None

    def end_stage(self, stage: str, samples: int = 0) -> None:
        self._wait()
        then, self._stage_start = self._stage_start, perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + self._stage_start - then
        self.samples += samples
