"""`sparse_fft` and `SparsePlan`: check the input, choose a method, run it and check its answer."""

import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from nabviz.arrays import Array, flat_array, is_device_array
from nabviz.errors import InputError, NabvizWarning, SettingsError, one_of
from nabviz.fourier.sparse.gather import fresh_samples
from nabviz.fourier.sparse.peeling import Peeling
from nabviz.fourier.sparse.tones import SearchLog, Tones, check_finite, largest, merged, tones_of
from nabviz.fourier.sparse.voting import Voting
from nabviz.gpu import Device, choose_device
from nabviz.units import positive, whole

METHODS = ("auto", "sparse", "sfft", "dense")
TOLERANCE = 1e-6
#: In samples: the shortest signal that the sparse methods take, and the longest for any method.
SHORTEST, MAX_LENGTH = 1 << 12, 1 << 30


@dataclass(frozen=True, eq=False, repr=False)
class SparseSpectrum:
    """The tones that a sparse FFT found. The object unpacks as `bins, amplitudes`."""

    #: At most k bins, in increasing order, from 0 to n − 1.
    bins: Array
    #: The discrete Fourier transform at those bins, divided by n.
    amplitudes: Array
    #: The fraction of the power that the tones leave unexplained, measured on fresh samples.
    error: float
    #: Whether `error` is within the tolerance.
    is_sparse: bool
    method: str
    device: str
    #: The time of each stage in seconds, in the order of the stages.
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
    """A sparse FFT that keeps its windows, buffers and kernels, for many signals of one length.

    `plan(x)` returns what `sparse_fft(x, k, ...)` returns. Calls from several threads run one at a
    time.

    Parameters
    ----------
    n : int
        The length of each signal, in samples.
    k : int
        The largest number of tones to return.
    method, device, tolerance, seed, **parameters
        The same as for `sparse_fft`.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.fourier import SparsePlan
    >>> plan = SparsePlan(4096, k=1)
    >>> plan(np.exp(2j * np.pi * 100 * np.arange(4096) / 4096)).bins.tolist()
    [100]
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
                f'not {self.n:,}; shorten x, or pass method="auto"'
            )
        self._device, self._lock = choose_device(device), threading.Lock()
        self.device = str(self._device)
        self._backend = backend_of(self._device)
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
        noise_limit = 2 * self.tolerance if self.method == "auto" else 1.0
        return Peeling(self._backend, self.n, self.k, self._seed, self._fresh, noise_limit)

    def __call__(self, x: Array) -> SparseSpectrum:
        return self._warn_if_not_sparse(self._find(x))

    def _find(self, x: Array) -> SparseSpectrum:
        x = signal(x)
        if len(x) != self.n:
            raise InputError(f"This plan is for {self.n:,} samples, and x has {len(x):,}")
        source_gpu = x.device if is_device_array(x) else None
        x = readable_by(x, self._device)
        with self._lock, self._backend.using(self._device):
            attempts = self._attempts(is_device_array(x))
            log = SearchLog(self._backend.wait)
            while True:
                method, search = attempts.pop(0)
                tones = largest(search(x, log), self.k)
                error = self._error(x, tones, log)
                log.end_stage("check")
                if error <= self.tolerance or not attempts:
                    break
                log.leftover, log.compared = 0.0, (0, None)
        found = [tones["bin"].copy(), tones["amplitude"].astype(precision_of(x))]
        if source_gpu is not None:
            found = copied_to_gpu(found, source_gpu)
        return SparseSpectrum(
            found[0], found[1], error, error <= self.tolerance, method, self.device,
            log.seconds, log.samples,
        )  # fmt: skip

    def _attempts(self, on_device: bool) -> list[tuple[str, Any]]:
        """Return the methods to try, in order, until one gives an answer within the tolerance."""
        if self.method != "auto":
            return [(self.method, self._search)]
        # These limits were measured by benchmarks/sparse.py. The dense FFT is hardest to beat when
        # the signal is already on the GPU, because it then has nothing to upload.
        most_tones = max(1024, self.n // (8192 if on_device else 1024))
        wins = self._fits and self.n >= 1 << 20 and self.k <= most_tones
        return [*([("sparse", self._peeling)] if wins else []), ("dense", self._dense)]

    def _error(self, x: Array, tones: Tones, log: SearchLog) -> float:
        """Return the fraction of the signal's power that the tones leave unexplained.

        Short pulses can fall between the fresh samples, so power that the search saw also counts.
        """
        count, compared = log.compared
        # Merging and `largest` only drop tones, so an equal count means the same tones.
        if compared is None or count != len(tones):
            compared = self._checker.compare(x, tones)
            log.samples += self._checker.samples
        samples, misfit = compared[0], compared[0] - compared[1]
        power = float(np.vdot(samples, samples).real)
        check_finite(power)
        left = float(np.vdot(misfit, misfit).real)
        seen = log.leftover * len(samples)
        if seen > 2 * left:
            left, power = seen, power + seen
        return left / max(power, left) if left else 0.0

    def _warn_if_not_sparse(self, found: SparseSpectrum) -> SparseSpectrum:
        """Call this directly from a public function, so that the warning names the user's line."""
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
    """Find the k strongest tones of a signal from a small part of its samples.

    The signal is taken to be x[t] = Σ amplitude · exp(2πi · bin · t / n), where n is its length.
    A real sine counts as two tones, at `bin` and at n − `bin`.

    Parameters
    ----------
    x : numpy.ndarray or cupy.ndarray
        The signal, as a 1-D array of integers, floats or complex numbers.
    k : int
        The largest number of tones to return.
    method : {"auto", "sparse", "sfft", "dense"}
        "sparse" and "sfft" need n to be a power of two, at least 4096. "dense" computes the whole
        FFT. "auto" chooses the faster of "sparse" and "dense".
    device : str
        "auto", "cpu", "cuda", or one GPU such as "cuda:1".
    tolerance : float
        The fraction of the signal's power that may be left unexplained without a warning.
    seed : int
        The seed for the random choice of samples.
    **parameters
        For "sfft" only: any of Bcst, loops_loc, loops_thresh, loops_est, RLFC_cst and RLFC_loops.
        The manual's page on the sparse FFT explains them.

    Returns
    -------
    SparseSpectrum
        It unpacks as `bins, amplitudes`, which are CuPy arrays if `x` is one. Its `error` is the
        fraction of the power left unexplained, and `is_sparse` says if that is within `tolerance`.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.fourier import sparse_fft
    >>> x = 3 * np.cos(2 * np.pi * 100 * np.arange(4096) / 4096)
    >>> bins, amplitudes = sparse_fft(x, k=2)
    >>> bins.tolist(), abs(amplitudes).round(3).tolist()
    ([100, 3996], [1.5, 1.5])
    """
    x = signal(x)
    options: dict[str, Any] = {
        "device": device_for(x, device).name,
        "tolerance": tolerance,
        "seed": seed,
        **parameters,
    }
    are_plain = all(isinstance(each, int | float | str) for each in (k, method, *options.values()))
    plan = (_recent_plan if are_plain else SparsePlan)(len(x), k, method, **options)
    return plan._warn_if_not_sparse(plan._find(x))


_recent_plan: Any = lru_cache(2, typed=True)(SparsePlan)


class Dense:
    """The search of method="dense": compute the whole FFT, and keep its k largest bins."""

    def __init__(self, backend: ModuleType, n: int, k: int) -> None:
        self._backend, self._n, self._k = backend, n, k

    def __call__(self, x: Array, log: SearchLog) -> Tones:
        backend, n, is_real = self._backend, self._n, x.dtype.kind != "c"
        x = backend.to_device(x)
        x = x.astype(np.finfo(precision_of(x)).dtype, copy=False) if is_real else x
        log.end_stage("copy", n)
        spectrum = backend.spectrum(x)
        log.end_stage("fft")
        chosen = backend.strongest(spectrum, min(self._k, len(spectrum)))
        bins, values = backend.to_host(chosen), backend.to_host(spectrum[chosen])
        if is_real:
            paired = 2 * bins % n != 0
            bins, values = (
                np.append(bins, n - bins[paired]),
                np.append(values, values[paired].conj()),
            )
        with np.errstate(invalid="ignore"):  # The plan reports NaN and infinity later.
            tones = merged(tones_of(bins, values.astype(complex) / n))
        log.end_stage("top-k")
        return tones


def signal(x: Any) -> Array:
    """Return `x` as a flat NumPy or CuPy array that the kernels can read. Copy only if needed."""
    x = flat_array("x", x)
    if x.dtype.kind not in "iufc" or x.dtype.char in "gG":
        raise InputError(f"x must hold integers, or real or complex floats, not {x.dtype}")
    if not x.size:
        raise InputError("x is empty")
    if x.dtype.char == "e":
        return x.astype(np.float32)
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def precision_of(x: Array) -> type:
    return np.complex64 if x.dtype.char in "fF" else np.complex128


def device_for(x: Array, device: str) -> Device:
    return choose_device(device, x.device.id if is_device_array(x) else 0)


def backend_of(device: Device) -> ModuleType:
    """Return the module cpu.py or cuda.py. Both define the same names."""
    return _module("cuda" if device.is_gpu else "cpu")


def readable_by(x: Array, device: Device) -> Array:
    """Return `x` in memory that `device` can read. The GPU's back end can also read host memory."""
    if not is_device_array(x) or x.device.id == device.index:
        return x
    if device.is_gpu:
        raise InputError(
            f"x is on cuda:{x.device.id}, but the work is to be done on {device.name}; "
            f'pass device="cuda:{x.device.id}"'
        )
    return x.get()


@cache
def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")


def copied_to_gpu(arrays: list[Array], card: Any) -> list[Array]:
    """Return copies of the arrays on the GPU `card`."""
    with card:
        return [_module("cuda").to_device(each) for each in arrays]
