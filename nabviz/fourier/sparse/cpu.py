"""The steps of the sparse FFT on the CPU. cuda.py defines the same names for a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers
from nabviz.fourier.sparse.gather import Gather, Reading, gather_into
from nabviz.fourier.sparse.peeling import (
    LOUD,
    MISFIT,
    PROBE_STEP,
    PROBES,
    REACH,
    STATE,
    Pass,
    response,
)
from nabviz.fourier.sparse.tones import (
    ROUNDING,
    Comparison,
    Tones,
    check_finite,
    power_of,
    tones_of,
    turn,
)
from nabviz.fourier.sparse.voting import Loops
from nabviz.gpu import Device, cpu_cores

Complexes = NDArray[np.complex128]
xp = np
to_host = to_device = np.asarray
_CHUNK = 1 << 16


def using(device: Device) -> Any:
    """Let NaN and infinity pass without a warning, as on a GPU. `check_finite` reports them."""
    return np.errstate(over="ignore", invalid="ignore")


def wait() -> None:
    pass


def spectrum(x: NDArray[Any]) -> NDArray[Any]:
    """Return the FFT of `x`. For real samples, return only its first half."""
    transform = scipy.fft.fft if x.dtype.kind == "c" else scipy.fft.rfft
    return np.asarray(transform(x, workers=cpu_cores()))


def strongest(values: NDArray[Any], count: int) -> Integers:
    """Return the indices of the `count` largest values, by the method of strongest.cu."""
    sizes, groups = abs(values), min(len(values), max(8 * count, 4096))
    peaks = sizes[: len(sizes) // groups * groups].reshape(-1, groups).max(axis=0)
    high = np.flatnonzero(~(sizes < np.partition(peaks, -count)[-count]))
    return high[np.argpartition(sizes[high], -count)[-count:]]


class Reader:
    """Reads the rows of a `Gather` from the signal, and transforms them into buckets."""

    def __init__(self, gather: Gather) -> None:
        self._gather, self.samples = gather, gather.samples
        self.flat = np.empty(gather.length, complex)

    def read(self, x: NDArray[Any]) -> None:
        gather_into(self.flat, x, self._gather)

    def transformed(self, readings: int = 1) -> list[Complexes]:
        return [
            scipy.fft.fft(rows, overwrite_x=True, workers=cpu_cores())
            for rows in self._gather.split(self.flat)[:readings]
        ]


class Checker:
    """Compares a list of tones with samples that the search did not use."""

    def __init__(self, n: int, fresh: Reading) -> None:
        self._n, self._fresh, self._reader = n, fresh, Reader(Gather([fresh]))
        self.samples = self._reader.samples

    def compare(self, x: NDArray[Any], tones: Tones) -> Comparison:
        self._reader.read(x)
        n, offsets = self._n, self._fresh.offsets
        steps = self._fresh.strides[0] * np.arange(self._fresh.size) % n
        model = np.zeros((len(offsets), len(steps)), complex)
        for start in range(0, len(tones), _CHUNK):
            some = tones[start : start + _CHUNK]
            rows = some["amplitude"] * turn(np.outer(offsets, some["bin"]), n)
            model += np.einsum("rk,sk->rs", rows, turn(np.outer(steps, some["bin"]), n))
        return self._reader.flat, model.ravel()


class Peeler:
    """Runs passes of method="sparse". peel.cu explains the steps.

    Unlike the GPU's version, it never checks its own answer: `Checker` does that.
    """

    compared = None

    def __init__(
        self, passes: Sequence[Pass], k: int, *, tapered: bool = False, fresh: Reading | None = None
    ) -> None:
        self._passes = passes
        self.reader = Reader(Gather([each.reading for each in passes], tapered))

    def peel(self, known: Tones) -> tuple[Tones, np.void]:
        tones, state = known, np.zeros(1, STATE)[0]
        state["top"] = power_of(tones["amplitude"]).max(initial=0)
        for each, buckets in zip(
            self._passes, self.reader.transformed(len(self._passes)), strict=True
        ):
            _take_away(each, buckets, tones)
            power = power_of(buckets).mean(axis=0)
            check_finite(power.max())
            state["top"] = max(state["top"], power.max())
            median = np.median(power[np.arange(PROBES) * PROBE_STEP % len(power)])
            noise = state["noise"] = max(median, ROUNDING * state["top"])
            is_loud = power > LOUD * noise
            if each.inverse:
                is_loud &= (power > np.roll(power, 1)) & (power >= np.roll(power, -1))
            loud = np.flatnonzero(is_loud)
            named, misfit = _named(each, loud, buckets[:, loud])
            fits = misfit <= MISFIT * noise
            tones = np.concatenate([tones, named[fits]])
            state["loud"], state["unnamed"] = len(loud), (~fits).sum()
            state["loudest"] = power[loud[~fits]].max(initial=0)
        return tones, state


def _take_away(each: Pass, buckets: Complexes, tones: Tones) -> None:
    size = each.reading.size
    place = (tones["bin"] * each.stride % each.n * (size / each.n))[:, None]
    near = place.astype(np.int64) + (np.arange(1 - REACH, REACH + 1) if each.inverse else 0)
    shares = tones["amplitude"][:, None] * (response(place - near) if each.inverse else 1)
    for row, offset in zip(buckets, each.reading.offsets, strict=True):
        turned = shares * turn(tones["bin"] * offset, each.n)[:, None]
        np.subtract.at(row, near.ravel() % size, turned.ravel())


def _named(each: Pass, loud: Integers, values: Complexes) -> tuple[Tones, Floats]:
    """Return the single tone that best explains each bucket, and the power left unexplained."""
    n, size, shifts = each.n, each.reading.size, each.shifts[:, None]
    place = loud / size * bool(each.inverse)
    for rung in range(1, each.rungs + 1):
        unwound = values[: rung + 1] * turn(-place * shifts[: rung + 1])
        place += np.angle(unwound[-1] * unwound[:-1].sum(axis=0).conj()) / (
            2 * np.pi * shifts[rung]
        )
    if each.inverse:
        moved = np.rint(place * n).astype(np.int64)
        bins, distance = moved % n * each.inverse % n, moved * (size / n) - loud
    else:
        bins = (loud + size * np.rint((place * n - loud) / size).astype(np.int64)) % n
        distance = np.zeros(len(loud))
    unwound = values * turn(-np.outer(each.reading.offsets, bins), n)
    mean = unwound.mean(axis=0)
    misfit = power_of(unwound - mean).sum(axis=0) / (len(values) - 1)
    return tones_of(bins, mean / response(distance)), np.where(abs(distance) < 1, misfit, np.inf)


def _landing(loops: Loops, bins: Integers) -> tuple[Integers, Integers]:
    """Return, for each loop and bin, the nearest bucket and the bins above that bucket's centre."""
    width = loops.n // loops.buckets
    nearest, above = np.divmod(np.outer(loops.strides, bins) % loops.n + width // 2, width)
    return nearest % loops.buckets, above - width // 2


def vote(
    loops: Loops,
    voters: Integers,
    marks: NDArray[np.uint8],
    allowed: NDArray[np.uint8],
    needed: int,
) -> Integers:
    """Return the bins that the comb allows and whose buckets are marked in `needed` loops."""
    width, elected = loops.n // loops.buckets, []
    for loop in range(len(marks) - needed + 1):
        for some in np.array_split(voters[loop], 1 + voters.shape[1] * width // _CHUNK):
            moved = (some[:, None] * width + np.arange(width) - width // 2).ravel()
            bins = moved * loops.inverses[loop] & loops.n - 1
            bins = bins[allowed[bins & len(allowed) - 1] > 0]
            votes = np.take_along_axis(marks, _landing(loops, bins)[0][: len(marks)], axis=1)
            elected.append(bins[(votes.sum(axis=0) >= needed) & ~votes[:loop].any(axis=0)])
    return np.concatenate(elected)


def estimate(loops: Loops, buckets: Complexes, bins: Integers, amplitudes: Complexes) -> float:
    """Correct each amplitude by the median over its buckets. Return the largest correction."""
    nearest, above = _landing(loops, bins)
    each = (
        np.take_along_axis(buckets, nearest, 1) / loops.response[above + len(loops.response) // 2]
    )
    steps = np.median(each.real, axis=0) + 1j * np.median(each.imag, axis=0)
    amplitudes += steps
    return float(abs(steps).max())


def subtract(loops: Loops, buckets: Complexes, bins: Integers, amplitudes: Complexes) -> None:
    width, centre = loops.n // loops.buckets, len(loops.response) // 2
    for row, nearest, above in zip(buckets, *_landing(loops, bins), strict=True):
        for side in -1, 0, 1:
            shares = amplitudes * loops.response[centre + above - side * width]
            np.subtract.at(row, (nearest + side) % loops.buckets, shares)
