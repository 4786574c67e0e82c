"""The matching of a spectrum's peaks to known lines, with no first guess of the gain.

A *hypothesis* assigns a peak to each of some lines. Its odds compare two probabilities: that the
peaks lie where they do if the hypothesis is right, and that they lie there by chance. Hypotheses
grow by one line at a time. Each has a Kalman filter that predicts where its next line should be,
and only the best few hundred are kept after each step.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nabviz.analysis.calibration.lines import Line
from nabviz.analysis.peaks.search import Peaks
from nabviz.arrays import Floats, Integers, Mask
from nabviz.errors import AnalysisError

#: The prior for the energy at zero ADC, as a mixture of Gaussians. Each pair is a standard
#: deviation, as a fraction of the highest line's energy, and its probability.
_OFFSETS = ((0.001, 0.55), (0.007, 0.37), (0.035, 0.08))
#: The same prior for the quadratic term at the highest line, for each degree of the curve.
_BENDS = {1: ((0.001, 0.97), (0.02, 0.03)), 2: ((0.002, 0.5), (0.03, 0.5))}
#: Accidental peaks are uniform in log(ADC), over a range of this many factors of e.
_CHANCE_RANGE = 3.0
#: How many hypotheses are kept, and how far their log odds may lie below the best.
_MAX_HYPOTHESES, _MAX_LOG_ODDS_BEHIND = 400, 18.0
#: The best hypothesis must be this many times as likely as all of its rivals together.
_MIN_ODDS = 20.0
#: A line within this many keV of a stronger line of its kind is not expected to have its own peak.
_UNRESOLVED = 1.5
#: For each secondary kind of radiation, the probability that its first line has a peak.
_SECONDARY = {"photons": 0.2, "Auger electrons": 0.02, "escape peaks": 0.2}
#: Peaks that come with Cs-137's one line, in keV: barium and lead X-rays, and backscatter.
_WITH_CAESIUM = (32.5, 76.0, 192.0)


class _Hypotheses(NamedTuple):
    log_odds: Floats
    #: For each hypothesis and line, the index of the peak, or −1 if the line has none.
    peak: Integers
    #: ADC = curve · (1, u, u²), where u is the energy divided by that of the highest line.
    curve: Floats
    covariance: Floats


def match(peaks: Peaks, lines: Sequence[Line], degree: int) -> tuple[Integers, list[Line]]:
    """Return the indices of the matched peaks, in order of energy, and their lines.

    Raise AnalysisError if no hypothesis fits, or if more than one does.
    """
    if not len(peaks.centre):
        raise AnalysisError("No peak stands out above zero; more events are needed")
    if len(lines) == 1:
        return np.array([_lone_peak(peaks, lines[0].energy)]), list(lines)

    lines = [line for line in lines if not _is_hidden(line, lines)]
    # The most probable lines go first, so that the right hypothesis is never dropped.
    lines = sorted(lines, key=lambda k: (k.is_secondary, -_prominence(k, lines), -k.energy))
    energy = np.array([line.energy for line in lines])
    hypotheses = _grow_hypotheses(peaks, lines, degree)
    peak, odds = hypotheses.peak, hypotheses.log_odds
    possible = (peak >= 0).sum(1) > 1
    if not possible.any():
        raise _no_match(peaks)
    peak, odds = peak[possible], odds[possible]
    best = peak[odds.argmax()]
    found = np.flatnonzero(best >= 0)
    found = found[np.argsort(energy[found])]

    # A hypothesis is a rival if it puts a line at a peak that disagrees with the best curve.
    curve = np.polynomial.Polynomial.fit(
        peaks.centre[best[found]], energy[found], 2 if len(found) > 3 else 1
    )
    gain = curve.deriv()(peaks.centre)
    slack = np.maximum(0.7 * (gain * peaks.fwhm)[peak], 0.002 * energy)
    off = (peak >= 0) & (peak != best) & (np.abs(curve(peaks.centre)[peak] - energy) > slack)
    rival = off.any(1) & ~(peak[:, found] == best[found]).all(1)
    support = np.logaddexp.reduce(odds[~rival])

    # The more peaks a hypothesis leaves unexplained, the likelier it is that the source is wrong. A
    # list of energies is often incomplete, so the requirement is weaker for a list.
    unexplained = np.delete(peaks.strength, best[found]).sum() / peaks.strength.sum()
    if support < 4.5 * unexplained ** (1 if lines[found[0]].source else 1.5) - 1:
        raise _no_match(peaks)
    if rival.any() and support - np.logaddexp.reduce(odds[rival]) < math.log(_MIN_ODDS):
        other = peak[rival][odds[rival].argmax()]
        raise AnalysisError(
            "The match is ambiguous: either "
            f"{_describe_hypothesis(peaks, energy, best, other)}, or "
            f"{_describe_hypothesis(peaks, energy, other, best)}; "
            "add another line, take more events, or calibrate each channel separately"
        )
    return best[found], [lines[k] for k in found]


def _is_hidden(line: Line, lines: Sequence[Line]) -> bool:
    """Whether the line only moves a neighbour's peak, so that its absence is no evidence."""
    near = (k for k in lines if abs(k.energy - line.energy) < _UNRESOLVED)
    return any(k.family == line.family and k.intensity > line.intensity for k in near)


def _prominence(line: Line, lines: Sequence[Line]) -> float:
    """Return the intensity relative to the strongest line of the same source and kind.

    An energy that was given as a number has a prominence of 1.
    """
    family = [k.intensity for k in lines if k.family == line.family]
    return line.intensity / max(family) if line.source else 1.0


def _grow_hypotheses(peaks: Peaks, lines: Sequence[Line], degree: int) -> _Hypotheses:
    """Build the hypotheses, adding the `lines` one at a time."""
    top = max(k.energy for k in lines if not k.is_secondary and _prominence(k, lines) > 0.1)
    adc = peaks.centre
    # Tails, unresolved lines and nonlinearity move a peak's centre by a fraction of its width.
    variance = peaks.centre_error**2 + (0.12 * peaks.fwhm) ** 2 + (4e-4 * adc) ** 2
    # A strong peak is seldom accidental, so count only the peaks that are about as strong or more.
    rank = 0.5 + (1 / (1 + (peaks.strength[:, None] / peaks.strength) ** 2)).sum(1)
    by_chance = rank / (_CHANCE_RANGE * adc)

    now = _Hypotheses(
        np.empty(0), np.empty((0, len(lines)), np.intp), np.empty((0, 3)), np.empty((0, 3, 3))
    )
    none_yet = 0.0
    for k, line in enumerate(lines):
        # The last row stands for the hypothesis that has matched nothing so far.
        so_far = np.vstack([now.peak, np.full(len(lines), -1)])
        present, fits_counts = _expectations(peaks, lines[:k], line, so_far)
        u = line.energy / top
        basis = np.array([1, u, u * u])
        cross_covariance = now.covariance @ basis
        spread = (cross_covariance @ basis)[:, None] + variance
        miss = adc - (now.curve @ basis)[:, None]
        r, p = np.nonzero(miss**2 < 16 * spread)
        earlier = now.peak[r, :k]
        lower = np.array([j.energy < line.energy for j in lines[:k]], bool)
        in_order = (earlier < 0) | np.where(lower, earlier < p[:, None], earlier > p[:, None])
        r, p = r[in_order.all(1)], p[in_order.all(1)]
        s, d = spread[r, p], miss[r, p]
        density = np.exp(-0.5 * d * d / s) / np.sqrt(2 * math.pi * s)
        density *= fits_counts[r, p] * _widths_agree(peaks, now.peak[r], p)
        matched = _Hypotheses(
            now.log_odds[r] + np.log(present[r] * density / by_chance[p]),
            now.peak[r],
            now.curve[r] + cross_covariance[r] * (d / s)[:, None],
            now.covariance[r]
            - cross_covariance[r, :, None] * cross_covariance[r, None, :] / s[:, None, None],
        )
        matched.peak[:, k] = p
        absent = now._replace(log_odds=now.log_odds + np.log1p(-present[:-1]))
        odds = none_yet + np.log(present[-1] / rank)
        new = _first_matches(adc, variance, odds, u, degree, np.arange(len(lines)) == k)
        none_yet += math.log1p(-present[-1])
        joined = [np.concatenate(parts) for parts in zip(matched, absent, new, strict=True)]
        kept = np.argsort(-joined[0])[:_MAX_HYPOTHESES]
        kept = kept[joined[0][kept] > joined[0].max() - _MAX_LOG_ODDS_BEHIND]
        now = _Hypotheses(*(part[kept] for part in joined))
    return now


def _first_matches(
    adc: Floats, variance: Floats, odds: Floats, u: float, degree: int, line: Mask
) -> _Hypotheses:
    """Start hypotheses at this line: one for each peak, size of offset and size of bend."""
    priors = np.array([(o, b, p * q) for o, p in _OFFSETS for b, q in _BENDS[degree]])
    peak = np.repeat(np.arange(len(adc)), len(priors))
    offset, bend, chance = np.tile(priors, (len(adc), 1)).T
    scale = adc[peak] / u
    # The curve can shift or bend while it passes through this peak, which is itself uncertain.
    directions = np.array([[1, -1 / u, 0], [0, -u, 1], [0, 1 / u, 0]])
    sizes = np.column_stack([(offset * scale) ** 2, (bend * scale) ** 2, variance[peak]])
    return _Hypotheses(
        odds[peak] + np.log(chance),
        np.where(line, peak[:, None], -1),
        np.outer(scale, [0, 1, 0]),
        np.tensordot(sizes, directions[:, :, None] * directions[:, None, :], 1),
    )


def _expectations(
    peaks: Peaks, earlier: Sequence[Line], line: Line, so_far: Integers
) -> tuple[Floats, Floats]:
    """For each hypothesis, return how likely `line` is to have a peak, and how each peak fits.

    The second value compares each peak's counts with those that the line's intensity predicts.
    """
    family = [k for k, other in enumerate(earlier) if other.family == line.family]
    seen = so_far[:, family] >= 0
    present = (seen.sum(1) + (_SECONDARY[line.kind] if line.is_secondary else 0.85)) / (
        len(family) + 1
    )
    size_agreement = np.ones((len(so_far), len(peaks.centre)))
    if line.source and family:
        any_seen, strongest = seen.any(1), np.array(family)[seen.argmax(1)]
        energy, intensity = np.array([(k.energy, k.intensity) for k in earlier])[strongest].T
        expected = peaks.counts[so_far[np.arange(len(so_far)), strongest]]
        expected = expected * line.intensity / intensity
        present *= np.where(any_seen, np.where(expected > 2 * peaks.counts.min(), 1, 0.5), 0.3)
        # The detector's efficiency is unknown, but is much the same for lines close together.
        width = (0.45 + 0.7 * np.abs(np.log(line.energy / energy)))[:, None]
        pull = np.log(peaks.counts / expected[:, None]) / width
        agreement = np.maximum(1.3 / width, 1) * np.exp(-(pull**2) / 2)
        size_agreement[any_seen] = 0.15 + 0.85 * agreement[any_seen]
    return present, size_agreement


def _widths_agree(peaks: Peaks, so_far: Integers, peak: Integers) -> Floats:
    """Compare the width of `peak` with that of the hypothesis's first peak.

    A detector's lines widen with energy, and at most in proportion to it. The value is near 1 if
    the widths agree with that, and small for a broad hump or a narrow spike.
    """
    first = so_far[np.arange(len(peak)), (so_far >= 0).argmax(1)]
    wider, higher = (np.log(column[peak] / column[first]) for column in (peaks.fwhm, peaks.centre))
    beyond = wider - np.clip(wider, np.minimum(higher, 0), np.maximum(higher, 0))
    variance = 0.3**2 + 1.5 / peaks.counts[peak] + 1.5 / peaks.counts[first]
    return np.asarray(0.003 + np.exp(-0.5 * beyond**2 / variance))


def _lone_peak(peaks: Peaks, energy: float) -> int:
    """Choose the peak for a single line. With no pattern, one peak must be far the strongest."""
    prominent = np.flatnonzero(peaks.strength > 0.1 * peaks.strength.max())
    others = peaks.centre[prominent[:-1]] / peaks.centre[prominent[-1]] * energy
    if abs(energy - 661.657) < 1:
        others = others[np.abs(others[:, None] / _WITH_CAESIUM - 1).min(1) > 0.15]
    if len(others):
        raise AnalysisError(
            f"The match is ambiguous: {energy:.6g} keV could be any of the peaks at "
            f"{_strongest(peaks, len(prominent))} ADC; add a second line"
        )
    return int(prominent[-1])


def _no_match(peaks: Peaks) -> AnalysisError:
    if len(peaks.centre) == 1:
        return AnalysisError(
            f"Only one peak stands out, at {peaks.centre[0]:.5g} ADC; "
            "take more events, or give its line alone"
        )
    return AnalysisError(
        f"The lines do not match the peaks, of which the strongest are at {_strongest(peaks, 5)} "
        "ADC; check the source, add the lines of those peaks, or take more events"
    )


def _strongest(peaks: Peaks, count: int) -> str:
    chosen = np.sort(np.argsort(-peaks.strength)[: min(count, 5)])
    return ", ".join(f"{centre:.5g}" for centre in peaks.centre[chosen])


def _describe_hypothesis(
    peaks: Peaks, energy: Floats, hypothesis: Integers, other: Integers
) -> str:
    """Say where a hypothesis puts two of its lines, preferring those on which `other` differs."""
    found = np.flatnonzero(hypothesis >= 0)
    shown = sorted(found, key=lambda k: hypothesis[k] == other[k])[:2]
    return " and ".join(
        f"{energy[k]:.1f} keV is at {peaks.centre[hypothesis[k]]:.5g} ADC"
        for k in sorted(shown, key=lambda k: energy[k])
    )
