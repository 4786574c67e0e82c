"""Choosing a cell of a resolution map: for one line, or for several without harm to the rest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter
from scipy.special import ndtri

from nabviz.analysis.peaks.line_shape import FWHM_PER_SIGMA
from nabviz.arrays import Floats, Mask
from nabviz.errors import AnalysisError

#: If a cell's line has less than this fraction of the usual counts, the filter has pushed the other
#: events into tails.
_LEAST_SHARE = 0.85
#: With fewer events, chance decides between neighbouring cells, so they are averaged.
_FEW_EVENTS = 500
#: A line with no fit in a cell counts as this many times its best width.
_NO_FIT = 10.0
#: Widths that differ by less than this fraction are equal, however many events there are.
_NEGLIGIBLE = 0.02
#: Lines whose widths are known to within this fraction have equal weight.
_WELL_MEASURED = 0.05
#: The spread of rise times may add this fraction of the line's σ to tall pulses, in quadrature.
_RISE_SHARE = 0.5
#: The scatter of energies ignores this fraction of the events on each side, and at least three.
_OUTLIERS = 0.03


class OtherLine(NamedTuple):
    """A line that was not asked for, and must not become wider."""

    widths: xr.Dataset
    #: Its FWHM ÷ centre with the rise and flat top that were given, or NaN if there is no fit.
    before: float


def best_cell(widths: xr.Dataset) -> dict[str, int]:
    """Return the rise and flat top of the narrowest line, among cells that keep the counts."""
    if not has_fit(widths):
        raise AnalysisError("No cell of the map has a peak that could be fitted")
    return _lowest(_scores(widths), widths)


def has_fit(widths: xr.Dataset) -> bool:
    return bool((widths["resolution"].to_numpy() > 0).any())


def shared_cell(
    wanted: Sequence[xr.Dataset], others: Sequence[OtherLine] = (), long_enough: Mask | bool = True
) -> dict[str, int] | None:
    """Return the cell that serves the `wanted` lines best, or None if every cell does harm.

    A cell does harm if it widens one of the `others`, or if its flat top is not `long_enough`.
    Among the cells that are equal for the wanted lines, the other lines decide. Every map must have
    a fit in some cell.
    """
    errors = np.array([_relative_error(widths) for widths in wanted])
    weights = 1 / np.maximum(errors, _WELL_MEASURED)
    loss = np.sqrt(np.average([_ratios(widths) ** 2 for widths in wanted], 0, weights))
    allowed = np.isfinite([_scores(widths) for widths in wanted]).any(axis=0) & long_enough
    usable = allowed.copy()
    for widths, before in others:
        # If the given flat top is too short, a peak may hold only the fast pulses of its line. No
        # usable cell need then be as good for that peak.
        if before > 0:
            scores, margin = _scores(widths), max(_relative_error(widths) / 2, _NEGLIGIBLE)
            is_no_wider = scores <= max(before, scores[usable].min(initial=np.inf)) * (1 + margin)
            # A weak line's scores are averaged over neighbouring cells. That hides a cell which
            # cancels pickup, so a cell also passes if its own fit is clearly narrower.
            is_narrower = widths["resolution"].to_numpy() < before * (1 - margin)
            allowed &= is_no_wider | (is_narrower & np.isfinite(scores))
    if not allowed.any():
        return None
    allowed &= loss <= loss[allowed].min() * (1 + np.hypot.reduce(weights * errors) / weights.sum())
    if others:
        loss = loss + np.mean([_ratios(line.widths) for line in others], axis=0)
    return _lowest(np.where(allowed, loss, np.inf), wanted[0])


def covers_the_rise(tall: NDArray[Any], line: NDArray[Any], widths: xr.Dataset) -> Mask:
    """Mark the cells whose flat top is long enough for tall pulses, which need not form a line.

    `tall` and `line` are the energies over (event, cell) of the tall pulses and of the line that
    `widths` maps. Too short a flat top loses a share of each pulse, and that share depends on the
    pulse's rise time. Energies then scatter against those of the longest flat top. Noise makes them
    scatter too, but it does so equally for the line's smaller pulses. A line's fit would miss this
    when only the slowest pulses suffer, because they form a tail.
    """
    shape = widths["fwhm"].shape
    tops = widths["flat_top"].to_numpy()
    fitted = widths["resolution"].to_numpy() > 0
    longest = np.where(fitted, tops, -1).argmax(axis=1)
    outer = min(max(_OUTLIERS, 3 / min(len(tall), len(line))), 0.25)
    variances = []
    with np.errstate(all="ignore"):
        for events in tall, line:
            energies = np.nan_to_num(events.reshape(-1, *shape).astype(float))
            full = energies[:, np.arange(shape[0]), longest, None]
            gain = np.median(energies / full, axis=0)
            low, high = np.quantile(energies / gain - full, (outer, 1 - outer), axis=0)
            variances.append(((high - low) / (2 * ndtri(outer))) ** 2)
    sigma = widths["fwhm"].to_numpy().flat[_scores(widths).argmin()] / FWHM_PER_SIGMA
    chance = 1 + 4 * np.sqrt(1 / len(tall) + 1 / len(line))
    return np.asarray(~(variances[0] > chance * variances[1] + (_RISE_SHARE * sigma) ** 2))


def _scores(widths: xr.Dataset) -> Floats:
    """Return each cell's FWHM ÷ centre. It is infinite in cells that must not be chosen."""
    score, counts = widths["resolution"].to_numpy(), widths["counts"].to_numpy()
    is_valid = score > 0
    is_valid &= counts >= _LEAST_SHARE * np.median(counts[is_valid])
    if widths.attrs["events"] < _FEW_EVENTS:
        score = uniform_filter(
            np.where(is_valid, score, np.median(score[is_valid])), 3, mode="nearest"
        )
    return np.where(is_valid, score, np.inf)


def _ratios(widths: xr.Dataset) -> Floats:
    scores = _scores(widths)
    return np.asarray(np.where(np.isfinite(scores), scores / scores.min(), _NO_FIT))


def _relative_error(widths: xr.Dataset) -> float:
    errors = widths["fwhm_error"].to_numpy() / widths["fwhm"].to_numpy()
    return float(errors.flat[_scores(widths).argmin()])


def _lowest(scores: Floats, widths: xr.Dataset) -> dict[str, int]:
    place = np.unravel_index(scores.argmin(), scores.shape)
    return {
        str(name): int(widths[name][k]) for name, k in zip(widths["fwhm"].dims, place, strict=True)
    }
