"""The largest current of a pulse."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Floats
from nabviz.columns import SAMPLE_UNIT
from nabviz.compiled import compiled
from nabviz.errors import SettingsError
from nabviz.filters.plan import TIME_TIE
from nabviz.measurements.base import Measurement, Output, parameter
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Drag, Gate, TypicalPulse
from nabviz.settings.kinds import Length
from nabviz.units import Time


@dataclass(frozen=True)
class Current(Measurement):
    """The steepest slope of the pole-zero corrected pulse, after three moving means.

    Divided by the energy it is the A/E by which germanium detectors tell single-site events.

    Parameters
    ----------
    smoothing : float or str
        The width of each moving mean. It is rounded to whole samples, and 1 means no smoothing.

    Examples
    --------
    >>> import nabviz
    >>> settings = nabviz.Settings(measurements={"current": nabviz.measurements.Current("20 ns")})
    >>> nabviz.process(nabviz.simulate("source", 20, length=2500), settings).current.units
    'ADC/sample'
    """

    smoothing: Time = parameter(Length(label="Smoothing", help="The width of each moving mean."))

    def check_fit(self, length: int) -> None:
        if 3 * int(self.smoothing) > length:
            raise SettingsError(f"the largest smoothing that fits is {length // 3} samples")

    def outputs(self) -> tuple[Output, ...]:
        return (Output(f"{SAMPLE_UNIT}/sample", "largest slope of the pulse"),)

    def measure(self, batch: Batch) -> Array:
        return batch.run(_measure, Path(__file__).with_suffix(".cu"), int(self.smoothing))[0]

    @classmethod
    def starting_values(cls, pulse: TypicalPulse, earlier: int) -> dict[str, Any]:
        return {"smoothing": max(round((pulse.peaks - pulse.begins) / 12), 1)}

    def marks(self, batch: Batch) -> list[Gate]:
        """Show the width of one moving mean, about the pulse's time."""
        time, half = float(batch.time[0]), int(self.smoothing) / 2
        return [Gate(time - half, time + half)]

    def dragged(self, batch: Batch, drag: Drag) -> dict[str, Any]:
        width = max(round(2 * abs(drag.to - float(batch.time[0]))), 1)
        return {} if drag.part == "both" else {"smoothing": width}


@compiled
def _measure(
    samples: NDArray[Any],
    filters: NDArray[Any],
    index: NDArray[Any],
    levels: NDArray[Any],
    out: Floats,
    width: int,
) -> None:
    length, taps = samples.shape[1], 3 * width - 2
    sums = np.zeros((3, width + length))
    for i in range(len(samples)):
        raw, f, zero = samples[i], filters[index[i]], levels[i].zero
        reach = max(f.flat_top // 2, f.trigger_rise + f.trigger_flat_top)
        first = levels[i].tallest + TIME_TIE + 1 - taps // 2
        if not 1 <= first < length - taps + 1:
            out[0, i] = math.nan
            continue
        begin, end = max(int(first) - reach, 1), min(int(first) + reach + taps, length)
        size, keep, now, before = end - begin, 1 - f.pole_zero, raw[begin:end], raw[begin - 1 : end]
        slopes, sign = sums[0, width:], f.sign
        for k in range(size):
            slopes[k] = sign * ((now[k] - zero) - keep * (before[k] - zero))
        out[0, i] = _largest_sum(sums, width, size) / width**3


@compiled
def _largest_sum(sums: Floats, width: int, size: int) -> float:
    """Return the largest value after three moving sums of the `size` slopes in `sums[0]`.

    Each row of `sums` begins with `width` zeros. One loop makes all three sums, so that the
    processor can work on them at the same time.
    """
    slopes, once, twice = sums[0, width:], sums[1, width:], sums[2, width:]
    old_slopes, old_once, old_twice = sums[0], sums[1], sums[2]
    first = second = third = 0.0
    largest = -math.inf
    for k in range(size):
        first += slopes[k] - old_slopes[k]
        second += first - old_once[k]
        third += second - old_twice[k]
        once[k], twice[k] = first, second
        if third > largest and k >= 3 * width - 3:
            largest = third
    return largest
