"""The fit of one channel's curve from ADC to keV, through the peaks that match known lines."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from nabviz.analysis.calibration.lines import SOURCES, Line, lines_of
from nabviz.analysis.calibration.matching import match
from nabviz.analysis.calibration.shifts import shifted
from nabviz.analysis.peaks.line_shape import FWHM_PER_SIGMA
from nabviz.analysis.peaks.search import find_peaks
from nabviz.arrays import Floats
from nabviz.errors import AnalysisError, SettingsError

#: An offset is large if it exceeds both of these: 10 keV, which is half of what a proton deposits
#: at Nab, and this fraction of the highest line's energy.
_OFFSET_KEV, _OFFSET_SHARE = 10.0, 0.01


class Curve(NamedTuple):
    """One channel's calibration, and the lines that it was fitted to."""

    #: keV = c₀ + c₁ ADC + c₂ ADC².
    coefficients: Floats
    #: The other fields have a value for each line. `energy` is the keV that the line deposits, and
    #: the next four fields describe its peak in ADC.
    energy: Floats
    centre: Floats
    centre_error: Floats
    fwhm: Floats
    counts: Floats
    #: The keV that were added to the line as emitted, to give `energy`.
    shift: Floats

    @property
    def electron_shift(self) -> float:
        """The shift that was given, in keV. Photon lines have none."""
        return float(self.shift[np.abs(self.shift).argmax()])

    @property
    def has_large_offset(self) -> bool:
        """Whether zero ADC is further from zero keV than it is in a good calibration."""
        return bool(abs(self.coefficients[0]) > max(_OFFSET_KEV, _OFFSET_SHARE * self.energy.max()))

    @property
    def residual(self) -> Floats:
        """The calibrated energy minus the true energy of each line, in keV."""
        return np.asarray(polynomial.polyval(self.centre, self.coefficients) - self.energy)

    @property
    def slope(self) -> Floats:
        """The slope of the curve at each line, in keV per ADC."""
        return np.asarray(self.coefficients[1] + 2 * self.coefficients[2] * self.centre)

    @property
    def misses_a_line(self) -> bool:
        limit = np.maximum(self.slope * self.fwhm, 1e-3 * self.energy.max())
        return bool(((np.abs(self.residual) > limit) & (self.counts > 15)).any())


def fit_curve(energies: Floats, lines: Sequence[Line], degree: int) -> Curve:
    """Find the peaks, match them to `lines`, and fit the curve by weighted least squares."""
    peaks = find_peaks(energies)
    found, matched = match(peaks, lines, degree)
    centre, error, fwhm, counts, _ = (column[found] for column in peaks)
    shift = np.array([line.shift for line in matched])
    if any(line.shift for line in lines) and not shift.any():
        raise AnalysisError(
            "The peaks match only photon lines, which a shift does not move; "
            "check the shift, or leave it out if the peaks are photons"
        )
    if degree == 2 and len(found) < 3:
        raise AnalysisError(f"A quadratic needs three lines, and only {len(found)} were found")
    if len(found) == 1 and matched[0].source and (energies > 2 * centre[0]).sum() > counts[0]:
        raise AnalysisError(
            f"Too many events lie above the peak at {centre[0]:.5g} ADC for it to be "
            f"{matched[0].source}; if it is, give its energy as a number"
        )
    gain = matched[-1].energy / centre[-1]
    hidden = [line for line in lines if line not in matched]
    blend_shifts = np.array(
        [_blend_shift(k, [k, *hidden], gain * w) for k, w in zip(matched, fwhm, strict=True)]
    )
    energy = np.array([line.energy for line in matched]) + blend_shifts
    coefficients = np.array([0, energy[0] / centre[0], 0])
    if len(found) > 1:
        # More counts do not reduce the systematic errors from a peak's shape, from unresolved
        # lines, or from the digitizer's nonlinearity.
        shape, blend, nonlinearity = 0.02 * fwhm, 0.5 * blend_shifts / gain, 1e-4 * centre[-1]
        uncertainty = np.sqrt(error**2 + shape**2 + blend**2 + nonlinearity**2)
        coefficients[: degree + 1] = _least_squares(
            centre, energy, degree, gain * uncertainty, gain * error
        )
    curve = Curve(coefficients, energy, centre, error, fwhm, counts, shift)
    if coefficients[1] <= 0 or (curve.slope <= 0).any():
        raise AnalysisError("The quadratic turns back on itself; use a straight line")
    return curve


def likely_sources(energies: Floats, shift: float) -> list[str]:
    """List the built-in sources that match two or more peaks, given a `shift` in keV."""
    peaks, likely = find_peaks(energies), []
    for name in SOURCES:
        lines = lines_of(name)
        with suppress(AnalysisError, SettingsError):
            moved = shifted(lines, shift) if any(k.takes_shift for k in lines) else lines
            if len(match(peaks, moved, 1)[0]) > 1:
                likely.append(name)
    return likely


def _least_squares(
    adc: Floats, kev: Floats, degree: int, uncertainty: Floats, noise: Floats
) -> Floats:
    """Fit the coefficients, given each point's total `uncertainty` and statistical `noise` in keV.

    Lines that are close together say little about the offset, and so about the gain. If the offset
    is zero within its noise, the origin is added as one more point. Its error is 0.1% of the
    highest line's energy.
    """
    powers = adc.max() ** np.arange(degree + 1)
    design = polynomial.polyvander(adc, degree) / powers / uncertainty[:, None]
    solver = np.linalg.pinv(design) / uncertainty
    offset = abs(solver[0] @ kev)
    # An offset above 5% more likely comes from broad peaks that overlap and shift each other.
    offset_scatter = 6 * uncertainty if offset > 0.05 * kev.max() else noise
    if offset < 3 * np.linalg.norm(solver[0] * offset_scatter):
        origin = np.eye(degree + 1)[0] / (1e-3 * kev.max())
        solver = np.linalg.pinv(np.vstack([design, origin]))[:, :-1] / uncertainty
    return np.asarray(solver @ kev / powers)


def _blend_shift(line: Line, lines: Sequence[Line], fwhm: float) -> float:
    """Return the keV by which a source's unresolved lines move a peak that is `fwhm` keV wide."""
    if not line.source:
        return 0.0
    family = [(k.energy, k.intensity) for k in lines if k.family == line.family]
    energy, intensity = np.array(family).T
    distance = energy - line.energy
    weight = intensity * np.exp(-((distance * FWHM_PER_SIGMA / fwhm) ** 2) / 4)
    weight[np.abs(distance) > 1.2 * fwhm] = 0
    return float(weight @ distance / weight.sum())
