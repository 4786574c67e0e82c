"""Batches gathered into columns, and columns labelled as a Dataset."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.compiled import compiled
from nabviz.filters.flags import PULSE_FLAGS, Flag, flag_names
from nabviz.filters.plan import PULSE, WAVEFORM
from nabviz.formats.headers import Columns
from nabviz.pipeline.job import Batch, Job
from nabviz.settings import as_attributes
from nabviz.version import __version__

FORMAT_VERSION = 2


def _flag_attributes(flags: Flag) -> dict[str, Any]:
    masks = np.array([int(flag) for flag in flags], np.uint8)
    return {"flag_masks": masks, "flag_meanings": " ".join(flag_names(flags))}


_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "energy": {"long_name": "energy read by the pick-off"},
    "t0": {"units": "samples", "long_name": "time from the record's start"},
    "baseline": {"long_name": "mean of the baseline window"},
    "noise": {"long_name": "standard deviation of the baseline window"},
    "pulse_count": {"units": "1"},
    "flags": _flag_attributes(Flag(255)),
    "pulse_waveform": {"long_name": "the waveform that holds the pulse"},
    "pulse_time": {"units": "samples", "long_name": "time from the record's start"},
    "pulse_flags": _flag_attributes(PULSE_FLAGS),
    "timestamp": {"units": "ns"},
    "wall_time": {"long_name": "UTC"},
    "true_energy": {"units": "keV"},
    "true_gain": {"units": "keV/ADC"},
    **{f"true_{name}": {"units": "ADC"} for name in ("height", "second_height")},
    **{f"true_{name}": {"units": "samples"} for name in ("time", "second_time", "rise", "decay")},
}
#: These are in the unit of the samples.
_AMPLITUDES = ("energy", "baseline", "noise", "pulse_energy")
_PER_WAVEFORM = ("energy", "t0", "baseline", "noise", "pulse_count", "flags")


@compiled
def _append(
    waveforms: NDArray[Any], pulses: NDArray[Any], start: int, first: int, columns: tuple[Any, ...]
) -> None:
    """Records into columns. One call, since every NumPy call has to win back the interpreter."""
    energy, t0, baseline, noise, count, flags, owner, time, pulse_energy, pulse_flags = columns
    at = first
    for k in range(len(waveforms)):
        w, row = waveforms[k], start + k
        energy[row], t0[row], baseline[row], noise[row] = w.energy, w.t0, w.baseline, w.noise
        count[row], flags[row] = w.pulse_count, w.flags
        for _ in range(w.pulse_count):
            p = pulses[at - first]
            owner[at], time[at], pulse_energy[at], pulse_flags[at] = row, p.time, p.energy, p.flags
            at += 1


class Collector:
    """A result that grows. One thread adds batches in order, and any may look at what is there."""

    def __init__(self, job: Job) -> None:
        self._job, total = job, len(job.waves)
        self._columns = {name: np.empty(total, WAVEFORM[name]) for name in _PER_WAVEFORM}
        # Memory that is never written costs nothing, so start with room to spare.
        self._pulses: Columns = {"pulse_waveform": np.empty(2 * total, np.int64)}
        for name in PULSE.names or ():
            self._pulses[f"pulse_{name}"] = np.empty(2 * total, PULSE[name])
        self._filled = (0, 0)

    @property
    def done(self) -> int:
        return self._filled[0]

    def add(self, batch: Batch) -> None:
        waveforms, pulses, _ = batch.features
        start, first = self._filled
        stop, last = start + len(waveforms), first + len(pulses)
        if last > len(self._pulses["pulse_time"]):
            self._pulses = {name: np.resize(v, 2 * last) for name, v in self._pulses.items()}
        _append(waveforms, pulses, start, first, (*self._columns.values(), *self._pulses.values()))
        self._filled = (stop, last)

    def energies(self) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        """The energies and flags so far, not copied."""
        done = self.done
        return self._columns["energy"][:done], self._columns["flags"][:done]

    def dataset(self, headers: Callable[[int], Columns]) -> xr.Dataset:
        """What is finished. `headers` gives those of at least so many waveforms."""
        job, (done, found) = self._job, self._filled
        units = {name: {"units": job.waves.unit} for name in _AMPLITUDES}
        variables = {
            name: (dimension, values[:count], _ATTRIBUTES.get(name, {}) | units.get(name, {}))
            for dimension, count, columns in (
                ("waveform", done, self._columns),
                ("pulse", found, self._pulses),
                ("waveform", done, headers(done)),
            )
            for name, values in columns.items()
        }
        attributes = as_attributes(job.plan.settings) | {
            "inputs": [os.fsencode(name).decode(errors="replace") for name in job.waves.inputs],
            "input_sizes": list(job.waves.inputs.values()),
            "table": job.waves.table,
            "simulated": int(job.waves.simulated),
            "device": ", ".join(dict.fromkeys(map(str, job.devices))),
            "engine": job.plan.engine,
            "nabviz_version": __version__,
            "format_version": FORMAT_VERSION,
            "complete": int(done == len(job.waves)),
        }
        if job.waves.sample_period:
            attributes["sample_period"] = job.waves.sample_period
        return xr.Dataset(variables, {"waveform": pd.RangeIndex(done)}, attributes)


def header(name: str, values: NDArray[Any]) -> xr.Variable:
    return xr.Variable("waveform", values, _ATTRIBUTES.get(name, {}))


def rows_of(result: xr.Dataset, mask: Mask) -> xr.Dataset:
    """The waveforms that `mask` picks, with only their pulses."""
    kept = result.isel(waveform=np.flatnonzero(mask))
    if "pulse_waveform" not in result:
        return kept
    return kept.isel(
        pulse=np.isin(result["pulse_waveform"].to_numpy(), kept["waveform"].to_numpy())
    )
