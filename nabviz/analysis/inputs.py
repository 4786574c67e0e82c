"""The arguments that the analysis functions share, checked and made plain."""

import math
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.errors import InputError, SettingsError
from nabviz.filters.flags import Flag
from nabviz.gpu import is_device_array
from nabviz.units import parse_number

#: A flat NumPy, CuPy or xarray array of energies, or a result.
Energies = Any
Window = tuple[float, float]


def energies_of(energies: Energies) -> NDArray[np.floating]:
    """As a flat array of floats. Of a result, the energies that its flags distrust are NaN."""
    if isinstance(energies, xr.Dataset):
        if not {"energy", "flags"} <= set(energies.variables):
            raise InputError("This Dataset is not a nabviz result: it needs energy and flags")
        untrusted = energies["flags"].to_numpy().astype(np.uint8) & np.uint8(Flag.UNTRUSTED)
        return np.where(untrusted, np.nan, energies["energy"].to_numpy())
    try:
        values = np.asanyarray(energies.get() if is_device_array(energies) else energies)
    except ValueError:  # Rows of unequal length.
        values = np.empty((0, 0))
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise InputError("Energies must be a flat array of numbers, or a result")
    return np.ma.filled(values if values.dtype.kind == "f" else values.astype(float), np.nan)


def window_of(name: str, pair: Any) -> Window:
    """(low, high), from two finite numbers in either order."""
    try:
        low, high = sorted(
            parse_number(name, end) for end in ([] if isinstance(pair, str) else pair)
        )
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise SettingsError(f"{name} must be (low, high), two different finite numbers")
    return low, high
