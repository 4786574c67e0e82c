"""The pulse shapes that a template fit uses, and the noise by which it weights the samples."""

import base64
import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.errors import SettingsError, first_line
from nabviz.measurements.batch import Batch
from nabviz.units import NANOSECONDS, time_unit

#: The noise is described over this many samples at most. More would let the fit reject narrower
#: lines of pickup, but each costs time, and needs a sample before the pulse.
MOST_LAGS = 256
_LONGEST_QUIET = 2048
#: A point of a template is dropped if a straight line gives it within this share of the height.
_TOLERANCE = 1e-5
_MOST_VALUES = 2_000_000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Template:
    times: Floats
    #: "ns" or "samples".
    unit: str
    #: (name, channel, time). An axis has the length 1 if its labels below are empty.
    values: NDArray[np.float32]
    names: tuple[str, ...] = ()
    channels: tuple[int, ...] = ()
    #: The noise's autocovariance at lags of 0, 1, ... samples, or () until it is measured.
    autocovariance: tuple[float, ...] = ()

    @classmethod
    def of(cls, given: Any) -> "Template":
        """Check a user's DataArray, or read what `plain` wrote."""
        if isinstance(given, Template):
            return given
        try:
            if isinstance(given, Mapping):
                template = cls._from_plain(**given)
            elif isinstance(given, xr.DataArray):
                template = cls._from_array(given)._thinned()
            else:
                raise ValueError("it must be an xarray.DataArray, as average_pulse returns")
            template._check()
        except (ValueError, TypeError, KeyError) as error:
            raise SettingsError(f"The template cannot be used: {first_line(error)}") from None
        return template

    @classmethod
    def _from_array(cls, array: xr.DataArray) -> Self:
        others = [name for name in array.dims if name not in ("template", "channel")]
        if len(others) != 1 or others[0] not in array.coords:
            raise ValueError(
                "it must have a dimension of time with a coordinate, and it may also have "
                f'"template" and "channel", but its dimensions are {array.dims}'
            )
        array = array.sortby(others[0])
        times, word = (
            array[others[0]].to_numpy(),
            str(array[others[0]].attrs.get("units", "samples")),
        )
        if times.dtype.kind not in "iuf" or not (time_unit(word) or word in ("samples", "sample")):
            raise ValueError('its times must be numbers, with the units "samples", "ns" or "us"')
        # Samples of a known period are kept as ns, so that they suit a digitizer of another period.
        factor = NANOSECONDS.get(time_unit(word)) or array.attrs.get("sample_period")
        labels = {k: array[k].to_numpy().tolist() for k in array.dims if k not in others}
        for name in ("template", "channel"):
            array = array if name in array.dims else array.expand_dims(name)
        return cls(
            times * float(factor or 1),
            "ns" if factor else "samples",
            np.array(array.transpose("template", "channel", ...), np.float32, order="C"),
            tuple("_".join(str(name).split()) for name in labels.get("template", ())),
            tuple(map(int, labels.get("channel", ()))),
            tuple(np.ravel(array.attrs.get("autocovariance", ())).astype(float).tolist()),
        )

    @classmethod
    def _from_plain(cls, times: str, unit: str, values: str, **lists: Any) -> Self:
        template = cls(
            np.frombuffer(base64.b64decode(times), "<f8"),
            unit,
            np.frombuffer(base64.b64decode(values), "<f4"),
            **{name: tuple(items) for name, items in lists.items()},
        )
        shape = len(template.names) or 1, len(template.channels) or 1, len(template.times)
        return dataclasses.replace(template, values=template.values.reshape(shape))

    def _check(self) -> None:
        values = self.values - self.values[..., :1]
        if len(self.times) < 3 or not (np.diff(self.times) > 0).all():
            raise ValueError("it needs three times or more, all different")
        if not (
            np.isfinite(values).all() and np.isfinite([*self.times, *self.autocovariance]).all()
        ):
            raise ValueError("it has values that are not finite")
        if not (values.max(axis=2) > -values.min(axis=2) / 2).all():
            raise ValueError("its pulse must go upwards, whatever the polarity of the waveforms")
        if len({*self.channels}) < len(self.channels) or len({*self.names}) < len(self.names):
            raise ValueError("it has the same channel or name twice")
        if values.size > _MOST_VALUES:
            raise ValueError(f"it has {values.size:,} values, and the limit is {_MOST_VALUES:,}")

    def _thinned(self) -> Self:
        """Drop the points on straight stretches, as each result stores the template."""
        times, values = self.times, self.values
        limit = _TOLERANCE * np.ptp(values, axis=2, keepdims=True)
        while len(times) > 8:
            odd = np.arange(1, len(times) - 1, 2)
            part = ((times[odd] - times[odd - 1]) / (times[odd + 1] - times[odd - 1])).astype("f4")
            line = values[..., odd - 1] * (1 - part) + values[..., odd + 1] * part
            dropped = odd[(np.abs(line - values[..., odd]) < limit).all(axis=(0, 1))]
            if len(dropped) < len(times) / 50:
                break
            times, values = np.delete(times, dropped), np.delete(values, dropped, axis=2)
        return dataclasses.replace(self, times=times, values=np.ascontiguousarray(values))

    @cached_property
    def plain(self) -> dict[str, Any]:
        """The template in types that TOML and JSON can hold."""
        lists = {
            name: list(getattr(self, name)) for name in ("names", "channels", "autocovariance")
        }
        return {
            "unit": self.unit,
            **{name: items for name, items in lists.items() if items},
            "times": base64.b64encode(self.times.astype("<f8").tobytes()).decode(),
            "values": base64.b64encode(self.values.astype("<f4").tobytes()).decode(),
        }

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(json.dumps(self.plain).encode()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        names = f" ({', '.join(self.names)})" if self.names else ""
        return f"<template {self._digest[:6]}{names}>"

    def times_in_samples(self, sample_period: float | None) -> Floats:
        if self.unit == "samples":
            return self.times
        if sample_period is None:
            raise SettingsError(
                "its template's times have a unit, but the sample period is unknown; open the data "
                'with its period, such as sample_period="4 ns"'
            )
        return self.times / sample_period


def autocovariance_of(batch: Batch) -> tuple[float, ...]:
    """Measure the noise's autocovariance before the pulses of a batch that is on the CPU."""
    times, f = batch.time, batch.plan.filters[0]
    quiet = batch.plan.length
    if np.isfinite(times).any():
        quiet = int(np.nanquantile(times, 0.25)) - max(int(f["flat_top"]), 4)
    size = min(max(quiet, 4), _LONGEST_QUIET, batch.plan.length)
    is_quiet = ~(times < quiet) & np.isfinite(batch.level("zero"))
    x = batch.samples[is_quiet, :size].astype(float)
    if not len(x):
        return (1.0, 0.0)
    x -= x.mean(axis=1, keepdims=True)
    # Leave out the records that have another pulse, or the tail of one.
    powers = (x * x).mean(axis=1)
    taper = np.sin(math.pi * (np.arange(size) + 0.5) / size) ** 2
    spectra = np.fft.rfft(x[powers <= 3 * np.median(powers)] * taper, 2 * size)
    covariance = np.fft.irfft((np.abs(spectra) ** 2).mean(axis=0)) / (taper @ taper)
    lags = covariance[: max(min(MOST_LAGS, size // 3), 1) + 1]
    return tuple(float(f"{each:.10g}") for each in lags) if lags[0] > 0 else (1.0, 0.0)
