"""Pickup lines in a long record. They lie between bins, so a Hann taper keeps each to a few."""

import math
import warnings
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from nabviz.arrays import Array, Floats, Integers
from nabviz.errors import InputError, NabvizWarning, one_of
from nabviz.fourier.sparse import inputs
from nabviz.fourier.sparse.dense import Dense
from nabviz.fourier.sparse.inputs import MAX_LENGTH, SHORTEST, precision_of, signal
from nabviz.fourier.sparse.passes import LOUD, draw_pass
from nabviz.fourier.sparse.readings import power_of_two_from, power_of_two_to
from nabviz.fourier.sparse.tally import Tally
from nabviz.fourier.sparse.tones import NO_TONES, ROUNDING, Tones, check_finite, merged
from nabviz.units import parse_period, positive

if TYPE_CHECKING:
    import xarray as xr

#: A sine's amplitude over that of its highest bin, at worst: it is halfway between two.
_SINE_A_BIN = 4 / 0.8488
_BUCKETS, _MOST_BUCKETS, _SWEEPS = 1 << 16, 1 << 21, 5
#: A line is this many times higher than three quarters of the bins from 3 to 18 away.
_NARROW, _AROUND = 5, np.r_[-18:-2, 3:19]


def pickup_lines(
    x: Array,
    sample_period: str,
    *,
    faintest: float | None = None,
    method: str = "auto",
    device: str = "auto",
) -> "xr.Dataset":
    """The steady sines in a real, continuous record: `frequency` in Hz and `amplitude`, by `line`.

    sample_period: with a unit, such as "4 ns".
    faintest: the least amplitude that must be found, in x's units. Fainter costs more samples.
    method: "sparse", "dense" or "auto".

    The record is cut to a power of two. The attribute `faintest` says how deep the search went.
    """
    import xarray as xr

    x, period = signal(x), 1e-9 * parse_period(sample_period)
    method = one_of("method", method, ("auto", "sparse", "dense"))
    wanted = math.inf if faintest is None else positive("faintest", faintest) / _SINE_A_BIN
    if x.dtype.kind == "c" or len(x) < SHORTEST:
        raise InputError(f"x must hold {SHORTEST:,} real samples or more, not {len(x):,} {x.dtype}")
    n, chosen = min(power_of_two_to(len(x)), MAX_LENGTH), inputs.device_for(x, device)
    x, backend = inputs.within_reach(x[:n], chosen), inputs.backend_of(chosen)
    with backend.using(chosen):
        tally, used, least = Tally(backend.wait), "dense", math.inf
        if method == "sparse" or (method == "auto" and n >= 64 * _BUCKETS):
            most = min(_MOST_BUCKETS, n // (8 if method == "sparse" else 64))
            used, (tones, least) = "sparse", _sparsely(backend, x, wanted, most, tally)
        if used == "dense" or (method == "auto" and least > wanted):
            used, (tones, least) = "dense", _densely(backend, x, tally)
    places, amplitudes, bump = _lines(tones, least, n)
    resolution = 1 / (n * period)
    if least > wanted:
        text = f"Lines under {least * _SINE_A_BIN:.3g} cannot be told from the noise by {used!r}"
        warnings.warn(f"{text}, and faintest is {faintest}", NabvizWarning, stacklevel=2)
    if bump:
        warnings.warn(
            f"The peak near {bump * resolution:.6g} Hz is too broad for a line, and is left out; "
            "if it wanders or the record has gaps, try a shorter stretch",
            NabvizWarning,
            stacklevel=2,
        )
    return xr.Dataset(
        {
            "frequency": ("line", places * resolution, {"units": "Hz"}),
            "amplitude": ("line", amplitudes),
        },
        attrs={
            "resolution": resolution, "faintest": least * _SINE_A_BIN, "samples": n,
            "samples_read": tally.samples, "method": used, "device": str(chosen),
        },
    )  # fmt: skip


def _sparsely(
    backend: ModuleType, x: Array, wanted: float, most: int, tally: Tally
) -> tuple[Tones, float]:
    """Bins of the tapered record, and the least height of a peak that is sure to be among them."""
    tones, size, rng = NO_TONES, min(_BUCKETS, most), np.random.default_rng(0)
    for _ in range(_SWEEPS):
        passes = [
            draw_pass(len(x), size, rng, aliased=each, careful=True) for each in (True, False)
        ]
        peeler = backend.Peeler(passes, 1024, tapered=True)
        peeler.reader.read(x)
        listed, state = peeler.peel(tones)
        tally.lap("peel", peeler.reader.samples)
        check_finite(state["top"])
        tones, floor = merged(listed), 2 * LOUD * state["noise"]
        least = math.sqrt(max(floor, state["loudest"]))
        if math.sqrt(floor) > wanted and size < most:
            size = power_of_two_from(min(1.2 * size * floor / wanted / wanted, most))
        elif state["loudest"] <= floor:
            break
    return tones, least


def _densely(backend: ModuleType, x: Array, tally: Tally) -> tuple[Tones, float]:
    """As `_sparsely`. The weakest of the many bins that are kept is noise."""
    xp, n, real = backend.xp, len(x), np.finfo(precision_of(x)).dtype
    tapered = (xp.sin(xp.arange(n) * (math.pi / n)) ** 2 * backend.to_device(x)).astype(real)
    tones = Dense(backend, n, min(n // 128, 1 << 16))(tapered, tally)
    heights = abs(tones["amplitude"])
    check_finite(heights.max())
    return tones, float(max(3.5 * heights.min(), math.sqrt(2 * LOUD * ROUNDING) * heights.max()))


def _lines(tones: Tones, least: float, n: int) -> tuple[Floats, Floats, int]:
    """Each line's place in bins and its sine's amplitude, and the bin of a broad peak, or 0."""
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
    offset[peaks == n // 2] = 0  # There a sine's two tones are one.
    amplitudes = np.where(peaks == n // 2, 2, 4) * top * (1 - offset**2) / np.sinc(offset)

    # Drift falls with frequency, whereas a wandering line stands over the bins an octave below.
    octave = height_at(peaks[:, None] // 2 + _AROUND).max(axis=1, initial=least / 4)
    is_bump = ~is_line & (peaks > 64) & (top > _NARROW * octave)
    for peak, height in zip(peaks[is_line], top[is_line], strict=True):
        is_bump &= top * abs(peaks - peak + 0.0) ** 3 > 4 * height  # Not a ripple on its skirt.
    bump = int(peaks[is_bump][top[is_bump].argmax()]) if is_bump.any() else 0
    return (peaks + offset)[is_line], amplitudes[is_line], bump
