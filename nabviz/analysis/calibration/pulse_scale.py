"""The conversion of `pulse_energy` to keV.

`pulse_energy` is the height of a step, whatever the filter. A calibration is made on `energy`,
which is that height times the filter's gain. The built-in filters have a gain of 1.
"""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import fft

from nabviz.analysis.calibration.calibration import Calibration, scaled, staleness
from nabviz.arrays import Floats
from nabviz.filters.pickoff import read_energy
from nabviz.filters.plan import make_plan
from nabviz.settings import Settings

#: For single pulses, `energy` may differ by this fraction from what `pulse_energy` predicts before
#: there is a warning.
_MOST_MISMATCH = 0.02
_LEAST_PULSES = 10
_LONGEST_TAIL = 100_000


def scaled_pulses(
    heights: NDArray[Any], calibration: Calibration | None, channel: Any, result: xr.Dataset
) -> NDArray[Any]:
    """Convert values of the result's `pulse_energy` to keV, if there is a calibration."""
    if calibration is None:
        return heights
    return scaled(heights * _gain(calibration, channel, result), calibration, channel)


def describe_mismatch(result: xr.Dataset, calibration: Calibration | None) -> str:
    """Return a warning if real pulses have less or more gain than an ideal pulse, or else "".

    A flat top that is shorter than the pulses' rise is one cause.
    """
    names = "energy", "flags", "noise", "pulse_count", "pulse_waveform", "pulse_energy"
    if calibration is None or any(name not in result for name in names):
        return ""
    waveforms = result.get_index("waveform")
    if staleness(calibration, result) or not waveforms.is_unique or waveforms.empty:
        return ""
    step = result.sizes["pulse"] // 100_000 + 1
    row = waveforms.get_indexer(result["pulse_waveform"].values[::step])
    height = result["pulse_energy"].values[::step]
    energy, flags, noise, count = (result[name].values[row] for name in names[:4])
    clear = (row >= 0) & (flags == 0) & (count == 1) & (height > 10 * noise) & np.isfinite(energy)
    if clear.sum() < _LEAST_PULSES:
        return ""
    channel = result["channel"].values[row[clear]] if "channel" in result else None
    expected = height[clear] * _gain(calibration, channel, result)
    ratio = float(np.median(energy[clear] / expected))
    if abs(ratio - 1) <= _MOST_MISMATCH:
        return ""
    return (
        f"For lone pulses, the filter reads {ratio:.3g} times what their pulse_energy predicts, so "
        "the keV of pulses are off by that factor. Use a filter whose flat top is longer than "
        "the pulses' rise, and check the decay."
    )


def _gain(calibration: Calibration, channel: Any, result: xr.Dataset) -> Floats | float:
    """Return the gain of the filter that was calibrated, for each of the given channels."""
    settings = calibration.settings
    if settings is None and "kernel" in result.attrs:
        settings = Settings.from_result(result)
    if settings is None or settings.kernel is None:
        return 1.0
    plan = make_plan(settings, len(settings.kernel), (-np.inf, np.inf), "auto")
    gains = np.array([_kernel_gain(np.array(settings.kernel), f) for f in plan.filters])
    if channel is None or not settings.channels:
        return float(gains[0])
    return np.asarray(gains[plan.settings_index(np.asarray(channel))])


def _kernel_gain(kernel: Floats, f: Any) -> float:
    """Return the energy of an ideal pulse of height 1. `f` is the channel's FILTER record."""
    decay = 1 / f["pole_zero"] if f["pole_zero"] else 0
    tail = 2 * len(kernel) + int(min(decay, _LONGEST_TAIL))
    pulse = np.append(0, (1 - f["pole_zero"]) ** np.arange(tail))
    size = fft.next_fast_len(len(pulse) + len(kernel), real=True)
    shaped = fft.irfft(fft.rfft(pulse, size) * fft.rfft(kernel, size), size)[: len(pulse)]
    return float(read_energy(shaped.astype(np.float32), f, 0.0)[0])
