"""Lesson 4's measurements. In the timings, a frame is one leapfrog step: n² pair interactions."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import cupy
import numpy as np

from nabviz.course.clocks import queued_seconds
from nabviz.course.nbody import ATTEMPTS, FOLDER, INTEGRATORS, cpu
from nabviz.course.nbody.cpu import Rows, pack_tracks
from nabviz.errors import DeviceError
from nabviz.gpu.kernels import kernel
from nabviz.gpu.sources import source_of

_GRAVITY, _STEPS = FOLDER / "gravity.cu", FOLDER / "steps.cu"
#: The error allowed, as a fraction of the largest acceleration. The kernels sum as many as a
#: quarter of a million terms in float32.
_TOLERANCE = 2e-4


class System:
    """Bodies on the GPU, and the launches that move them.

    If `tile` is given, the forces come from the tiled kernel, with that many bodies in a tile.
    `soft` is the square of the softening length.
    """

    def __init__(
        self,
        bodies: Rows,
        velocities: Rows,
        threads: int,
        tile: int | None = None,
        soft: float = cpu.SOFT,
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
        """Take one step. Each part is a launch, as only a launch's end waits for every block."""
        rest = self.velocities, self.accelerations, self._n, np.float32(dt)
        self._steps["euler" if integrator == "Euler" else "leap"](*self._grid, self.bodies, *rest)
        self.forces()
        if integrator == "leapfrog":
            self._steps["land"](*self._grid, *rest)

    def check(self) -> None:
        """Raise an error unless the accelerations of six of the bodies agree with float64."""
        which = np.linspace(0, self._n - 1, 6, dtype=int)
        expected = cpu.accelerations(self.bodies.get(), which)
        error = abs(self.accelerations.get()[which, :3] - expected).max() / abs(expected).max()
        if not error <= _TOLERANCE:
            raise DeviceError(f"The forces on {self._n} bodies differ from NumPy's by {error:.2g}")


class Driver:
    """Launches kernels as a careless C program does, without checking for errors.

    CuPy always checks, so this class calls NVIDIA's driver directly. A failed launch raises no
    error, and only leaves its code in `status`.
    """

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        pointer = ctypes.c_void_p
        self._library.cuLaunchKernel.argtypes = [pointer, *[ctypes.c_uint] * 7, *[pointer] * 3]
        self.status = 0

    def kernel(self, file: Path, name: str) -> Any:
        """Like `gpu.kernels.kernel`, for one dimension and no shared memory."""
        compiled = cupy.RawKernel(source_of(file, {}), name, options=("--std=c++17",)).kernel

        def launch(blocks: int, threads: int, *arguments: Any) -> None:
            values = [_c_value(each) for each in arguments]
            addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            stream = cupy.cuda.get_current_stream().ptr
            self.status = self._library.cuLaunchKernel(
                compiled.ptr, blocks, 1, 1, threads, 1, 1, 0, stream, addresses, None
            )

        return launch

    def synchronize(self) -> int:
        return int(self._library.cuCtxSynchronize())

    def name(self, status: int) -> str:
        text = ctypes.c_char_p()
        self._library.cuGetErrorName(status, ctypes.byref(text))
        return (text.value or b"an unknown error").decode()


def _c_value(value: Any) -> Any:
    if isinstance(value, np.float32):
        return ctypes.c_float(float(value))
    return ctypes.c_int(value) if isinstance(value, int) else ctypes.c_void_p(value.data.ptr)


COUNTS = tuple(2**k for k in range(8, 19))
THREADS = (8, 16, 32, 64, 128, 256, 512, 1024)
#: Bodies in a tile. The largest tile fills 32 kB, and every card gives a block at least 48 kB.
TILES = tuple(2**k for k in range(12))
#: For the film: the number of bodies, the simulated time, and the pictures after the first.
DISC_BODIES, DURATION, PICTURES = 256, 15.0, 150
#: For the timing of unchecked launches: the numbers of bodies and of frames.
UNCHECKED_BODIES, FRAMES = 65536, 20
_BLOCK, _DT = 256, 1e-3


def nbody_orbits(steps: int) -> dict[str, Any]:
    """Run one disc with each integrator. `drift` is (E − E₀) / |E₀|, by (integrator, picture)."""
    start, tracks, energies = cpu.disc(DISC_BODIES), [], []
    for integrator in INTEGRATORS:
        system, states = System(*start, threads=64, tile=64), [start]
        for _ in range(PICTURES):
            for _ in range(steps // PICTURES):
                system.step(integrator, DURATION / steps)
            states.append((system.bodies.get(), system.velocities.get()))
        system.check()
        tracks.append(pack_tracks(np.array([bodies[:, :2] for bodies, _ in states])))
        energies.append([cpu.energy(*state) for state in states])
    return {
        "times": np.linspace(0, DURATION, PICTURES + 1),
        "tracks": tracks,
        "drift": (np.array(energies) - energies[0][0]) / abs(energies[0][0]),
    }


def nbody_counts() -> dict[str, Any]:
    starts = [cpu.cloud(n) for n in COUNTS]
    plain = [_frames_per_second(start, _BLOCK, None) for start in starts]
    tiled = [_frames_per_second(start, _BLOCK, _BLOCK) for start in starts]
    return _sweep(COUNTS, COUNTS, _BLOCK, plain, tiled)


def nbody_blocks(bodies: int) -> dict[str, Any]:
    """The tile stays at 256 bodies, so that only one thing changes."""
    start = cpu.cloud(bodies)
    plain = [_frames_per_second(start, threads, None) for threads in THREADS]
    tiled = [_frames_per_second(start, threads, _BLOCK) for threads in THREADS]
    return _sweep(THREADS, bodies, THREADS, plain, tiled)


def nbody_tiles(bodies: int) -> dict[str, Any]:
    """The plain kernel has no tile, so it is measured once."""
    start = cpu.cloud(bodies)
    plain = [_frames_per_second(start, _BLOCK, None)] * len(TILES)
    tiled = [_frames_per_second(start, _BLOCK, tile) for tile in TILES]
    return _sweep(TILES, bodies, _BLOCK, plain, tiled)


def nbody_unchecked() -> dict[str, Any]:
    """Time launches without checking them, and then collect the errors that were ignored."""
    start, driver, attempts = cpu.cloud(UNCHECKED_BODIES), Driver(), []
    for threads in ATTEMPTS:
        system = System(*start, threads, kernels=driver.kernel)
        driver.synchronize()
        began = perf_counter()
        for _ in range(FRAMES):
            system.step("leapfrog", _DT)
        waited = driver.synchronize()
        seconds = perf_counter() - began
        if driver.status == 0:
            system.check()
        attempts.append(
            {
                "frames": FRAMES / seconds,
                "moved": (system.bodies.get() != start[0]).any(axis=1).sum(),
                "launch": driver.name(driver.status),
                "synchronize": driver.name(waited),
                "raised": _raised(start, threads),
            }
        )
    columns = {key: [attempt[key] for attempt in attempts] for key in attempts[0]}
    limit = cupy.cuda.Device().attributes["MaxThreadsPerBlock"]
    return {"bodies": UNCHECKED_BODIES, "limit": limit, **columns}


def _raised(start: tuple[Rows, Rows], threads: int) -> str:
    """Return the error that CuPy raises for the same launch, or an empty string."""
    try:
        System(*start, threads)
    except cupy.cuda.driver.CUDADriverError as error:
        return str(error)
    return ""


def _frames_per_second(start: tuple[Rows, Rows], threads: int, tile: int | None) -> float:
    system = System(*start, threads, tile)
    seconds = queued_seconds(lambda: system.step("leapfrog", _DT))
    system.check()
    return 1 / seconds


def _sweep(x: Any, bodies: Any, threads: Any, *frames: list[float]) -> dict[str, Any]:
    """Collect a sweep's values. `frames` and `pairs` are per second, by (plain or tiled, x)."""
    return {
        "x": x,
        "frames": frames,
        "pairs": np.array(frames) * np.square(bodies, dtype=float),
        "blocks": np.broadcast_to(-(-np.array(bodies) // threads), len(x)),
        "multiprocessors": cupy.cuda.Device().attributes["MultiProcessorCount"],
    }
