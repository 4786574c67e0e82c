"""Lesson 4's measurements. In a sweep, a frame is one leapfrog step: n² pair interactions."""

from time import perf_counter
from typing import Any

import cupy
import numpy as np

from nabviz.course.clocks import queued_seconds
from nabviz.course.nbody import ATTEMPTS, INTEGRATORS, physics
from nabviz.course.nbody.physics import Rows
from nabviz.course.nbody.system import System
from nabviz.course.nbody.tracks import packed
from nabviz.course.nbody.unchecked import Driver

COUNTS = tuple(2**k for k in range(8, 19))
THREADS = (8, 16, 32, 64, 128, 256, 512, 1024)
#: The largest fills 32 kB, within the 48 kB that every card gives a block.
TILES = tuple(2**k for k in range(12))
#: The film: how many bodies, for how long, in how many pictures after the first.
DISC, DURATION, PICTURES = 256, 15.0, 150
#: The unchecked timing: how many bodies, for how many frames.
CROWD, FRAMES = 65536, 20
_BLOCK, _DT = 256, 1e-3


def nbody_orbits(steps: int) -> dict[str, Any]:
    """One disc under each integrator. `drift` is (E − E₀) / |E₀|, as (integrator, picture)."""
    start, tracks, energies = physics.disc(DISC), [], []
    for integrator in INTEGRATORS:
        system, states = System(*start, threads=64, tile=64), [start]
        for _ in range(PICTURES):
            for _ in range(steps // PICTURES):
                system.step(integrator, DURATION / steps)
            states.append((system.bodies.get(), system.velocities.get()))
        system.check()
        tracks.append(packed(np.array([bodies[:, :2] for bodies, _ in states])))
        energies.append([physics.energy(*state) for state in states])
    return {
        "times": np.linspace(0, DURATION, PICTURES + 1),
        "tracks": tracks,
        "drift": (np.array(energies) - energies[0][0]) / abs(energies[0][0]),
    }


def nbody_counts() -> dict[str, Any]:
    starts = [physics.cloud(n) for n in COUNTS]
    plain = [_frames_per_second(start, _BLOCK, None) for start in starts]
    tiled = [_frames_per_second(start, _BLOCK, _BLOCK) for start in starts]
    return _sweep(COUNTS, COUNTS, _BLOCK, plain, tiled)


def nbody_blocks(bodies: int) -> dict[str, Any]:
    """The tile stays at 256 bodies, so that only one thing changes."""
    start = physics.cloud(bodies)
    plain = [_frames_per_second(start, threads, None) for threads in THREADS]
    tiled = [_frames_per_second(start, threads, _BLOCK) for threads in THREADS]
    return _sweep(THREADS, bodies, THREADS, plain, tiled)


def nbody_tiles(bodies: int) -> dict[str, Any]:
    """The plain kernel has no tile, so it is measured once."""
    start = physics.cloud(bodies)
    plain = [_frames_per_second(start, _BLOCK, None)] * len(TILES)
    tiled = [_frames_per_second(start, _BLOCK, tile) for tile in TILES]
    return _sweep(TILES, bodies, _BLOCK, plain, tiled)


def nbody_unchecked() -> dict[str, Any]:
    """A stopwatch round launches that nobody checks, and then what it should have asked."""
    start, driver, attempts = physics.cloud(CROWD), Driver(), []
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
    return {"bodies": CROWD, "limit": limit, **columns}


def _raised(start: tuple[Rows, Rows], threads: int) -> str:
    """What CuPy says to the same launch."""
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
    """`frames` and `pairs` are per second, as (plain or tiled, x)."""
    return {
        "x": x,
        "frames": frames,
        "pairs": np.array(frames) * np.square(bodies, dtype=float),
        "blocks": np.broadcast_to(-(-np.array(bodies) // threads), len(x)),
        "multiprocessors": cupy.cuda.Device().attributes["MultiProcessorCount"],
    }
