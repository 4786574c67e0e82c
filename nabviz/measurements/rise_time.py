"""The rise time of a pulse."""

from dataclasses import dataclass
from typing import Any

from nabviz.arrays import Array
from nabviz.columns import DURATION
from nabviz.errors import SettingsError
from nabviz.measurements.base import Measurement, Output, parameter
from nabviz.measurements.batch import Batch
from nabviz.measurements.crossing import OF, crossing_marks, crossings, fraction_at, fraction_named
from nabviz.measurements.marks import Drag, Level, Mark, TypicalPulse


@dataclass(frozen=True)
class RiseTime(Measurement):
    """The time between two crossings of the pulse's leading edge, in samples.

    Parameters
    ----------
    low, high : float, default 0.1 and 0.9
        The two fractions of the pulse.
    of : str, default "step"
        "step" or "height", as in `Crossing`.

    Examples
    --------
    >>> import nabviz
    >>> settings = nabviz.Settings(measurements={"rise_time": nabviz.measurements.RiseTime()})
    >>> nabviz.process(nabviz.simulate("source", 20, length=2500), settings).rise_time.units
    'samples'
    """

    low: float = parameter(fraction_named("Low"), 0.1)
    high: float = parameter(fraction_named("High"), 0.9)
    of: str = parameter(OF, "step")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low >= self.high:
            raise SettingsError(f"low must be under high, but they are {self.low} and {self.high}")

    def outputs(self) -> tuple[Output, ...]:
        about = f"time from {100 * self.low:g}% to {100 * self.high:g}% of the {self.of}"
        return (Output("samples", about, attributes=DURATION),)

    def measure(self, batch: Batch) -> Array:
        return crossings(batch, self.of, self.high, self.low)

    @classmethod
    def starting_values(cls, pulse: TypicalPulse, earlier: int) -> dict[str, Any]:
        return {"of": "step" if pulse.is_step else "height"}

    def marks(self, batch: Batch) -> list[Mark]:
        low = crossing_marks(batch, self.of, self.low, "low")
        return low + crossing_marks(batch, self.of, self.high, "high")

    def dragged(self, batch: Batch, drag: Drag) -> dict[str, Any]:
        fraction = fraction_at(batch, self.of, drag.to)
        if isinstance(drag.mark, Level) and drag.mark.field == "low":
            return {"low": min(fraction, round(self.high - 0.01, 6))}
        return {"high": max(fraction, round(self.low + 0.01, 6))}
