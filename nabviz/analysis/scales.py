"""Moving between energy scales: from ADC to keV, and from one filter's gain to another's."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.inputs import Window

if TYPE_CHECKING:
    from nabviz.analysis.calibration import Calibration


def in_kev(shaped: xr.Dataset, calibration: "Calibration | None") -> xr.Dataset:
    """`shape` of one waveform with its energies and shaped trace in keV, where it can be."""
    if calibration is None:
        return shaped
    channel = shaped["channel"].item() if calibration.channels else None
    if calibration.channels and channel not in calibration.channels:
        return shaped
    converted = {}
    for name in "energy", "pulse_energy", "shaped":
        adc = shaped[name].to_numpy()
        channels = None if channel is None else np.full(adc.size, channel)
        kev = np.reshape(calibration(adc.ravel(), channels), adc.shape)
        converted[name] = shaped[name].copy(data=kev).assign_attrs(units="keV")
    return shaped.assign(converted)


def followed(window: Window, before: NDArray[Any], after: NDArray[Any]) -> Window | None:
    """Where the events that were in `window` have gone, now that their energies are `after`.

    The window is scaled with them, and widened by as much as they have scattered. With no events
    to follow, it is None.
    """
    count = min(len(before), len(after))
    rows = np.flatnonzero((before[:count] >= window[0]) & (before[:count] <= window[1]))[:5000]
    rows = rows[np.isfinite(after[rows]) & (before[rows] != 0)]
    if not len(rows) or not (gain := float(np.median(after[rows] / before[rows]))) > 0:
        return None
    scatter = 1.48 * float(np.median(abs(after[rows] - gain * before[rows])))
    middle, reach = gain * sum(window) / 2, gain * (window[1] - window[0]) / 2
    reach = float(np.hypot(reach, 4 * scatter))
    return middle - reach, middle + reach
