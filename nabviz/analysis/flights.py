"""Pairs binned by their time of flight, for a plot."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from nabviz.analysis.inputs import Window
from nabviz.arrays import Floats


class Flights(NamedTuple):
    #: Of the time of flight, in µs.
    edges: Floats
    counts: NDArray[Any]
    #: The accidentals that each bin should hold; NaN if unknown.
    level: float
    #: Over (time of flight, electron energy), and the ends of its energy axis.
    density: NDArray[Any]
    energies: Window
    unit: str


def flights_of(pairs: xr.Dataset) -> Flights:
    """More pairs get finer bins."""
    flight, energy = pairs["time_of_flight"].values, pairs["electron_energy"].values
    window, bins = pairs.attrs["window"], 20 * int(np.clip(len(flight) ** 0.5 / 20, 2, 10))
    counts, edges = np.histogram(flight, bins, window)
    known = np.isfinite(energy)
    top = 1.1 * float(np.quantile(energy[known], 0.999)) if known.any() else 0.0
    energies = 0.0, top if top > 0 else 1.0
    density, _, _ = np.histogram2d(
        flight[known], energy[known], (bins // 2, bins), (window, energies)
    )
    level = float(pairs["accidentals"]) / bins
    return Flights(edges, counts, level, density, energies, pairs["electron_energy"].units)
