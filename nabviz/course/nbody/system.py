"""Bodies on the card, and the launches that move them."""

from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np

from nabviz.course.nbody import FOLDER, physics
from nabviz.course.nbody.physics import Rows
from nabviz.errors import DeviceError
from nabviz.gpu.kernels import kernel

_GRAVITY, _STEPS = FOLDER / "gravity.cu", FOLDER / "steps.cu"
#: Of the largest acceleration. The kernels add up to a quarter of a million terms in float32.
_TOLERANCE = 2e-4


class System:
    """With a `tile`, in bodies, the forces come from the tiled kernel. `soft` is a length²."""

    def __init__(
        self,
        bodies: Rows,
        velocities: Rows,
        threads: int,
        tile: int | None = None,
        soft: float = physics.SOFT,
        kernels: Callable[[Path, str], Callable[..., None]] = kernel,
    ) -> None:
        self.bodies, self.velocities = cupy.asarray(bodies), cupy.asarray(velocities)
        self.accelerations = cupy.zeros_like(self.bodies)
        self._n, self._tile, self._soft = len(bodies), tile, np.float32(soft)
        self._grid = -(-self._n // threads), threads
        self._forces = kernels(_GRAVITY, "forces_tiled" if tile else "forces_plain")
        self._steps = {name: kernels(_STEPS, name) for name in ("euler", "leap", "land")}
        self.forces()

    def forces(self) -> None:
        arguments = *self._grid, self.bodies, self.accelerations, self._n, self._soft
        if self._tile:
            self._forces(*arguments, self._tile, shared=16 * self._tile)
        else:
            self._forces(*arguments)

    def step(self, integrator: str, dt: float) -> None:
        """Each is a launch of its own, since only a launch's end waits for every block."""
        rest = self.velocities, self.accelerations, self._n, np.float32(dt)
        self._steps["euler" if integrator == "Euler" else "leap"](*self._grid, self.bodies, *rest)
        self.forces()
        if integrator == "leapfrog":
            self._steps["land"](*self._grid, *rest)

    def check(self) -> None:
        """Raise unless the first body, the last and some between feel what float64 says."""
        which = np.linspace(0, self._n - 1, 6, dtype=int)
        expected = physics.accelerations(self.bodies.get(), which)
        error = abs(self.accelerations.get()[which, :3] - expected).max() / abs(expected).max()
        if not error <= _TOLERANCE:
            raise DeviceError(f"The forces on {self._n} bodies differ from NumPy's by {error:.2g}")
