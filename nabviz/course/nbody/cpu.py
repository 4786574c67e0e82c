"""Starting states, and gravity in float64 to judge the kernels by. G = 1.

Bodies are (body, 4): x, y, z and mass. Velocities are (body, 4) too, with nothing in the last.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers

Rows = NDArray[np.floating[Any]]
#: The square of the softening length, added to every squared distance.
SOFT = 0.05**2
#: The radii between which the disc starts.
RIMS = (0.5, 1.0)


def cloud(n: int) -> tuple[Rows, Rows]:
    """A Gaussian ball of unequal bodies, of total mass about 1."""
    random = np.random.default_rng(n)
    bodies, velocities = random.normal(0, 0.5, (2, n, 4)).astype(np.float32)
    bodies[:, 3], velocities[:, 3] = random.uniform(0.5, 1.5, n) / n, 0
    return bodies, velocities


def disc(n: int) -> tuple[Rows, Rows]:
    """A star of mass 1, then bodies of 0.02 in all on near circles, from the inside out."""
    radii = np.linspace(*RIMS, n - 1)
    turns = np.exp(2j * np.pi * np.random.default_rng(n).random(n - 1))
    bodies, velocities = np.zeros((2, n, 4), np.float32)
    bodies[:, 3] = [1, *[0.02 / (n - 1)] * (n - 1)]
    bodies[1:, 0], bodies[1:, 1] = radii * turns.real, radii * turns.imag
    speeds = radii * (radii**2 + SOFT) ** -0.75
    velocities[1:, 0], velocities[1:, 1] = -speeds * turns.imag, speeds * turns.real
    velocities[0] = -bodies[:, 3] @ velocities  # So that the whole stays in the picture.
    return bodies, velocities


def accelerations(bodies: Rows, which: Iterable[int]) -> Rows:
    """(which, 3): the sum over j of m_j d / (d² + SOFT)^(3/2), where d = x_j − x_i."""
    places, masses = bodies[:, :3].astype(float), bodies[:, 3].astype(float)
    gaps = (places - places[i] for i in which)
    return np.array([masses * (np.einsum("jk,jk->j", d, d) + SOFT) ** -1.5 @ d for d in gaps])


def potentials(bodies: Rows) -> Rows:
    """At each body, the sum over the others of −m_j / √(d² + SOFT)."""
    squares = sum(np.subtract.outer(x, x) ** 2 for x in bodies[:, :3].astype(float).T)
    inverse = 1 / np.sqrt(squares + SOFT)
    np.fill_diagonal(inverse, 0)
    return np.asarray(-inverse @ bodies[:, 3])


def energy(bodies: Rows, velocities: Rows) -> float:
    """Kinetic plus potential. Each pair appears in two bodies' potentials, hence the half."""
    return float(bodies[:, 3] @ ((velocities.astype(float) ** 2).sum(1) + potentials(bodies)) / 2)


#: The length to which places are rounded: about a third of a pixel.
_GRAIN = 0.005


def pack_tracks(places: NDArray[Any]) -> Integers:
    """From (frame, body, 2). Second differences along an orbit are small, and compress well."""
    grains = np.rint(np.moveaxis(places, 0, -1) / _GRAIN).astype(np.int64)
    return np.asarray(np.diff(np.diff(grains, prepend=0), prepend=0))


def unpack_tracks(differences: NDArray[Any]) -> Floats:
    return np.asarray(np.moveaxis(differences.cumsum(-1).cumsum(-1) * _GRAIN, -1, 0))
