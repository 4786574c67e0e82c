"""One line fitted with iminuit: a Gaussian on a straight background, with an optional tail."""

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from iminuit import Minuit
from numpy.typing import ArrayLike, NDArray

from nabviz.analysis.inputs import Energies, Window, check_some_energy, energies_of, window_of
from nabviz.analysis.peaks import line_shape as shape
from nabviz.analysis.peaks.line_shape import FWHM_PER_SIGMA, MIN_COUNTS
from nabviz.arrays import Floats
from nabviz.errors import AnalysisError
from nabviz.wording import rounded, with_error

_SEARCH_BINS, _LEAST_BINS, _MOST_BINS, _BINS_PER_SIGMA = 2048, 48, 4096, 3
#: A tail is kept if it lowers the deviance by this much, which is 2 σ for its two parameters.
_TAIL_EVIDENCE = 6
#: The background is assumed to be straight for at most this many FWHM on each side of the line.
_BACKGROUND_FWHMS = 6
#: Starting values for the tail's fraction and its length in σ. There are two pairs, because the
#: likelihood can have two maxima.
_TAIL_STARTS = (0.5, 0.8), (0.1, 3.0)
#: The limits of the counts, the centre, σ, the background's two ramps, and the tail's fraction and
#: length.
_LIMITS = np.array(
    [(0, np.inf), (-np.inf, np.inf), (0.1, np.inf), (0, np.inf), (0, np.inf), (0, 1), (0.3, 12)]
)
_STEPS = 1e-4 * np.eye(len(_LIMITS))
#: A fit with a tail has converged if no parameter can lower the deviance by this much.
_CONVERGED = 0.1


@dataclass(frozen=True, repr=False)
class PeakFit:
    """A fitted line, as `fit_peak` returns it.

    Energies are in the unit of those that were fitted. Errors are one standard deviation.

    Attributes
    ----------
    centre, centre_error : float
        The centre of the Gaussian.
    fwhm, fwhm_error : float
        The full width at half maximum of the whole line, including its tail.
    counts, counts_error : float
        The counts in the whole line, without the background.
    tail : float
        The fraction of the counts that are in the low-energy tail.
    chi2_per_dof : float
        Pearson's χ² per degree of freedom, with bins joined until each expects about five counts.
        It is NaN if that leaves too few bins.
    window : (float, float)
        The part of the given window that was fitted.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.analysis import fit_peak
    >>> fit = fit_peak(np.random.default_rng(0).normal(100, 2, 5000), (90, 110))
    >>> abs(fit.centre - 100) < 3 * fit.centre_error
    True
    """

    centre: float
    centre_error: float
    fwhm: float
    fwhm_error: float
    counts: float
    counts_error: float
    tail: float
    chi2_per_dof: float
    window: Window
    #: The Gaussian's σ, the tail's length in σ, and the background's density at the window's ends.
    _details: tuple[float, float, float, float]

    def density(self, x: ArrayLike) -> Floats:
        """Evaluate the fitted curve, including its background.

        Parameters
        ----------
        x : float or array
            Energies, in the unit of the fit.

        Returns
        -------
        numpy.ndarray
            Counts per unit of energy. Multiply by the bin width to compare with a histogram.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.analysis import fit_peak
        >>> fit = fit_peak(np.random.default_rng(0).normal(100, 2, 5000), (90, 110))
        >>> round(float(fit.density(100)), -2)
        1000.0
        """
        sigma, tail_length, *ends = self._details
        z = (np.asarray(x, float) - self.centre) / sigma
        line = self.counts * _profile(z, self.tail, tail_length) / sigma
        return np.asarray(line + np.interp(x, self.window, ends))  # type: ignore[arg-type]

    def describe(self, unit: str = "") -> str:
        """Return the fit as one line of text, with `unit` after the energies."""
        unit = f" {unit}" if unit else ""
        parts = [
            f"centre {with_error(self.centre, self.centre_error)}{unit}",
            f"FWHM {with_error(self.fwhm, self.fwhm_error)}{unit}",
            f"{with_error(self.counts, self.counts_error)} counts",
            f"tail {self.tail:.0%}" if self.tail else "",
            f"χ²/dof {rounded(self.chi2_per_dof)}" if math.isfinite(self.chi2_per_dof) else "",
        ]
        return " · ".join(filter(None, parts))

    def __repr__(self) -> str:
        return f"<PeakFit: {self.describe()}>"

    def _repr_html_(self) -> str:
        return f"<b>Peak</b>: {html.escape(self.describe())}"


def fit_peak(energies: Energies, window: Window, *, tail: bool = False) -> PeakFit:
    """Fit the strongest line in a window, as a Gaussian on a straight background.

    The fit maximises a binned Poisson likelihood. A wide window is narrowed to about six FWHM on
    each side of the line.

    Parameters
    ----------
    energies : array or result
        An array in any unit, or a result. A result's untrusted waveforms are left out.
    window : (float, float)
        The range that holds the line, in the unit of `energies`.
    tail : bool
        If True, allow a tail on the low-energy side. If the data show none, the fit's `tail` is 0.

    Returns
    -------
    PeakFit
        It has `centre`, `fwhm` and `counts`, and their errors as `centre_error` and so on.

    Raises
    ------
    AnalysisError
        If there are too few counts, there is no clear peak, or the fit fails.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.analysis import fit_peak
    >>> fit = fit_peak(np.random.default_rng(0).normal(100, 2, 5000), (90, 110))
    >>> round(fit.centre, 1), round(fit.fwhm, 1)
    (100.0, 4.7)
    """
    window, given = window_of("window", window), energies_of(energies)
    check_some_energy(given)
    fit = _fit(given, *window, tail)
    # A real continuum is curved. A straight background over a wide window would make the line too
    # wide, so narrow the window.
    while True:
        sigma, tail_sigmas, *_ = fit._details
        below = _BACKGROUND_FWHMS * (fit.fwhm + (sigma * tail_sigmas if fit.tail else 0))
        low, high = np.clip(
            [fit.centre - below, fit.centre + _BACKGROUND_FWHMS * fit.fwhm], *fit.window
        )
        if high - low > 0.8 * (fit.window[1] - fit.window[0]):
            return fit
        try:
            fit = _fit(given, float(low), float(high), tail)
        except AnalysisError:  # A weak line is significant only in the wider window.
            return fit


def _fit(given: NDArray[Any], low: float, high: float, tail: bool) -> PeakFit:
    values = given[(given >= low) & (given <= high)].astype(np.float64)
    where = f"between {low:.6g} and {high:.6g}"
    if len(values) < MIN_COUNTS:
        raise AnalysisError(
            f"Too few counts to fit: {len(values)} {where}, and at least {MIN_COUNTS} are needed"
        )
    counts, origin, step = _histogram(values, low, high, _SEARCH_BINS)
    starts = [(origin + at * step, sigma * step) for at, sigma in shape.guesses(counts)]
    widths = sorted(sigma for _, sigma in starts)
    bins = int(np.clip(_BINS_PER_SIGMA * (high - low) / widths[0], _LEAST_BINS, _MOST_BINS))
    counts, origin, step = _histogram(values, low, high, bins)
    starts = starts if widths[1] > 2 * widths[0] else starts[1:]
    minuit = min(
        (_minimised(counts, (at - origin) / step, s / step) for at, s in starts), key=_fval
    )
    if tail:
        core = minuit.values["centre"], minuit.values["sigma"]
        tailed = min((_minimised(counts, *core, *start) for start in _TAIL_STARTS), key=_fval)
        if _fval(minuit) - _fval(tailed) > _TAIL_EVIDENCE:
            minuit = tailed
    size, centre, sigma, falling, rising, share, tail_length = best = np.array(minuit.values)
    fwhm = sigma * _width(share, tail_length)
    if shape.bare_deviance(counts) - _fval(minuit) < shape.MIN_EVIDENCE:
        raise AnalysisError(f"No peak stands clear of the background {where}")
    if fwhm > shape.MAX_WIDTH * len(counts) or not fwhm / 4 < centre < len(counts) - fwhm / 4:
        raise AnalysisError(
            f"The line does not fit {where}; widen the window to include both of its sides"
        )
    if size < MIN_COUNTS - 0.5:
        raise AnalysisError(f"Too few counts to fit: the peak {where} has {size:.0f}")
    if fwhm < 0.7:
        raise AnalysisError(f"The line {where} is too narrow to have its width measured")
    covariance = _tailed_covariance(counts, best) if share else _covariance(minuit)
    if covariance is None:
        raise AnalysisError(f"The fit {where} did not converge")

    slopes = np.zeros(len(best))
    slopes[2] = fwhm / sigma
    if share:
        slopes[5] = (sigma * _width(share + 1e-3, tail_length) - fwhm) / 1e-3
        slopes[6] = (sigma * _width(share, tail_length + 1e-3) - fwhm) / 1e-3
    per_count = 2 / (step * len(counts))
    return PeakFit(
        centre=float(origin + centre * step),
        centre_error=step * math.sqrt(covariance[1, 1]),
        fwhm=float(fwhm * step),
        fwhm_error=step * math.sqrt(slopes @ covariance @ slopes),
        counts=float(size),
        counts_error=math.sqrt(covariance[0, 0]),
        tail=float(share),
        chi2_per_dof=_chi2_per_dof(counts, _expected(len(counts), best), minuit.nfit),
        window=(low, high),
        _details=(sigma * step, tail_length, falling * per_count, rising * per_count),
    )


def close_up(energies: NDArray[Any], fit: PeakFit) -> tuple[NDArray[Any], Floats]:
    """Return counts and bin edges to draw under a fit. More counts get finer bins."""
    low, high = fit.window
    bins = np.clip(fit.counts ** (1 / 3), 3, 12) * (high - low) / fit.fwhm
    return np.histogram(energies[np.isfinite(energies)], max(int(bins), 12), fit.window)


def _histogram(values: Floats, low: float, high: float, bins: int) -> tuple[Floats, float, float]:
    """Return the counts in about `bins` bins, the first bin's lower edge, and the bin width."""
    step = (high - low) / bins
    if high - low >= 8 and (values == np.rint(values)).all():
        # Each bin must span equally many whole numbers, or the spectrum looks like a comb.
        low, step = math.ceil(low) - 0.5, math.ceil(step)
        bins = int((math.floor(high) + 0.5 - low) // step)
    return np.histogram(values, bins, (low, low + bins * step))[0] * 1.0, low, step


def _expected(bins: int, parameters: Any) -> Floats:
    size, centre, sigma, falling, rising, tail, tail_length = parameters
    below = shape.share_below(np.arange(bins + 1), centre, sigma, tail, tail_length)
    return np.asarray(size * (below[1:] - below[:-1]) + (falling, rising) @ shape.ramps(bins))


def _minimised(
    counts: Floats, centre: float, sigma: float, tail: float = 0, tail_length: float = 2
) -> Minuit:
    bins, total = len(counts), counts.sum()
    size = max(counts[np.abs(np.arange(bins) + 0.5 - centre) < 2 * sigma + 0.5].sum(), 1)
    rest = max(total - size, 0.02 * total) / 2
    size = max(size - 8 * rest * sigma / bins, size / 10)
    minuit = Minuit(
        lambda parameters: float(shape.deviance(counts, _expected(bins, parameters))),
        (size, centre, sigma, rest, rest, tail, tail_length),
        name=("size", "centre", "sigma", "falling", "rising", "tail", "tail_length"),
    )
    spread = sigma / math.sqrt(size)
    minuit.errors = math.sqrt(size), spread, spread, math.sqrt(rest), math.sqrt(rest), 0.05, 0.5
    minuit.limits = _LIMITS
    minuit.fixed["tail", "tail_length"] = not tail
    return minuit.migrad() if tail else minuit.migrad().hesse()


def _covariance(minuit: Minuit) -> Floats | None:
    return np.asarray(minuit.covariance) if minuit.valid and minuit.covariance is not None else None


def _tailed_covariance(counts: Floats, best: Floats) -> Floats | None:
    """Return the inverse of the Fisher information at `best`, or None if it is not the minimum.

    A short tail is strongly correlated with the centre, and a clean line has its background at the
    limit of zero. Minuit's numerical Hessian is then often wrong, and so is its test of
    convergence. The first derivatives of the model have neither problem.
    """
    bins = len(counts)
    expected = np.maximum(_expected(bins, best), 1e-9)
    slopes = np.array([_expected(bins, best + h) - _expected(bins, best - h) for h in _STEPS])
    slopes /= 2 * _STEPS.diagonal()[:, None]
    information = (slopes / expected) @ slopes.T
    # The tail's parameters cannot be less certain than the limits that they are held within.
    information += np.diag(4 / np.ptp(_LIMITS, axis=1) ** 2)
    gradient = slopes @ (counts / expected - 1)
    room = np.where(gradient > 0, _LIMITS[:, 1] - best, best - _LIMITS[:, 0])
    gain = np.abs(gradient) * np.minimum(np.abs(gradient) / information.diagonal(), room)
    return np.linalg.inv(information) if gain.max() < _CONVERGED else None


def _chi2_per_dof(counts: Floats, expected: Floats, parameters: int) -> float:
    starts, gathered = [0], 0.0
    for k, more in enumerate(expected.tolist()):
        gathered += more
        if gathered >= 5:
            starts.append(k + 1)
            gathered = 0.0
    dof = len(starts) - 1 - parameters
    if dof < 3:
        return math.nan
    observed, predicted = (np.add.reduceat(each, starts[:-1]) for each in (counts, expected))
    return float(((observed - predicted) ** 2 / predicted).sum() / dof)


def _fval(minuit: Minuit) -> float:
    return math.inf if minuit.fval is None else minuit.fval


def _profile(z: Floats, tail: float, tail_length: float) -> Floats:
    """Return the density at `z` of a line with σ = 1."""
    above, below = (shape.share_below(z, shift, 1, tail, tail_length) for shift in (-1e-4, 1e-4))
    return (above - below) / 2e-4


def _width(tail: float, tail_length: float) -> float:
    """Return the FWHM of a line with σ = 1."""
    if not tail:
        return FWHM_PER_SIGMA
    z = np.linspace(-6 - 2 * tail_length, 4, 4000)
    density = _profile(z, tail, tail_length)
    top, half = density.argmax(), density.max() / 2
    return float(
        np.interp(-half, -density[top:], z[top:]) - np.interp(half, density[:top], z[:top])
    )
