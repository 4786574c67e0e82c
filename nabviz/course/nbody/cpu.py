"""Lesson 4 on the CPU: starting states, gravity in float64 to check the kernels, and film tracks.

The units are such that G = 1. An array of bodies has a row for each body, with x, y, z and the
mass. An array of velocities has the same shape, and its last column is unused.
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
    """Return the bodies and velocities of a Gaussian ball. The masses vary, and total about 1."""
    random = np.random.default_rng(n)
    bodies, velocities = random.normal(0, 0.5, (2, n, 4)).astype(np.float32)
    bodies[:, 3], velocities[:, 3] = random.uniform(0.5, 1.5, n) / n, 0
    return bodies, velocities


def disc(n: int) -> tuple[Rows, Rows]:
    """Return the bodies and velocities of a star of mass 1 and a disc of total mass 0.02.

    The star comes first. The other bodies are on nearly circular orbits, from the inside out.
    """
    radii = np.linspace(*RIMS, n - 1)
    turns = np.exp(2j * np.pi * np.random.default_rng(n).random(n - 1))
    bodies, velocities = np.zeros((2, n, 4), np.float32)
    bodies[:, 3] = [1, *[0.02 / (n - 1)] * (n - 1)]
    bodies[1:, 0], bodies[1:, 1] = radii * turns.real, radii * turns.imag
    speeds = radii * (radii**2 + SOFT) ** -0.75
    velocities[1:, 0], velocities[1:, 1] = -speeds * turns.imag, speeds * turns.real
    velocities[0] = -bodies[:, 3] @ velocities  # Zero total momentum keeps the disc in view.
    return bodies, velocities


def accelerations(bodies: Rows, which: Iterable[int]) -> Rows:
    """For each body i in `which`, sum m_j d / (d² + SOFT)^(3/2) over j, where d = x_j − x_i."""
    places, masses = bodies[:, :3].astype(float), bodies[:, 3].astype(float)
    gaps = (places - places[i] for i in which)
    return np.array([masses * (np.einsum("jk,jk->j", d, d) + SOFT) ** -1.5 @ d for d in gaps])


def potentials(bodies: Rows) -> Rows:
    """Return the potential at each body: the sum over the others of −m_j / √(d² + SOFT)."""
    squares = sum(np.subtract.outer(x, x) ** 2 for x in bodies[:, :3].astype(float).T)
    inverse = 1 / np.sqrt(squares + SOFT)
    np.fill_diagonal(inverse, 0)
    return np.asarray(-inverse @ bodies[:, 3])


def energy(bodies: Rows, velocities: Rows) -> float:
    """Return the total energy. The potentials count each pair twice, so they are halved too."""
    return float(bodies[:, 3] @ ((velocities.astype(float) ** 2).sum(1) + potentials(bodies)) / 2)


#: A recording rounds positions to this length, which is about a third of a pixel in the film.
_GRAIN = 0.005


def pack_tracks(places: NDArray[Any]) -> Integers:
    """Make positions of shape (frame, body, 2) small enough for a recording.

    They are stored as second differences along each orbit, which are small and compress well.
    """
    grains = np.rint(np.moveaxis(places, 0, -1) / _GRAIN).astype(np.int64)
    return np.asarray(np.diff(np.diff(grains, prepend=0), prepend=0))


def unpack_tracks(differences: NDArray[Any]) -> Floats:
    return np.asarray(np.moveaxis(differences.cumsum(-1).cumsum(-1) * _GRAIN, -1, 0))
