"""A simulated organic scintillator on a photomultiplier, which sees neutrons and gamma rays.

Each photoelectron is drawn by itself, so small pulses have ragged tails as real ones do.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.compiled import compiled
from nabviz.formats import nab
from nabviz.simulation.electronics import FULL_SCALE, normals, random_bits, random_key
from nabviz.simulation.events import GAMMA, NEUTRON

#: The time between samples, in ns.
SAMPLE_PERIOD = 2.0
#: The true values of a record. The energy is the light, in keV of an electron that would give as
#: much. The onset is in samples.
TRUTH = np.dtype([("energy", "f4"), ("onset", "f8"), ("photoelectrons", "i4"), ("particle", "i2")])

#: The decay times of the light in ns, and their shares of the light. A neutron's recoil proton
#: ionises densely, which moves light into the slow components.
_LIGHT_TIMES = (3.2, 32.0, 270.0)
_GAMMA_SHARES, _NEUTRON_SHARES = (0.80, 0.14, 0.06), (0.58, 0.23, 0.19)
_NEUTRON_FRACTION, _EVENTS_PER_SECOND = 0.4, 5000
#: The light falls exponentially between these limits, with this slope. All are in keV.
_LEAST_KEV, _MOST_KEV, _SLOPE_KEV = 20.0, 3000.0, 500.0
_PHOTOELECTRONS_PER_KEV = 1.2
#: One photoelectron's pulse is t² exp(−t / this time), with t in ns.
_TUBE_TIME = 1.5
#: The sum of that pulse's samples in ADC, and the relative scatter of the sum.
_TUBE_GAIN, _GAIN_SCATTER = 16.0, 0.3
#: That pulse is tabulated over this many samples, for this many arrival times within a sample.
_TUBE_SAMPLES, _PHASES = 12, 64
#: The baseline and the white noise, in ADC. Pulses go down from the baseline.
_OFFSET, _WHITE = 7000.0, 2.0


def make_events(count: int, length: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the Nab headers and the TRUTH of `count` records."""
    rng = np.random.default_rng(seed)
    truth = np.zeros(count, TRUTH)
    share = -np.expm1(-(_MOST_KEV - _LEAST_KEV) / _SLOPE_KEV)
    truth["energy"] = _LEAST_KEV - _SLOPE_KEV * np.log1p(-share * rng.random(count))
    truth["onset"] = length / 2 + rng.uniform(-1, 1, count)
    truth["photoelectrons"] = rng.poisson(_PHOTOELECTRONS_PER_KEV * truth["energy"])
    truth["particle"] = np.where(rng.random(count) < _NEUTRON_FRACTION, NEUTRON, GAMMA)

    headers = np.zeros(count, nab.HEADER)
    starts = np.cumsum(rng.exponential(1e9 / _EVENTS_PER_SECOND, count))
    headers["timestamp"] = headers["req"] = starts / nab.SAMPLE_PERIOD
    headers["result"], headers["eventid"] = 1, np.arange(count)
    return headers, truth


def digitize(truth: NDArray[Any], seed: int, first_row: int, length: int) -> NDArray[np.int16]:
    """Return the records for `truth`. A record depends only on its truth, the seed and its row."""
    out = np.empty((len(truth), length), np.int16)
    _digitize(truth, random_key(seed), first_row, normals(), _delays(), _tube_pulses(), out)
    return out


@cache
def _delays() -> Floats:
    """Return photons' delays in samples, for gammas and neutrons. 16 random bits pick one."""
    times = np.append(0, np.geomspace(1e-3, 20 * max(_LIGHT_TIMES), 4000))
    arrived = -np.expm1(-times[:, None] / _LIGHT_TIMES)
    quantiles = (np.arange(65536) + 0.5) / 65536
    delays = [np.interp(quantiles, arrived @ s, times) for s in (_GAMMA_SHARES, _NEUTRON_SHARES)]
    return np.asarray(np.divide(delays, SAMPLE_PERIOD))


@cache
def _tube_pulses() -> Floats:
    """Return the samples that follow one photoelectron, for each phase of its arrival."""
    phases = (np.arange(_PHASES) + 0.5) / _PHASES
    t = (np.arange(1, _TUBE_SAMPLES + 1) - phases[:, None]) * SAMPLE_PERIOD / _TUBE_TIME
    pulses = t * t * np.exp(-t)
    return np.asarray(pulses * _TUBE_GAIN / pulses.sum(axis=1).mean())


@compiled
def _digitize(
    truth: NDArray[Any],
    key: np.uint64,
    first_row: int,
    normals: NDArray[np.float32],
    delays: Floats,
    tube_pulses: Floats,
    out: NDArray[np.int16],
) -> None:
    length = out.shape[1]
    trace = np.empty(length + _TUBE_SAMPLES)
    for i in range(len(truth)):
        event, record = truth[i], out[i]
        bits = np.empty((length + 2 * event.photoelectrons) // 4 + 1, np.uint64)
        random_bits(key, first_row + i, bits)
        draws, own_delays = bits.view(np.uint16), delays[1 if event.particle == NEUTRON else 0]
        trace[:] = _OFFSET
        for k in range(length, length + 2 * event.photoelectrons, 2):
            sample, phase = divmod(int((event.onset + own_delays[draws[k]]) * _PHASES), _PHASES)
            if sample < length:
                gain = max(1 + _GAIN_SCATTER * normals[draws[k + 1]], 0.0)
                for n in range(_TUBE_SAMPLES):
                    trace[sample + 1 + n] -= gain * tube_pulses[phase, n]
        for n in range(length):
            value = np.rint(trace[n] + _WHITE * normals[draws[n]])
            record[n] = min(max(value, -FULL_SCALE), FULL_SCALE - 1)
