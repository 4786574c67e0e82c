"""Electron–proton pairs, found from the pulses' times, and histograms of their time of flight."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, check_fresh, unit_of
from nabviz.analysis.calibration.pulse_scale import describe_mismatch, scaled_pulses
from nabviz.analysis.clocks import Clock, clock_of
from nabviz.analysis.detector.channels import channels_of
from nabviz.analysis.inputs import (
    Window,
    check_calibration,
    check_result,
    ends_of,
    warn_of,
    window_of,
)
from nabviz.arrays import Floats, Integers
from nabviz.errors import AnalysisError, SettingsError
from nabviz.filters.flags import Flag
from nabviz.units import NANOSECONDS, parse_number, split_time
from nabviz.wording import words

#: Nab's protons arrive 12 to 40 µs after their electrons.
WINDOW = ("10 us", "50 us")
#: They have 30 keV less what the dead layer takes. The ADC are at Nab's 0.33 keV each.
PROTON = {"keV": (5.0, 40.0), "ADC": (15.0, 120.0)}
#: Unless it is given, the off-time window is this many times as wide as the other.
_OFF_TIME_WIDTHS = 10
#: More than this many pairs for each pulse, and a million, are refused.
_MOST_PAIRS = 10


# Finding the pairs.


class _Pulses(NamedTuple):
    """In order of time."""

    #: Places along the result's `pulse` and `waveform`.
    pulse: Integers
    row: Integers
    #: µs on the run's clock.
    time: Floats
    energy: Floats


def coincidences(
    result: xr.Dataset,
    *,
    window: tuple[str, str] = WINDOW,
    proton: Window | None = None,
    electron_min: float | None = None,
    off_time: tuple[str, str] | None = None,
    calibration: Calibration | None = None,
    restarts: bool | None = None,
) -> xr.Dataset:
    """Every electron and proton with the proton inside `window` after the electron.

    A pulse is at timestamp + pulse_time × sample period. It may be in several pairs, so that
    chance pairs are flat in `time_of_flight`, and those in `off_time` measure them:
    `accidentals` = off-time pairs × the ratio of the windows' widths.

    Limits in reverse order are put in order, with a warning.

    window, off_time: two times with units. The second is far past the first if None.
    proton: (low, high) in ADC, or keV with a `calibration`; 15 to 120 ADC or 5 to 40 keV if None.
    electron_min: the least energy of an electron. If None any pulse may be one, even a proton.
    restarts: whether each file has its own clock, and so its own pairs; None finds that out.
    """
    pairs = pair_quietly(result, window, proton, electron_min, off_time, calibration, restarts)
    check_fresh(calibration, result)
    warn_of(pairs.attrs["caution"])
    return pairs


def pair_quietly(
    result: xr.Dataset,
    window: Any,
    proton: Any,
    electron_min: Any,
    off_time: Any = None,
    calibration: Calibration | None = None,
    restarts: bool | None = None,
) -> xr.Dataset:
    """`coincidences` for a caller that shows the attribute `caution` itself."""
    check_result(result, "pulse_waveform", "pulse_time", "pulse_energy", "pulse_flags")
    check_calibration(calibration, result)
    unit = unit_of(result, calibration)
    given = {"window": _microseconds("window", window)}
    if off_time is not None:
        given["off_time"] = _microseconds("off_time", off_time)
    if proton is None and unit not in PROTON:
        raise SettingsError(f"The energies are in {unit}, so give the proton's limits in {unit}")
    given["proton"] = PROTON[unit] if proton is None else ends_of("proton", proton)
    on, off = _windows(given["window"], given.get("off_time"))
    low, high = sorted(given["proton"])
    least = -math.inf if electron_min is None else parse_number("electron_min", electron_min)
    clock = clock_of(result, restarts)
    if "sample_period" not in result.attrs:
        raise AnalysisError('The sample period is unknown; open the data with sample_period="4 ns"')

    pulses = _pulses(result, clock, calibration)
    flags = result["pulse_flags"].values[pulses.pulse]
    protons = np.flatnonzero((pulses.energy >= low) & (pulses.energy <= high))
    # A clipped pulse has no energy, but is surely above the least.
    is_electron = (pulses.energy >= least) | (flags & Flag.SATURATED > 0) | (least == -math.inf)
    electrons = np.flatnonzero(is_electron)

    first, counts = _before(pulses.time[electrons], pulses.time[protons], on)
    if (total := int(counts.sum())) > 1_000_000 + _MOST_PAIRS * len(pulses.time):
        raise AnalysisError(
            f"The window holds {total:,} pairs of only {len(pulses.time):,} pulses; narrow it"
        )
    p = np.repeat(protons, counts)
    e = electrons[np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(total)]
    kept = (e != p) & (clock.epoch[pulses.row[e]] == clock.epoch[pulses.row[p]])
    e, p = e[kept], p[kept]

    accidentals, error = _accidentals(pulses.time[electrons], pulses.time[protons], clock, on, off)
    live_time = clock.live_time
    variables: dict[str, Any] = {
        "time_of_flight": ("pair", pulses.time[p] - pulses.time[e], {"units": "us"}),
        "accidentals": ((), accidentals, {"units": "1"}),
        "accidentals_error": ((), error, {"units": "1"}),
        "accidental_rate": ((), accidentals / live_time, {"units": "Hz"}),
        "accidental_rate_error": ((), error / live_time, {"units": "Hz"}),
        "live_time": ((), live_time, {"units": "s"}),
    }
    for name, which in ("electron", e), ("proton", p):
        index = pulses.pulse[which]
        variables[f"{name}_energy"] = "pair", pulses.energy[which], {"units": unit}
        variables[f"{name}_waveform"] = "pair", result["pulse_waveform"].values[index]
        variables[f"{name}_pulse"] = "pair", index
    attrs: dict[str, Any] = {"window": on, "off_time": off}
    attrs |= {"proton": (low, high), "electron_min": least}
    attrs |= {"protons": len(protons), "electrons": len(electrons), "restarts": int(clock.restarts)}
    had_energy = ~np.isnan(result["pulse_energy"].values[pulses.pulse])
    attrs["uncalibrated"] = lost = np.count_nonzero(had_energy & np.isnan(pulses.energy))
    cautions = [
        *(_describe_reversed(name, ends) for name, ends in given.items()),
        clock.caution,
        "Waveforms with wrong timestamps are in no pair." if clock.strays.any() else "",
        describe_mismatch(result, calibration),
        f"{lost:,} pulses are in channels with no calibration, and cannot be protons."
        if lost
        else "",
    ]
    attrs["caution"] = " ".join(filter(None, cautions))
    return xr.Dataset(variables, attrs=attrs | {"simulated": result.attrs.get("simulated", 0)})


def _pulses(result: xr.Dataset, clock: Clock, calibration: Calibration | None) -> _Pulses:
    """Those of the result's waveforms, each once."""
    waveforms = result.get_index("waveform")
    if not waveforms.is_unique:
        raise AnalysisError("The result repeats waveform numbers; join results with nabviz.load")
    row = waveforms.get_indexer(result["pulse_waveform"].values)
    # A selection of waveforms keeps the others' pulses, whose row is −1.
    index = np.flatnonzero((row >= 0) & ~clock.strays[row])
    row, period = row[index], result.attrs["sample_period"] / 1e3
    time = 1e6 * clock.seconds[row] + period * result["pulse_time"].values[index]
    channel, energy = channels_of(result)[row], result["pulse_energy"].values[index].astype(float)

    # Overlapping records of one channel hold the same pulse, nearer than the trigger can part two.
    order = np.lexsort([time, channel])
    near = np.diff(time[order]) < period * max(result.attrs.get("trigger_rise", 0) / 2, 2)
    again = near & (np.diff(channel[order]) == 0) & (np.diff(row[order]) != 0)
    if again.any():  # Keep the copy that was measured best.
        same = np.append(0, np.cumsum(~again))
        doubt = 2 * np.isnan(energy) + (result["pulse_flags"].values[index] != 0)
        order = order[np.lexsort([doubt[order], same])][np.append(True, ~again)]
    order = order[np.argsort(time[order], kind="stable")]

    channels = channel[order] if "channel" in result else None
    energy = scaled_pulses(energy[order], calibration, channels, result)
    return _Pulses(index[order], row[order], time[order], energy)


def _before(electrons: Floats, protons: Floats, window: Window) -> tuple[Integers, Integers]:
    """For each proton, the first electron that it follows within `window`, and how many."""
    first = electrons.searchsorted(protons - window[1])
    return first, electrons.searchsorted(protons - window[0], "right") - first


def _accidentals(
    electrons: Floats, protons: Floats, clock: Clock, on: Window, off: Window
) -> tuple[float, float]:
    """How many pairs in `on` are by chance, and the error; NaN if `off` never fits in the run."""
    if not len(protons):
        return 0.0, 0.0
    # Only a proton whose whole off-time window was being recorded has a fair count.
    begins, ends = 1e6 * clock.live.T
    stretch = np.maximum(begins.searchsorted(protons, "right") - 1, 0)
    fair = (protons - off[1] >= begins[stretch]) & (protons - off[0] <= ends[stretch])
    if not fair.any():
        return math.nan, math.nan
    counts = _before(electrons, protons[fair], off)[1]
    scale = (on[1] - on[0]) / (off[1] - off[0]) / fair.mean()
    # Pulses come two at a time, so the counts scatter more than Poisson's would.
    variance = max(counts.var() * len(counts), counts.sum(), 1)
    return float(scale * counts.sum()), float(scale * math.sqrt(variance))


# Reading the time windows that the user gave.


def _microseconds(name: str, pair: Any) -> Window:
    example = f'{name} must be two times with units, such as ("10 us", "50 us")'
    try:
        ends = [split_time(name, end) for end in ([] if isinstance(pair, str) else pair)]
    except (TypeError, SettingsError):
        ends = []
    if len(ends) != 2 or not all(unit for _, unit in ends):
        raise SettingsError(f"{example}, not {pair!r:.60}")
    return ends_of(name, [number * NANOSECONDS[unit] / 1e3 for number, unit in ends])


def _windows(window: Window, off_time: Window | None) -> tuple[Window, Window]:
    """Both in µs, with their ends in order."""
    on = window_of("window", window)
    if off_time is None:
        # Not before zero, where a proton that is taken for an electron meets its own electron.
        start = max(4 * max(map(abs, on)), 200)
        return on, (start, start + _OFF_TIME_WIDTHS * (on[1] - on[0]))
    off = window_of("off_time", off_time)
    if off[0] <= 0 <= off[1] or (off[0] < on[1] and on[0] < off[1]):
        raise SettingsError("off_time must lie clear of the window, and of zero")
    return on, off


def _describe_reversed(name: str, ends: Window) -> str:
    if ends[0] < ends[1]:
        return ""
    return (
        f"The {words(name)} limits are in reverse order, "
        f"and are read as {ends[1]:g} to {ends[0]:g}{'' if name == 'proton' else ' µs'}."
    )


# Histograms of the pairs, for plots.


class FlightHistograms(NamedTuple):
    #: Of the time of flight, in µs.
    edges: Floats
    counts: NDArray[Any]
    #: The accidentals that each bin should hold; NaN if unknown.
    level: float
    #: Over (time of flight, electron energy), and the ends of its energy axis.
    density: NDArray[Any]
    energies: Window
    unit: str


def flight_histograms(pairs: xr.Dataset) -> FlightHistograms:
    """More pairs get finer bins."""
    flight, energy = pairs["time_of_flight"].values, pairs["electron_energy"].values
    window, bins = pairs.attrs["window"], 20 * int(np.clip(len(flight) ** 0.5 / 20, 2, 10))
    counts, edges = np.histogram(flight, bins, window)
    known = np.isfinite(energy)
    top = 1.1 * float(np.quantile(energy[known], 0.999)) if known.any() else 0.0
    energies = 0.0, top if top > 0 else 1.0
    density, _, _ = np.histogram2d(
        flight[known], energy[known], (bins // 2, bins), (window, energies)
    )
    level = float(pairs["accidentals"]) / bins
    return FlightHistograms(edges, counts, level, density, energies, pairs["electron_energy"].units)
