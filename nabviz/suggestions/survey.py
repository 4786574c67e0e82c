"""Choosing a value for each setting, from the measured pulses and noise."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nabviz.arrays import Floats
from nabviz.settings import DECLARED
from nabviz.suggestions import levels, trigger
from nabviz.suggestions.false_pulses import measure_false_pulses
from nabviz.suggestions.noise import DOUBLE_TRAPEZOID, TRAPEZOID, NoiseMeter
from nabviz.suggestions.pulse_shape import (
    average_pulse,
    decay_between_pulses,
    decay_time,
    find_steps,
    ladder,
    rise_time,
    robust_sigma,
    roughness_of,
    running_sums,
)
from nabviz.suggestions.sample import Sample

_MOST_BUSY_SAMPLES = 1_000_000
_PEDESTAL = DECLARED["pedestal"]


class Survey:
    """Measures the settings on one sample. Call the methods in the order in which they stand.

    `given` is a Settings in samples that fits `length`. What it gives is kept, and the other
    settings are fitted to it. The values are collected in `fields`, in samples.
    """

    # `measure_decay` sets these: each record's zero, the records about it, and `_is_busy()`.
    _zeros: Floats
    _x: Floats
    _is_busy_sample: bool
    # `measure_filters` sets these: y, its running sums and noise, the lowest threshold, and
    # whether the trigger fits in the sample.
    _y: Floats
    _sums: Floats
    _meter: NoiseMeter
    _floor: float
    _fits: bool

    def __init__(self, sample: Sample, given: Any, length: int) -> None:
        self._sample, self._given, self._length = sample, given, length
        records = sample.records
        # This is `length`, unless a row of zeros stands in for no records.
        self._size = size = records.shape[1]
        known_sign = {"positive": 1, "negative": -1}.get(given.polarity)
        self._steps = steps = find_steps(records - records[:, :1], sample.grain, known_sign)
        found = steps.height > 0
        self.has_pulses = bool(found.any())
        self.fields: dict[str, Any] = {"polarity": "positive" if steps.sign > 0 else "negative"}
        #: The pedestals of single channels, if there are several channels.
        self.pedestals: dict[int, float] = {}
        #: Warnings about the values that are unsure.
        self.doubts: list[str] = []
        self._signed = steps.sign * records
        self._width = rise_time(self._signed, steps) if self.has_pulses else max(1, size // 400)
        self._window = min(given.baseline_length, size)

        # Where the pulses are, and how much of each record comes before them.
        places: Sequence[float] = (size, size, 0)
        if found.any():
            places = np.quantile(steps.position[found], (0.1, 0.5, 0.9)).tolist()
        self._early, self._typical, self._late = places
        self._clear = self._width + steps.scale if self.has_pulses else 0
        self._quiet = np.minimum(steps.first, int(self._typical)) - self._clear
        if self.has_pulses and np.median(self._quiet) < 16:
            self._quiet = np.maximum(self._quiet, self._before_any_change())
        self._room = max(int(np.median(self._quiet)), size // 16)
        # Settings must hold in the noisier channels too, where a low threshold would flag all.
        roughness = roughness_of(records)
        self._noisier = roughness >= np.quantile(roughness, 0.95) / 1.5

    def _before_any_change(self) -> Any:
        """Count the samples before each pulse exactly, for records in which every one matters."""
        start = self._signed[:, : int(self._typical) + 1]
        noise = robust_sigma(start[:, 1] - start[:, 0], self._sample.grain)
        has_left = start - start[:, :1] > 4 * noise + self._sample.grain
        return np.where(has_left.any(axis=1), has_left.argmax(axis=1), start.shape[1]) - (noise > 0)

    def shorten_baseline(self) -> None:
        """End the baseline window before the pulses, if they begin inside it."""
        shorter = int(self._typical - 2 * self._clear)
        if 4 <= shorter < self._window:
            self.fields["baseline_length"] = self._window = shorter

    def measure_decay(self, with_pedestal: bool) -> None:
        """Measure the decay time, and the pedestal if that is allowed and it helps."""
        steps, given, signed = self._steps, self._given, self._signed
        baselines = signed[:, : self._window].mean(axis=1)
        self._zeros = self._given_zeros(baselines)
        self._x = signed - self._zeros[:, None]
        is_busy, busy = (
            self._is_busy(),
            np.arange(len(signed))[: _MOST_BUSY_SAMPLES // self._size + 1],
        )
        self._is_busy_sample = is_busy
        is_calm = steps.calm(busy, self._size, self._clear) if is_busy else None

        def measured() -> tuple[float, float]:
            if given.decay:
                return given.decay, 0.0
            if is_calm is not None and given.pedestal is None:
                return decay_between_pulses(self._x[busy], is_calm)
            return decay_time(self._x, steps, self._width, self._window)

        decay, error = measured()
        # Short tails are rarely met, and with them a drift of the pedestal would do much harm.
        if with_pedestal and (is_busy or decay > self._window) and math.isfinite(decay):
            zeros, pole_zero = np.full(len(signed), np.nan), -math.expm1(-1 / decay)
            if is_calm is not None:
                zeros[busy] = levels.zeros_between_pulses(signed[busy], is_calm, pole_zero)
            elif self._room >= 4:
                rows = self._quiet >= self._room
                zeros[rows] = levels.zeros_before_pulses(signed[rows, : self._room], pole_zero)
            if self._use_pedestals(zeros, baselines, is_busy):
                self._x = signed - self._zeros[:, None]
                decay, error = measured()
        self.fields["decay"] = decay = given.decay or _rounded(decay, 4)
        if not given.decay and decay < 1:
            self.doubts.append(
                "The pulses last only a sample or two, and may be glitches. If they are, give "
                "decay= and threshold="
            )
        elif error > 0.15:
            self.doubts.append(
                f"The decay time of {decay:g} samples is uncertain by {error:.0%}; give decay= if "
                "you know it"
            )

    def _given_zeros(self, baselines: Floats) -> Floats:
        """Return each record's zero: the pedestal that the user gave for it, or its baseline."""
        given, channels = self._given, self._sample.channels
        pedestals = np.full(len(baselines), _PEDESTAL.record_value(given.pedestal))
        for channel, own in given.channels.items() if channels is not None else ():
            pedestals[channels == channel] = _PEDESTAL.record_value(
                own.get("pedestal", given.pedestal)
            )
        return np.where(np.isnan(pedestals), baselines, self._steps.sign * pedestals)

    def _is_busy(self) -> bool:
        """Whether most baseline windows hold a pulse or the tail of one."""
        rows, half = self._steps.examples, self._window // 2
        if not len(rows) or half < 2:
            return False
        window = self._x[rows, : 2 * half]
        fall = window[:, :half].mean(axis=1) - window[:, half:].mean(axis=1)
        has_pulse = self._steps.first[rows] < self._window
        is_on_tail = (fall > 0.01 * self._steps.height[rows]) & (fall > window.std(axis=1))
        has_several = self._steps.first[rows] + 4 * self._clear < self._steps.position[rows]
        has_several |= self._steps.following[rows] < self._size
        return bool(np.mean((has_pulse | is_on_tail) & has_several) > 0.5)

    def _use_pedestals(self, zeros: Floats, baselines: Floats, are_precise: bool) -> bool:
        """Give each channel a pedestal if that helps. Return whether any has got one."""
        channels, sign = self._sample.channels, self._steps.sign
        for channel in [None] if channels is None else np.unique(channels).tolist():
            rows = slice(None) if channel is None else channels == channel
            if "pedestal" in self._given.channels.get(channel, ()):
                continue
            pedestal = levels.useful_pedestal(zeros[rows], baselines[rows], are_precise)
            if pedestal is not None:
                self._zeros[rows] = pedestal = _rounded(pedestal, 6)
                if channel is None:
                    self.fields["pedestal"] = sign * pedestal
                else:
                    self.pedestals[channel] = sign * pedestal
        return "pedestal" in self.fields or bool(self.pedestals)

    def measure_filters(self) -> None:
        """Choose the lengths of the energy filter and of the trigger, and the threshold."""
        x, given, size, width = self._x, self._given, self._size, self._width
        self._y = y = x - math.expm1(-1 / self.fields["decay"]) * (np.cumsum(x, axis=1) - x)
        self._sums = sums = running_sums(y)
        self._meter = meter = NoiseMeter(y[self._noisier], self._quiet[self._noisier])
        # The lowest threshold, which stays above the rounding errors of data that has no noise.
        self._floor = 1e-3 * float(np.median(np.ptp(x, axis=1))) or 1.0

        flat_top, rise = given.flat_top, given.rise
        if flat_top is None:
            flat_top = min(math.ceil(1.5 * width) + 2, size // 3, self._length - 2 * (rise or 1))
        self.fields |= {"flat_top": flat_top, "rise": rise or self._quietest_rise(flat_top)}

        top, rise = given.trigger_flat_top, given.trigger_rise
        if top is None:
            top = min(width // 2 + 1, size // 8, (self._length - 3 * (rise or 1)) // 2)
            if not self._is_busy_sample:  # The trigger must fill before the pulses.
                top = min(top, max((int(np.median(self._quiet)) - 3) // 4, 0 if size < 64 else 1))
        rise = rise or self._trigger_rise(top)
        self.fields |= {"trigger_flat_top": top, "trigger_rise": rise}
        threshold, self._fits = given.threshold, 3 * rise + 2 * top <= size
        if threshold is None:
            threshold = max(self._floor, 1.5 * self._sample.grain)
            if self._fits:
                # Samples that rarely flicker by one count have more noise than their median shows.
                flicker = 0.35 * self._sample.grain * math.sqrt(6 / rise)
                sigma = max(meter.sigma(DOUBLE_TRAPEZOID, rise, top), flicker)
                threshold = max(threshold, trigger.choose_threshold(sums, sigma, rise, top))
            threshold = _rounded(threshold, 3)
            if self._fits and self.has_pulses and given.trigger_rise is None:
                found = trigger.found_share(sums[self._steps.height > 0], rise, top, threshold)
                if found < 0.7:
                    self.doubts.append(
                        f"The pulses are close to the noise, and the threshold of {threshold:g} "
                        f"finds only {found:.0%} of them; try a lower threshold= or another "
                        "trigger_rise="
                    )
        self.fields["threshold"] = threshold

    def _quietest_rise(self, flat_top: int) -> int:
        # The filter's noise must be measurable before the pulse, and its top must end after it.
        size, after = self._size, self._size - self._late - flat_top
        longest = min(self._early - flat_top, after / 1.25, (self._room - flat_top) / 2)
        longest = min(max(longest, self._width), size / 4, (size - flat_top) / 2)
        rises = ladder(max(1, int(longest) // 32), max(1, int(longest)), 1.12)
        if len(rises) == 1:
            return rises[0]
        noise = np.array([self._meter.sigma(TRAPEZOID, rise, flat_top) for rise in rises])
        return rises[int(np.flatnonzero(noise <= noise.min() + 1e-4 * self._floor)[-1])]

    def _trigger_rise(self, top: int) -> int:
        size, width, room = self._size, self._width, self._room - 2 * top
        fits = max(1, (size - 2 * top) // 3)
        longest = min(max(room // 5, 2 if room >= 6 else 1), max(size // 24, 2 * width), fits)
        shortest = min(max(width, size // 400, 2), longest)
        usual, others = ladder(shortest, longest, 1.12), []
        if self.has_pulses:
            # The trigger must fill before the pulse, and cross zero before the record ends.
            most = int(min(room / 3.3, (size - self._late - top) / 2, fits))
            others = ladder(max(1, shortest // 6), shortest, 1.12)[-2::-1]
            others += ladder(longest, max(most, longest), 1.04)[1:]
        if len(usual) + len(others) == 1:
            return longest
        lead = 3 * max(usual + others) + 2 * top
        pulse = (np.arange(2 * lead) >= lead).astype(float)
        if self.has_pulses:
            pulse = average_pulse(self._y, self._steps, lead + self._clear)
            pulse[:lead] = pulse[lead]
        noisier = self._sums[self._noisier]
        return trigger.choose_rise(
            self._meter, noisier, running_sums(pulse[None]), usual, others, top
        )

    def measure_corrections(self, full_scale: tuple[float, float]) -> None:
        """Measure what keeps false pulses out, and what flags clipped records and tails."""
        fields, sign = self.fields, self._steps.sign
        if not self.has_pulses:
            return
        if self._fits:
            lengths = fields["trigger_rise"], fields["trigger_flat_top"]
            fields |= measure_false_pulses(
                self._sums, *lengths, fields["threshold"], self._is_busy_sample
            )
        noise = float(np.median(self._x[:, : max(self._window, 2)].std(axis=1)))
        level = levels.clipping_level(self._signed, noise, self._sample.grain)
        if level is not None and sign * level not in full_scale:
            fields["saturation"] = sign * level
        has_tails = math.isfinite(fields["decay"]) and not self._is_busy_sample
        if has_tails and self._window >= 8 and len(self._y) >= 20:
            # A smaller tilt would move the energy of a typical pulse by under 0.3%.
            harmless = 1.5 * self._floor * self._window / (fields["rise"] + fields["flat_top"])
            tilt = levels.largest_tilt(self._y[:, : self._window], self._noisier)
            fields["max_tilt"] = _rounded(max(tilt, harmless, self._sample.grain), 3)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
