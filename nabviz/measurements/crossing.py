"""The time at which a pulse's leading edge passes a fraction of its size."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Floats
from nabviz.compiled import compiled, reduction
from nabviz.filters.plan import TIE, TIME_TIE
from nabviz.measurements.base import Measurement, Output, parameter
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Drag, Level, Mark, Point, TypicalPulse
from nabviz.settings.kinds import Choice, Number

OF = Choice(
    label="Of",
    help="What the fraction is of: the step after pole-zero correction, or the raw pulse's height.",
    options={"step": "Step", "height": "Height"},
)


def fraction_named(label: str) -> Number:
    return Number(label=label, help="A fraction of the pulse, from 0 to 1.", positive=True, most=1)


@dataclass(frozen=True)
class Crossing(Measurement):
    """The time at which the pulse's leading edge passes a fraction of the pulse, in samples.

    The search goes outwards from the edge's middle, and the time is interpolated between samples.

    Parameters
    ----------
    fraction : float
        The fraction, above 0 and up to 1.
    of : str, default "step"
        "step" uses the pole-zero corrected samples and the pulse's `pulse_energy`. "height" uses
        the baseline-subtracted samples and their peak, which is constant-fraction timing.

    Examples
    --------
    >>> import nabviz
    >>> settings = nabviz.Settings(measurements={"t20": nabviz.measurements.Crossing(0.2)})
    >>> nabviz.process(nabviz.simulate("source", 20, length=2500), settings).t20.units
    'samples'
    """

    fraction: float = parameter(fraction_named("Fraction"))
    of: str = parameter(OF, "step")

    def outputs(self) -> tuple[Output, ...]:
        about = f"time at {100 * self.fraction:g}% of the {self.of}, from the record's start"
        return (Output("samples", about, dtype="f8", attributes={"timing": "crossing"}),)

    def measure(self, batch: Batch) -> Array:
        return crossings(batch, self.of, self.fraction)

    @classmethod
    def starting_values(cls, pulse: TypicalPulse, earlier: int) -> dict[str, Any]:
        return {"fraction": 0.5, "of": "step" if pulse.is_step else "height"}

    def marks(self, batch: Batch) -> list[Mark]:
        return crossing_marks(batch, self.of, self.fraction, "fraction")

    def dragged(self, batch: Batch, drag: Drag) -> dict[str, Any]:
        return {"fraction": fraction_at(batch, self.of, drag.to)}


def crossing_marks(batch: Batch, of: str, fraction: float, field: str) -> list[Mark]:
    """Return the level at `fraction` of a batch's one pulse, and the point at which it crosses."""
    foot, size = _foot_and_size(batch, of)
    height, time = foot + fraction * size, float(crossings(batch, of, fraction)[0])
    return [Level(height, field, of == "step"), Point(time, height, of == "step")]


def fraction_at(batch: Batch, of: str, height: float) -> float:
    """Return the fraction of a batch's one pulse that lies under `height`, in whole percent."""
    foot, size = _foot_and_size(batch, of)
    return min(max(round((height - foot) / size, 2), 0.01), 1.0)


def _foot_and_size(batch: Batch, of: str) -> tuple[float, float]:
    own = batch.records[0]
    size = float(own["pulse_energy" if of == "step" else "height"])
    if not size > 0 or math.isnan(own["tallest"]):
        return math.nan, math.nan
    if of != "step":
        return 0.0, size
    flat_top = int(batch.plan.filters["flat_top"][max(batch.settings_index[0], 0)])
    onset = int(own["tallest"] + flat_top / 2 + TIME_TIE) + 1 - flat_top
    return float(batch.corrected[0, int(own["early"]) : onset].mean()), size


def crossings(batch: Batch, of: str, fraction: float, earlier: float = math.nan) -> Array:
    """Return the time at `fraction`, minus the time at the fraction `earlier` if that is given."""
    arguments = int(of == "step"), float(fraction), float(earlier)
    return batch.run(_measure, Path(__file__).with_suffix(".cu"), *arguments)[0]


@compiled
def _measure(
    samples: NDArray[Any],
    filters: NDArray[Any],
    index: NDArray[Any],
    levels: NDArray[Any],
    out: Floats,
    of_step: int,
    fraction: float,
    earlier: float,
) -> None:
    for i in range(len(samples)):
        raw, f, own = samples[i], filters[index[i]], levels[i]
        size = own.pulse_energy if of_step else own.height
        if not size > 0:
            out[0, i] = math.nan
            continue
        middle = min(max(int(own.tallest + TIME_TIE), 0), len(raw) - 1)
        c, lift = (f.pole_zero, _lift(raw, f, own, middle)) if of_step else (0.0, 0.0)
        if not of_step and f.sign * (raw[middle] - own.zero) < TIE * fraction * size:
            # The time of a fast pulse may lie past its peak.
            for n in range(middle):
                if f.sign * (raw[n] - own.zero) >= TIE * size:
                    middle = n
                    break
        out[0, i] = _crossing(raw, f.sign, own.zero, c, lift, middle, fraction * size)
        if not math.isnan(earlier):
            out[0, i] -= _crossing(raw, f.sign, own.zero, c, lift, middle, earlier * size)


@reduction
def _lift(raw: NDArray[Any], f: Any, own: Any, middle: int) -> float:
    """Return y − x at `middle`, where y is taken about its mean in the window before the pulse."""
    early, onset = int(own.early), int(own.tallest + f.flat_top / 2 + TIME_TIE) + 1 - f.flat_top
    window, zero, total, area = raw[early:onset], own.zero, 0.0, 0.0
    for n in range(len(window)):
        total += window[n] - zero
        area += (window[n] - zero) * np.int32(len(window) - 1 - n)  # 32 bits make vector code.
    before = (total + f.pole_zero * area) / len(window)
    for n in range(onset, middle):
        total += raw[n] - zero
    for n in range(middle, onset):
        total -= raw[n] - zero
    return f.sign * (f.pole_zero * total - before)  # type: ignore[no-any-return]


@compiled
def _crossing(
    raw: NDArray[Any], sign: float, zero: float, c: float, lift: float, n: int, level: float
) -> float:
    """Walk from sample n to where x + lift passes `level`. Each sample adds c x to `lift`."""
    value = sign * (raw[n] - zero) + lift
    step = -1 if value >= TIE * level else 1
    while 0 <= n + step < len(raw):
        lift += step * c * sign * (raw[min(n, n + step)] - zero)
        following = sign * (raw[n + step] - zero) + lift
        if (following >= TIE * level) == (step > 0):
            return n + step * (level - value) / (following - value)  # type: ignore[no-any-return]
        n, value = n + step, following
    return math.nan
