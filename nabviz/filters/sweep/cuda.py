"""The sweep on a GPU: the buffers and the launch around `sweep.cu`."""

from pathlib import Path
from typing import Any

import cupy
import numpy as np

from nabviz.filters.plan import Features, Plan
from nabviz.filters.sums.layout import MACROS, suits_integers
from nabviz.filters.sweep import Sweep, Swept
from nabviz.gpu.kernels import kernel
from nabviz.gpu.sources import c_type

_SWEEP = Path(__file__).with_name("sweep.cu")
_WARPS = 4
#: This memory limits how many waveforms are swept at the same time.
_SCRATCH_BYTES = 96 << 20


def swept(
    sweep: Sweep,
    plan: Plan,
    start: int,
    features: Features,
    samples: Any,
    settings_index: Any,
    dtype: np.dtype[Any],
) -> Swept:
    """Sweep a batch whose `samples` and `settings_index` are still on the device.

    The work runs on the current stream.
    """
    rows, times = sweep.targets(start, features)
    if not len(rows):
        return Swept(rows, np.empty((0, len(sweep.cells)), np.float32))
    cusp = int(plan.settings.filter == "cusp")
    exact = int(suits_integers(plan.length, dtype))
    size = plan.length + 3 if exact else (1 + cusp) * (plan.length + 1)
    blocks = min(-(-len(rows) // _WARPS), max(1, _SCRATCH_BYTES // (8 * _WARPS * size)))
    filters, *inputs, cells = map(
        cupy.asarray, (plan.filters.view(np.uint8), rows, times, sweep.cells)
    )
    scratch = cupy.empty(blocks * _WARPS * size, np.float64)
    energies = cupy.empty((len(rows), len(sweep.cells)), np.float32)
    kernel(_SWEEP, "sweep", **MACROS, SAMPLE=c_type(dtype), CUSP=cusp, EXACT=exact)(
        blocks, 32 * _WARPS,
        samples, plan.length, filters, settings_index, *inputs, len(rows), cells, len(sweep.cells),
        scratch, size, energies,
    )  # fmt: skip
    return Swept(rows, energies.get())
