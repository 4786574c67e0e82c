"""`calibrate`, which makes a `Calibration` from a spectrum's known lines, and its warnings."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from nabviz.analysis.calibration.calibration import (
    Calibration,
    channel_numbers,
    failures_of,
    large_offsets,
    named_channels,
    unit_of,
)
from nabviz.analysis.calibration.curves import Curve, fit_curve
from nabviz.analysis.calibration.lines import Line, lines_of
from nabviz.analysis.calibration.shifts import (
    PASS_SHIFT,
    Shift,
    parse_shift,
    shifted,
    shifts_by_channel,
)
from nabviz.analysis.inputs import (
    Energies,
    check_some_energy,
    energies_of,
)
from nabviz.analysis.peaks.search import find_peaks
from nabviz.arrays import Floats
from nabviz.errors import AnalysisError, InputError, NabvizWarning, SettingsError
from nabviz.settings import Settings
from nabviz.units import ADC

MAX_CHANNELS = 10_000
_UNKNOWN_DETECTOR = (
    "The pixel map does not tell its detector, so its shift is unknown; "
    "give one shift for all channels, or one for each channel"
)


def calibrate(
    energies: Energies,
    lines: Any,
    *,
    channel: ArrayLike | None = None,
    degree: int = 1,
    shift: Shift = 0.0,
) -> Calibration:
    """Match `lines` to the peaks among `energies`, with no first guess, and fit keV to ADC.

    Parameters
    ----------
    energies : array or result
        An array in any unit, or a result, whose flagged waveforms are left out.
    lines : str, float or list
        Energies in keV and names of sources, as in [238.6, 2614.5], "Th-228" or
        "Bi-207, Sn-113; 661.7".
    channel : array or True, optional
        The channel of each energy, or True to use a result's own channels. If it is given, each
        channel gets its own curve.
    degree : int
        1 for a straight line, 2 for a quadratic. With only one known line, the curve goes
        through the origin.
    shift : float or dict
        The keV to add to the electron lines, which is negative where a bias voltage slows the
        electrons. Give one number, or a dict by channel, or {"upper": -31.6, "lower": -3.3} for
        Nab's detectors. Energies that are given as numbers count as electrons. A source's photons
        are not shifted.

    Returns
    -------
    Calibration
        It gives the keV that are deposited in the detector. A channel that cannot be calibrated
        goes in its `failed`, with a warning, as long as another channel succeeds. There is also a
        warning if a curve misses a line, or puts zero ADC far from zero keV.

    Raises
    ------
    AnalysisError
        If the lines do not match the peaks, or match in more than one way.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.analysis import calibrate
    >>> adc = np.random.default_rng(0).normal([1350, 2832, 3049], 4, (1000, 3)).ravel()
    >>> calibration = calibrate(adc, "Bi-207", shift=-31.6)
    >>> round(float(calibration(60)))
    20
    """
    calibration = calibrate_quietly(energies, lines, channel, degree, shift)
    if messages := " ".join(calibration_warnings(calibration)):
        warnings.warn(messages, NabvizWarning, stacklevel=2)
    return calibration


def calibrate_quietly(
    energies: Energies, lines: Any, channel: Any, degree: int, shift: Any
) -> Calibration:
    """Do the work of `calibrate`, for a caller that shows `calibration_warnings` itself."""
    known, values = lines_of(lines), energies_of(energies).astype(float)
    shift = parse_shift(0.0 if shift is None else shift, known)
    if not isinstance(degree, int | np.integer) or degree not in (1, 2):
        raise SettingsError(
            f"degree must be 1 for a straight line or 2 for a quadratic, not {degree!r}"
        )
    if degree == 2 and len(known) < 3:
        raise SettingsError(f"A quadratic needs three lines, not {len(known)}")
    check_some_energy(values)
    headers = energies if isinstance(energies, xr.Dataset) else xr.Dataset()
    settings = Settings.from_result(headers) if "rise" in headers.attrs else None
    unit = unit_of(headers)
    if channel is None or channel is False:
        kev = _common_shift(shift, headers)
        try:
            curve = fit_curve(values, shifted(known, kev), degree)
        except AnalysisError as error:
            hint = _bias_hint(values, known, kev)
            raise AnalysisError(f"{error}{hint}".replace(ADC, unit)) from None
        return Calibration({None: curve}, {}, settings, unit)
    if channel is True:
        if "channel" not in headers:
            raise InputError("channel=True needs a result that has channels; give them as an array")
        channel = headers["channel"]

    numbers = channel_numbers(channel)
    if not len(values):
        raise InputError("There are no energies to calibrate")
    if numbers.shape != values.shape:
        raise InputError(f"channel needs one value for each of the {len(values):,} energies")
    order = np.argsort(numbers)
    names, starts = np.unique(numbers[order], return_index=True)
    if len(names) > MAX_CHANNELS:
        raise InputError(f"channel has {len(names):,} values; the most is {MAX_CHANNELS:,}")
    shifts = shifts_by_channel(shift, numbers, headers.get("pixel"))
    curves: dict[int | None, Curve] = {}
    failed: dict[int, str] = {}
    parts = dict(zip(names.tolist(), np.split(values[order], starts[1:]), strict=True))
    for name, part in parts.items():
        try:
            own = shifts[name]
            if own is None:
                raise AnalysisError(_UNKNOWN_DETECTOR)
            curves[name] = fit_curve(part, shifted(known, own), degree)
        except AnalysisError as error:
            failed[name] = str(error).replace(ADC, unit)
    if not curves:
        name = max(parts, key=lambda name: len(parts[name]))
        hint = _bias_hint(parts[name], known, shifts[name])
        raise AnalysisError(
            f"No channel can be calibrated. In channel {name}: {failed[name]}{hint}"
        )
    return Calibration(curves, failed, settings, unit)


def _common_shift(shift: Shift, headers: xr.Dataset) -> float:
    """Return the shift in keV for a curve that serves all channels. Their shifts must agree."""
    if not isinstance(shift, Mapping):
        return shift
    if "channel" not in headers:
        raise InputError(
            "A shift for each channel or detector needs the energies' channels, and there are "
            "none; give one shift for all"
        )
    shifts = shifts_by_channel(shift, channel_numbers(headers["channel"]), headers.get("pixel"))
    if unknown := [name for name, kev in shifts.items() if kev is None]:
        raise SettingsError(
            f"The pixel map does not tell the detector of {named_channels(unknown)}; "
            f"give one shift for all, or pass channel=True"
        )
    if len(set(shifts.values())) > 1:
        raise SettingsError(
            "These channels have different shifts, so their lines lie apart and one curve cannot "
            "be fitted to them all; pass channel=True"
        )
    return next(iter(shifts.values()), None) or 0.0


def _bias_hint(values: Floats, lines: list[Line], kev: float | None) -> str:
    """Return a sentence to add to an error, if a missing shift could have caused the error."""
    has_electrons = any(line.source and line.takes_shift for line in lines)
    if kev != 0 or not has_electrons or len(find_peaks(values).centre) < 2:
        return ""
    return f". Electrons that crossed a bias voltage need their shift in keV; {PASS_SHIFT}"


def calibration_warnings(
    calibration: Calibration, advice: str = PASS_SHIFT, channel: int | None = None
) -> list[str]:
    """List the warnings about failed channels and poor curves.

    If `channel` is one of the failed channels, the other failures are not mentioned.
    """
    failed = calibration.failed
    if channel is not None and channel in failed:
        failed = {channel: failed[channel]}
    messages = (
        failures_of(failed),
        _describe_misfit(calibration),
        large_offsets(calibration, advice),
    )
    return list(filter(None, messages))


def _describe_misfit(calibration: Calibration) -> str:
    """Return a warning if a curve misses one of its lines by more than the peak's width, or ""."""
    bad = {name: curve for name, curve in calibration.curves.items() if curve.misses_a_line}
    if not bad:
        return ""
    where = f" in {named_channels(list(bad))}" if calibration.channels else ""
    advice = "check the lines" if next(iter(bad.values())).coefficients[2] else "try a quadratic"
    worst = max(np.abs(curve.residual).max() for curve in bad.values())
    return f"The curve misses a line by {worst:.3g} keV{where}; {advice}."
