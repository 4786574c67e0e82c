"""method="sparse": name the tones that are alone in a bucket, subtract them, and look again."""

from types import ModuleType
from typing import Any

import numpy as np

from nabviz.arrays import Array
from nabviz.errors import SettingsError
from nabviz.fourier.sparse.passes import LOUD, NOISE_WIDTH, REACH, Pass, draw_pass
from nabviz.fourier.sparse.readings import Reading, power_of_two_from
from nabviz.fourier.sparse.tally import Tally
from nabviz.fourier.sparse.tones import NO_TONES, ROUNDING, Tones, check_finite, merged, power_of

SAMPLES_A_TONE = 256
_MOST_SWEEPS, _KEPT_BUCKETS = 24, 1 << 19


class Peeling:
    """Gives up early if more than the share `hopeless` of the power proves to be noise."""

    def __init__(
        self, backend: ModuleType, n: int, k: int, seed: int, fresh: Reading, hopeless: float
    ) -> None:
        if k > n // SAMPLES_A_TONE:
            raise SettingsError(
                f'method="sparse" finds at most {n // SAMPLES_A_TONE:,} tones in {n:,} samples, '
                f'not {k:,}; use "auto" or "dense"'
            )
        self._backend, self._n, self._k, self._seed = backend, n, k, seed
        self._hopeless = hopeless
        self._first = min(n // 16, power_of_two_from(max(24 * k, 1 << 14)))
        self._least, self._most = min(n // 8, 1 << 12), min(n // 8, max(1 << 20, 4 * self._first))
        passes = self._opening(np.random.default_rng([seed, 0]))
        self.first_reading, self._last_size = passes[0].reading, passes[-1].reading.size
        self._opener = backend.Peeler(passes, k, fresh=fresh)
        self._sequels: dict[tuple[int, int, bool], Any] = {}

    def _opening(self, rng: np.random.Generator) -> list[Pass]:
        """Passes that nearly always finish k clean tones at random bins, with no wait between."""
        passes = [draw_pass(self._n, self._first, rng, aliased=True)]
        left = self._k**2 / self._first
        while len(passes) == 1 or (left > 0.05 and len(passes) < 5):
            size = self._size_for(100 * left)
            passes.append(draw_pass(self._n, size, rng, aliased=False))
            left *= 2 * REACH * (left + 1) / size
        return passes

    def _size_for(self, buckets: float) -> int:
        return min(max(power_of_two_from(buckets), self._least), self._most)

    def __call__(self, x: Array, tally: Tally) -> Tones:
        peeler, tones, idle = self._opener, NO_TONES, 0
        size, grown = self._last_size, self._first // 2
        for sweep in range(1, _MOST_SWEEPS + 1):
            peeler.reader.read(x)
            tally.lap("gather", peeler.reader.samples)
            listed, state = peeler.peel(tones)
            tally.compared = len(listed), peeler.compared
            tally.lap("peel")
            _, top, noise, loud, unnamed, loudest = state.item()
            check_finite(top)
            before, tones = len(tones), merged(listed)
            tally.lap("merge")
            is_clean = noise <= ROUNDING * top
            tally.leftover = 0 if is_clean else noise * size / NOISE_WIDTH
            # m tones can cancel at all but one sample in m, so a short pass may miss them all.
            enough = self._size_for(16 * (self._k - len(tones)))
            if is_clean and not unnamed and size >= enough:
                break
            # In a crowd, what passes for noise is other tones, and more buckets will mend it.
            is_noisy = not is_clean and 8 * REACH * loud <= size
            if is_noisy and self._outweigh(tones, max(loudest, LOUD * noise)):
                break
            if size >= 32 * self._k:  # Too many buckets for k tones to crowd.
                power = tally.leftover + power_of(tones["amplitude"]).sum()
                if tally.leftover > self._hopeless * power:
                    break
            idle += size == self._most and len(tones) <= before
            if idle >= (8 if loudest > 4 * LOUD * noise else 1):
                break
            # Collisions need only another permutation.
            grown = grown if is_clean else self._size_for(4 * grown)
            size = max(enough, self._size_for(100 * unnamed)) if is_clean else grown
            peeler = self._sequel(sweep, size, is_clean)
        return tones

    def _sequel(self, sweep: int, size: int, is_clean: bool) -> Any:
        """Two more passes. Planning them takes longer than running them, so small ones are kept."""
        if (key := (size, sweep, is_clean)) in self._sequels:
            return self._sequels[key]
        rng = np.random.default_rng([self._seed, sweep])
        passes = [
            draw_pass(self._n, size, rng, aliased=aliased, careful=not is_clean)
            for aliased in (not is_clean, False)
        ]
        peeler = self._backend.Peeler(passes, self._k)
        if size + sum(kept for kept, *_ in self._sequels) <= _KEPT_BUCKETS:
            self._sequels[key] = peeler
        return peeler

    def _outweigh(self, tones: Tones, hidden: float) -> bool:
        """Whether k of the tones are stronger than any that could still be hidden."""
        return int(np.count_nonzero(power_of(tones["amplitude"]) > 1.5 * hidden)) >= self._k
