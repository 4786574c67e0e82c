"""Making a calibration: a curve for each channel, and what is doubtful about them."""

import warnings
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from nabviz.analysis.calibration import Calibration, channel_numbers, failures_of, named_channels
from nabviz.analysis.curves import Curve, fit_curve
from nabviz.analysis.inputs import Energies, energies_of
from nabviz.analysis.lines import lines_of
from nabviz.errors import AnalysisError, InputError, NabvizWarning, SettingsError
from nabviz.settings import Settings

MAX_CHANNELS = 10_000


def calibrate(
    energies: Energies, lines: Any, *, channel: ArrayLike | None = None, degree: int = 1
) -> Calibration:
    """Match `lines` to the peaks among `energies`, with no first guess, and fit keV to ADC.

    energies: an array in any unit, or a result, whose flagged waveforms are left out.
    lines: keV values and sources, as in [238.6, 2614.5], "Th-228" or "Bi-207, Sn-113; 661.7".
    channel: each energy's channel, or True for a result's own, to fit each channel apart.
    degree: 1 for a straight line, 2 for a quadratic. One line alone goes through the origin.

    Raises AnalysisError if the lines do not match, or match in more than one way. A channel for
    which that is so goes in `.failed`, with a warning, as long as another succeeds.
    """
    calibration = calibrate_quietly(energies, lines, channel, degree)
    if doubts := " ".join(doubts_of(calibration)):
        warnings.warn(doubts, NabvizWarning, stacklevel=2)
    return calibration


def calibrate_quietly(energies: Energies, lines: Any, channel: Any, degree: int) -> Calibration:
    """`calibrate` for a caller that shows the failures and the misfit itself."""
    known, values = lines_of(lines), energies_of(energies).astype(float)
    if not isinstance(degree, int | np.integer) or degree not in (1, 2):
        raise SettingsError(
            f"degree must be 1 for a straight line or 2 for a quadratic, not {degree!r}"
        )
    if degree == 2 and len(known) < 3:
        raise SettingsError(f"A quadratic needs three lines, not {len(known)}")
    is_result = isinstance(energies, xr.Dataset)
    settings = Settings.from_result(energies) if is_result and "rise" in energies.attrs else None
    if channel is None or channel is False:
        return Calibration({None: fit_curve(values, known, degree)}, {}, settings)
    if channel is True:
        if not is_result or "channel" not in energies:
            raise InputError("channel=True needs a result that has channels; give them as an array")
        channel = energies["channel"]

    numbers = channel_numbers(channel)
    if numbers.shape != values.shape or not len(values):
        raise InputError(f"channel needs one value for each of the {len(values):,} energies")
    order = np.argsort(numbers)
    names, starts = np.unique(numbers[order], return_index=True)
    if len(names) > MAX_CHANNELS:
        raise InputError(f"channel has {len(names):,} values; the most is {MAX_CHANNELS:,}")
    curves: dict[int | None, Curve] = {}
    failed: dict[int, str] = {}
    parts = dict(zip(names.tolist(), np.split(values[order], starts[1:]), strict=True))
    for name, part in parts.items():
        try:
            curves[name] = fit_curve(part, known, degree)
        except AnalysisError as error:
            failed[name] = str(error)
    if not curves:
        name = max(parts, key=lambda name: len(parts[name]))
        raise AnalysisError(f"No channel can be calibrated. In channel {name}: {failed[name]}")
    return Calibration(curves, failed, settings)


def doubts_of(calibration: Calibration, channel: int | None = None) -> list[str]:
    """Sentences on channels that failed, or on `channel` alone if it did, and on a poor fit."""
    failed = calibration.failed
    if channel is not None and channel in failed:
        failed = {channel: failed[channel]}
    return list(filter(None, [failures_of(failed), _misfit(calibration)]))


def _misfit(calibration: Calibration) -> str:
    """A sentence if a curve misses one of its lines by more than the peak's width."""
    bad = {name: curve for name, curve in calibration.curves.items() if curve.misses_a_line}
    if not bad:
        return ""
    where = f" in {named_channels(list(bad))}" if calibration.channels else ""
    advice = "check the lines" if next(iter(bad.values())).coefficients[2] else "try a quadratic"
    worst = max(np.abs(curve.residual).max() for curve in bad.values())
    return f"The curve misses a line by {worst:.3g} keV{where}; {advice}."
