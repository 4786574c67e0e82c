"""Choosing the trigger's rise time and threshold, so that it finds the small pulses."""

import numpy as np

from nabviz.arrays import Floats
from nabviz.suggestions.noise import DOUBLE_TRAPEZOID, NoiseMeter, filtered

_THRESHOLD_SIGMAS, _LOWEST_THRESHOLD_SIGMAS = 5, 4
#: A trigger is long enough once the small pulses stand this many σ over its noise.
_PLENTY_SIGMAS = 16
#: It may be longer or shorter than usual if a tenth of the pulses are under this many σ.
_NEEDED_SIGMAS = 9.5


def _trigger(sums: Floats, rise: int, flat_top: int) -> Floats:
    """Return the trigger on a grid that is fine enough to give heights within a few percent."""
    return filtered(sums, DOUBLE_TRAPEZOID, rise, rise + flat_top, max(1, rise // 8))


def choose_rise(
    meter: NoiseMeter, sums: Floats, pulse: Floats, usual: list[int], others: list[int], top: int
) -> int:
    """Choose the shortest rise that finds the small pulses, as it best separates close pulses.

    `sums` and `pulse` are the running sums of the records and of one average pulse. One of the
    `others` is chosen only if the `usual` rises lose pulses.
    """

    def noise_of(rises: list[int]) -> Floats:
        """Return the noise as a height of the average pulse, which a short trigger sees in part."""
        gains = [_trigger(pulse, rise, top).max() for rise in rises]
        sigmas = [meter.sigma(DOUBLE_TRAPEZOID, rise, top) for rise in rises]
        return np.asarray(sigmas / np.maximum(gains, 1e-3 * max(gains) + 1e-30))

    def small_pulses(rises: list[int], noise: Floats, share: float) -> float:
        best = rises[int(noise.argmin())]
        heights = _trigger(sums, best, top).max(axis=1) / max(
            _trigger(pulse, best, top).max(), 1e-30
        )
        heights = heights[heights > _LOWEST_THRESHOLD_SIGMAS * noise.min()]
        return float(np.quantile(heights, share)) if len(heights) else 0.0

    noise = noise_of(usual)
    small = small_pulses(usual, noise, 0.05)
    choice = int(np.argmax(noise <= max(1.2 * noise.min(), small / _PLENTY_SIGMAS)))
    if not others or small >= _NEEDED_SIGMAS * noise[choice]:
        return usual[choice]
    rises, noise = usual + others, np.append(noise, noise_of(others))
    enough = max(1.03 * noise.min(), small_pulses(rises, noise, 0.1) / _NEEDED_SIGMAS)
    return rises[choice + int(np.argmax(noise[choice:] <= enough))]


def choose_threshold(sums: Floats, sigma: float, rise: int, flat_top: int) -> float:
    """Return 5σ, or 4σ if many pulses that come at one time in the record lie between the two."""
    trigger = _trigger(sums, rise, flat_top)
    at_pulse = trigger[:, trigger.mean(axis=0).argmax()]
    between = (at_pulse > _LOWEST_THRESHOLD_SIGMAS * sigma) & (at_pulse < _THRESHOLD_SIGMAS * sigma)
    is_low = between.sum() > 0.05 * len(between) + 2
    return sigma * (_LOWEST_THRESHOLD_SIGMAS if is_low else _THRESHOLD_SIGMAS)


def found_share(sums: Floats, rise: int, flat_top: int, threshold: float) -> float:
    """Return the share of the records in which the trigger reaches the threshold."""
    return float(np.mean(_trigger(sums, rise, flat_top).max(axis=1) >= threshold))
