"""method="sfft": GPU-SFFT (Artiles and Saeed 2019), after Hassanieh et al. 2012."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from nabviz.arrays import Array
from nabviz.errors import SettingsError
from nabviz.fourier.sparse.readings import Gather, Reading, odd_numbers, power_of_two_to
from nabviz.fourier.sparse.tally import Tally
from nabviz.fourier.sparse.tones import NO_TONES, Tones, check_finite, merged, tones_of
from nabviz.fourier.sparse.window import DEPTH, flat_response, flat_window
from nabviz.units import positive, whole

MOST_LOOPS = 32
_MOST_MENDS = 16


@dataclass(frozen=True)
class Loops:
    """What voting and estimating need. The arrays are on the device that does the work."""

    n: int
    buckets: int
    #: Of each loop, and their inverses mod n.
    strides: Array
    inverses: Array
    #: `flat_response`, out to a bucket and a half.
    response: Array


def chosen_parameters(n: int, k: int, given: dict[str, Any]) -> dict[str, Any]:
    """The six that a user may set, and the sizes that follow from them."""
    root = math.sqrt(n * k / math.log2(n))
    chosen: dict[str, Any] = {
        "Bcst": max(0.7, min(max(16 * k, 256), n / 16) / root),
        "loops_loc": 3, "loops_thresh": 2, "loops_est": 6, "RLFC_cst": None, "RLFC_loops": 2,
    }  # fmt: skip
    for name in given.keys() - chosen.keys():
        raise SettingsError(f"Unknown parameter {name!r}; choose from {', '.join(chosen)}")
    chosen |= given
    chosen["Bcst"] = positive("Bcst", chosen["Bcst"])
    loc = chosen["loops_loc"] = whole("loops_loc", chosen["loops_loc"], 1, MOST_LOOPS)
    votes = given.get("loops_thresh", min(2, loc))
    chosen["loops_thresh"] = whole("loops_thresh", votes, 1, loc)
    chosen["loops_est"] = whole("loops_est", chosen["loops_est"], 0, MOST_LOOPS - loc)
    chosen["RLFC_loops"] = whole("RLFC_loops", chosen["RLFC_loops"], 0, MOST_LOOPS)

    b0 = int(min(chosen["Bcst"] * root, n))
    buckets, taps = power_of_two_to(b0), int(2 * b0 / math.pi * DEPTH) - 1 | 1
    if buckets < max(2 * k, 4) or taps > n:
        raise SettingsError(
            f'method="sfft" needs at least {max(2 * k, 4):,} buckets and a window of at most '
            f"{n:,} samples, but Bcst={chosen['Bcst']:.3g} gives {buckets:,} and {taps:,}; "
            'change Bcst, lower k or use "auto"'
        )
    if chosen["RLFC_cst"] is None:
        chosen["RLFC_cst"] = min(max(256 * k, 4096), n / 8) * buckets / n
    chosen["RLFC_cst"] = positive("RLFC_cst", chosen["RLFC_cst"])
    comb = power_of_two_to(min(chosen["RLFC_cst"] * n / buckets, n))
    return chosen | {"buckets": buckets, "comb": comb, "band": int(1.32 * n / b0), "taps": taps}


class Voting:
    def __init__(self, backend: ModuleType, n: int, k: int, seed: int, **given: Any) -> None:
        self.parameters = chosen = chosen_parameters(n, k, given)
        self._backend, self._k, xp = backend, k, backend.xp
        buckets, comb, taps, band = (chosen[key] for key in ("buckets", "comb", "taps", "band"))
        rng = np.random.default_rng([seed, 0])
        strides = odd_numbers(rng, n, chosen["loops_loc"] + chosen["loops_est"])
        inverses = np.array([pow(stride, -1, n) for stride in strides.tolist()])
        response = flat_response(n, taps, band, 3 * n // (2 * buckets))
        self._loops = Loops(n, buckets, *map(xp.asarray, (strides, inverses, response)))
        window = backend.to_host(flat_window(xp, n, taps, band))
        self.first_reading = Reading(0 * strides, strides, buckets, window)
        self._reader, self._comb = backend.Reader(Gather([self.first_reading])), None
        if chosen["RLFC_loops"]:
            # Two tones of one residue cannot cancel at two offsets that are an odd way apart.
            steps = odd_numbers(rng, n, 1) * np.arange(chosen["RLFC_loops"])
            offsets = (rng.integers(n) + steps) % n
            reading = Reading(offsets, np.full_like(offsets, n // comb), comb)
            self._comb = backend.Reader(Gather([reading]))

    def __call__(self, x: Array, tally: Tally) -> Tones:
        backend, xp = self._backend, self._backend.xp
        allowed = xp.ones(1, np.uint8)
        if self._comb:
            self._comb.read(x)
            allowed = self._marked(
                self._comb.transformed()[0], xp.zeros(self.parameters["comb"], np.uint8)
            )
            tally.lap("comb", self._comb.samples)
        self._reader.read(x)
        tally.lap("bucket", self._reader.samples)
        (buckets,) = self._reader.transformed()
        check_finite(abs(complex(backend.to_host(buckets[:, 0]).sum())))
        tally.lap("fft")
        marks = xp.zeros((self.parameters["loops_loc"], self._loops.buckets), np.uint8)
        voters = xp.empty((len(marks), 2 * self._k), np.int64)
        for loop in range(len(marks)):
            voters[loop] = backend.strongest(buckets[loop], 2 * self._k)
            marks[loop][voters[loop]] = 1
        bins = backend.vote(self._loops, voters, marks, allowed, self.parameters["loops_thresh"])
        tally.lap("vote")
        tones = self._estimated(buckets, bins) if len(bins) else NO_TONES
        tally.lap("estimate")
        return tones

    def _marked(self, rows: Array, marks: Array) -> Array:
        for row in rows:
            marks[self._backend.strongest(row, min(2 * self._k, len(row)))] = 1
        return marks

    def _estimated(self, buckets: Array, bins: Array) -> Tones:
        """Collisions spoil some medians, so the k largest are subtracted and the rest estimated."""
        backend, xp = self._backend, self._backend.xp
        amplitudes, rest, steps = xp.zeros(len(bins), complex), buckets, []
        for _ in range(_MOST_MENDS):
            steps.append(backend.estimate(self._loops, rest, bins, amplitudes))
            kept = backend.strongest(amplitudes, min(self._k, len(bins)))
            kept_bins, kept_amplitudes = bins[kept], amplitudes[kept]
            if steps[-1] <= 1e-5 * steps[0]:
                break
            rest, amplitudes = buckets.copy(), xp.zeros(len(bins), complex)
            amplitudes[kept] = kept_amplitudes
            backend.subtract(self._loops, rest, kept_bins, kept_amplitudes)
        return merged(tones_of(*map(backend.to_host, (kept_bins, kept_amplitudes))))
