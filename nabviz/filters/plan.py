"""The records that go into the kernels and come out of them. `plan.cuh` has them for CUDA."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.columns import record_type
from nabviz.errors import SettingsError, one_of
from nabviz.filters.columns import PULSE_COLUMNS, WAVEFORM_COLUMNS
from nabviz.settings import CHOICES, DECLARED, OFF, Settings

MAX, FIXED = map(CHOICES["pickoff"].index, ("max", "fixed"))
#: In a settings index, this value marks a waveform that could not be read.
DAMAGED = -1

#: The pick-off walks both ways from the maximum until the trace falls below this share of it.
PICKOFF_LEVEL = 0.8
#: A level is lowered by this factor, so that rounding cannot decide an exact tie.
TIE = 1 - 1e-7
#: For the same reason, this many samples are added to a time before it is rounded down.
TIME_TIE = 1e-3
#: A trigger lower than this share of the pulse just before it is taken for that pulse's overshoot.
GHOST_SHARE = 0.01
#: To be flagged, a step the wrong way must be this many times taller than the tallest pulse. The
#: margin is needed because a square pulse has a step each way.
WRONG_WAY_MARGIN = 1.1
#: A trigger just before a taller pulse is held to the wake's first share, but to no more than this.
MOST_PRECURSOR = 0.25
#: The step that a trigger leaves is measured in windows this many times the trigger's rise.
STEP_RISES = 3
#: A glitch is over this many samples after it has armed the trigger.
GLITCH = 3
#: A noisy record that holds its peak for this many samples is clipped.
CLIP_RUN = 8
#: So is one that jumps by this many σ to the last code of an ADC, and holds it for two samples.
CLIP_JUMP = 6

_IN_RECORD = [setting for setting in DECLARED.values() if setting.in_record]
#: One channel's settings, in samples. Each declared setting is a member with the same name, and
#: `make_plan` computes the other members. `saturation` is multiplied by the sign, and is at most
#: the full scale.
FILTER = np.dtype(
    [
        ("sign", "f8"),  # +1 or −1: the polarity
        ("pole_zero", "f8"),  # c = 1 − exp(−1/τ)
        *((setting.name, "f8") for setting in _IN_RECORD if setting.record_type == "f8"),
        # A GPU takes many times longer to divide than to multiply by these.
        ("per_window_sample", "f8"),
        ("per_rise_sample", "f8"),
        ("delay", "f8"),  # from a step to the middle of its shaped pulse
        *((each.name, each.record_type) for each in _IN_RECORD if each.record_type != "f8"),
        ("wake_step", "i4"),  # the samples for which each share of `wake` applies
        # The width of an ideal shaped pulse at PICKOFF_LEVEL of its height, in samples.
        ("top_width", "i4"),
        # For a GPU's fixed point: the most by which y can change within a filter, as a multiple of
        # the range of x, and the most samples that a filter adds up.
        ("most_step", "f4"),
        ("most_summed", "f4"),
        ("doubled", "i4"),
        ("is_cusp", "i4"),
    ],
    align=True,
)
WAVEFORM, PULSE = record_type(WAVEFORM_COLUMNS), record_type(PULSE_COLUMNS)
#: What the sums engine passes on for each waveform, to the FFT engine and the measurements. All is
#: NaN for a damaged waveform, and all but the first two for one with no pulse.
LEVELS = np.dtype(
    [
        ("zero", "f8"),  # the level that is subtracted from the samples: b in docs/filters.md
        ("offset", "f8"),  # the mean of y that a pedestal leaves in the baseline window
        ("height", "f8"),  # the largest x
        ("tallest", "f8"),  # the time of the tallest pulse
        ("pulse_energy", "f8"),  # its energy
        ("early", "f8"),  # the first sample of its window before the pulse
    ]
)
LEVEL_COUNT = len(LEVELS.names or ())


class Features(NamedTuple):
    """What the filters measured in one batch. The pulses are ordered by waveform, then by time."""

    waveforms: NDArray[Any]
    pulses: NDArray[Any]
    #: float32 (2, waveform, sample): the shaped and trigger traces, if they were asked for.
    traces: NDArray[np.float32] | None = None
    #: The columns of the measurements, by name.
    measured: Mapping[str, NDArray[Any]] = {}


@dataclass(frozen=True)
class Plan:
    """The complete settings, in samples, in the form that the kernels read."""

    settings: Settings
    length: int
    engine: str
    #: FILTER records: the shared settings, then one for each of `settings.channels`.
    filters: NDArray[Any]

    @property
    def max_pulses(self) -> int:
        """The most pulses that are kept for one waveform. It depends only on the length."""
        return max(64, self.length // 64)

    @property
    def has_measurements(self) -> bool:
        own = self.settings.channels.values()
        return bool(self.settings.measurements) or any("measurements" in row for row in own)

    def settings_index(self, channels: NDArray[np.integer]) -> NDArray[np.int32]:
        """Return the row of `filters` that each waveform uses, given the waveforms' channels."""
        known = np.array(list(self.settings.channels))
        row = np.searchsorted(known, channels).clip(max=len(known) - 1)
        return np.where(known[row] == channels, row + 1, 0).astype(np.int32)


def make_plan(
    settings: Settings, length: int, full_scale: tuple[float, float], engine: str
) -> Plan:
    """`full_scale` is the lowest and highest value that the digitizer can write."""
    engine = one_of("engine", engine, ("auto", "sums", "fft"))
    if settings.filter == "fir":
        if engine == "sums":
            raise SettingsError('The fir filter needs engine="fft" or "auto"')
        engine = "fft"
    overrides = [{}, *settings.channels.values()]
    filters = np.zeros(len(overrides), FILTER)
    for row, changes in zip(filters, overrides, strict=True):
        fields: dict[str, Any] = vars(settings) | dict(changes)
        sign = 1 if fields["polarity"] == "positive" else -1
        for setting in _IN_RECORD:
            row[setting.name] = setting.record_value(fields[setting.name])
        row["sign"] = sign
        row["pole_zero"] = -math.expm1(-1 / fields["decay"])
        row["saturation"] = np.fmin(sign * row["saturation"], sign * full_scale[sign > 0])
        shares = 1 if fields["wake"] in (None, OFF) else len(fields["wake"])
        row["wake_step"] = -(-min(fields["wake_length"] or length, 1 << 28) // shares)
        row["doubled"] = settings.filter == "double_trapezoid"
        row["is_cusp"] = settings.filter == "cusp" and engine != "fft"
    fill_derived(filters, settings.filter)
    if settings.kernel:
        filters["delay"] = len(settings.kernel) / 2
        filters["top_width"] = _fir_top_width(settings.kernel, filters["pole_zero"][0])
    return Plan(settings, length, "sums" if engine == "auto" else engine, filters)


def _fir_top_width(kernel: Sequence[float], pole_zero: float) -> int:
    """Return a FIR kernel's `top_width`, or 0 if its response does not fall within its length."""
    response = np.array([*accumulate(kernel, lambda last, tap: last * (1 - pole_zero) + tap)])
    peak = response.argmax()
    under = np.flatnonzero(response < PICKOFF_LEVEL * TIE * response[peak])
    later = under[under > peak]
    return int(later[0] - under[under < peak].max(initial=-1)) if len(later) else 0


def fill_derived(f: NDArray[Any], filter_name: str) -> None:
    """Compute the members of the FILTER records `f` that follow from the filters' lengths."""
    rise, trigger_rise = f["rise"].astype(float), f["trigger_rise"].astype(float)
    f["delay"] = rise + f["flat_top"] / 2
    # This share of a flank lies under the level. The cusp's flanks are parabolas.
    flank = (PICKOFF_LEVEL * TIE) ** (0.5 if filter_name == "cusp" else 1)
    f["top_width"] = 2 * (rise - np.ceil(flank * rise) + 1) + f["flat_top"]
    f["per_window_sample"], f["per_rise_sample"] = 1 / f["baseline_length"], 1 / rise
    size = np.maximum(np.where(f["is_cusp"], 4, 1) * rise, 2 * trigger_rise)
    gap = np.maximum(rise + f["flat_top"], trigger_rise + f["trigger_flat_top"])
    step_size = np.where(np.isnan(f["min_step"]), 0, STEP_RISES * trigger_rise)
    step_gap = step_size + trigger_rise + 2 * f["trigger_flat_top"] + GLITCH
    gap = np.maximum(gap, np.where(step_size, step_gap, 0))
    f["most_step"] = 1.01 + f["pole_zero"] * gap
    f["most_summed"] = 1.01 * np.maximum(size, step_size)
