"""Checks and conversions of the arguments that the analysis functions share."""

import math
import warnings
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.arrays import is_device_array
from nabviz.errors import AnalysisError, InputError, NabvizWarning, OutputError, SettingsError
from nabviz.filters.flags import Flag
from nabviz.saving import PathLike, check_writable, user_path
from nabviz.settings import Settings, in_samples, without_measurements
from nabviz.units import parse_number

#: A flat NumPy, CuPy or xarray array of energies, or a result.
Energies = Any
Window = tuple[float, float]


def energies_of(energies: Energies) -> NDArray[np.floating]:
    """Return a flat array of floats. For a result, energies with an untrusted flag become NaN."""
    if isinstance(energies, xr.Dataset):
        check_result(energies, "energy", "flags")
        untrusted = energies["flags"].to_numpy() & int(Flag.UNTRUSTED)
        return np.where(untrusted, np.nan, energies["energy"].to_numpy())
    try:
        values = np.asanyarray(energies.get() if is_device_array(energies) else energies)
    except ValueError:  # Rows of unequal length.
        values = np.empty((0, 0))
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise InputError("Energies must be a flat array of numbers, or a result")
    return np.ma.filled(values if values.dtype.kind == "f" else values.astype(float), np.nan)


def check_some_energy(energies: NDArray[np.floating]) -> None:
    """Refuse energies that are all NaN, so that a later error does not blame a short run."""
    if len(energies) and np.isnan(energies).all():
        raise AnalysisError(
            f"Too few counts: all {len(energies):,} energies are NaN, or have flags that distrust "
            "them; check the flags and the settings"
        )


def window_of(name: str, pair: Any) -> Window:
    """Return (low, high), from two finite numbers in either order."""
    low, high = sorted(ends_of(name, pair))
    return low, high


def ends_of(name: str, pair: Any) -> Window:
    """Return two different finite numbers, in the order in which they were given."""
    try:
        first, second = (parse_number(name, end) for end in ([] if isinstance(pair, str) else pair))
    except (TypeError, ValueError):
        first = second = math.nan
    if not 0 < abs(second - first) < math.inf:
        raise SettingsError(f"{name} must be (low, high), two different finite numbers")
    return first, second


def check_result(result: object, *names: str) -> None:
    """Raise an error if `result` is not a result, or lacks one of the columns in `names`."""
    if not isinstance(result, xr.Dataset):
        raise InputError(f"Give a result from process or load, not this {type(result).__name__}")
    if "waveform" in result.variables and not result["waveform"].ndim:
        raise InputError(
            "This is a single waveform and not a whole result; to keep the waveform dimension, "
            "select with a list, as in result.isel(waveform=[0])"
        )
    for name in names:
        if name not in result.variables or result[name].ndim != 1:
            raise InputError(f"This Dataset is not a whole result: it has no column of {name}")
    for name in {"flags", "pulse_flags", "file", "timestamp"} & set(result.variables):
        if result[name].dtype.kind not in "iu":
            raise InputError(
                f"This result's {name} are no longer whole numbers, as happens with .where; "
                "cut it with select or .isel"
            )


def check_calibration(calibration: Any, headers: xr.Dataset) -> None:
    """Raise an error unless `calibration` is None or can be used with these `headers`."""
    if calibration is not None and not hasattr(calibration, "curves"):
        kind = type(calibration).__name__
        raise SettingsError(
            f"calibration must come from calibrate or Calibration.load, not be a {kind}"
        )
    if calibration and calibration.channels and "channel" not in headers:
        raise InputError("This calibration is by channel, and these waveforms have no channels")


def filters_only(settings: Settings | None) -> Settings | None:
    """Drop the measurements, which the analysis does not need. A wrong type is refused later."""
    return without_measurements(settings) if isinstance(settings, Settings) else settings


def warn_of(caution: str, stacklevel: int = 2) -> None:
    """Give `caution` as a warning, unless it is empty. `stacklevel` counts from the caller."""
    if caution:
        warnings.warn(caution, NabvizWarning, stacklevel=stacklevel + 1)


def check_output(path: PathLike, overwrite: bool, *suffixes: str) -> Path:
    """Check an output path before any work. The suffix keeps a typo from replacing raw data."""
    target = user_path(path)
    if target.suffix.lower() not in suffixes:
        raise OutputError(f"The name must end in {' or '.join(suffixes)}, not {str(path)!r}")
    check_writable(target, overwrite)
    return target


def samples_of(field: str, times: Any, most: int, length: int, period: float | None) -> list[int]:
    """Convert up to `most` values of a setting, such as "rise", to samples, and drop repeats."""
    listed = [times] if isinstance(times, str) or not np.iterable(times) else times
    values = list(islice(listed, most + 1))
    if not 0 < len(values) <= most or any(value is None for value in values):
        raise SettingsError(f"{field}s must hold from 1 to {most:,} times")
    settled = (in_samples(Settings().replace(**{field: x}), length, period) for x in values)
    return list(dict.fromkeys(getattr(each, field) for each in settled))
