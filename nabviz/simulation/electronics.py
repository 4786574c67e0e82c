"""The simulated electronics: a preamplifier with its noise, and a digitizer of 14 bits."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from nabviz.arrays import Floats
from nabviz.compiled import compiled
from nabviz.formats.nab import BITS, SAMPLE_PERIOD

#: The white noise. It and the other amplitudes are in ADC. Neighbouring samples differ by about
#: 6 ADC, so files compress as Nab's do.
WHITE = 3.4
#: 1/f noise is a sum of relaxations of equal size, whose times in samples are a decade apart.
#: WANDER stands for all noise that is slower than a record.
FLICKER, FLICKER_TIMES, WANDER = 0.5, (100.0, 1000.0, 10000.0), 40.0
#: The leakage current's charge in one sample. It decays as a pulse does.
LEAKAGE = 0.04
#: The frequency in MHz and the amplitude of each pickup line.
PICKUP = ((0.9, 5.0), (2.3, 12.0), (3.7, 16.0), (6.1, 26.0))

_KNOT = 16  # Slow noise is drawn this many samples apart, and joined by lines.
#: Records are made in blocks of about this many samples, which stay in the processor's cache.
_BLOCK_SAMPLES = 1 << 16
FULL_SCALE = 2 ** (BITS - 1)


@cache
def normals() -> NDArray[np.float32]:
    """Return a table of Gaussian numbers, from which 16 random bits pick one."""
    return np.asarray(ndtri((np.arange(65536) + 0.5) / 65536), np.float32)


def random_key(seed: int) -> np.uint64:
    """Return the key from which `random_bits` makes the numbers of this seed."""
    return np.uint64(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def digitize(
    truth: NDArray[Any],
    offsets: Floats,
    seed: int,
    first_row: int,
    length: int,
    add_pulses: Callable[[NDArray[Any], Floats], None] | None = None,
) -> NDArray[np.int16]:
    """Return the records for `truth`. A record's noise depends only on the seed and its row.

    `add_pulses(truth, traces)` adds each row's pulses to its trace. By default they are smooth
    steps.
    """
    angles = np.outer([2e-3 * np.pi * mhz * SAMPLE_PERIOD for mhz, _ in PICKUP], np.arange(length))
    sines, cosines, key = np.sin(angles), np.cos(angles), random_key(seed)
    out, step = np.empty((len(truth), length), np.int16), _BLOCK_SAMPLES // length + 1
    decays, block = truth["decay"].astype(float), np.empty((2, step, length))
    for start in range(0, len(truth), step):
        rows, row = slice(start, start + step), first_row + start
        traces, white = block[:, : len(out[rows])]
        _noise(decays[rows], offsets[rows], key, row, normals(), sines, cosines, traces, white)
        (add_pulses or _add_steps)(truth[rows], traces)
        _round(traces, white, out[rows])
    return out


@compiled
def random_bits(key: np.uint64, row: int, out: NDArray[np.uint64]) -> None:
    """Fill `out` from the SplitMix64 generator. Each row has its own part of the sequence."""
    state = key + (np.uint64(row) << np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    for k in range(len(out)):
        state += np.uint64(0x9E3779B97F4A7C15)
        z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[k] = z ^ (z >> np.uint64(31))


@compiled
def _add_pulse(trace: Floats, height: float, time: float, rise: float, decay: float) -> None:
    """Add a pulse whose charge arrives along a smooth step, and leaks away with `decay`."""
    if not height > 0:
        return
    keep, level, arrived = math.exp(-1 / decay), 0.0, 0.0
    for n in range(max(0, int(time - rise / 2)), len(trace)):
        level *= keep
        if arrived < 1:
            u = min(max((n - time - 0.5) / rise + 0.5, 0.0), 1.0)
            level += height * (u * u * (3 - 2 * u) - arrived)
            arrived = u * u * (3 - 2 * u)
        trace[n] += level


@compiled
def _add_steps(truth: NDArray[Any], traces: Floats) -> None:
    for i in range(len(truth)):
        event = truth[i]
        _add_pulse(traces[i], event.height, event.time, event.rise, event.decay)
        _add_pulse(traces[i], event.second_height, event.second_time, event.rise, event.decay)


@compiled
def _noise(
    decays: Floats,
    offsets: Floats,
    key: np.uint64,
    first_row: int,
    normals: NDArray[np.float32],
    sines: Floats,
    cosines: Floats,
    traces: Floats,
    white: Floats,
) -> None:
    """Fill `traces` with the baseline and slow noise, and `white` with normal numbers."""
    length = traces.shape[1]
    knots = np.empty(length // _KNOT + 2)
    trace = np.empty((len(knots) - 1) * _KNOT)
    bits = np.empty((length + 4 * len(knots) + 8) // 4 + 1, np.uint64)
    draws = bits.view(np.uint16)
    for i in range(len(traces)):
        random_bits(key, first_row + i, bits)
        knots[:] = offsets[i] + WANDER * normals[draws[-1]]
        for j, time in enumerate((*FLICKER_TIMES, decays[i])):
            size = FLICKER if j < len(FLICKER_TIMES) else LEAKAGE * math.sqrt(time / 2)
            keep, level, kick = math.exp(-_KNOT / time), 0.0, size
            later_kick = size * math.sqrt(1 - keep * keep)
            for k in range(len(knots)):
                level = level * keep + kick * normals[draws[length + j * len(knots) + k]]
                knots[k] += level
                kick = later_kick
        for k in range(len(knots) - 1):
            for n in range(_KNOT):
                trace[k * _KNOT + n] = knots[k] + (knots[k + 1] - knots[k]) * (n / _KNOT)
        for j in range(len(PICKUP)):
            phase = draws[-2 - j] * (2 * math.pi / 65536)
            a, b = PICKUP[j][1] * math.cos(phase), PICKUP[j][1] * math.sin(phase)
            for n in range(length):
                trace[n] += a * sines[j, n] + b * cosines[j, n]
        for n in range(length):
            traces[i, n], white[i, n] = trace[n], normals[draws[n]]


@compiled
def _round(traces: Floats, white: Floats, out: NDArray[np.int16]) -> None:
    for i in range(len(out)):
        for n in range(out.shape[1]):
            value = np.rint(traces[i, n] + WHITE * white[i, n])
            out[i, n] = min(max(value, -FULL_SCALE), FULL_SCALE - 1)
