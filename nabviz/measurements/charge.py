"""The charge in a gate."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from nabviz.arrays import Array, Floats
from nabviz.columns import SAMPLE_UNIT
from nabviz.compiled import compiled, reduction
from nabviz.errors import SettingsError
from nabviz.measurements.base import Measurement, Output, parameter
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Drag, Gate, TypicalPulse
from nabviz.settings.kinds import Offset
from nabviz.units import Time


@dataclass(frozen=True)
class Charge(Measurement):
    """The sum of the baseline-subtracted samples in a gate.

    Sample n covers the time from n to n + 1. A sample at either end of the gate counts by the
    fraction of it that the gate covers.

    Parameters
    ----------
    start : float or str
        When the gate opens, from the pulse's time. It may be negative. As in `Settings`, a time is
        a number of samples or text with a unit.
    length : float or str
        How long the gate is open.
    at : float or str, optional
        A fixed time in the record, from which `start` is counted. No pulse is needed then.

    Examples
    --------
    >>> import nabviz
    >>> gate = nabviz.measurements.Charge("-50 ns", "300 ns")
    >>> settings = nabviz.Settings(measurements={"charge": gate})
    >>> nabviz.process(nabviz.simulate("source", 20, length=2500), settings).charge.units
    'ADC samples'
    """

    start: Time = parameter(Offset(label="Start", help="When the gate opens."))
    length: Time = parameter(Offset(label="Length", help="How long it is open.", positive=True))
    at: Time | None = parameter(
        Offset(label="At", help="A fixed time that takes the place of the pulse's."), None
    )

    def check_fit(self, length: int) -> None:
        if float(self.length) > length:
            raise SettingsError(f"its gate of {self.length:g} samples is longer than the record")
        if self.at is not None:
            opens = float(self.at) + float(self.start)
            if not 0 <= opens <= length - float(self.length):
                raise SettingsError(
                    f"its gate, from sample {opens:g} to {opens + float(self.length):g}, leaves "
                    f"the record of {length} samples"
                )

    def outputs(self) -> tuple[Output, ...]:
        return (Output(f"{SAMPLE_UNIT} samples", "sum of the samples in a gate"),)

    def measure(self, batch: Batch) -> Array:
        gate = (
            math.nan if self.at is None else float(self.at),
            float(self.start),
            float(self.length),
        )
        return batch.run(_measure, Path(__file__).with_suffix(".cu"), *gate)[0]

    @classmethod
    def starting_name(cls, earlier: int) -> str:
        return ("long", "short", "charge")[min(earlier, 2)]

    @classmethod
    def starting_values(cls, pulse: TypicalPulse, earlier: int) -> dict[str, Any]:
        """The first gate holds the whole pulse, the second its fast part, and others its tail."""
        split = min(pulse.fallen, round((3 * pulse.peaks + pulse.ends) / 4))
        opens = pulse.begins if earlier < 2 else split
        closes = split if earlier == 1 else pulse.ends
        return {"start": opens, "length": max(closes - opens, 1)}

    def marks(self, batch: Batch) -> list[Gate]:
        opens = self._origin(batch) + float(self.start)
        return [Gate(opens, opens + float(self.length))]

    def dragged(self, batch: Batch, drag: Drag) -> dict[str, Any]:
        to, start = round(drag.to - self._origin(batch)), float(self.start)
        if drag.part == "both":
            return {"start": to}
        if drag.part == "closes":
            return {"length": max(to - start, 1)}
        closes = start + float(self.length)
        start = min(to, closes - 1)
        return {"start": start, "length": closes - start}

    def _origin(self, batch: Batch) -> float:
        return float(batch.time[0] if self.at is None else self.at)


@reduction
def sum_about(raw: NDArray[Any], zero: float) -> float:
    total = 0.0
    for n in range(len(raw)):
        total += raw[n] - zero
    return total


@compiled
def _measure(
    samples: NDArray[Any],
    filters: NDArray[Any],
    index: NDArray[Any],
    levels: NDArray[Any],
    out: Floats,
    at: float,
    start: float,
    length: float,
) -> None:
    for i in range(len(samples)):
        raw, zero = samples[i], levels[i].zero
        opens = (levels[i].tallest if math.isnan(at) else at) + start
        closes = opens + length
        if not (opens >= 0 and closes <= len(raw)):
            out[0, i] = math.nan
            continue
        first, last = min(int(opens), len(raw) - 1), min(int(closes), len(raw) - 1)
        total = sum_about(raw[first:last], zero)
        total += (closes - last) * (raw[last] - zero) - (opens - first) * (raw[first] - zero)
        out[0, i] = filters[index[i]].sign * total
