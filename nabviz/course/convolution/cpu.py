"""Simulated pulses, and the double trapezoid three ways on one core. Lengths are in samples."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from nabviz.settings import Settings

Traces = NDArray[Any]

LENGTH, BASELINE_LENGTH, DECAY = 4096, 400, 1250
POLE_ZERO = -math.expm1(-1 / DECAY)
#: The lesson's waveform: where its first pulse starts, and both heights in ADC.
FIRST, HEIGHTS = 800, (1000, 600)
FLAT_TOP = 20
#: The flat top in the lesson's first picture, which is long enough to be seen.
WIDE_TOP = 200


def digitized(times: ArrayLike, heights: ArrayLike, length: int = LENGTH) -> NDArray[np.int16]:
    """Simulate decaying steps on a noisy baseline. `times` and `heights` are (waveform, pulse)."""
    age = np.arange(length) - np.asarray(times)[..., None]
    pulses = np.asarray(heights)[..., None] * (age > 0) * np.exp(-(age - 1).clip(0) / DECAY)
    noise = np.random.default_rng(6).normal(300, 15, (len(age), length))
    return np.asarray(np.rint(pulses.sum(axis=1) + noise), np.int16)


def pair(separation: int) -> NDArray[np.int16]:
    return digitized([[FIRST, FIRST + separation]], [HEIGHTS])


def settings_for(name: str, rise: int, flat_top: int) -> Settings:
    return Settings(
        filter=name, rise=rise, flat_top=flat_top, decay=DECAY, polarity="positive",
        baseline_length=BASELINE_LENGTH, trigger_rise=16, trigger_flat_top=4, threshold=100,
        pickoff="max",
    )  # fmt: skip


def less_baseline(samples: Traces) -> Traces:
    return np.asarray(samples - samples[:, :BASELINE_LENGTH].mean(axis=1, keepdims=True))


def taps_for(rise: int, flat_top: int, boxes: tuple[int, ...] = (1, -2, 1)) -> Traces:
    """Return the taps for boxes of `rise` samples, `flat_top` apart, with pole-zero correction."""
    plain = np.kron(boxes, np.repeat([1 / rise, 0], [rise, flat_top]))
    plain = plain[: len(plain) - flat_top]
    return np.asarray(plain + POLE_ZERO * (np.cumsum(plain) - plain))


def direct(x: Traces, taps: Traces) -> Traces:
    return np.array([np.convolve(row, taps)[: len(row)] for row in x])


def padded_size(length: int, taps: int) -> int:
    """Return a length that the FFT does quickly, and that leaves room for the filter's tail."""
    return int(fft.next_fast_len(length + taps - 1, real=True))


def by_fft(x: Traces, taps: Traces) -> Traces:
    size = padded_size(x.shape[1], len(taps))
    return np.asarray(fft.irfft(fft.rfft(x, size) * fft.rfft(taps, size), size)[:, : x.shape[1]])


def running_sums(x: Traces, rise: int, flat_top: int) -> Traces:
    y = x + POLE_ZERO * (np.cumsum(x, axis=1, dtype=float) - x)
    trace = np.cumsum(y, axis=1)
    for delay in rise, rise + flat_top, rise + flat_top:
        trace[:, delay:] -= trace[:, :-delay]
    return np.asarray(trace / rise)


def steps_of_the_filter(rise: int) -> list[Traces]:
    """Return one pulse: raw, less its baseline, without its decay, and as both trapezoids."""
    raw = digitized([[FIRST]], [HEIGHTS[:1]])
    x = less_baseline(raw)
    y = x + POLE_ZERO * (np.cumsum(x, axis=1) - x)
    shaped = (direct(x, taps_for(rise, WIDE_TOP, boxes)) for boxes in [(1, -1), (1, -2, 1)])
    return [trace[0] for trace in (raw, x, y, *shaped)]


def exact(samples: Traces, rise: int, flat_top: int) -> Traces:
    """Return the float64 trace with which every method is compared."""
    return direct(less_baseline(samples), taps_for(rise, flat_top))
