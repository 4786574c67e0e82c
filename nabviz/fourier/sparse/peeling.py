"""method="sparse": identify the tones that are alone in a bucket, subtract them, and repeat.

A *pass* reads the same evenly spaced samples at several shifts, one row for each shift, and
Fourier-transforms each row into buckets. A tone f lands in bucket stride · f · size / n. From row
to row its phase turns by its frequency times the shift, which reveals f. A bucket well above the
noise is called *loud*, and finding the f of its tone is called *naming* the tone.

- An *aliased* pass has the stride n / size. A tone fills only the bucket f mod size. This is cheap,
  but tones that are equal mod size always collide.

- A *permuted* pass has a random odd stride, which can separate any two tones. The tones then fall
  between buckets, so a Kaiser window confines each tone to REACH buckets on either side.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import i0

from nabviz.arrays import Array, Floats, Integers
from nabviz.errors import SettingsError
from nabviz.fourier.sparse.gather import Reading, odd_numbers, power_of_two_from
from nabviz.fourier.sparse.tones import (
    NO_TONES,
    ROUNDING,
    SearchLog,
    Tones,
    check_finite,
    merged,
    power_of,
)

REACH = 6
BETA = REACH * math.pi
#: The noise bandwidth of the Kaiser window, in buckets.
NOISE_WIDTH = math.sqrt(REACH)
#: The noise is the median power of this many buckets, taken PROBE_STEP apart.
PROBES, PROBE_STEP = 255, 0x278DDE6D
#: Both are in units of the noise power. A bucket above LOUD is examined. Its tone is accepted if
#: subtracting the tone leaves at most MISFIT.
LOUD, MISFIT = 12.0, 2.5
MACROS = {
    "REACH": REACH, "BETA": BETA, "PROBES": PROBES, "PROBE_STEP": PROBE_STEP,
    "LOUD": LOUD, "MISFIT": MISFIT, "ROUNDING": ROUNDING,
}  # fmt: skip
#: This has the layout of `State` in peel.cu. `count` is the number of tones listed, and `top` the
#: greatest power seen. The rest describe the last pass: its noise power, the number of loud
#: buckets, how many of those could not be named, and the greatest power among the unnamed.
STATE = np.dtype(
    {"names": ["count", "top", "noise", "loud", "unnamed", "loudest"], "formats": list("qddqqd")}
)
MOST_ROWS = 32
#: This has the layout of `Pass` in peel.cu.
_PASS = np.dtype(
    [(name, "i8") for name in ("n", "size", "rows", "rungs", "stride", "inverse")]
    + [("shifts", "i8", MOST_ROWS), ("offsets", "i8", MOST_ROWS)]
)


@dataclass(frozen=True)
class Pass:
    n: int
    reading: Reading
    #: The shift of each row. The first is 0. Then come `rungs` growing shifts, each of which gives
    #: a few more bits of a tone's position. The last shifts are random, and test the result.
    shifts: Integers
    rungs: int
    #: The inverse of the stride, mod n. An aliased pass has no inverse, and stores 0.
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
    """Make a pass with random offsets. A `careful` pass reads more rows, to name weaker tones."""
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
    """Return a bucket's value for a unit tone that lies `distance` buckets above it.

    The formula holds for distances up to REACH.
    """
    root = np.sqrt(np.maximum(BETA**2 - (np.pi * distance) ** 2, 1e-12))
    return np.asarray(np.sinh(root) / root * BETA / math.sinh(BETA) * np.exp(1j * np.pi * distance))


SAMPLES_PER_TONE = 256
_MOST_SWEEPS, _KEPT_BUCKETS = 24, 1 << 19


class Peeling:
    """The search of method="sparse".

    It stops early if more than the fraction `noise_limit` of the power proves to be noise.
    """

    def __init__(
        self, backend: ModuleType, n: int, k: int, seed: int, fresh: Reading, noise_limit: float
    ) -> None:
        if k > n // SAMPLES_PER_TONE:
            raise SettingsError(
                f'method="sparse" finds at most {n // SAMPLES_PER_TONE:,} tones in {n:,} samples, '
                f'not {k:,}; lower k, or pass method="auto"'
            )
        self._backend, self._n, self._k, self._seed = backend, n, k, seed
        self._noise_limit = noise_limit
        self._first = min(n // 16, power_of_two_from(max(24 * k, 1 << 14)))
        self._least, self._most = min(n // 8, 1 << 12), min(n // 8, max(1 << 20, 4 * self._first))
        passes = self._first_passes(np.random.default_rng([seed, 0]))
        self.first_reading, self._last_size = passes[0].reading, passes[-1].reading.size
        self._first_peeler = backend.Peeler(passes, k, fresh=fresh)
        self._kept_peelers: dict[tuple[int, int, bool], Any] = {}

    def _first_passes(self, rng: np.random.Generator) -> list[Pass]:
        """Plan passes that nearly always find k noise-free tones at random bins.

        They run one after another, without waiting for the host.
        """
        passes = [draw_pass(self._n, self._first, rng, aliased=True)]
        left = self._k**2 / self._first
        while len(passes) == 1 or (left > 0.05 and len(passes) < 5):
            size = self._size_for(100 * left)
            passes.append(draw_pass(self._n, size, rng, aliased=False))
            left *= 2 * REACH * (left + 1) / size
        return passes

    def _size_for(self, buckets: float) -> int:
        return min(max(power_of_two_from(buckets), self._least), self._most)

    def __call__(self, x: Array, log: SearchLog) -> Tones:
        peeler, tones, idle = self._first_peeler, NO_TONES, 0
        size, grown = self._last_size, self._first // 2
        for sweep in range(1, _MOST_SWEEPS + 1):
            peeler.reader.read(x)
            log.end_stage("gather", peeler.reader.samples)
            listed, state = peeler.peel(tones)
            log.compared = len(listed), peeler.compared
            log.end_stage("peel")
            _, top, noise, loud, unnamed, loudest = state.item()
            check_finite(top)
            before, tones = len(tones), merged(listed)
            log.end_stage("merge")
            is_clean = noise <= ROUNDING * top
            log.leftover = 0 if is_clean else noise * size / NOISE_WIDTH
            # m tones can cancel at all but one sample in m, so a short pass may miss them all.
            enough = self._size_for(16 * (self._k - len(tones)))
            if is_clean and not unnamed and size >= enough:
                break
            # When buckets are crowded, the apparent noise is other tones. More buckets remove it.
            is_noisy = not is_clean and 8 * REACH * loud <= size
            if is_noisy and self._has_k_above(tones, max(loudest, LOUD * noise)):
                break
            if size >= 32 * self._k:  # With so many buckets, k tones cannot crowd them.
                power = log.leftover + power_of(tones["amplitude"]).sum()
                if log.leftover > self._noise_limit * power:
                    break
            idle += size == self._most and len(tones) <= before
            if idle >= (8 if loudest > 4 * LOUD * noise else 1):
                break
            # Noise needs more buckets, but collisions need only another permutation.
            grown = grown if is_clean else self._size_for(4 * grown)
            size = max(enough, self._size_for(100 * unnamed)) if is_clean else grown
            peeler = self._further_passes(sweep, size, is_clean)
        return tones

    def _further_passes(self, sweep: int, size: int, is_clean: bool) -> Any:
        """Return two more passes. Small ones are kept, as planning takes longer than running."""
        if (key := (size, sweep, is_clean)) in self._kept_peelers:
            return self._kept_peelers[key]
        rng = np.random.default_rng([self._seed, sweep])
        passes = [
            draw_pass(self._n, size, rng, aliased=aliased, careful=not is_clean)
            for aliased in (not is_clean, False)
        ]
        peeler = self._backend.Peeler(passes, self._k)
        if size + sum(kept for kept, *_ in self._kept_peelers) <= _KEPT_BUCKETS:
            self._kept_peelers[key] = peeler
        return peeler

    def _has_k_above(self, tones: Tones, hidden: float) -> bool:
        """Return whether k of the tones are stronger than any tone that could still be hidden."""
        return int(np.count_nonzero(power_of(tones["amplitude"]) > 1.5 * hidden)) >= self._k
