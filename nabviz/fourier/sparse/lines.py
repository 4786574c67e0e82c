"""`pickup_lines`: find the steady sine waves in a long record.

Real lines lie between bins, so the record gets a Hann taper, which confines each to a few bins.
"""

import math
import warnings
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from nabviz.arrays import Array, Floats, Integers
from nabviz.errors import InputError, NabvizWarning, one_of
from nabviz.fourier.sparse.gather import power_of_two_from, power_of_two_to
from nabviz.fourier.sparse.peeling import LOUD, draw_pass
from nabviz.fourier.sparse.plan import (
    MAX_LENGTH,
    SHORTEST,
    Dense,
    backend_of,
    device_for,
    precision_of,
    readable_by,
    signal,
)
from nabviz.fourier.sparse.tones import NO_TONES, ROUNDING, SearchLog, Tones, check_finite, merged
from nabviz.units import parse_period, positive

if TYPE_CHECKING:
    import xarray as xr

#: The largest ratio of a sine's amplitude to its highest bin, reached halfway between two bins.
_SINE_PER_BIN = 4 / 0.8488
_BUCKETS, _MOST_BUCKETS, _SWEEPS = 1 << 16, 1 << 21, 5
#: A peak is a line if it is _NARROW times higher than 3/4 of the bins from 3 to 18 bins away.
_NARROW, _AROUND = 5, np.r_[-18:-2, 3:19]


def pickup_lines(
    x: Array,
    sample_period: str,
    *,
    faintest: float | None = None,
    method: str = "auto",
    device: str = "auto",
) -> "xr.Dataset":
    """Find the frequencies and amplitudes of the steady sine waves in a continuous record.

    For triggered waveforms, use `nabviz.analysis.noise_spectrum` instead.

    Parameters
    ----------
    x : numpy.ndarray or cupy.ndarray
        The record: at least 4096 real samples, with no gaps. It is cut to a power of two.
    sample_period : str
        The time between samples, with a unit, such as "4 ns".
    faintest : float, optional
        The smallest amplitude that must be found, in the units of `x`. A smaller value makes the
        search read more samples. There is a warning if the noise hides such lines.
    method : {"auto", "sparse", "dense"}
        "sparse" reads only some of the samples, and "dense" computes the whole FFT.
    device : str
        "auto", "cpu", "cuda", or one GPU such as "cuda:1".

    Returns
    -------
    xarray.Dataset
        `frequency` in Hz and `amplitude` in the units of `x`, along the dimension `line`. The
        attribute `faintest` is the smallest amplitude that the search could find, and `resolution`
        is the width of a bin in Hz.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.fourier import pickup_lines
    >>> t = 4e-9 * np.arange(2**16)
    >>> x = np.random.default_rng(0).normal(0, 1, t.size) + 3 * np.sin(2 * np.pi * 1.25e6 * t)
    >>> lines = pickup_lines(x, "4 ns")
    >>> round(lines.frequency.item() / 1e6, 2), round(lines.amplitude.item(), 1)
    (1.25, 3.0)
    """
    import xarray as xr

    x, period = signal(x), 1e-9 * parse_period(sample_period)
    method = one_of("method", method, ("auto", "sparse", "dense"))
    wanted = math.inf if faintest is None else positive("faintest", faintest) / _SINE_PER_BIN
    if x.dtype.kind == "c" or len(x) < SHORTEST:
        raise InputError(f"x must hold {SHORTEST:,} real samples or more, not {len(x):,} {x.dtype}")
    n, chosen = min(power_of_two_to(len(x)), MAX_LENGTH), device_for(x, device)
    x, backend = readable_by(x[:n], chosen), backend_of(chosen)
    with backend.using(chosen):
        log, used, least = SearchLog(backend.wait), "dense", math.inf
        if method == "sparse" or (method == "auto" and n >= 64 * _BUCKETS):
            most = min(_MOST_BUCKETS, n // (8 if method == "sparse" else 64))
            used, (tones, least) = "sparse", _sparse_search(backend, x, wanted, most, log)
        if used == "dense" or (method == "auto" and least > wanted):
            used, (tones, least) = "dense", _dense_search(backend, x, log)
    places, amplitudes, bump = _lines(tones, least, n)
    resolution = 1 / (n * period)
    if least > wanted:
        text = f"Lines under {least * _SINE_PER_BIN:.3g} cannot be told from the noise by {used!r}"
        warnings.warn(f"{text}, and faintest is {faintest}", NabvizWarning, stacklevel=2)
    if bump:
        warnings.warn(
            f"The peak near {bump * resolution:.6g} Hz is too broad for a line, and is left out; "
            "if it wanders or the record has gaps, pass a shorter part of it",
            NabvizWarning,
            stacklevel=2,
        )
    return xr.Dataset(
        {
            "frequency": ("line", places * resolution, {"units": "Hz"}),
            "amplitude": ("line", amplitudes),
        },
        attrs={
            "resolution": resolution, "faintest": least * _SINE_PER_BIN, "samples": n,
            "samples_read": log.samples, "method": used, "device": str(chosen),
        },
    )  # fmt: skip


def _sparse_search(
    backend: ModuleType, x: Array, wanted: float, most: int, log: SearchLog
) -> tuple[Tones, float]:
    """Return tones of the tapered record, and the height above which no peak can be missing."""
    tones, size, rng = NO_TONES, min(_BUCKETS, most), np.random.default_rng(0)
    for _ in range(_SWEEPS):
        passes = [
            draw_pass(len(x), size, rng, aliased=each, careful=True) for each in (True, False)
        ]
        peeler = backend.Peeler(passes, 1024, tapered=True)
        peeler.reader.read(x)
        listed, state = peeler.peel(tones)
        log.end_stage("peel", peeler.reader.samples)
        check_finite(state["top"])
        tones, floor = merged(listed), 2 * LOUD * state["noise"]
        least = math.sqrt(max(floor, state["loudest"]))
        if math.sqrt(floor) > wanted and size < most:
            size = power_of_two_from(min(1.2 * size * floor / wanted / wanted, most))
        elif state["loudest"] <= floor:
            break
    return tones, least


def _dense_search(backend: ModuleType, x: Array, log: SearchLog) -> tuple[Tones, float]:
    """Do the same as `_sparse_search` with a full FFT. The weakest bin kept measures the noise."""
    xp, n, real = backend.xp, len(x), np.finfo(precision_of(x)).dtype
    tapered = (xp.sin(xp.arange(n) * (math.pi / n)) ** 2 * backend.to_device(x)).astype(real)
    tones = Dense(backend, n, min(n // 128, 1 << 16))(tapered, log)
    heights = abs(tones["amplitude"])
    check_finite(heights.max())
    return tones, float(max(3.5 * heights.min(), math.sqrt(2 * LOUD * ROUNDING) * heights.max()))


def _lines(tones: Tones, least: float, n: int) -> tuple[Floats, Floats, int]:
    """Return each line's position in bins, each line's amplitude, and the bin of a broad peak.

    The last value is 0 if no peak is too broad to be a line.
    """
    bins, heights = np.append(tones["bin"], n), np.append(abs(tones["amplitude"]), 0)

    def height_at(wanted: Integers) -> Floats:
        index = np.searchsorted(bins, wanted % n)
        return np.where(bins[index] == wanted % n, heights[index], 0)

    peaks = bins[(heights > least) & (bins > 2) & (bins <= n // 2)]
    near = height_at(peaks[:, None] + np.arange(-1, 2))
    is_peak = near.argmax(axis=1) == 1
    peaks, (below, top, above) = peaks[is_peak], near[is_peak].T
    is_line = top > _NARROW * np.sort(height_at(peaks[:, None] + _AROUND))[:, 3 * len(_AROUND) // 4]

    # Hann's response is sinc(d) / (1 − d²), so the higher neighbour's share gives the offset d.
    share = np.maximum(below, above) / top
    offset = np.clip((2 * share - 1) / (1 + share), 0, 0.5) * np.sign(above - below)
    offset[peaks == n // 2] = 0  # At the Nyquist frequency, a sine's two tones coincide.
    amplitudes = np.where(peaks == n // 2, 2, 4) * top * (1 - offset**2) / np.sinc(offset)

    # Drift falls with frequency, but a wandering line is higher than the bins an octave below it.
    octave = height_at(peaks[:, None] // 2 + _AROUND).max(axis=1, initial=least / 4)
    is_bump = ~is_line & (peaks > 64) & (top > _NARROW * octave)
    for peak, height in zip(peaks[is_line], top[is_line], strict=True):
        # Leave out the ripples on the tails of a line.
        is_bump &= top * abs(peaks - peak + 0.0) ** 3 > 4 * height
    bump = int(peaks[is_bump][top[is_bump].argmax()]) if is_bump.any() else 0
    return (peaks + offset)[is_line], amplitudes[is_line], bump
