"""The bodies' places through a film, small enough to keep in a recording."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers

#: The length to which places are rounded: about a third of a pixel.
_GRAIN = 0.005


def packed(places: NDArray[Any]) -> Integers:
    """From (frame, body, 2). Second differences along an orbit are small, and compress well."""
    grains = np.rint(np.moveaxis(places, 0, -1) / _GRAIN).astype(np.int64)
    return np.asarray(np.diff(np.diff(grains, prepend=0), prepend=0))


def unpacked(differences: NDArray[Any]) -> Floats:
    return np.asarray(np.moveaxis(differences.cumsum(-1).cumsum(-1) * _GRAIN, -1, 0))
