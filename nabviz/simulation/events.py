"""The simulated events: which particle reached which pixel, when, and with how much energy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.formats.nab import HEADER, SAMPLE_PERIOD

#: The true values of a record. The energy is in keV, heights are in ADC, and the gain is in keV
#: per ADC. Times are in samples, and a pulse's time is the point half way up its rise.
TRUTH = np.dtype(
    [
        (name, "f4")
        for name in (
            "energy", "height", "time", "rise", "second_height", "second_time", "gain", "decay",
        )
    ]
)  # fmt: skip

# The detector is the same for every seed. Its cabling is shuffled, and each channel has its own
# gain, decay time (in samples) and offset (in ADC).
_hardware = np.random.default_rng(2020)
_PIXELS = np.concatenate([np.arange(1, 128), np.arange(1001, 1128)])
CHANNELS = _hardware.permutation(len(_PIXELS))
PIXEL_MAP = np.column_stack([CHANNELS, _PIXELS]).astype(np.int32)
GAINS = _hardware.normal(0.33, 0.005, len(_PIXELS))  # keV per ADC
DECAYS = _hardware.uniform(1225, 1275, len(_PIXELS))
OFFSETS = _hardware.uniform(-300, 50, len(_PIXELS))

ELECTRON_MASS, ENDPOINT = 511.0, 782.0
#: Conversion electrons of Cd-109, Sn-113 and Bi-207: keV, and share of this mixed source.
SOURCE_LINES = {
    62.5: 6, 84.2: 6, 363.8: 20, 387.5: 4, 481.7: 8, 553.8: 2.5, 975.7: 38, 1047.8: 10, 1059.8: 2.5,
}  # fmt: skip
_CENTRE_AND_RING = (64, 51, 52, 63, 65, 76, 77)
EVENTS_PER_SECOND = 5000
#: The least energy that a cosmic ray deposits.
COSMIC_KEV = 3000
#: The values of the header field `hit type`.
PROTON_HIT, ELECTRON_HIT = 0, 2
#: The values of `true_particle`, which are the Particle Data Group's codes.
ELECTRON, GAMMA, NEUTRON, PROTON = 11, 22, 2112, 2212


def make_events(kind: str, count: int, length: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the Nab headers and the TRUTH of `count` records."""
    rng = np.random.default_rng(seed)
    event, delay = np.arange(count), np.zeros(count)
    is_proton = np.zeros(count, bool)
    place = rng.integers(len(_PIXELS), size=count)
    energy = second = np.zeros(count)
    if kind == "beta":
        # Four electrons in five are followed by their proton, in the record after theirs.
        event = np.repeat(event, 1 + (rng.random(count) < 0.8))[:count]
        is_proton = np.diff(event, prepend=-1) == 0
        delay = is_proton * (12e3 + 28e3 * rng.beta(1.5, 5, count))
        # A 30 keV proton leaves about a third of its energy in the dead layer.
        energy = np.where(is_proton, rng.normal(20, 1.5, count), beta_spectrum(rng, count))
        upper = rng.random(count) < np.where(is_proton, 0.85, 0.5)
        # Hits beyond the detector's edge are reflected back, so that no edge pixel collects them.
        across = abs((rng.normal(63, 28, count) + 127) % 254 - 127)
        place = across.astype(int).clip(max=126) + 127 * ~upper
        second = beta_spectrum(rng, count)
    elif kind == "source":
        energy, second = _source_spectrum(rng, count), _source_spectrum(rng, count)
        place = rng.choice(_CENTRE_AND_RING, count, p=[0.76] + [0.04] * 6) - 1
    if kind != "noise":
        cosmic = ~is_proton & (rng.random(count) < 0.003)
        energy = np.where(cosmic, rng.uniform(COSMIC_KEV, 2 * COSMIC_KEV, count), energy)
        second = second * (rng.random(count) < 0.02)

    channel = CHANNELS[place]
    truth = np.zeros(count, TRUTH)
    truth["energy"], truth["gain"], truth["decay"] = energy, GAINS[channel], DECAYS[channel]
    truth["height"], truth["second_height"] = energy / GAINS[channel], second / GAINS[channel]
    truth["time"] = np.where(energy > 0, length / 2 + rng.uniform(-5, 5, count), np.nan)
    truth["second_time"] = np.where(second > 0, rng.uniform(0.5, 1, count) * length, np.nan)
    truth["rise"] = rng.uniform(8, 22, count)

    headers = np.zeros(count, HEADER)
    starts = np.cumsum(rng.exponential(1e9 / EVENTS_PER_SECOND, count))
    headers["timestamp"] = headers["req"] = (starts[event] + delay) / SAMPLE_PERIOD
    headers["result"], headers["bc"], headers["eventid"] = 1, channel, event
    headers["hit type"] = np.where(is_proton, PROTON_HIT, ELECTRON_HIT)
    return headers, truth


def beta_spectrum(rng: np.random.Generator, count: int) -> Floats:
    """Draw kinetic energies in keV with the allowed shape p E (Q − T)²."""
    kinetic = np.linspace(0, ENDPOINT, 2000)
    total = kinetic + ELECTRON_MASS
    shares = np.cumsum(np.sqrt(total**2 - ELECTRON_MASS**2) * total * (ENDPOINT - kinetic) ** 2)
    return np.interp(rng.random(count), shares / shares[-1], kinetic)


def _source_spectrum(rng: np.random.Generator, count: int) -> Floats:
    """Draw energies in keV from sharp lines. Electrons that scatter out leave only a part."""
    lines, shares = np.array(list(SOURCE_LINES.items())).T
    energy = rng.choice(lines, count, p=shares / shares.sum())
    return np.where(rng.random(count) < 0.18, energy * rng.uniform(0.1, 1, count), energy)
