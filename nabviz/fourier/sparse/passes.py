"""The passes of method="sparse": ways to sort tones into buckets, and to name a lone one.

A pass reads the same evenly spaced samples at several shifts, and transforms each row. A tone f
lands at stride · f · size / n, and turns from row to row by its frequency times the shift.

- An *aliased* pass has the stride n / size. A tone fills the one bucket f mod size. That is cheap,
  but tones that are equal mod size always collide.
- A *permuted* pass has a random odd stride, which parts any two tones. They then fall between
  buckets, so a Kaiser window confines each to the REACH on either side.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import i0

from nabviz.arrays import Floats, Integers
from nabviz.fourier.sparse.readings import Reading, odd_numbers
from nabviz.fourier.sparse.tones import ROUNDING

REACH = 6
BETA = REACH * math.pi
#: The window lets in this many buckets' worth of noise.
NOISE_WIDTH = math.sqrt(REACH)
#: The noise is the median power of this many buckets, taken PROBE_STEP apart.
PROBES, PROBE_STEP = 255, 0x278DDE6D
#: In units of the noise: the least power of a bucket worth naming, and the most that may be left.
LOUD, MISFIT = 12.0, 2.5
MACROS = {
    "REACH": REACH, "BETA": BETA, "PROBES": PROBES, "PROBE_STEP": PROBE_STEP,
    "LOUD": LOUD, "MISFIT": MISFIT, "ROUNDING": ROUNDING,
}  # fmt: skip
#: As `State` in peel.cu: the tones listed and the greatest power seen, then of the last pass its
#: noise, its loud buckets, those that it could not name, and the greatest power among these.
STATE = np.dtype(
    {"names": ["count", "top", "noise", "loud", "unnamed", "loudest"], "formats": list("qddqqd")}
)
MOST_ROWS = 32
#: As `Pass` in peel.cu.
_PASS = np.dtype(
    [(name, "i8") for name in ("n", "size", "rows", "rungs", "stride", "inverse")]
    + [("shifts", "i8", MOST_ROWS), ("offsets", "i8", MOST_ROWS)]
)


@dataclass(frozen=True)
class Pass:
    n: int
    reading: Reading
    #: Of each row. After 0 come `rungs` rising ones, each of which gives a few more bits of a
    #: tone's place, and then random ones that test the outcome.
    shifts: Integers
    rungs: int
    #: Of the stride, mod n. An aliased pass has none, and 0 here.
    inverse: int

    @property
    def stride(self) -> int:
        return int(self.reading.strides[0])

    def record(self) -> NDArray[np.void]:
        rows = len(self.shifts)
        lists = np.zeros((2, MOST_ROWS), np.int64)
        lists[:, :rows] = self.shifts, self.reading.offsets
        numbers = self.n, self.reading.size, rows, self.rungs, self.stride, self.inverse
        return np.array([(*numbers, *lists)], _PASS)


def draw_pass(
    n: int, size: int, rng: np.random.Generator, *, aliased: bool, careful: bool = False
) -> Pass:
    """A `careful` pass reads more rows, to name weaker tones."""
    ratio, tests = (4, 2) if careful else (8, 1)
    # The bucket gives the low bits of f if aliased, and otherwise the high bits of stride · f.
    first, end = (1, n // size) if aliased else (size // 4, n)
    rungs = math.ceil(math.log2(end / first) / math.log2(ratio))
    ladder = (first * (end / first) ** (np.arange(rungs) / rungs)).astype(np.int64) | 1
    shifts = np.concatenate([[0], ladder, rng.integers(end, size=tests)])
    stride = n // size if aliased else int(odd_numbers(rng, n, 1)[0])
    offsets = (rng.integers(n) + shifts * (1 if aliased else stride)) % n
    reading = Reading(
        offsets, np.full_like(offsets, stride), size, None if aliased else _kaiser(size)
    )
    return Pass(n, reading, shifts, rungs, 0 if aliased else pow(stride, -1, n))


@lru_cache(8)
def _kaiser(size: int) -> Floats:
    window = i0(BETA * np.sqrt(1 - (2 * np.arange(size) / size - 1) ** 2))
    return np.asarray(window * BETA / (size * math.sinh(BETA)))


def response(distance: Floats) -> NDArray[np.complex128]:
    """What a unit tone leaves in a bucket that it is `distance` buckets above, within REACH."""
    root = np.sqrt(np.maximum(BETA**2 - (np.pi * distance) ** 2, 1e-12))
    return np.asarray(np.sinh(root) / root * BETA / math.sinh(BETA) * np.exp(1j * np.pi * distance))
