"""Which samples are read. Every method reads rows of evenly spaced samples, and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nabviz.arrays import Array, Floats, Integers


@dataclass(frozen=True)
class Reading:
    """Row r holds at b the sum of window[i] · x[(offsets[r] + strides[r] · i) mod n] over i ≡ b
    mod `size`. With no window there are `size` terms in all, each weighted 1 / size."""

    offsets: Integers
    strides: Integers
    size: int
    window: Floats | None = None


class Gather:
    """Readings laid out for one launch, which writes all their rows end to end.

    If `tapered`, sample t of the n is first weighted by Hann's sin²(π t / n).
    """

    def __init__(self, readings: Sequence[Reading], tapered: bool = False) -> None:
        rows, windows, self._places = [], [np.zeros(1)], []
        self.tapered, self.length, self.samples = tapered, 0, 0
        for each in readings:
            taps, window = each.size, -1
            if each.window is not None:
                taps, window = len(each.window), sum(map(len, windows))
                windows.append(each.window)
            start = self.length
            for offset, stride in zip(each.offsets, each.strides, strict=True):
                rows.append((offset, stride, each.size, taps, window, self.length))
                self.length, self.samples = self.length + each.size, self.samples + taps
            self._places.append((start, self.length, each.size))
        #: As `Row` in gather.cu.
        self.rows: Integers = np.array(rows, np.int64)
        self.windows = np.concatenate(windows)
        self.widest = max(each.size for each in readings)

    def split(self, flat: Array) -> list[Array]:
        """A view of the output for each reading, over (row, bucket)."""
        return [flat[start:end].reshape(-1, size) for start, end, size in self._places]


def odd_numbers(rng: np.random.Generator, n: int, count: int) -> Integers:
    """Strides that visit every sample, where n is a power of two."""
    return rng.integers(n, size=count) | 1


def power_of_two_from(number: float) -> int:
    return 1 << (max(1, int(np.ceil(number))) - 1).bit_length()


def power_of_two_to(number: float) -> int:
    return 1 << max(1, int(number)).bit_length() - 1


def fresh_samples(n: int, rng: np.random.Generator) -> Reading:
    """For checking an answer. The rows share a stride, so the answer's values there factorise."""
    return Reading(rng.integers(n, size=32), odd_numbers(rng, n, 1).repeat(32), 16, np.ones(16))
