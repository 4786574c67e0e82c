"""The sweep on one CPU core. `sweep.cu` does the same on a GPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.compiled import compiled
from nabviz.filters.plan import TIME_TIE, Features, Plan
from nabviz.filters.sums.cpu import baseline, running_sums
from nabviz.filters.sweep import Sweep, Swept


def swept(
    sweep: Sweep, plan: Plan, start: int, features: Features, samples: Any, settings_index: Any
) -> Swept:
    rows, times = sweep.targets(start, features)
    energies = np.empty((len(rows), len(sweep.cells)), np.float32)
    is_cusp = plan.settings.filter == "cusp"
    _sweep(samples, plan.filters, settings_index, rows, times, sweep.cells, is_cusp, energies)
    return Swept(rows, energies)


@compiled
def _sweep(
    samples: NDArray[Any],
    filters: NDArray[Any],
    settings_index: NDArray[np.int32],
    rows: NDArray[np.int32],
    times: Floats,
    cells: NDArray[np.int32],
    is_cusp: bool,
    energies: NDArray[np.float32],
) -> None:
    length = samples.shape[1]
    y, w = np.zeros(length + 1), np.zeros(length + 1)
    for i in range(len(rows)):
        raw, f = samples[rows[i]], filters[settings_index[rows[i]]]
        mean, _, _, offset = baseline(raw, f)
        running_sums(raw, f, mean if math.isnan(f.pedestal) else f.pedestal, offset, y)
        for n in range(length if is_cusp else 0):
            w[n + 1] = w[n] + (y[n] + y[n + 1]) / 2
        for k in range(len(cells)):
            rise, gap = cells[k, 0], cells[k, 0] + cells[k, 1]
            at = times[i] + (rise + gap) / 2 + TIME_TIE
            if rise + gap > length or not 0 <= at < length:
                energies[i, k] = math.nan
                continue
            # The late flank is [c, d) and the early one [a, b). Before the record all is zero.
            d = int(at) + 1
            a, b, c = max(d - gap - rise, 0), max(d - gap, 0), max(d - rise, 0)
            if is_cusp:
                energy = 2 * ((w[d] - w[c] + w[b] - w[a]) / rise - y[c] - y[b])
            else:
                energy = y[d] - y[c] - (1 + f.doubled) * (y[b] - y[a])
                if f.doubled:
                    energy += y[max(b - gap, 0)] - y[max(a - gap, 0)]
            energies[i, k] = energy / rise
