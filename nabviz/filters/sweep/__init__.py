"""One pulse's energy under many filters at once, from a single running sum of its record.

With Y the running sum of the pole-zero corrected samples, the trapezoid at any rise and flat top is
four look-ups. The cusp's weights grow along each flank, which takes W, the running integral of Y.
Each cell is read as the "fixed" pick-off would.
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
    #: From a batch's first waveform number and its WAVEFORM records, a mask of those to sweep.
    pick: Callable[[int, NDArray[Any]], Mask]

    def targets(self, start: int, features: Features) -> tuple[NDArray[np.int32], NDArray[Any]]:
        """The batch's picked rows that hold exactly one pulse, and the times of those pulses."""
        counts = features.waveforms["pulse_count"]
        rows = np.flatnonzero(self.pick(start, features.waveforms) & (counts == 1))
        return rows.astype(np.int32), features.pulses["time"][np.cumsum(counts)[rows] - 1]


class Swept(NamedTuple):
    rows: NDArray[np.int32]
    #: (row, cell). NaN where the filter does not fit the record, or reads past its end.
    energies: NDArray[np.float32]
