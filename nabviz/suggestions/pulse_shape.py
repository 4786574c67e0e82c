"""Measuring the pulses: their polarity, position, rise time and decay time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nabviz.arrays import Floats, Integers, Mask

_SIGNIFICANT, _CLEAR = 6, 30  # in standard deviations of the noise
_MOST_EXAMPLES = 200


def robust_sigma(values: Floats, grain: float = 0.0) -> float:
    """Return the standard deviation without outliers. `values` may be multiples of `grain`."""
    offsets = np.abs(values - np.median(values))
    sigma = 1.4826 * float(np.median(offsets))
    for _ in range(2):  # The median alone jumps about on values that are nearly whole numbers.
        sigma = math.sqrt(np.mean(offsets[offsets <= 3.5 * sigma + 2 * grain] ** 2))
    return sigma


def roughness_of(records: Floats) -> Floats:
    """Estimate each record's noise from the sample-to-sample changes near its start."""
    changes = np.abs(np.diff(records[:, : max(3, records.shape[1] // 10)], axis=1))
    return np.asarray(np.sort(changes)[:, : max(1, changes.shape[1] * 9 // 10)].mean(axis=1))


def running_sums(records: Floats) -> Floats:
    """Return an array in which column n is the sum of the samples before n."""
    sums = np.zeros((len(records), records.shape[1] + 1))
    np.cumsum(records, axis=1, out=sums[:, 1:])
    return sums


def ladder(least: int, most: int, ratio: float) -> list[int]:
    """Return whole numbers from `least` to `most`, each about `ratio` times the last."""
    steps = math.ceil(math.log(most / least, ratio)) + 1 if most > least else 1
    return sorted(set(np.rint(np.geomspace(most, least, steps)).astype(int).tolist()))


@dataclass(frozen=True)
class Steps:
    """Each record's steepest step. Positions are in samples; the record's length means none."""

    sign: int
    scale: int  # the samples averaged on either side of a step
    height: Floats  # zero where the record has no significant step
    position: Integers
    first: Integers  # the record's earliest step
    following: Integers  # the next step after the steepest
    clipped: Mask

    @property
    def examples(self) -> Integers:
        """The rows with the tallest quarter of the steps. Clipped rows count only if most are."""
        height = np.where(self.clipped, 0, self.height)
        if np.count_nonzero(height) < 0.05 * np.count_nonzero(self.height):
            height = self.height
        found = np.count_nonzero(height)
        return np.argsort(-height)[: min(max(found // 4, min(found, 12)), _MOST_EXAMPLES)]


def find_steps(records: Floats, sign: int | None) -> Steps:
    """Find the steps, at the finest scale at which the taller pulses stand clear of the noise."""
    length = records.shape[1]
    sums, tiny = running_sums(records), 1e-6 * float(np.abs(records).max()) + 1e-30
    grain, roughness = float(np.array_equal(sums[0], np.rint(sums[0]))), roughness_of(records)
    best = None
    for scale in ladder(min(2, length // 2), max(length // 16, min(2, length // 2)), 4):
        stride = max(1, scale // 4)
        ahead, behind = sums[:, 2 * scale :: stride], sums[:, : length + 1 - 2 * scale : stride]
        steps = (ahead - 2 * sums[:, scale : length + 1 - scale : stride] + behind) / scale
        some = steps.ravel()[:: 1 + 2 * (steps.size // 100_000)]
        # Integers with little or no noise still jump by one.
        least = max(robust_sigma(some, grain / scale), 0.5 * grain / math.sqrt(scale), tiny)
        sigma = least * np.maximum(roughness / (np.median(roughness) or 1), 1)
        up, down = steps.max(axis=1), -steps.min(axis=1)
        clarity = np.quantile(np.maximum(up, down) / sigma, 0.995)
        if best is None or clarity > best[0]:
            best = clarity, scale, stride, steps, sigma, up, down
        if clarity > _CLEAR:
            break
    assert best is not None
    _, scale, stride, steps, sigma, up, down = best

    if sign is None:
        # A pulse rises faster than it falls. Where both are alike, the side it stays on decides.
        start = records[:, : max(1, length // 50)].mean(axis=1)
        lean = up - down + (records.max(axis=1) + records.min(axis=1) - 2 * start) / 2
        votes = np.sign(lean) * np.clip(np.maximum(up, down) / sigma - _SIGNIFICANT, 0, _CLEAR)
        sign = -1 if votes.sum() < 0 else 1
    steps, height = (steps, up) if sign > 0 else (-steps, down)
    height = np.where(height > _SIGNIFICANT * sigma, height, 0.0)
    over = steps > np.maximum(_SIGNIFICANT * sigma, 0.05 * height)[:, None]
    steepest = steps.argmax(axis=1)
    onsets = over & ~np.pad(over, ((0, 0), (1, 0)))[:, :-1]
    onsets &= np.arange(steps.shape[1]) > steepest[:, None] + 4 * scale // stride

    def position(found: Any, column: Integers) -> Integers:
        return np.where(found, scale + stride * column, length)

    return Steps(
        sign,
        scale,
        height,
        position(height > 0, steepest),
        position(height > 0, over.argmax(axis=1)),
        position(onsets.any(axis=1), onsets.argmax(axis=1)),
        (records == (records.max if sign > 0 else records.min)(axis=1)[:, None]).sum(axis=1) >= 4,
    )


def rise_time(x: Floats, steps: Steps) -> int:
    """Measure the rise time of the slower pulses, in samples. `x` has positive pulses.

    That is the span over which a pulse gains nearly as much as it does over three times the span.
    """
    rows, length = steps.examples, x.shape[1]
    reach = min(max(length // 3, 4), 8192)
    window = (steps.position[rows, None] + np.arange(-reach, reach + 1)).clip(0, length - 1)
    pulses = x[rows[:, None], window]
    noise = float(np.median(x[rows, : max(2, length // 50)].std(axis=1)))
    height = float(np.median(pulses[:, reach:].max(axis=1) - np.median(pulses[:, :reach], axis=1)))
    # Faint pulses are averaged in groups until they are clear.
    group = int(np.clip((_CLEAR * noise / max(height, 1e-30)) ** 2, 1, len(rows)))
    pulses = pulses[: len(rows) // group * group].reshape(-1, group, window.shape[1]).mean(axis=1)

    def gain(span: int) -> Floats:
        low, high = max(reach - span - steps.scale, 0), reach + span + steps.scale + 1
        near = pulses[:, low:high]
        return np.asarray((near[:, span:] - near[:, :-span]).max(axis=1))

    spans = ladder(1, reach // 3, 1.2)
    risen = [gain(k) >= 0.97 * gain(3 * k) - noise / math.sqrt(group) for k in spans]
    risen[-1][:] = True
    return max(
        math.ceil(np.quantile(np.take(spans, np.argmax(risen, axis=0)), 0.9)), steps.scale // 4
    )


def decay_time(x: Floats, steps: Steps, rise: int, baseline_length: int) -> float:
    """Measure τ in samples, or inf if no decay shows. `x` has positive pulses on a zero baseline.

    Along a tail x + c Σx is constant, so c is minus the slope of x against its own running sum.
    """
    rows, half = steps.examples, baseline_length // 2
    if half and len(rows) > 8:
        # A pulse that rides on an earlier tail seems to decay too fast.
        tilt = np.abs(x[rows, :half].mean(axis=1)) / steps.height[rows]
        rows = rows[tilt <= np.median(tilt)]
    slopes, spans = [], []
    for row in rows:
        margin = (rise + steps.scale) * (steps.following[row] < x.shape[1])
        tail = x[row, steps.position[row] + rise : max(steps.following[row] - margin, 0)]
        if len(tail) < 4:
            continue
        # Stop where the tail has sunk to a tenth, and skip its start, which may overshoot.
        sums, box = np.cumsum(tail), max(1, min(max(rise, steps.scale), len(tail) // 4))
        means = sums[box:] - sums[:-box]
        sunk = means < 0.1 * means[0]
        if sunk.any():
            late = 3 * int(sunk.argmax()) // 4
            # A square pulse, as from a pulser, stays up and then drops, and the drop is no decay.
            is_square = late > 2 * box and means[late] > 0.8 * means[0]
            tail = tail[: max(late if is_square else sunk.argmax() + box // 2, 4)]
        tail = tail[len(tail) // 5 :]
        area = np.cumsum(tail) - tail
        area -= area.mean()
        if area.any():
            slopes.append(-(area @ tail) / (area @ area))
            spans.append(len(tail))
    if not slopes:
        return math.inf
    c = float(np.median(slopes))
    if c * np.median(spans) < 1e-3 or c < 2 * robust_sigma(np.array(slopes)) / math.sqrt(
        len(slopes)
    ):
        return math.inf
    return -1 / math.log1p(-min(c, 0.8))
