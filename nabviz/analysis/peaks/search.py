"""Finding the peaks of a spectrum whose scale, resolution and background are all unknown."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, xlogy

from nabviz.analysis.inputs import Window
from nabviz.analysis.peaks.line_shape import FWHM_PER_SIGMA
from nabviz.arrays import Floats

MAX_PEAKS = 30
#: The half-widths of the search window, as fractions of its position. They cover detectors from
#: germanium to plastic scintillator.
_WIDTHS = np.geomspace(1.5e-4, 0.2, 19)[:, None]
#: The widths of the side bands, in units of the window's width. With wide bands, five events on no
#: background can count as a peak.
_BANDS = (0.7, 2.5, 10.0)
_SEARCH_POSITIONS = 1200
#: A peak must exceed both side bands together, and each band alone, by these numbers of standard
#: deviations. An edge of the spectrum fails the second test.
_ABOVE_BOTH, _ABOVE_EACH = 4.3, 2.3
_MAX_RELATIVE_FWHM = 0.45  # FWHM ÷ centre
#: A window for a fit extends this many FWHM to each side, or until it meets its neighbour's window.
_REACH = 3.5


class Peaks(NamedTuple):
    """The peaks of a spectrum in order of centre, in the unit of the energies."""

    centre: Floats
    centre_error: Floats
    fwhm: Floats
    counts: Floats
    #: The square of the significance. It grows with the counts, but is small for a broad hump.
    strength: Floats


def find_peaks(energies: Floats) -> Peaks:
    """Find and roughly fit the `MAX_PEAKS` most significant peaks above zero."""
    events = _spread_ties(np.sort(energies[np.isfinite(energies)].astype(float)))
    centre, half, strength = _search(events)
    if not len(centre):
        return Peaks(*np.empty((5, 0)))
    centre, error, sigma, counts = _fit(events, centre, half / 1.6)
    fwhm = FWHM_PER_SIGMA * sigma
    real = (counts > 3) & (error < fwhm / 2) & (fwhm < _MAX_RELATIVE_FWHM * centre)
    # Two windows can settle on one peak. The first is the more significant.
    same = np.abs(centre[:, None] - centre) < np.minimum(fwhm[:, None], fwhm) * 0.7
    kept = np.flatnonzero(real & ~np.tril(same & real, -1).any(1))
    kept = kept[np.argsort(centre[kept])]
    return Peaks(centre[kept], error[kept], fwhm[kept], counts[kept], strength[kept])


def windows_around(centre: Floats, fwhm: Floats) -> list[Window]:
    """Return a window in which to fit each peak. The peaks must be in order of centre."""
    low, high = centre - _REACH * fwhm, centre + _REACH * fwhm
    between = centre[:-1] + np.diff(centre) * fwhm[:-1] / (fwhm[:-1] + fwhm[1:])
    low[1:], high[:-1] = np.maximum(low[1:], between), np.minimum(high[:-1], between)
    return list(zip(low.tolist(), high.tolist(), strict=True))


def peak_windows(energies: Floats, near: Window = (-math.inf, math.inf)) -> list[Window]:
    """Return a window for each peak that overlaps the range `near`, the strongest peak first."""
    centre, _, fwhm, _, strength = find_peaks(energies)
    # An accidental spike on a stronger peak is not a neighbour, and must not shorten its window.
    on_top = (np.abs(centre[:, None] - centre) < fwhm) & (strength[:, None] < strength)
    centre, fwhm, strength = (column[~on_top.any(1)] for column in (centre, fwhm, strength))
    windows = windows_around(centre, fwhm)
    wanted = (centre + fwhm > near[0]) & (centre - fwhm < near[1])
    return [windows[k] for k in np.argsort(-strength) if wanted[k]]


def _spread_ties(events: Floats) -> Floats:
    """Spread equal values evenly over one ADC step, or else each value would be a peak."""
    first = np.flatnonzero(np.diff(events, prepend=-np.inf))
    if not 1 < len(first) < 0.98 * len(events):
        return events
    ties = np.diff(first, append=len(events))
    place = (np.arange(len(events)) - np.repeat(first, ties) + 0.5) / np.repeat(ties, ties)
    return np.asarray(events + (place - 0.5) * np.diff(events[first]).min())


def _excess(inside: Floats, outside: Floats, ratio: Floats | float) -> Floats:
    """Return a window's signed, squared significance over bands that are `ratio` times as wide."""
    expected = np.maximum(inside + outside, 1) / (1 + ratio)
    deviance = xlogy(inside, inside / expected) + xlogy(outside, outside / (expected * ratio))
    return np.asarray(2 * deviance * np.sign(inside - expected))


def _search(events: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the centre, half-width and strength of windows that hold more than their side bands.

    The windows are centred on events and are counted in the sorted list, so no binning is needed.
    """
    positive = events[np.searchsorted(events, 0, "right") :]
    places = positive[:: max(2, len(positive) // _SEARCH_POSITIONS)]
    # A weak line far above the rest may lie between those places.
    if len(positive) > 10 * _SEARCH_POSITIONS:
        places = np.union1d(places, positive[-len(positive) // 20 :: len(positive) // 4000])
    half = _WIDTHS * places
    low, high = (np.searchsorted(events, places + side * half) for side in (-1, 1))
    # Wide windows need not be tried at every event: keep one for each third of a half-width.
    cell = np.floor(np.log(places) / _WIDTHS * 3)
    full = (high - low >= 4) & ((np.diff(cell, prepend=-np.inf) > 0) | (high - low < 30))
    at = np.broadcast_to(places, half.shape)[full]
    half, low, high = half[full], low[full], high[full]
    inside = (high - low).astype(float)

    strength, local = np.zeros((2, len(at)))
    for band in _BANDS:
        reach = np.minimum(2 * band * half, 0.5 * at)
        left = low - np.searchsorted(events, at - half - reach)
        right = np.searchsorted(events, at + half + reach) - high
        ratio = reach / (2 * half)
        k = np.flatnonzero(inside * ratio > np.maximum(left, right))
        each = _excess(inside[k], np.maximum(left, right)[k].astype(float), ratio[k])
        both = _excess(inside[k], (left + right)[k].astype(float), 2 * ratio[k])
        strength[k] = np.maximum(strength[k], np.minimum(both, 4 * each) * (each > _ABOVE_EACH**2))
        if band == _BANDS[0]:
            local = strength.copy()

    good = strength > _ABOVE_BOTH**2
    at, half, strength, local = at[good], half[good], strength[good], local[good]
    remaining, chosen = strength.copy(), list[int]()
    while len(chosen) < MAX_PEAKS and remaining.any():
        best = int(remaining.argmax())
        # A wide window around a doublet can score higher than the doublet's stronger line, but that
        # line is the peak. A slice from the top of one broad peak is not a peak, and it hardly
        # exceeds its nearest side bands.
        within = (np.abs(at - at[best]) < half[best]) & (2.5 * half < half[best])
        share = remaining * within / strength[best]
        sure = (share > 0.15) & (local > np.maximum(0.1 * strength, 30))
        share *= sure | ((share > 0.55) & (local > 0.25 * strength))
        if share.any():
            best = int(share.argmax())
        chosen.append(best)
        overlaps = np.abs(at - at[best]) < half + half[best]
        is_narrow_peak_on_top = (4 * half < half[best]) & (local > (_ABOVE_BOTH + 1) ** 2)
        remaining[overlaps & ~is_narrow_peak_on_top] = 0
    return at[chosen], half[chosen], strength[chosen]


def _fit(events: Floats, centre: Floats, sigma: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Fit a Gaussian to each peak, and return the centres, their errors, the σ and the counts.

    The background of a peak is a step plus the flanks of its neighbours. The likelihood is
    maximised by expectation-maximisation, for all peaks at once. Unlike `fit_peak`, this works on
    five events, and takes milliseconds for a whole spectrum.
    """
    grid = np.linspace(-3.6, 3.6, 25)
    counts, widest, narrowest = np.zeros(len(centre)), 2.5 * sigma, sigma / 30
    for _ in range(4):
        edges = centre[:, None] + sigma[:, None] * grid
        seen = np.diff(np.searchsorted(events, edges)).astype(float)
        x, width = (edges[:, 1:] + edges[:, :-1]) / 2, edges[:, 1] - edges[:, 0]
        flanks = np.diff(ndtr((edges[:, None] - centre[:, None]) / sigma[:, None]))
        # A much wider peak is background, and a peak at the same place is this one found twice.
        apart = np.abs(centre[:, None] - centre) > np.minimum(sigma[:, None], sigma) * 1.5
        neighbours = np.einsum("pqb,pq->pb", flanks, counts * apart * (sigma < 3 * sigma[:, None]))
        step = ndtr((grid[1:] + grid[:-1]) / 2)
        steps = np.array([1 - step, step])
        levels = np.column_stack([seen[:, :4].mean(1), seen[:, -4:].mean(1)]) + 0.05
        counts = np.maximum(seen.sum(1) - levels @ steps.sum(1), 0.02 * seen.sum(1) + 1)
        for _ in range(12):
            pull = (x - centre[:, None]) / sigma[:, None]
            shape = np.exp(-0.5 * pull**2) * (width / sigma / math.sqrt(2 * math.pi))[:, None]
            model = counts[:, None] * shape + levels @ steps + neighbours + 1e-9
            share = seen / model
            own = share * shape * counts[:, None]
            levels *= share @ steps.T / steps.sum(1)
            counts = own.sum(1) + 1e-9
            shift = (own * pull).sum(1) / counts
            spread = np.sqrt(np.maximum((own * pull**2).sum(1) / counts - shift**2, 0))
            centre = centre + shift * sigma
            sigma = np.clip(sigma * spread, np.maximum(width / 2, narrowest), widest)
    information = ((counts[:, None] * shape * pull) ** 2 / model).sum(1)
    # A few events can lie close together by chance, so the error is enlarged for small counts.
    return centre, sigma * np.sqrt((1 + 6 / counts) / (information + 1e-9)), sigma, counts
