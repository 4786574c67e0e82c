"""Which peak is which line.

A reading gives some of the lines a peak each. Its odds are those of the peaks lying where they do
if the reading is right, against their lying there by chance. Readings grow a line at a time, each
with a Kalman filter that says where its next line should be, and the best few hundred go on.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nabviz.analysis.calibration.lines import Line
from nabviz.analysis.peaks.search import Peaks
from nabviz.arrays import Floats, Integers, Mask
from nabviz.errors import AnalysisError

#: How far zero ADC is from zero keV, as a share of the top line: standard deviation, and chance.
_OFFSETS = ((0.001, 0.55), (0.007, 0.37), (0.035, 0.08))
#: The same for the curve's bend at the top line, by the degree that was asked for.
_BENDS = {1: ((0.001, 0.97), (0.02, 0.03)), 2: ((0.002, 0.5), (0.03, 0.5))}
#: Chance peaks lie evenly in log ADC, over this many factors of e.
_CHANCE_RANGE = 3.0
#: How many readings go on, and how far below the best, in log odds, they may lie.
_KEPT, _HOPELESS = 400, 18.0
#: The best reading must be this much likelier than all of its rivals together.
_ODDS = 20.0
#: A line this near to a stronger one of its kind, in keV, is not expected to have its own peak.
_UNRESOLVED = 1.5
#: The chance of a peak at the first line of each kind that a source is not used for.
_SECONDARY = {"photons": 0.2, "Auger electrons": 0.02, "escape peaks": 0.2}
#: Peaks that come with Cs-137's one line, in keV: barium and lead X-rays, and backscatter.
_WITH_CAESIUM = (32.5, 76.0, 192.0)


class _Readings(NamedTuple):
    log_odds: Floats
    #: For each line its peak, or −1.
    peak: Integers
    #: ADC = curve · (1, u, u²), where u is keV ÷ the top line.
    curve: Floats
    covariance: Floats


def match(peaks: Peaks, lines: Sequence[Line], degree: int) -> tuple[Integers, list[Line]]:
    """The peaks that are lines, from the lowest up, and those lines. Refuses to guess."""
    if not len(peaks.centre):
        raise AnalysisError("No peak stands out above zero; more events are needed")
    if len(lines) == 1:
        return np.array([_lone_peak(peaks, lines[0].energy)]), list(lines)

    lines = [line for line in lines if not _is_hidden(line, lines)]
    # The lines that are surest to be there go first, so that the right reading is never dropped.
    lines = sorted(lines, key=lambda k: (k.is_secondary, -_prominence(k, lines), -k.energy))
    energy = np.array([line.energy for line in lines])
    readings = _grow(peaks, lines, degree)
    peak, odds = readings.peak, readings.log_odds
    possible = (peak >= 0).sum(1) > 1
    if not possible.any():
        raise _no_match(peaks)
    peak, odds = peak[possible], odds[possible]
    best = peak[odds.argmax()]
    found = np.flatnonzero(best >= 0)
    found = found[np.argsort(energy[found])]

    # A reading is a rival if it has a peak where the best reading's curve would not put that line.
    curve = np.polynomial.Polynomial.fit(
        peaks.centre[best[found]], energy[found], 2 if len(found) > 3 else 1
    )
    gain = curve.deriv()(peaks.centre)
    slack = np.maximum(0.7 * (gain * peaks.fwhm)[peak], 0.002 * energy)
    off = (peak >= 0) & (peak != best) & (np.abs(curve(peaks.centre)[peak] - energy) > slack)
    rival = off.any(1) & ~(peak[:, found] == best[found]).all(1)
    support = np.logaddexp.reduce(odds[~rival])

    # The more that a reading leaves unexplained, the likelier that the source is another.
    # A list of energies is often partial, so it is held to less.
    unexplained = np.delete(peaks.strength, best[found]).sum() / peaks.strength.sum()
    if support < 4.5 * unexplained ** (1 if lines[found[0]].source else 1.5) - 1:
        raise _no_match(peaks)
    if rival.any() and support - np.logaddexp.reduce(odds[rival]) < math.log(_ODDS):
        other = peak[rival][odds[rival].argmax()]
        raise AnalysisError(
            f"The match is ambiguous: either {_told(peaks, energy, best, other)}, or "
            f"{_told(peaks, energy, other, best)}; another line would settle it, or more events, "
            "or calibrating mixed channels apart"
        )
    return best[found], [lines[k] for k in found]


def _is_hidden(line: Line, lines: Sequence[Line]) -> bool:
    """Whether the line only moves a neighbour's peak, so that its absence is no evidence."""
    near = (k for k in lines if abs(k.energy - line.energy) < _UNRESOLVED)
    return any(k.family == line.family and k.intensity > line.intensity for k in near)


def _prominence(line: Line, lines: Sequence[Line]) -> float:
    """The intensity as a share of the strongest of its source and kind; 1 for a bare energy."""
    family = [k.intensity for k in lines if k.family == line.family]
    return line.intensity / max(family) if line.source else 1.0


def _grow(peaks: Peaks, lines: Sequence[Line], degree: int) -> _Readings:
    top = max(k.energy for k in lines if not k.is_secondary and _prominence(k, lines) > 0.1)
    adc = peaks.centre
    # Tails, blends and a detector's own kinks move a centre by a part of its width.
    variance = peaks.centre_error**2 + (0.12 * peaks.fwhm) ** 2 + (4e-4 * adc) ** 2
    # A strong peak is seldom there by chance: count only those that are about as strong or more.
    rank = 0.5 + (1 / (1 + (peaks.strength[:, None] / peaks.strength) ** 2)).sum(1)
    by_chance = rank / (_CHANCE_RANGE * adc)

    now = _Readings(
        np.empty(0), np.empty((0, len(lines)), np.intp), np.empty((0, 3)), np.empty((0, 3, 3))
    )
    none_yet = 0.0
    for k, line in enumerate(lines):
        # The last row stands for the reading that has matched nothing so far.
        so_far = np.vstack([now.peak, np.full(len(lines), -1)])
        present, fits_counts = _expectations(peaks, lines[:k], line, so_far)
        u = line.energy / top
        basis = np.array([1, u, u * u])
        lever = now.covariance @ basis
        spread = (lever @ basis)[:, None] + variance
        miss = adc - (now.curve @ basis)[:, None]
        r, p = np.nonzero(miss**2 < 16 * spread)
        earlier = now.peak[r, :k]
        lower = np.array([j.energy < line.energy for j in lines[:k]], bool)
        in_order = (earlier < 0) | np.where(lower, earlier < p[:, None], earlier > p[:, None])
        r, p = r[in_order.all(1)], p[in_order.all(1)]
        s, d = spread[r, p], miss[r, p]
        density = np.exp(-0.5 * d * d / s) / np.sqrt(2 * math.pi * s)
        density *= fits_counts[r, p] * _widths_agree(peaks, now.peak[r], p)
        matched = _Readings(
            now.log_odds[r] + np.log(present[r] * density / by_chance[p]),
            now.peak[r],
            now.curve[r] + lever[r] * (d / s)[:, None],
            now.covariance[r] - lever[r, :, None] * lever[r, None, :] / s[:, None, None],
        )
        matched.peak[:, k] = p
        absent = now._replace(log_odds=now.log_odds + np.log1p(-present[:-1]))
        odds = none_yet + np.log(present[-1] / rank)
        new = _first_matches(adc, variance, odds, u, degree, np.arange(len(lines)) == k)
        none_yet += math.log1p(-present[-1])
        joined = [np.concatenate(parts) for parts in zip(matched, absent, new, strict=True)]
        kept = np.argsort(-joined[0])[:_KEPT]
        kept = kept[joined[0][kept] > joined[0].max() - _HOPELESS]
        now = _Readings(*(part[kept] for part in joined))
    return now


def _first_matches(
    adc: Floats, variance: Floats, odds: Floats, u: float, degree: int, line: Mask
) -> _Readings:
    """Readings that begin with this line: one for each peak, size of offset and size of bend."""
    priors = np.array([(o, b, p * q) for o, p in _OFFSETS for b, q in _BENDS[degree]])
    peak = np.repeat(np.arange(len(adc)), len(priors))
    offset, bend, chance = np.tile(priors, (len(adc), 1)).T
    scale = adc[peak] / u
    # The curve can shift or bend while it holds on to this peak, and the peak itself is uncertain.
    ways = np.array([[1, -1 / u, 0], [0, -u, 1], [0, 1 / u, 0]])
    sizes = np.column_stack([(offset * scale) ** 2, (bend * scale) ** 2, variance[peak]])
    return _Readings(
        odds[peak] + np.log(chance),
        np.where(line, peak[:, None], -1),
        np.outer(scale, [0, 1, 0]),
        np.tensordot(sizes, ways[:, :, None] * ways[:, None, :], 1),
    )


def _expectations(
    peaks: Peaks, earlier: Sequence[Line], line: Line, so_far: Integers
) -> tuple[Floats, Floats]:
    """For each reading, the chance that `line` has a peak, and how well each peak's size suits."""
    family = [k for k, other in enumerate(earlier) if other.family == line.family]
    seen = so_far[:, family] >= 0
    present = (seen.sum(1) + (_SECONDARY[line.kind] if line.is_secondary else 0.85)) / (
        len(family) + 1
    )
    suits = np.ones((len(so_far), len(peaks.centre)))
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
        suits[any_seen] = 0.15 + 0.85 * agreement[any_seen]
    return present, suits


def _widths_agree(peaks: Peaks, so_far: Integers, peak: Integers) -> Floats:
    """Near 1 if `peak` is as wide as the reading's first allows; small for a hump or a spike.

    A detector's lines widen with energy, and at most in proportion to it.
    """
    first = so_far[np.arange(len(peak)), (so_far >= 0).argmax(1)]
    wider, higher = (np.log(column[peak] / column[first]) for column in (peaks.fwhm, peaks.centre))
    beyond = wider - np.clip(wider, np.minimum(higher, 0), np.maximum(higher, 0))
    variance = 0.3**2 + 1.5 / peaks.counts[peak] + 1.5 / peaks.counts[first]
    return np.asarray(0.003 + np.exp(-0.5 * beyond**2 / variance))


def _lone_peak(peaks: Peaks, energy: float) -> int:
    """With one line there is no pattern to find, so one peak must dwarf the others."""
    prominent = np.flatnonzero(peaks.strength > 0.1 * peaks.strength.max())
    others = peaks.centre[prominent[:-1]] / peaks.centre[prominent[-1]] * energy
    if abs(energy - 661.657) < 1:
        others = others[np.abs(others[:, None] / _WITH_CAESIUM - 1).min(1) > 0.15]
    if len(others):
        raise AnalysisError(
            f"The match is ambiguous: {energy:.6g} keV could be any of the peaks at "
            f"{_strongest(peaks, len(prominent))} ADC; a second line would settle it"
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


def _told(peaks: Peaks, energy: Floats, reading: Integers, other: Integers) -> str:
    """Two of a reading's lines, those first on which the other differs."""
    found = np.flatnonzero(reading >= 0)
    told = sorted(found, key=lambda k: reading[k] == other[k])[:2]
    return " and ".join(
        f"{energy[k]:.1f} keV is at {peaks.centre[reading[k]]:.5g} ADC"
        for k in sorted(told, key=lambda k: energy[k])
    )
