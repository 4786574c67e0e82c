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
    #: (record, column): where the records rise. Column k is the sample `scale + k * stride`.
    rising: Mask
    stride: int

    def calm(self, rows: Integers, length: int, margin: int) -> Mask:
        """Return which samples of these records are over `margin` samples from every step."""
        counts = running_sums(self.rising[rows].astype(float))
        column = (np.arange(length) - self.scale) / self.stride
        reach = margin / self.stride + 1
        low, high = (
            np.clip(column + k, 0, counts.shape[1] - 1).astype(int) for k in (-reach, reach)
        )
        return np.asarray(counts[:, high] == counts[:, low])

    @property
    def examples(self) -> Integers:
        """The rows with the tallest quarter of the steps. Clipped rows count only if most are."""
        height = np.where(self.clipped, 0, self.height)
        if np.count_nonzero(height) < 0.05 * np.count_nonzero(self.height):
            height = self.height
        found = np.count_nonzero(height)
        return np.argsort(-height)[: min(max(found // 4, min(found, 12)), _MOST_EXAMPLES)]


def find_steps(records: Floats, grain: float, sign: int | None) -> Steps:
    """Find the steps, at the finest scale at which the taller pulses stand clear of the noise."""
    length = records.shape[1]
    sums, tiny = running_sums(records), 1e-6 * float(np.abs(records).max()) + 1e-30
    roughness, finest = roughness_of(records), 1 if length < 32 else 2
    best = None
    for scale in ladder(finest, max(length // 16, finest), 4):
        stride = max(1, scale // 4)
        ahead, behind = sums[:, 2 * scale :: stride], sums[:, : length + 1 - 2 * scale : stride]
        steps = (ahead - 2 * sums[:, scale : length + 1 - scale : stride] + behind) / scale
        some = steps.ravel()[:: 1 + 2 * (steps.size // 100_000)]
        least = robust_sigma(some, grain / scale)
        if len(records) >= 20:  # In short records, only the start may be free of pulses.
            least = min(least, 2 * robust_sigma(steps[:, 0], grain / scale) or least)
        # Integers with little or no noise still jump by one.
        least = max(least, 0.5 * grain / math.sqrt(scale), tiny)
        sigma = least * np.maximum(roughness / (np.median(roughness) or 1), 1)
        up, down = steps.max(axis=1), -steps.min(axis=1)
        clarity = np.quantile(np.maximum(up, down) / sigma, 0.995)
        if best is None or clarity > best[0]:
            best = clarity, scale, stride, steps, sigma, up, down
        if clarity > _CLEAR:
            break
    assert best is not None
    _, scale, stride, steps, sigma, up, down = best

    # A pulse rises faster than it falls. Where both are alike, the side it stays on decides.
    start = records[:, : max(1, length // 50)].mean(axis=1)
    lean = up - down + (records.max(axis=1) + records.min(axis=1) - 2 * start) / 2
    votes = np.sign(lean) * np.clip(np.maximum(up, down) / sigma - _SIGNIFICANT, 0, _CLEAR)
    # The rare spikes of noise that is not Gaussian are small, and go both ways.
    are_pulses = np.abs(votes).max() > _SIGNIFICANT or (
        np.mean(votes != 0) > 0.03 and abs(np.sign(votes).sum()) > 0.6 * np.count_nonzero(votes)
    )
    # Pulses that are too faint for one record show in the mean, if they come at one time.
    average = (steps / sigma[:, None]).mean(axis=0)
    is_faint = not are_pulses and np.abs(average).max() > max(1.5, 7 / math.sqrt(len(records)))
    if sign is None:
        mean = records.mean(axis=0) - start.mean()
        sign = -1 if (mean.max() + mean.min() if is_faint else votes.sum()) < 0 else 1
    steps, height = (steps, up) if sign > 0 else (-steps, down)
    height = np.where(are_pulses & (height > _SIGNIFICANT * sigma), height, 0.0)
    if is_faint and (sign * average).max() > 1.5:
        steps, height = np.outer(sigma, sign * average), sigma * (sign * average).max()
        sigma = height / (2 * _SIGNIFICANT)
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
        over,
        stride,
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


def average_pulse(x: Floats, steps: Steps, before: int) -> Floats:
    """Average the tall pulses, with the steepest point at index `before`."""
    rows = steps.examples
    after = x.shape[1] - int(np.median(steps.position[rows]))
    window = (steps.position[rows, None] + np.arange(-before, after)).clip(0, x.shape[1] - 1)
    return np.asarray(x[rows[:, None], window].mean(axis=0))


def between_pulses(x: Floats, is_calm: Mask) -> tuple[Floats, Floats, Floats]:
    """Return x, its running sum and the time, each about its mean in every calm stretch.

    All three are zero outside those stretches.
    """
    stretch = np.cumsum(is_calm & ~np.pad(is_calm, ((0, 0), (1, 0)))[:, :-1]) * is_calm.ravel()
    sizes = np.maximum(np.bincount(stretch), 1)

    def centred(values: Floats) -> Floats:
        means = np.bincount(stretch, values.ravel()) / sizes
        return np.asarray((values - means[stretch].reshape(x.shape)) * is_calm)

    time = np.broadcast_to(np.arange(x.shape[1], dtype=float), x.shape)
    return centred(x), centred(np.cumsum(x, axis=1) - x), centred(time)


def decay_time(x: Floats, steps: Steps, rise: int, baseline_length: int) -> tuple[float, float]:
    """Measure τ in samples and its relative error. τ is inf if no decay shows.

    `x` has positive pulses on a zero baseline. Along a tail x + c Σx is constant, so c is minus the
    slope of x against its own running sum.
    """
    rows, half = steps.examples, baseline_length // 2
    if half and len(rows) > 8:
        # A pulse that rides on an earlier tail seems to decay too fast.
        tilt = np.abs(x[rows, :half].mean(axis=1)) / steps.height[rows]
        rows = rows[tilt <= np.median(tilt)]
    smoothing, fits = max(rise, steps.scale), []
    for row in rows:
        margin = (rise + steps.scale) * (steps.following[row] < x.shape[1])
        tail = x[row, steps.position[row] + rise : max(steps.following[row] - margin, 0)]
        fits.append(_tail_slope(tail, smoothing))
    decay, error = _decay_from([fit for fit in fits if fit])
    if len(rows) and (math.isinf(decay) or error > 0.05):
        # The tails are ragged or noisy. Their average is smooth, and it may be seen to fall.
        pulse = average_pulse(x, steps, 0)
        pulse = pulse[int(pulse.argmax()) :]
        fit = _tail_slope(pulse, min(smoothing, len(pulse) // 16 + 1))
        if fit and fit[0] * fit[1] > 0.5:
            return _decay_from([fit])[0], 0.0
    return decay, error


def decay_between_pulses(x: Floats, is_calm: Mask) -> tuple[float, float]:
    """Do what `decay_time` does, for records that never come to rest, so that x has no known zero.

    With a zero at z, x + c Σx rises by c z in each sample. So c and z are fitted together.
    """
    fits = []
    for values, area, time, calm in zip(*between_pulses(x, is_calm), is_calm, strict=True):
        if time.any():
            (slope, _), *_ = np.linalg.lstsq(np.column_stack([area, time]), values)
            fits.append((-float(slope), int(calm.sum())))
    return _decay_from(fits)


def _tail_slope(tail: Floats, smoothing: int) -> tuple[float, int] | None:
    """Return c for one tail, and the number of samples that gave it."""
    if len(tail) < 4:
        return None
    # Stop where the tail has sunk to a tenth, and skip its start, which may overshoot.
    sums, box = np.cumsum(tail), max(1, min(smoothing, len(tail) // 4))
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
    return (-float(area @ tail / (area @ area)), len(tail)) if area.any() else None


def _decay_from(fits: list[tuple[float, int]]) -> tuple[float, float]:
    if not fits:
        return math.inf, 0.0
    slopes, spans = np.transpose(fits)
    c, error = float(np.median(slopes)), robust_sigma(slopes) / math.sqrt(len(slopes))
    if c * np.median(spans) < 1e-3 or c < 2 * error:
        return math.inf, 0.0
    return -1 / math.log1p(-min(c, 0.8)), error / c
