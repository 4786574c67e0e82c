"""Test signals with known tones, and timed trials of the methods on them."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Floats, Integers, Mask
from nabviz.errors import SettingsError
from nabviz.fourier.sparse.gather import Gather, power_of_two_to
from nabviz.fourier.sparse.plan import SparsePlan, SparseSpectrum, backend_of
from nabviz.fourier.sparse.tones import Tones, tones_of, turn
from nabviz.gpu import Device

#: For each method: the values of k, and the time at each value in ms.
Curves = dict[str, tuple[list[int], list[float]]]
RECORDING = Path(__file__).with_name("crossover.json")
#: A "clock" is a comb whose spacing is a power of two, the worst case for aliasing.
PATTERNS = ("random", "comb", "clock", "neighbours")


def planted(
    n: int, k: int, pattern: str = "random", seed: int = 0, weakest: float = 0.1
) -> tuple[Integers, NDArray[np.complex128]]:
    """Return sorted bins, and amplitudes with random phases and sizes from `weakest` to 1."""
    rng = np.random.default_rng(seed)
    if pattern == "random":
        bins = rng.choice(n, k, replace=False)
    else:
        steps = {
            "comb": int(rng.integers(n // k)) + 1,
            "clock": power_of_two_to(n // k),
            "neighbours": 1,
        }
        bins = (rng.integers(n) + steps[pattern] * np.arange(k)) % n
    return np.sort(bins), rng.uniform(weakest, 1, k) * turn(rng.random(k))


def signal_of(
    xp: ModuleType, n: int, bins: Integers, amplitudes: NDArray[Any], decibels: float = math.inf
) -> Array:
    """Return the tones as a complex128 signal, with white noise `decibels` dB below their power."""
    spectrum = xp.zeros(n, complex)
    spectrum[xp.asarray(bins)] = xp.asarray(amplitudes.astype(complex))
    x = xp.fft.ifft(spectrum, norm="forward")
    if decibels < math.inf:
        noise = xp.random.default_rng(int(bins[0])).standard_normal(2 * n).view(complex)
        x += noise * math.sqrt((abs(amplitudes) ** 2).sum() / 2 * 10 ** (-decibels / 10))
    return x


@dataclass(frozen=True)
class Trial:
    n: int
    truth: Tones
    found: Tones
    result: SparseSpectrum
    dense: SparseSpectrum
    #: For each bucket of the first row that the method reads: its magnitude, and how many tones
    #: land in it.
    buckets: Floats
    tone_counts: Integers

    @property
    def is_missed(self) -> Mask:
        return ~np.isin(self.truth["bin"], self.found["bin"])

    @property
    def worst_error(self) -> float:
        """The largest error in amplitude among the true tones that were found."""
        got = self.found[np.isin(self.found["bin"], self.truth["bin"])]["amplitude"]
        return float(abs(got - self.truth["amplitude"][~self.is_missed]).max(initial=0))


def trial(n: int, k: int, decibels: float, pattern: str, method: str, device: Device) -> Trial:
    """Time `method` and the dense FFT on one signal that is already in the device's memory."""
    plan, backend = SparsePlan(n, k, method, device=device.name), backend_of(device)
    bins, amplitudes = planted(n, k, pattern)
    reading = plan._search.first_reading
    with backend.using(device):
        x = signal_of(backend.xp, n, bins, amplitudes, decibels)
        reader = backend.Reader(Gather([reading]))
        reader.read(x)
        buckets = abs(backend.to_host(reader.transformed()[0][0]))
    result, dense = _typical(plan, x), _typical(SparsePlan(n, k, "dense", device=device.name), x)
    landed = np.rint(bins * reading.strides[0] % n * (reading.size / n)).astype(int) % reading.size
    tone_counts, found = np.bincount(landed, minlength=reading.size), map(backend.to_host, result)
    return Trial(
        n, tones_of(bins, amplitudes), tones_of(*found), result, dense, buckets, tone_counts
    )


def no_curves() -> Curves:
    return {method: ([], []) for method in ("sparse", "sfft", "dense")}


def crossover(n: int, device: Device) -> Curves:
    """Time each method on noise-free random tones, up to the largest k that "sparse" accepts."""
    backend, curves = backend_of(device), no_curves()
    for k in (k for k in (4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144) if k <= n // 256):
        with backend.using(device):
            x = signal_of(backend.xp, n, *planted(n, k))
        for method, (ks, times) in curves.items():
            if method == "sfft" and times and times[-1] > 3 * curves["dense"][1][-1] > 30:
                # "sfft" is already far slower than "dense", and would keep the user waiting.
                continue
            with suppress(SettingsError):
                plan = SparsePlan(n, k, method, device=device.name)
                times.append(milliseconds(_typical(plan, x)))
                ks.append(k)
    return curves


def recorded_crossover() -> tuple[str, Curves]:
    """Return a GPU's name, and the times that benchmarks/sparse.py measured on it at n = 2²⁷."""
    recording = json.loads(RECORDING.read_text(encoding="utf-8"))
    return recording["card"], recording["curves"]


def milliseconds(result: SparseSpectrum) -> float:
    return 1e3 * sum(result.seconds.values())


def _typical(plan: SparsePlan, x: Array) -> SparseSpectrum:
    """Return the faster of two calls, or the median of five short calls, with no warning."""
    results = [plan._find(x)]
    if isinstance(x, np.ndarray) and milliseconds(results[0]) > 2000:
        return results[0]  # On the CPU, such a long time cannot be mostly planning.
    results.append(plan._find(x))
    if milliseconds(results[1]) < 10:
        results += [plan._find(x) for _ in range(3)]
    return sorted(results, key=milliseconds)[(len(results) - 1) // 2]
