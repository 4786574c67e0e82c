"""The height of a pulse."""

from dataclasses import dataclass

from nabviz.arrays import Array
from nabviz.columns import SAMPLE_UNIT
from nabviz.measurements.base import Measurement, Output
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Point


@dataclass(frozen=True)
class Height(Measurement):
    """The largest sample of a record, above its baseline and in the pulses' direction.

    Examples
    --------
    >>> import nabviz
    >>> settings = nabviz.Settings(measurements={"height": nabviz.measurements.Height()})
    >>> nabviz.process(nabviz.simulate("source", 20, length=2500), settings).height.units
    'ADC'
    """

    def outputs(self) -> tuple[Output, ...]:
        return (Output(SAMPLE_UNIT, "largest sample above the baseline"),)

    def measure(self, batch: Batch) -> Array:
        return batch.level("height")  # The filters have found it, as they look for clipping.

    def marks(self, batch: Batch) -> list[Point]:
        return [Point(float(batch.signal[0].argmax()), float(self.measure(batch)[0]))]
