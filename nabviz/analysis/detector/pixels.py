"""The positions of Nab's 2 × 127 hexagonal pixels."""

import math

import numpy as np
import xarray as xr

#: A pixel of the lower detector has this number added: the first is 1001.
LOWER = 1000
_COLUMNS = (7, 8, 9, 10, 11, 12, 13, 12, 11, 10, 9, 8, 7)


def pixel_layout() -> xr.Dataset:
    """Return each pixel's centre `x` and `y`, measured from the centre of its detector.

    The unit is the side of a hexagon. Pixel numbers run down each column. The columns run from left
    to right on the upper detector, and from right to left on the `lower` detector.
    """
    x = np.repeat(1.5 * (np.arange(len(_COLUMNS)) - len(_COLUMNS) // 2), _COLUMNS)
    y = math.sqrt(3) * np.concatenate([(n - 1) / 2 - np.arange(n) for n in _COLUMNS])
    numbers, side = np.arange(1, len(x) + 1), {"units": "hexagon sides"}
    return xr.Dataset(
        {
            "x": ("pixel", np.concatenate([x, -x]), side),
            "y": ("pixel", np.tile(y, 2), side),
            "lower": ("pixel", np.repeat([False, True], len(x))),
        },
        {"pixel": np.concatenate([numbers, LOWER + numbers])},
    )
