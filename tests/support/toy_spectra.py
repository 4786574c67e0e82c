"""Toy spectra with known curves, and how often `calibrate` gets them right.

`python -m tests.support.toy_spectra 1000` prints the rates that docs/calibration.md quotes.
"""

import sys
import warnings
from collections import Counter

import numpy as np

from nabviz.analysis import calibrate
from nabviz.errors import AnalysisError

# Energies in keV and their intensities. They are rounded, and independent of the library's table.
EMITTED = {
    "Bi-207": {481.7: 1.5, 553.8: 0.44, 565.8: 0.11, 975.7: 7.1, 1047.8: 1.8, 1059.8: 0.44},
    "Sn-113": {363.8: 29, 387.5: 5.6, 390.9: 1.1},
    "Cd-109": {62.5: 42, 84.2: 44, 87.3: 9},
    "Th-228": {74.8: 10, 77.1: 17, 238.6: 44, 300.1: 3.3, 510.8: 8, 583.2: 30, 727.3: 6.7,
               860.6: 4.5, 1592.5: 4, 2103.5: 5, 2614.5: 36},
    "Co-60": {1173.2: 100, 1332.5: 100},
    "Cs-137": {32.2: 5, 661.7: 85},
}  # fmt: skip
# The electrons of Nab's sources, of which a biased detector sees from one to four.
ELECTRONS = {
    "Bi-207": {56.0: 1.8, 68.2: 1.0, **EMITTED["Bi-207"]},
    "Sn-113": EMITTED["Sn-113"],
    "Cd-109": {87.9: 1.4, **EMITTED["Cd-109"]},
    "Ce-139": {126.9: 18, 159.6: 2.4, 164.5: 0.49, 165.6: 0.11},
}
BIAS = -31.6
CASES = ("source", "list", "two lines", "wrong source", "wrong list", "shifted", "shift forgotten")


def spectrum(rng, lines, count, fwhm, continuum=0.4):
    """Return the keV of `count` events. `fwhm` is a function of keV.

    The fraction `continuum` of the events deposits only part of its energy.
    """
    energy, weight = np.array(list(lines.items()), float).T
    kev = rng.choice(energy, count, p=weight / weight.sum())
    kev = np.where(rng.random(count) < continuum, kev * rng.uniform(0, 0.85, count), kev)
    return rng.normal(kev, fwhm(kev) / 2.355)


def outcome(case, seed, corrected=False):
    """Calibrate one random spectrum, and return "right", "refused" or "wrong".

    The detector, gain, offset and number of events are random. If the shift is forgotten there is
    no right answer, but the outcome may be "warned". With `corrected`, the spectrum of the case
    "wrong source" is calibrated with its true source.
    """
    rng = np.random.default_rng([CASES.index(case), seed])
    if "source" in case:
        name, other = rng.choice(list(EMITTED), 2, replace=False).tolist()
        slope = rng.uniform(0, 0.8)  # Efficiency falls with energy.
        lines = {e: w * e**-slope for e, w in EMITTED[name].items()}
        asked = name if case == "source" or corrected else other
    elif "shift" in case:
        asked = rng.choice(list(ELECTRONS), rng.integers(1, 5), replace=False).tolist()
        activity = {name: 10 ** rng.random() for name in asked}
        lines = {e + BIAS: w * activity[name] for name in asked for e, w in ELECTRONS[name].items()}
    else:
        energy = np.exp(rng.uniform(np.log(50), np.log(3000), 10))
        given = 2 if case == "two lines" else rng.integers(3, 7)
        # Up to two peaks are not listed, and in a longer list up to two lines are absent.
        lines = {e: 10 ** rng.random() for e in energy[: given + rng.integers(3)]}
        asked = [*energy[:given], *energy[8 : 8 + (given > 2) * rng.integers(3)]]
        if case == "wrong list":
            asked = np.exp(rng.uniform(np.log(50), np.log(3000), rng.integers(2, 7)))
    floor, at_mev = [(0.9, 1.6), (3, 1.5), (3, 55)][rng.integers(3)]  # Ge, Si, NaI
    if "shift" in case:
        floor, at_mev = rng.uniform(2, 6), 1.5

    def fwhm(kev):
        return np.sqrt(floor**2 + at_mev**2 * kev / 1000)

    kev = spectrum(rng, lines, int(10 ** rng.uniform(2.7, 5)), fwhm, rng.uniform(0.15, 0.7))
    gain = 10 ** rng.uniform(-2, 3.5)
    offset = max(lines) * rng.choice([0.0003, 0.003, 0.01]) * rng.normal()
    try:
        with warnings.catch_warnings(record=True) as told:
            warnings.simplefilter("always")
            calibration = calibrate((kev - offset) / gain, asked, shift=BIAS * (case == "shifted"))
    except AnalysisError:
        return "refused"
    if case == "shift forgotten":
        return "warned" if any("shift=" in str(each.message) for each in told) else "wrong"
    if "wrong" in case and not corrected:
        return "wrong"
    # The outcome is right if every matched peak is within its width of the line it was matched to.
    line, centre = calibration.lines.energy.values, calibration.lines.centre.values
    slack = fwhm(line) + abs(offset) * (len(line) == 1)
    return "right" if (abs(centre * gain + offset - line) < slack).all() else "wrong"


def rates(case, seeds):
    return Counter(outcome(case, seed) for seed in seeds)


if __name__ == "__main__":
    for case in CASES:
        print(case, dict(rates(case, range(10_000, 10_000 + int(sys.argv[1])))))
