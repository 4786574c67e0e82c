"""The sweep: one pulse's energy for many filter lengths, from one running sum of its record.

A cell is one pair of rise and flat top. Let Y be the running sum of the pole-zero corrected
samples. The trapezoid of any cell then takes four look-ups in Y. The cusp's weights grow along each
flank, so the cusp also needs W, the running integral of Y. The energy of each cell is read in the
same way as by the "fixed" pick-off.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.filters.plan import Features


class Sweep(NamedTuple):
    #: int32 (cell, 2): rise and flat top.
    cells: NDArray[np.int32]
    #: Takes the number of a batch's first waveform and the batch's WAVEFORM records, and returns a
    #: mask of the waveforms to sweep.
    pick: Callable[[int, NDArray[Any]], Mask]

    def targets(self, start: int, features: Features) -> tuple[NDArray[np.int32], NDArray[Any]]:
        """Return the batch's picked rows that hold exactly one pulse, and those pulses' times."""
        counts = features.waveforms["pulse_count"]
        rows = np.flatnonzero(self.pick(start, features.waveforms) & (counts == 1))
        return rows.astype(np.int32), features.pulses["time"][np.cumsum(counts)[rows] - 1]


class Swept(NamedTuple):
    rows: NDArray[np.int32]
    #: (row, cell). NaN where the filter does not fit the record, or reads past its end.
    energies: NDArray[np.float32]
