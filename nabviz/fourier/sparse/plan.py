"""The public face: choose a method and a device, run it, and check its answer."""

import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from nabviz.arrays import Array, is_device_array
from nabviz.errors import InputError, NabvizWarning, SettingsError, one_of
from nabviz.fourier.sparse import inputs
from nabviz.fourier.sparse.dense import Dense
from nabviz.fourier.sparse.inputs import MAX_LENGTH, SHORTEST, signal
from nabviz.fourier.sparse.peeling import Peeling
from nabviz.fourier.sparse.readings import fresh_samples
from nabviz.fourier.sparse.tally import Tally
from nabviz.fourier.sparse.tones import Tones, check_finite, largest
from nabviz.fourier.sparse.voting import Voting
from nabviz.gpu import choose_device
from nabviz.units import positive, whole

METHODS = ("auto", "sparse", "sfft", "dense")
TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class SparseSpectrum:
    """The tones found. It unpacks as `bins, amplitudes`."""

    #: In rising order, from 0 to n − 1. There are at most k.
    bins: Array
    #: DFT / n at those bins.
    amplitudes: Array
    #: The share of the signal's power that the tones leave unexplained, at fresh samples.
    error: float
    #: Whether `error` is within the tolerance.
    is_sparse: bool
    method: str
    device: str
    #: By stage, in order.
    seconds: dict[str, float]
    samples_read: int

    def __iter__(self) -> Iterator[Array]:
        return iter((self.bins, self.amplitudes))

    def __getitem__(self, index: int) -> Array:
        return (self.bins, self.amplitudes)[index]

    def __repr__(self) -> str:
        return (
            f'<{len(self.bins):,} tones by "{self.method}" on {self.device}: '
            f"{1e3 * sum(self.seconds.values()):.3g} ms, {self.samples_read:,} samples read, "
            f"error {self.error:.2g}{'' if self.is_sparse else ', not sparse'}>"
        )


class SparsePlan:
    """The windows, buffers and kernels for signals of n samples. Call it as `plan(x)`.

    It takes what `sparse_fft` takes. Calls from several threads take turns.
    """

    def __init__(
        self,
        n: int,
        k: int,
        method: str = "auto",
        *,
        device: str = "auto",
        tolerance: float = TOLERANCE,
        seed: int = 0,
        **parameters: float,
    ) -> None:
        self.n = whole("The number of samples", n, 1, MAX_LENGTH)
        self.k, self.method = whole("k", k, 1, self.n), one_of("method", method, METHODS)
        self.tolerance = positive("tolerance", tolerance)
        self._seed = whole("seed", seed, 0, 2**63)
        if parameters and self.method != "sfft":
            raise SettingsError(f'Only method="sfft" has parameters, and {min(parameters)} was set')
        self._fits = self.n >= SHORTEST and self.n.bit_count() == 1
        if self.method in ("sparse", "sfft") and not self._fits:
            raise InputError(
                f'method="{self.method}" needs a length that is a power of two, from {SHORTEST:,}, '
                f'not {self.n:,}; cut the record, or use "auto"'
            )
        self._device, self._lock = choose_device(device), threading.Lock()
        self.device = str(self._device)
        self._backend = inputs.backend_of(self._device)
        self._dense = Dense(self._backend, self.n, self.k)
        with self._backend.using(self._device):
            self._fresh = fresh_samples(self.n, np.random.default_rng([self._seed, 2**32]))
            self._checker = self._backend.Checker(self.n, self._fresh)
            self._search: Any = self._dense
            if self.method == "sfft":
                self._search = Voting(self._backend, self.n, self.k, self._seed, **parameters)
            elif self.method == "sparse":
                self._search = self._peeling

    @cached_property
    def _peeling(self) -> Peeling:
        hopeless = 2 * self.tolerance if self.method == "auto" else 1.0
        return Peeling(self._backend, self.n, self.k, self._seed, self._fresh, hopeless)

    def __call__(self, x: Array) -> SparseSpectrum:
        return self._reported(self._find(x))

    def _find(self, x: Array) -> SparseSpectrum:
        x = signal(x)
        if len(x) != self.n:
            raise InputError(f"This plan is for {self.n:,} samples, and x has {len(x):,}")
        home = x.device if is_device_array(x) else None
        x = inputs.within_reach(x, self._device)
        with self._lock, self._backend.using(self._device):
            attempts = self._attempts(is_device_array(x))
            tally = Tally(self._backend.wait)
            while True:
                method, search = attempts.pop(0)
                tones = largest(search(x, tally), self.k)
                error = self._error(x, tones, tally)
                tally.lap("check")
                if error <= self.tolerance or not attempts:
                    break
                tally.leftover, tally.compared = 0.0, (0, None)
        found = [tones["bin"].copy(), tones["amplitude"].astype(inputs.precision_of(x))]
        if home is not None:
            found = inputs.delivered(found, home)
        return SparseSpectrum(
            found[0], found[1], error, error <= self.tolerance, method, self.device,
            tally.seconds, tally.samples,
        )  # fmt: skip

    def _attempts(self, on_device: bool) -> list[tuple[str, Any]]:
        if self.method != "auto":
            return [(self.method, self._search)]
        # As measured by benchmarks/sparse.py. A GPU's FFT is hardest to beat with nothing to copy.
        most_tones = max(1024, self.n // (8192 if on_device else 1024))
        wins = self._fits and self.n >= 1 << 20 and self.k <= most_tones
        return [*([("sparse", self._peeling)] if wins else []), ("dense", self._dense)]

    def _error(self, x: Array, tones: Tones, tally: Tally) -> float:
        """Short pulses can slip between the fresh samples, so what the search saw counts too."""
        count, compared = tally.compared
        if compared is None or count != len(tones):  # Merging and choosing only ever drop tones.
            compared = self._checker.compare(x, tones)
            tally.samples += self._checker.samples
        samples, misfit = compared[0], compared[0] - compared[1]
        check_finite(power := float(np.vdot(samples, samples).real))
        left = float(np.vdot(misfit, misfit).real)
        if (seen := tally.leftover * len(samples)) > 2 * left:
            left, power = seen, power + seen
        return left / max(power, left) if left else 0.0

    def _reported(self, found: SparseSpectrum) -> SparseSpectrum:
        """Called straight from a public function, so that the warning names the user's line."""
        if not found.is_sparse:
            warnings.warn(
                f"x is not sparse: the {len(found.bins):,} tones found leave {found.error:.2g} of "
                f"its power unexplained; raise k, or raise tolerance from {self.tolerance:g} if "
                "that much is noise",
                NabvizWarning,
                stacklevel=3,
            )
        return found

    def __repr__(self) -> str:
        return f'<SparsePlan: n = {self.n:,}, k = {self.k:,}, "{self.method}" on {self.device}>'


def sparse_fft(
    x: Array,
    k: int,
    method: str = "auto",
    *,
    device: str = "auto",
    tolerance: float = TOLERANCE,
    seed: int = 0,
    **parameters: float,
) -> SparseSpectrum:
    """The k strongest tones of x[t] = Σ amplitude · exp(2πi · bin · t / n), as `bins, amplitudes`.

    x: a flat NumPy or CuPy array, and the answer is of the same kind. A real sine is two tones.
    method: "sparse", "sfft", "dense", or "auto" for the faster of the first and the last.
    tolerance: the share of x's power that may be left unexplained without a warning.
    seed: of the choice of samples.
    parameters: for "sfft", any of Bcst, loops_loc, loops_thresh, loops_est, RLFC_cst, RLFC_loops.
    """
    x = signal(x)
    options: dict[str, Any] = {
        "device": inputs.device_for(x, device).name,
        "tolerance": tolerance,
        "seed": seed,
        **parameters,
    }
    are_plain = all(isinstance(each, int | float | str) for each in (k, method, *options.values()))
    plan = (_recent_plan if are_plain else SparsePlan)(len(x), k, method, **options)
    return plan._reported(plan._find(x))


_recent_plan: Any = lru_cache(2, typed=True)(SparsePlan)
