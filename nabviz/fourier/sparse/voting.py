"""method="sfft": the GPU-SFFT of Artiles and Saeed (2019), after Hassanieh et al. (2012).

Each *loop* permutes the spectrum with a random stride and sorts it into buckets with a flat window.
The strongest buckets vote for the bins that they cover. The *comb* is an optional first step that
rules out most bins by aliasing. The amplitude of each bin with enough votes is the median of its
estimates over the loops.
"""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array
from nabviz.errors import SettingsError
from nabviz.fourier.sparse.gather import (
    Gather,
    Reading,
    odd_numbers,
    power_of_two_from,
    power_of_two_to,
)
from nabviz.fourier.sparse.tones import (
    NO_TONES,
    SearchLog,
    Tones,
    check_finite,
    merged,
    tones_of,
    turn,
)
from nabviz.units import positive, whole

MOST_LOOPS = 32
_MOST_REFINEMENTS = 16


@dataclass(frozen=True)
class Loops:
    """The tables for voting and estimating. The arrays are on the device that does the work."""

    n: int
    buckets: int
    #: The stride of each loop, and the inverse of each stride mod n.
    strides: Array
    inverses: Array
    #: The values of `flat_response`, out to 1.5 buckets on either side.
    response: Array


def chosen_parameters(n: int, k: int, given: dict[str, Any]) -> dict[str, Any]:
    """Return the six parameters that a user may set, and the sizes that follow from them."""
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
            'change Bcst, lower k, or pass method="auto"'
        )
    if chosen["RLFC_cst"] is None:
        chosen["RLFC_cst"] = min(max(256 * k, 4096), n / 8) * buckets / n
    chosen["RLFC_cst"] = positive("RLFC_cst", chosen["RLFC_cst"])
    comb = power_of_two_to(min(chosen["RLFC_cst"] * n / buckets, n))
    return chosen | {"buckets": buckets, "comb": comb, "band": int(1.32 * n / b0), "taps": taps}


class Voting:
    """The search of method="sfft"."""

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
            # Two tones in one bucket cannot cancel at both of two offsets an odd distance apart.
            steps = odd_numbers(rng, n, 1) * np.arange(chosen["RLFC_loops"])
            offsets = (rng.integers(n) + steps) % n
            reading = Reading(offsets, np.full_like(offsets, n // comb), comb)
            self._comb = backend.Reader(Gather([reading]))

    def __call__(self, x: Array, log: SearchLog) -> Tones:
        backend, xp = self._backend, self._backend.xp
        allowed = xp.ones(1, np.uint8)
        if self._comb:
            self._comb.read(x)
            allowed = self._marked(
                self._comb.transformed()[0], xp.zeros(self.parameters["comb"], np.uint8)
            )
            log.end_stage("comb", self._comb.samples)
        self._reader.read(x)
        log.end_stage("bucket", self._reader.samples)
        (buckets,) = self._reader.transformed()
        check_finite(abs(complex(backend.to_host(buckets[:, 0]).sum())))
        log.end_stage("fft")
        marks = xp.zeros((self.parameters["loops_loc"], self._loops.buckets), np.uint8)
        voters = xp.empty((len(marks), 2 * self._k), np.int64)
        for loop in range(len(marks)):
            voters[loop] = backend.strongest(buckets[loop], 2 * self._k)
            marks[loop][voters[loop]] = 1
        bins = backend.vote(self._loops, voters, marks, allowed, self.parameters["loops_thresh"])
        log.end_stage("vote")
        tones = self._estimated(buckets, bins) if len(bins) else NO_TONES
        log.end_stage("estimate")
        return tones

    def _marked(self, rows: Array, marks: Array) -> Array:
        for row in rows:
            marks[self._backend.strongest(row, min(2 * self._k, len(row)))] = 1
        return marks

    def _estimated(self, buckets: Array, bins: Array) -> Tones:
        """Estimate the amplitudes at `bins`, and return the k largest.

        Collisions spoil some medians. So the k largest tones are subtracted from the buckets, and
        the estimates are corrected from what remains, until they stop changing.
        """
        backend, xp = self._backend, self._backend.xp
        amplitudes, rest, steps = xp.zeros(len(bins), complex), buckets, []
        for _ in range(_MOST_REFINEMENTS):
            steps.append(backend.estimate(self._loops, rest, bins, amplitudes))
            kept = backend.strongest(amplitudes, min(self._k, len(bins)))
            kept_bins, kept_amplitudes = bins[kept], amplitudes[kept]
            if steps[-1] <= 1e-5 * steps[0]:
                break
            rest, amplitudes = buckets.copy(), xp.zeros(len(bins), complex)
            amplitudes[kept] = kept_amplitudes
            backend.subtract(self._loops, rest, kept_bins, kept_amplitudes)
        return merged(tones_of(*map(backend.to_host, (kept_bins, kept_amplitudes))))


#: The depth of the window's side lobes, as acosh(1 / their relative height).
DEPTH = math.acosh(1e8)


def flat_window(xp: ModuleType, n: int, taps: int, band: int) -> Array:
    """Return the Dolph-Chebyshev window, multiplied by a sinc that makes its pass band flat.

    The values are chebyshev[t] · sin(π band t / n) / sin(π t / n), with t = 0 at the centre. They
    sum to 1. `taps` must be odd.
    """
    size = power_of_two_from(taps)
    half = xp.fft.irfft(_chebyshev(xp, taps, xp.arange(size // 2 + 1.0) / size))[: taps // 2 + 1]
    t = xp.arange(len(half) + 0.0) / n
    half = half * xp.sinc(band * t) / xp.sinc(t)
    window = xp.concatenate([half[:0:-1], half])
    return window / window.sum()


def flat_response(n: int, taps: int, band: int, reach: int) -> NDArray[np.complex128]:
    """Return a bucket's value for a unit tone from −reach to reach bins above its centre.

    The sinc is the sum of `band` neighbouring tones, so the result is a running sum of the
    Chebyshev window's response. The phase is that of a window which starts at sample 0.
    """
    places = np.arange(2 * reach + band) - reach - (band - 1) / 2
    sums = np.append(0, np.cumsum(_chebyshev(np, taps, abs(places) / n)))
    gain = sums[band:] - sums[:-band]
    return np.asarray(gain / gain[reach] * turn(np.arange(-reach, reach + 1) * (taps // 2), n))


def _chebyshev(xp: ModuleType, taps: int, frequency: Array) -> Array:
    """Return T_m(cosh(DEPTH / m) · cos(π frequency)), where m = taps − 1.

    `frequency` is in cycles per sample, from 0 to 1/2. For long windows the argument of T_m is
    within 1e-11 of 1, so only its difference from 1 is computed, to keep the precision.
    """
    m, angle = taps - 1, math.pi * frequency
    excess = math.sinh(DEPTH / m / 2) ** 2 * xp.cos(angle) - xp.sin(angle / 2) ** 2
    above, below = xp.sqrt(xp.maximum(excess, 0.0)), xp.sqrt(xp.maximum(-excess, 0.0))
    return xp.cosh(2.0 * m * xp.arcsinh(above)) * xp.cos(2.0 * m * xp.arcsin(below))
