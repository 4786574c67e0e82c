"""The positions of Nab's 2 × 127 hexagonal pixels."""

import numpy as np
import xarray as xr

from nabviz.formats.nab_pixels import pixel_centres

#: A pixel of the lower detector has this number added: the first is 1001.
LOWER = 1000


def pixel_layout() -> xr.Dataset:
    """Return each pixel's centre `x` and `y`, measured from the centre of its detector.

    The unit is the side of a hexagon. Pixel numbers run down each column. The columns run from left
    to right on the upper detector, and from right to left on the `lower` detector.
    """
    x, y = pixel_centres()
    numbers, side = np.arange(1, len(x) + 1), {"units": "hexagon sides"}
    return xr.Dataset(
        {
            "x": ("pixel", np.concatenate([x, -x]), side),
            "y": ("pixel", np.tile(y, 2), side),
            "lower": ("pixel", np.repeat([False, True], len(x))),
        },
        {"pixel": np.concatenate([numbers, LOWER + numbers])},
    )
