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
#: The default energy limits of a proton, which has 30 keV minus its loss in the dead layer. The
#: limits in ADC assume Nab's gain of 0.33 keV per ADC.
PROTON = {"keV": (5.0, 40.0), "ADC": (15.0, 120.0)}
#: By default, the off-time window is this many times as wide as the coincidence window.
_OFF_TIME_WIDTHS = 10
#: A window is refused if it holds more than a million pairs plus this many for each pulse.
_MOST_PAIRS = 10


# Finding the pairs.


class _Pulses(NamedTuple):
    """The pulses of a result, in order of time."""

    #: Indices along the result's `pulse` and `waveform` dimensions.
    pulse: Integers
    row: Integers
    #: The time on the run's clock, in µs.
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
    """Pair each proton with every electron that came a given time before it.

    The time of a pulse is timestamp + pulse_time × sample period. A pulse may be in several pairs,
    so accidental pairs are flat in the time of flight. Their number is estimated as the pairs in
    the `off_time` window, times the ratio of the two windows' widths. Limits that are in reverse
    order are put in order, with a warning.

    Parameters
    ----------
    result : xarray.Dataset
        A result that has timestamps and a sample period.
    window : (str, str)
        The shortest and the longest time from electron to proton. Both need a unit.
    proton : (float, float), optional
        The range of a proton's energy in ADC, or in keV with a `calibration`. The default is 15 to
        120 ADC, or 5 to 40 keV.
    electron_min : float, optional
        The lowest energy of an electron, in the same unit. By default any pulse may be an electron,
        even one that is also a proton.
    off_time : (str, str), optional
        The window in which accidental pairs are counted, as two times with units. By default it is
        ten times as wide as `window`, and far later.
    calibration : Calibration, optional
        If given, all energies are in keV.
    restarts : bool, optional
        Whether each file has its own clock, so that no pair spans two files. By default this is
        found from the timestamps.

    Returns
    -------
    xarray.Dataset
        Over `pair`, it has `time_of_flight` in µs, `electron_energy`, `electron_waveform`,
        `electron_pulse`, and the same three for the proton. `accidentals` is the number of pairs
        expected by chance, and `accidental_rate` is the same in Hz of `live_time`.

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("beta", 100))
    >>> pairs = nabviz.analysis.coincidences(result, electron_min=120)
    >>> 12 < float(pairs.time_of_flight.median()) < 40
    True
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
    """Do the work of `coincidences`, for a caller that shows the attribute `caution` itself."""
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
        raise AnalysisError(
            'The sample period is unknown; pass sample_period="4 ns" when you open the data'
        )

    pulses = _collect_pulses(result, clock, calibration)
    flags = result["pulse_flags"].values[pulses.pulse]
    protons = np.flatnonzero((pulses.energy >= low) & (pulses.energy <= high))
    # A clipped pulse has no energy, but it is surely above the electrons' lower limit.
    is_electron = (pulses.energy >= least) | (flags & Flag.SATURATED > 0) | (least == -math.inf)
    electrons = np.flatnonzero(is_electron)

    first, counts = _electrons_before(pulses.time[electrons], pulses.time[protons], on)
    total = int(counts.sum())
    if total > 1_000_000 + _MOST_PAIRS * len(pulses.time):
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
    lost = np.count_nonzero(had_energy & np.isnan(pulses.energy))
    attrs["uncalibrated"] = lost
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


def _collect_pulses(result: xr.Dataset, clock: Clock, calibration: Calibration | None) -> _Pulses:
    """Collect the pulses of the result's waveforms. A pulse that is in two records counts once."""
    waveforms = result.get_index("waveform")
    if not waveforms.is_unique:
        raise AnalysisError("The result repeats waveform numbers; join results with nabviz.load")
    row = waveforms.get_indexer(result["pulse_waveform"].values)
    # A selection of waveforms still holds the pulses of the other waveforms. Their row is −1.
    index = np.flatnonzero((row >= 0) & ~clock.strays[row])
    row, period = row[index], result.attrs["sample_period"] / 1e3
    time = 1e6 * clock.seconds[row] + period * result["pulse_time"].values[index]
    channel, energy = channels_of(result)[row], result["pulse_energy"].values[index].astype(float)

    # Overlapping records of one channel can hold the same pulse. The copies are recognised by being
    # closer in time than the trigger could separate two pulses.
    order = np.lexsort([time, channel])
    near = np.diff(time[order]) < period * max(result.attrs.get("trigger_rise", 0) / 2, 2)
    is_repeat = near & (np.diff(channel[order]) == 0) & (np.diff(row[order]) != 0)
    if is_repeat.any():  # Keep the copy that was measured best.
        same = np.append(0, np.cumsum(~is_repeat))
        penalty = 2 * np.isnan(energy) + (result["pulse_flags"].values[index] != 0)
        order = order[np.lexsort([penalty[order], same])][np.append(True, ~is_repeat)]
    order = order[np.argsort(time[order], kind="stable")]

    channels = channel[order] if "channel" in result else None
    energy = scaled_pulses(energy[order], calibration, channels, result)
    return _Pulses(index[order], row[order], time[order], energy)


def _electrons_before(
    electrons: Floats, protons: Floats, window: Window
) -> tuple[Integers, Integers]:
    """For each proton, return the index of the first electron in its `window`, and their count."""
    first = electrons.searchsorted(protons - window[1])
    return first, electrons.searchsorted(protons - window[0], "right") - first


def _accidentals(
    electrons: Floats, protons: Floats, clock: Clock, on: Window, off: Window
) -> tuple[float, float]:
    """Estimate the number of accidental pairs in the window `on`, and the error of that number.

    Both are NaN if the off-time window `off` never lies within the live time.
    """
    if not len(protons):
        return 0.0, 0.0
    # Use only the protons whose whole off-time window lies within the live time.
    begins, ends = 1e6 * clock.live.T
    segment = np.maximum(begins.searchsorted(protons, "right") - 1, 0)
    has_full_window = (protons - off[1] >= begins[segment]) & (protons - off[0] <= ends[segment])
    if not has_full_window.any():
        return math.nan, math.nan
    counts = _electrons_before(electrons, protons[has_full_window], off)[1]
    scale = (on[1] - on[0]) / (off[1] - off[0]) / has_full_window.mean()
    # Pulses come in pairs, so the counts scatter more than a Poisson distribution does.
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
    """Return the coincidence window and the off-time window in µs, with their ends in order."""
    on = window_of("window", window)
    if off_time is None:
        # Use positive times. At negative times, a proton that counts as an electron would be paired
        # with its own electron.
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
    """The time-of-flight spectrum, and the same against the electron's energy."""

    #: The bin edges of the time of flight, in µs.
    edges: Floats
    counts: NDArray[Any]
    #: The number of accidental pairs expected in each bin, or NaN if it is unknown.
    level: float
    #: Counts over (time of flight, electron energy), and the limits of that energy axis.
    density: NDArray[Any]
    energies: Window
    unit: str


def flight_histograms(pairs: xr.Dataset) -> FlightHistograms:
    """Make histograms of the outcome of `coincidences`. More pairs get finer bins."""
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
