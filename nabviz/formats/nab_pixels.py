"""The positions of the 127 hexagonal pixels of one of Nab's detectors."""

import math

import numpy as np

from nabviz.arrays import Floats

_COLUMNS = (7, 8, 9, 10, 11, 12, 13, 12, 11, 10, 9, 8, 7)


def pixel_centres() -> tuple[Floats, Floats]:
    """Return x and y of pixels 1 to 127 from the detector's centre, in sides of a hexagon."""
    x = np.repeat(1.5 * (np.arange(len(_COLUMNS)) - len(_COLUMNS) // 2), _COLUMNS)
    y = math.sqrt(3) * np.concatenate([(n - 1) / 2 - np.arange(n) for n in _COLUMNS])
    return x, y
