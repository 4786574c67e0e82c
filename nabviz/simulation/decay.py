"""Simulated neutron decays, with the detail that a bias in the time of flight needs to show.

A pulse's edge comes from charge that drifts through the silicon, seen through a preamplifier. The
edge differs between pixels and between protons and electrons. It is a formula of continuous time,
so no onset is rounded, and the templates are the same formula.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers
from nabviz.compiled import compiled
from nabviz.formats.nab import HEADER, SAMPLE_PERIOD
from nabviz.formats.nab_pixels import pixel_centres
from nabviz.simulation import events
from nabviz.simulation.events import DECAYS, ELECTRON, ELECTRON_MASS, ENDPOINT, GAINS, PROTON

#: The true values of a record. docs/simulator.md gives their meanings and units.
TRUTH = np.dtype(
    [
        ("energy", "f4"), ("height", "f4"), ("onset", "f8"), ("time", "f8"), ("drift", "f4"),
        ("gain", "f4"), ("decay", "f4"), ("particle", "i2"), ("electron_energy", "f4"),
        ("electron_hits", "u1"), ("proton_momentum", "f4"), ("time_of_flight", "f8"),
    ]
)  # fmt: skip

_PROTON_MASS, _LIGHT_SPEED = 938_272.0, 0.299792458  # keV, and metres per ns.
#: The correlation between the directions of the electron and the neutrino.
_LITTLE_A = -0.106
#: The distances from the decay to the two detectors, in metres.
_TO_UPPER, _TO_LOWER = 5.0, 1.0
#: The share of protons that are detected, and the time in ns after which none is.
_DETECTED, _LONGEST_FLIGHT = 0.8, 100e3
#: The share of electrons that scatter out. The magnetic field turns half of them back into a
#: neighbouring pixel, after a path of this length in metres. The others cross to the far detector.
_BACKSCATTERED, _RETURN_PATH = 0.12, (2.0, 6.0)
_PIXELS = 127

#: The preamplifier's rise time constant, in samples.
_PREAMPLIFIER = 7.0 / SAMPLE_PERIOD
#: Each channel's drift times in samples, for a proton and for an electron. A proton stops at the
#: surface, so its charge crosses the whole detector. An electron's charge starts deeper.
_hardware = np.random.default_rng(2026)
_PROTON_DRIFTS = _hardware.uniform(40, 80, len(GAINS)) / SAMPLE_PERIOD
_ELECTRON_DRIFTS = _PROTON_DRIFTS * _hardware.uniform(0.5, 0.65, len(GAINS))
_DRIFTS = np.array([_PROTON_DRIFTS, _ELECTRON_DRIFTS], np.float32)
#: The current starts this share above its mean, and falls linearly to as much below.
_PROTON_TILT, _ELECTRON_TILT = 0.2, 0.6
#: The first and last time of a template, and its step, in ns.
_TEMPLATE_TIMES = -2000.0, 4000.0, 0.5


# The decays.


def make_events(count: int, length: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the Nab headers and the TRUTH of `count` records.

    A decay has up to three records: its electron, the electron's second hit, and its proton.
    """
    rng = np.random.default_rng(seed)
    kinetic = events.beta_spectrum(rng, count)
    momentum = _proton_momenta(rng, kinetic)
    flight = _TO_UPPER * _PROTON_MASS / (momentum * _LIGHT_SPEED)
    is_recorded = np.ones((count, 3), bool)
    is_recorded[:, 1] = rng.random(count) < _BACKSCATTERED
    is_recorded[:, 2] = (rng.random(count) < _DETECTED) & (flight < _LONGEST_FLIGHT)
    # The run ends after `count` records. The truth of its last decay agrees with what is recorded.
    is_recorded &= np.cumsum(is_recorded).reshape(count, 3) <= count
    decays = int(is_recorded[:, 0].sum())
    kinetic, momentum, flight = kinetic[:decays], momentum[:decays], flight[:decays]
    _, scatters, has_proton = is_recorded[:decays].T
    decay, hit = np.nonzero(is_recorded)

    def of_records(electron: Any, second_hit: Any, proton: Any) -> NDArray[Any]:
        return np.asarray(np.array([electron, second_hit, proton])[hit, decay])

    def beside(pixel: Integers) -> Integers:
        neighbours, counts = _neighbours()
        return np.asarray(neighbours[pixel, rng.integers(counts[pixel])])

    pixel = rng.integers(_PIXELS, size=decays)
    is_lower, crosses = rng.random((2, decays)) < 0.5
    second = np.where(crosses, pixel, beside(pixel)) + _PIXELS * (is_lower ^ crosses)
    channel = events.CHANNELS[of_records(pixel + _PIXELS * is_lower, second, beside(pixel))]
    carried_on = scatters * kinetic * rng.uniform(0.2, 0.8, decays)
    # A 30 keV proton leaves about a third of its energy in the dead layer.
    energy = of_records(kinetic - carried_on, carried_on, rng.normal(20, 1.5, decays))

    # These times are in ns after the decay.
    arrival = np.where(is_lower, _TO_LOWER, _TO_UPPER) / _speed(kinetic)
    path = np.where(crosses, _TO_UPPER + _TO_LOWER, rng.uniform(*_RETURN_PATH, decays))
    delay = of_records(arrival, arrival + path / _speed(carried_on), flight)
    # Keep the whole ticks of the clock apart from their fractions, so that a long run is as exact.
    ticks = np.cumsum(rng.exponential(1e9 / events.EVENTS_PER_SECOND, decays)) // SAMPLE_PERIOD
    samples = rng.random(decays)[decay] + delay / SAMPLE_PERIOD
    trigger = np.floor(samples) + rng.integers(10, size=count)

    is_proton = hit == 2
    shape = np.where(is_proton, 0, 1), channel
    truth = np.zeros(count, TRUTH)
    truth["energy"], truth["height"] = energy, energy / GAINS[channel]
    truth["gain"], truth["decay"], truth["drift"] = GAINS[channel], DECAYS[channel], _DRIFTS[shape]
    truth["onset"] = length // 2 + 4 + samples - trigger
    truth["time"] = truth["onset"] + _half_times()[shape]
    truth["particle"] = np.where(is_proton, PROTON, ELECTRON)
    truth["electron_energy"], truth["electron_hits"] = kinetic[decay], 1 + scatters[decay]
    truth["proton_momentum"] = momentum[decay]
    truth["time_of_flight"] = np.where(has_proton, (flight - arrival) / 1e3, np.nan)[decay]

    headers = np.zeros(count, HEADER)
    headers["timestamp"] = headers["req"] = ticks[decay] + trigger
    headers["result"], headers["bc"], headers["eventid"] = 1, channel, decay
    headers["hit type"] = np.where(is_proton, events.PROTON_HIT, events.ELECTRON_HIT)
    return headers, truth


def _proton_momenta(rng: np.random.Generator, kinetic: Floats) -> Floats:
    """Draw the proton's momentum in keV/c, for each kinetic energy of the electron in keV."""
    electron, neutrino = np.sqrt(kinetic * (kinetic + 2 * ELECTRON_MASS)), ENDPOINT - kinetic
    # The cosine of the angle between the two has the density (1 + slope × cosine) / 2.
    slope, u = _LITTLE_A * electron / (kinetic + ELECTRON_MASS), rng.random(len(kinetic))
    cosine = (4 * u - 2 + slope) / (1 + np.sqrt((1 - slope) ** 2 + 4 * slope * u))
    return np.asarray(np.sqrt(electron**2 + neutrino**2 + 2 * electron * neutrino * cosine))


def _speed(kinetic: Floats) -> Floats:
    """Return an electron's speed in metres per ns. None is slower than one of 0.1 keV."""
    total = np.maximum(kinetic, 0.1) + ELECTRON_MASS
    return np.asarray(_LIGHT_SPEED * np.sqrt(1 - (ELECTRON_MASS / total) ** 2))


@cache
def _neighbours() -> tuple[Integers, Integers]:
    """Return a row of indices for each pixel that starts with its neighbours, and their number."""
    x, y = pixel_centres()
    touches = np.isclose(np.hypot(x - x[:, None], y - y[:, None]), math.sqrt(3))
    return np.argsort(~touches, axis=1, kind="stable"), touches.sum(axis=1)


# The pulses.


def decay_templates() -> xr.DataArray:
    """Return the true shapes of the pulses that `simulate("decay", ...)` makes.

    Returns
    -------
    xarray.DataArray
        The pulses over `template` ("proton" and "electron"), `channel` and `time`. The time is in
        ns from the pulse's onset, and runs from −2000 to 4000 in steps of 0.5. Each pulse decays
        as it does in a record, and its step has the height 1.

    Examples
    --------
    >>> import nabviz
    >>> proton = nabviz.decay_templates().sel(template="proton", channel=7)
    >>> float(proton.sel(time=0)), round(float(proton.max()), 1)
    (0.0, 1.0)
    """
    first, last, step = _TEMPLATE_TIMES
    time = np.arange(first, last + step, step)
    shapes = _shapes(first / SAMPLE_PERIOD, step / SAMPLE_PERIOD, len(time), DECAYS.astype("f4"))
    coordinates = {
        "template": ["proton", "electron"],
        "channel": np.arange(len(GAINS), dtype=np.int32),
        "time": ("time", time, {"units": "ns"}),
    }
    return xr.DataArray(shapes, coordinates, tuple(coordinates))


def _shapes(first: float, step: float, count: int, decays: NDArray[Any]) -> NDArray[np.float32]:
    """Return every pulse of height 1, at `count` times in samples from its onset."""
    shapes = np.zeros((*_DRIFTS.shape, count), np.float32)
    for (particle, channel), drift in np.ndenumerate(_DRIFTS):
        tilt, trace = (_PROTON_TILT, _ELECTRON_TILT)[particle], np.zeros(count)
        _add_pulse(trace, first, step, 1.0, float(drift), tilt, float(decays[channel]))
        shapes[particle, channel] = trace
    return shapes


@cache
def _half_times() -> Floats:
    """Return the samples from the onset until each step, without its decay, is half way up."""
    step, count = 0.05, 400
    shapes = _shapes(0.0, step, count, np.full(len(GAINS), 1e6)).reshape(-1, count)
    halves = [np.interp(0.5, np.minimum(each, 0.9), step * np.arange(count)) for each in shapes]
    return np.reshape(halves, _DRIFTS.shape)


@compiled
def add_pulses(truth: NDArray[Any], traces: Floats) -> None:
    """Add each record's pulse to its trace."""
    for i in range(len(truth)):
        event = truth[i]
        tilt = _PROTON_TILT if event.particle == PROTON else _ELECTRON_TILT
        drift, decay = np.float64(event.drift), np.float64(event.decay)
        _add_pulse(traces[i], -event.onset, 1.0, np.float64(event.height), drift, tilt, decay)


@compiled
def _add_pulse(
    trace: Floats, first: float, step: float, height: float, drift: float, tilt: float, decay: float
) -> None:
    """Add a pulse to `trace`, whose points are `first + n * step` samples after the onset."""
    # The preamplifier's response to a short current is the difference of two exponentials.
    scale, settled = height * decay / (decay - _PREAMPLIFIER), drift + 25 * _PREAMPLIFIER
    keep, level = math.exp(-step / decay), 0.0
    for n in range(max(0, math.ceil(-first / step)), len(trace)):
        time = first + n * step
        if time < settled or level == 0:
            level = _held(time, drift, tilt, decay) - _held(time, drift, tilt, _PREAMPLIFIER)
        else:
            level *= keep
        trace[n] += scale * level


@compiled
def _held(time: float, drift: float, tilt: float, leak: float) -> float:
    """Return how much of a unit charge is held at `time`, if it leaks with the time `leak`.

    This is the integral of the drift current times an exponential.
    """
    start, slope, flowed = (1 + tilt) / drift, -2 * tilt / drift**2, min(time, drift)
    at_end = leak * (slope * flowed - (start - slope * leak) * math.expm1(-flowed / leak))
    return at_end * math.exp((flowed - time) / leak)
