"""The `peak` argument of `optimise`: one range, several ranges, or known lines in keV."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import Calibration
from nabviz.analysis.calibration.from_spectrum import calibrate_quietly
from nabviz.analysis.calibration.lines import MAX_LINES, Line, lines_of
from nabviz.analysis.calibration.shifts import shifted
from nabviz.analysis.inputs import Window, warn_of, window_of
from nabviz.analysis.peaks.search import peak_windows
from nabviz.errors import AnalysisError, SettingsError
from nabviz.units import parse_number

#: Each of several lines needs this many events, because half of them must be enough for a fit.
MIN_LINE_EVENTS = 24
#: A search for peaks looks at no more than this many energies.
MOST_SEARCHED = 2_000_000


class WantedLines(NamedTuple):
    """The lines to make narrow. One of the two lists is empty."""

    windows: list[Window]
    known: list[Line]


def parse_peak(peak: Any, calibration: Calibration | None) -> WantedLines:
    """Interpret `peak`. Two numbers are always the ends of one range."""
    is_list = np.iterable(peak) and not isinstance(peak, str)
    parts = list(islice(peak, MAX_LINES + 1)) if is_list else [peak]
    if len(parts) > MAX_LINES:
        raise SettingsError(f"peak must hold at most {MAX_LINES} lines")
    if any(np.iterable(part) and not isinstance(part, str) for part in parts):
        return WantedLines(sorted({window_of("Each range in peak", part) for part in parts}), [])
    if len(parts) == 2 and all(map(_is_number, parts)):
        low, high = window = window_of("peak", parts)
        if isinstance(peak, list) and high > 2 * low > 0:
            warn_of(
                f"peak is taken as one range from {low:g} to {high:g}; "
                f'for two lines in keV, give the text "{low:g}, {high:g}"',
                stacklevel=3,
            )
        return WantedLines([window], [])
    known = lines_of(parts) if parts and peak is not None else []
    if not known:
        raise SettingsError("peak must be (low, high), a list of such ranges, or lines in keV")
    # Any peak would match a single energy, so that energy cannot say which line is meant.
    if len(known) == 1 and not known[0].source and calibration is None:
        raise SettingsError(
            "Without a calibration, a single line's peak must be given as a range (low, high)"
        )
    return WantedLines([], known)


def _is_number(value: Any) -> bool:
    try:
        parse_number("peak", value)
    except SettingsError:
        return not isinstance(value, str)
    return True


def calibration_for(known: list[Line], result: xr.Dataset) -> Calibration:
    """Find the known lines in a result that has no calibration, in each channel separately."""
    several = len(np.unique(result.get("channel", ()))) > 1
    lines = list(dict.fromkeys(line.source or line.energy for line in known))
    try:
        return calibrate_quietly(result, lines, several, 1, 0.0)
    except AnalysisError as error:
        raise AnalysisError(
            "The lines cannot be found without a calibration, so give one, or give each line as "
            f"a range. Calibrating failed: {error}"
        ) from None


def windows_of(known: list[Line], kev: NDArray[Any], calibration: Calibration) -> list[Window]:
    """Return the range of each known line's peak. A source's weak lines are left out."""
    peaks = peak_windows(kev[:MOST_SEARCHED])
    peaks = [peak for peak in peaks if inside(kev, peak).sum() >= MIN_LINE_EVENTS]
    shifts = {curve.electron_shift for curve in calibration.curves.values()}
    found = set()
    for line in known:
        places = np.array([each.energy for shift in shifts for each in shifted([line], shift)])
        own = [peak for peak in peaks if inside(places, peak).any()]
        if not own and not line.source:
            raise AnalysisError(
                f"There is no peak of at least {MIN_LINE_EVENTS} events at {line.energy:g} keV; "
                "leave that line out"
            )
        found.update(own)
    if not found:
        raise AnalysisError(f"None of the lines has a peak of at least {MIN_LINE_EVENTS} events")
    return sorted(found)


def inside(energies: NDArray[Any], window: Window) -> NDArray[np.bool_]:
    return np.asarray((energies >= window[0]) & (energies <= window[1]))
