"""Electron–proton pairs, found from the pulses' times, and histograms of their time of flight."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration, channel_numbers, check_fresh
from nabviz.analysis.event_building.hits import Hits, describe_channels, hits_of
from nabviz.analysis.event_building.joining import as_hits, is_events
from nabviz.analysis.inputs import Window, ends_of, warn_of, window_of
from nabviz.arrays import Floats, Integers, Mask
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


def coincidences(
    result: xr.Dataset,
    *,
    window: tuple[str, str] = WINDOW,
    proton: Window | str | None = None,
    electron_min: float | None = None,
    electron_channels: Iterable[int] | int | None = None,
    proton_channels: Iterable[int] | int | None = None,
    off_time: tuple[str, str] | None = None,
    time: str | None = None,
    offsets: Mapping[int, str] | None = None,
    by: str | None = None,
    calibration: Calibration | None = None,
    restarts: bool | None = None,
) -> xr.Dataset:
    """Pair each proton with every electron that came a given time before it.

    The time of a pulse is timestamp + `time` × sample period. A pulse may be in several pairs,
    so accidental pairs are flat in the time of flight. Their number is estimated as the pairs in
    the `off_time` window, times the ratio of the two windows' widths. Limits that are in reverse
    order are put in order, with a warning. For other detectors, read "electron" as the start
    signal and "proton" as the stop signal.

    Parameters
    ----------
    result : xarray.Dataset
        A result that has a sample period, and timestamps or event numbers. It may also be the
        outcome of `events`. The last five options are then given to `events`, and not here.
    window : (str, str)
        The shortest and the longest time from electron to proton. Both need a unit.
    proton : (float, float) or "any", optional
        The range of a proton's energy in ADC, or in keV with a `calibration`. The default is 15 to
        120 ADC, or 5 to 40 keV. With "any" there is no limit.
    electron_min : float, optional
        The lowest energy of an electron, in the same unit. By default any pulse may be an electron,
        even one that is also a proton.
    electron_channels, proton_channels : int or list of int, optional
        The channels in which each is looked for. By default these are all channels.
    off_time : (str, str), optional
        The window in which accidental pairs are counted, as two times with units. By default it is
        ten times as wide as `window`, and far later.
    time : str, optional
        The column that times the pulses, in samples from the record's start. The default is a
        template fit's time if the result has one, and otherwise "pulse_time". A column with one
        value for each waveform times only the pulse nearest to it, and the others are left out.
    offsets : dict, optional
        How late each channel's signals are, such as {1: "3.5 ns"}. This is subtracted from the
        channel's times.
    by : str, optional
        A header of event numbers that the channels share, such as "daq_event". Only pulses with
        the same number are then paired. No clock is needed, and the accidentals are NaN.
    calibration : Calibration, optional
        If given, all energies are in keV.
    restarts : bool, optional
        Whether each file has its own clock, so that no pair spans two files. By default this is
        found from the timestamps.

    Returns
    -------
    xarray.Dataset
        Over `pair`, it has `time_of_flight` in µs, `electron_energy`, `electron_channel`,
        `electron_waveform`, `electron_pulse`, and the same four for the proton. Pairs of events
        also have `electron_event` and `proton_event`. `accidentals` is the number of pairs
        expected by chance, and `accidental_rate` is the same in Hz of `live_time`. The attribute
        `time_column` names the time that was used.

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("beta", 100))
    >>> pairs = nabviz.analysis.coincidences(result, electron_min=120)
    >>> 12 < float(pairs.time_of_flight.median()) < 40
    True
    """
    options: dict[str, Any] = {
        "time": time, "offsets": offsets, "by": by, "calibration": calibration,
        "restarts": restarts,
    }  # fmt: skip
    if is_events(result):
        for name in (name for name, value in options.items() if value is not None):
            raise SettingsError(f"These are events, so give {name}= to `events` and not here")
        source: Hits | xr.Dataset = result
    else:
        source = hits_of(result, **options)
        check_fresh(calibration, result)
    channels = electron_channels, proton_channels
    pairs = pair_quietly(source, window, proton, electron_min, off_time, channels)
    # `events` has already warned of what is wrong with its hits.
    known = result.attrs["caution"] if is_events(result) else ""
    caution = pairs.attrs["caution"].removesuffix(known).strip()
    if not pairs.sizes["pair"] and pairs.attrs["electrons"] and not pairs.attrs["uncalibrated"]:
        caution += f" {_describe_defaults(pairs, window is WINDOW, proton is None)}"
    warn_of(caution.strip())
    return pairs


def _describe_defaults(pairs: xr.Dataset, is_default_window: bool, is_default_proton: bool) -> str:
    """Say which default may be the reason for no pairs. The defaults suit only Nab's detector."""
    advice = []
    if is_default_proton and not pairs.attrs["protons"]:
        low, high = pairs.attrs["proton"]
        limits = f"{low:g} to {high:g} {pairs['proton_energy'].units}"
        advice.append(
            f"no pulse has the energy of a Nab proton, {limits}, so check the calibration and its "
            'shift, or pass proton="any"'
        )
    if is_default_window and pairs.attrs["by"]:
        advice.append(
            f"the window is Nab's, {WINDOW[0]} to {WINDOW[1]}, so pass one such as "
            'window=("-50 ns", "50 ns")'
        )
    return f"There are no pairs: {'; and '.join(advice)}." if advice else ""


def pair_quietly(
    source: Hits | xr.Dataset,
    window: Any,
    proton: Any,
    electron_min: Any,
    off_time: Any = None,
    channels: tuple[Any, Any] = (None, None),
) -> xr.Dataset:
    """Do the work of `coincidences` on hits or events. The caller shows the attribute `caution`."""
    hits, numbers = (source, None) if isinstance(source, Hits) else as_hits(source)
    given = {"window": _microseconds("window", window)}
    if off_time is not None:
        if not hits.has_clock:
            raise SettingsError("Accidentals need a clock; pass by= or off_time=, not both")
        given["off_time"] = _microseconds("off_time", off_time)
    given["proton"] = _proton_limits(proton, hits.unit)
    on, off = _windows(given["window"], given.get("off_time"))
    low, high = sorted(given["proton"])
    least = -math.inf if electron_min is None else parse_number("electron_min", electron_min)

    is_proton = ((hits.energy >= low) & (hits.energy <= high)) | (low == -math.inf)
    # A clipped pulse has no energy, but it is surely above the electrons' lower limit.
    is_electron = (hits.energy >= least) | (hits.flags & Flag.SATURATED > 0) | (least == -math.inf)
    electrons = np.flatnonzero(is_electron & _is_in("electron_channels", channels[0], hits))
    protons = np.flatnonzero(is_proton & _is_in("proton_channels", channels[1], hits))
    e, p = _find_pairs(hits, electrons, protons, on)

    accidentals = error = live_time = math.nan
    if hits.has_clock:
        times = hits.time[electrons], hits.time[protons]
        accidentals, error = _accidentals(*times, hits.live, on, off)
        live_time = float(np.diff(hits.live).sum())
    flight = (hits.timestamp[p] - hits.timestamp[e]) + (hits.delay[p] - hits.delay[e])
    variables: dict[str, Any] = {
        "time_of_flight": ("pair", flight / 1e3, {"units": "us"}),
        "accidentals": ((), accidentals, {"units": "1"}),
        "accidentals_error": ((), error, {"units": "1"}),
        "accidental_rate": ((), accidentals / live_time, {"units": "Hz"}),
        "accidental_rate_error": ((), error / live_time, {"units": "Hz"}),
        "live_time": ((), live_time, {"units": "s"}),
    }
    for name, which in ("electron", e), ("proton", p):
        variables[f"{name}_energy"] = "pair", hits.energy[which], {"units": hits.unit}
        for field in "channel", "waveform", "pulse":
            variables[f"{name}_{field}"] = "pair", getattr(hits, field)[which]
        if numbers is not None:
            variables[f"{name}_event"] = "pair", numbers[which]
    attrs: dict[str, Any] = {"window": on, "off_time": off}
    attrs |= {"proton": (low, high), "electron_min": least}
    attrs |= {"protons": len(protons), "electrons": len(electrons)} | hits.attrs
    cautions = [*(_describe_reversed(*each) for each in given.items()), hits.attrs["caution"]]
    return xr.Dataset(variables, attrs=attrs | {"caution": " ".join(filter(None, cautions))})


def _proton_limits(proton: Any, unit: str) -> Window:
    if isinstance(proton, str) and proton.strip().lower() == "any":
        return -math.inf, math.inf
    if proton is None and unit not in PROTON:
        raise SettingsError(f"The energies are in {unit}, so give the proton's limits in {unit}")
    return PROTON[unit] if proton is None else ends_of("proton", proton)


def _is_in(name: str, channels: Any, hits: Hits) -> Mask | bool:
    """Mark the hits of the chosen channels, which are all channels if `channels` is None."""
    if channels is None:
        return True
    listed = list(channels) if np.iterable(channels) else [channels]
    chosen = np.isin(hits.channel, channel_numbers(listed))
    if len(chosen) and not chosen.any():
        raise SettingsError(f"{name} has none of the pulses, {describe_channels(hits.channel)}")
    return chosen


def _find_pairs(
    hits: Hits, electrons: Integers, protons: Integers, window: Window
) -> tuple[Integers, Integers]:
    """Return the index among the hits of each pair's electron, and of its proton."""
    if hits.has_clock:
        first, counts = _electrons_before(hits.time[electrons], hits.time[protons], window)
    else:  # NumPy orders complex numbers by their real part, and then by their imaginary part.
        keys = hits.group + 1j * hits.time
        first, counts = _electrons_before(keys[electrons], keys[protons], 1j * np.array(window))
    total = int(counts.sum())
    if total > 1_000_000 + _MOST_PAIRS * len(hits.time):
        raise AnalysisError(
            f"The window holds {total:,} pairs of only {len(hits.time):,} pulses; narrow it"
        )
    p = np.repeat(protons, counts)
    e = electrons[np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(total)]
    kept = (e != p) & (hits.group[e] == hits.group[p])
    return e[kept], p[kept]


def _electrons_before(
    electrons: NDArray[Any], protons: NDArray[Any], window: Any
) -> tuple[Integers, Integers]:
    """For each proton, return the index of the first electron in its `window`, and their count."""
    first = electrons.searchsorted(protons - window[1])
    return first, electrons.searchsorted(protons - window[0], "right") - first


def _accidentals(
    electrons: Floats, protons: Floats, live: Floats, on: Window, off: Window
) -> tuple[float, float]:
    """Estimate the number of accidental pairs in the window `on`, and the error of that number.

    Both are NaN if the off-time window `off` never lies within the live time.
    """
    if not len(protons):
        return 0.0, 0.0
    # Use only the protons whose whole off-time window lies within the live time.
    begins, ends = 1e6 * live.T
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
    #: Counts over (1/t², electron energy), and the limits of 1/t² in 1/µs².
    teardrop: NDArray[Any]
    inverse_squares: Window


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
    known &= flight > 0
    inverse = flight[known] ** -2.0
    # A few accidental pairs at short times must not stretch the axis.
    limits = 0.0, 1.4 * float(np.quantile(inverse, 0.9)) if known.any() else 1.0
    teardrop, _, _ = np.histogram2d(inverse, energy[known], bins, (limits, energies))
    unit = pairs["electron_energy"].units
    return FlightHistograms(edges, counts, level, density, energies, unit, teardrop, limits)
