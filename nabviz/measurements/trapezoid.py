"""A second energy, from a trapezoid of another length."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Floats
from nabviz.columns import SAMPLE_UNIT
from nabviz.compiled import compiled
from nabviz.errors import SettingsError
from nabviz.filters.pickoff import read_energy
from nabviz.filters.plan import TIME_TIE, Plan, fill_derived
from nabviz.filters.sums.cpu import extremes, running_sums, shape_near_peak
from nabviz.measurements.base import Measurement, Output, parameter
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Drag, Gate, TypicalPulse
from nabviz.settings import DECLARED
from nabviz.units import Time


@dataclasses.dataclass(frozen=True)
class Trapezoid(Measurement):
    """A second energy: what `energy` would be with a trapezoid of this rise and flat top.

    It is NaN if the record ends within `rise + flat_top / 2` after the pulse.

    Parameters
    ----------
    rise, flat_top : float or str
        The trapezoid's times, as in `Settings`. The decay time and the pick-off are the settings'.

    Examples
    --------
    >>> import nabviz
    >>> short = nabviz.measurements.Trapezoid("200 ns", "100 ns")
    >>> settings = nabviz.Settings(measurements={"short_energy": short})
    >>> nabviz.process(nabviz.simulate("source", 20, length=2500), settings).short_energy.units
    'ADC'
    """

    rise: Time = parameter(DECLARED["rise"])
    flat_top: Time = parameter(DECLARED["flat_top"])

    def check_fit(self, length: int) -> None:
        if 2 * int(self.rise) + int(self.flat_top) > length:
            raise SettingsError(f"2 × rise + flat_top must fit in {length} samples")

    def outputs(self) -> tuple[Output, ...]:
        return (Output(SAMPLE_UNIT, "energy read from a second trapezoid"),)

    def measure(self, batch: Batch) -> Array:
        plan = batch.kept(self, lambda: self._plan(batch.plan))
        if batch.xp is np:
            out, index = np.empty(len(batch)), batch.settings_index.clip(min=0)
            _measure(batch.samples, plan.filters, index, batch.records, out)
            return out
        from nabviz.filters.sums.cuda import Analyser

        # A GPU has the time to run the fused kernel again.
        rows, analyser = batch.store.get((self, Analyser), (0, None))
        if analyser is None or rows < len(batch):
            rows = 1 << (len(batch) - 1).bit_length()
            analyser = Analyser(plan, batch.samples.dtype, rows, False)
            batch.store[self, Analyser] = rows, analyser
        analyser.launch_filter(batch.samples, len(batch), batch.settings_index)
        fits = batch.level("tallest") < plan.length - float(plan.filters["delay"][0]) - TIME_TIE
        return batch.xp.where(fits, analyser.energies(len(batch)), np.float32(np.nan))

    @classmethod
    def starting_name(cls, earlier: int) -> str:
        return "short_energy"

    @classmethod
    def starting_values(cls, pulse: TypicalPulse, earlier: int) -> dict[str, Any]:
        rise = int(pulse.settings.rise or 1) // 4 ** (earlier + 1)
        return {"rise": max(rise, 1), "flat_top": pulse.settings.flat_top}

    def marks(self, batch: Batch) -> list[Gate]:
        """Show the two windows whose means are subtracted."""
        time, near = float(batch.time[0]), int(self.flat_top) / 2
        far = near + int(self.rise)
        return [Gate(time - far, time - near), Gate(time + near, time + far)]

    def dragged(self, batch: Batch, drag: Drag) -> dict[str, Any]:
        assert isinstance(drag.mark, Gate)
        time = float(batch.time[0])
        is_later = drag.mark.closes > time
        distance = drag.to - time if is_later else time - drag.to
        if drag.part == ("closes" if is_later else "opens"):
            return {"rise": max(round(distance - int(self.flat_top) / 2), 1)}
        if drag.part == "both" and not is_later:
            distance -= int(self.rise)
        return {"flat_top": max(round(2 * distance), 0)}

    def _plan(self, plan: Plan) -> Plan:
        filters = plan.filters.copy()
        filters["rise"], filters["flat_top"] = self.rise, self.flat_top
        filters["doubled"] = filters["is_cusp"] = 0
        fill_derived(filters, "trapezoid")
        return dataclasses.replace(plan, filters=filters, engine="sums")


@compiled
def _measure(
    samples: NDArray[Any],
    filters: NDArray[Any],
    index: NDArray[Any],
    levels: NDArray[Any],
    out: Floats,
) -> None:
    length = samples.shape[1]
    padded, shaped = np.zeros(2 * length + 1), np.empty(length)
    for i in range(len(samples)):
        raw, f, own = samples[i], filters[index[i]], levels[i]
        if not own.tallest < length - f.delay - TIME_TIE:  # That time is NaN with no pulse.
            out[i] = math.nan
            continue
        running_sums(raw, f, own.zero, own.offset, padded[length:])
        low, high = extremes(raw)
        reach = max(high, own.zero) - min(low, own.zero)
        begin, end = shape_near_peak(padded, f, reach, own.offset, False, shaped)
        out[i] = read_energy(shaped[begin:end], f, own.tallest)[0]
