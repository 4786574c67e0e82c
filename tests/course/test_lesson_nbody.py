"""Lesson 4: its kernels, what its notebook says of the recording, and its widgets."""

import numpy as np
import pytest

from nabviz import DeviceError
from nabviz.course import nbody
from nabviz.course.nbody import cpu
from tests.support.course import Shown, about, recorded, run_answers
from tests.support.driver import everything

BUILDS = [(f"course/nbody/{name}.cu", {}) for name in ("gravity", "steps", "answers")]
#: Threads and tile.
LAYOUTS = [(32, None), (1024, None), (64, 64), (8, 256), (96, 7), (1024, 2048)]


def sanitize():
    from nabviz.course.nbody.cuda import System

    for layout in LAYOUTS:
        system = System(*cpu.cloud(101), *layout)
        for integrator in nbody.INTEGRATORS:
            system.step(integrator, 0.01)
        system.check()
    run_answers("nbody")


@pytest.mark.gpu
def test_the_answer_and_the_sanitizer_s_launches_are_right():
    sanitize()


@pytest.mark.gpu
@pytest.mark.parametrize("n", [1, 2, 63, 257, 2049])
def test_forces_equal_float64(n):
    from nabviz.course.nbody.cuda import System

    bodies, velocities = cpu.cloud(n)
    gaps = bodies[None, :, :3].astype(float) - bodies[:, None, :3]
    cubes = ((gaps**2).sum(2, keepdims=True) + cpu.SOFT) ** 1.5
    expected = (bodies[:, 3:] * gaps / cubes).sum(1)
    for layout in LAYOUTS:
        found = System(bodies, velocities, *layout).accelerations.get()[:, :3]
        np.testing.assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


@pytest.mark.gpu
def test_wrong_forces_are_refused():
    from nabviz.course.nbody.cuda import System

    with pytest.raises(DeviceError, match="differ from NumPy's"):
        System(*cpu.cloud(100), 32, soft=0.1).check()


def miss_after_half_an_orbit(integrator, steps, tile):
    """Masses 3/4 and 1/4 with a = 1 and e = 1/2 go from 3/2 apart to 1/2 apart in a time π."""
    from nabviz.course.nbody.cuda import System

    shares, out, along = np.array([[-0.25], [0.75]]), np.array([0.6, 0, 0.8]), np.array([0, 1, 0])
    bodies, velocities = np.zeros((2, 2, 4), "f4")
    bodies[:, :3], bodies[:, 3] = shares * 1.5 * out, [0.75, 0.25]
    velocities[:, :3] = shares * along / np.sqrt(3)
    system = System(bodies, velocities, 32, tile, soft=1e-12)
    for _ in range(steps):
        system.step(integrator, np.pi / steps)
    return np.linalg.norm(system.bodies.get()[:, :3] - shares * -0.5 * out)


@pytest.mark.gpu
@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize(
    ("integrator", "order", "most"), [("Euler", 1, 0.05), ("leapfrog", 2, 2e-4)]
)
def test_integrators_approach_kepler_s_orbit_at_their_order(integrator, order, most, tile):
    coarse, fine = (miss_after_half_an_orbit(integrator, steps, tile) for steps in (200, 400))
    assert fine < most
    assert coarse / fine == pytest.approx(2**order, rel=0.1)


def test_the_reference_has_a_pair_s_textbook_force_and_energy():
    bodies = np.array([[0, 0, 0, 2], [6, 0, 8, 3]], float)
    velocities = np.array([[0, 0.1, 0, 0], [0, 0, 0, 0]])
    expected = np.outer([3, -2], [0.6, 0, 0.8]) / 100
    assert cpu.accelerations(bodies, [0, 1]) == about(expected, 1e-4)
    assert cpu.energy(bodies, velocities) == about(0.01 - 6 / 10, 1e-4)


def test_tracks_come_back_to_within_half_a_grain():
    places = np.random.default_rng(0).normal(size=(9, 5, 2))
    np.testing.assert_allclose(cpu.unpack_tracks(cpu.pack_tracks(places)), places, atol=0.0025)


def test_euler_s_disc_swells_and_leapfrog_s_stays():
    films = [recorded(nbody.ORBITS, steps=steps) for steps in (300, 1200, 4800)]
    assert [film["drift"][0, -1] for film in films] == about([0.60, 0.39, 0.19], 0.02)
    assert [abs(film["drift"][1]).max() for film in films] == about([90e-6, 6e-6, 1e-6], 0.03)
    for film in films:
        euler, leapfrog = (
            np.median(np.linalg.norm(cpu.unpack_tracks(track)[-1], axis=1))
            for track in film["tracks"]
        )
        assert euler > 1.15 * leapfrog
        assert leapfrog == about(0.75, 0.05)


def test_a_frame_s_time_grows_as_n_until_the_card_is_full():
    counts = recorded(nbody.COUNTS)
    n, (plain, tiled) = counts["x"], counts["frames"]
    roomy = (n >= 4096) & (n <= 32768)
    assert counts["multiprocessors"] == 132
    assert 1 / (plain * n)[roomy] == about([77e-9] * 4, 0.03)
    assert 1 / (tiled * n)[roomy] == about([26e-9] * 4, 0.05)
    assert counts["frames"][:, -2] / counts["frames"][:, -1] == about([4, 4])
    assert counts["pairs"][:, -1] == about([1490e9, 1850e9], 0.02)


def test_blocks_must_be_whole_warps_and_many():
    plain, tiled = recorded(nbody.BLOCKS, bodies=131072)["pairs"]
    assert tiled[-1] == tiled.max() < 1.2 * tiled[2]
    assert plain / plain.max() == about([1 / 4, 1 / 2, 1, 1, 1, 1, 1, 1])
    fewer = recorded(nbody.BLOCKS, bodies=32768)
    tiled = fewer["pairs"][1]
    assert fewer["blocks"][[tiled.argmax(), -1]].tolist() == [128, 32]
    assert tiled[-1] / tiled.max() == about(0.37, 0.05)


@pytest.mark.parametrize(
    ("bodies", "losers"), [(4096, [1, 2, 4]), (32768, [1, 2, 4]), (131072, [1, 2, 4, 8, 16])]
)
def test_tiny_tiles_lose_and_large_ones_level_off(bodies, losers):
    sweep = recorded(nbody.TILES, bodies=bodies)
    plain, tiled = sweep["pairs"]
    assert sweep["x"][tiled < plain].tolist() == losers
    caption = Shown("nbody_tiles", "cpu", bodies=bodies).text()
    assert caption.endswith(f"bodies in a tile: {str(losers)[1:-1]}.")
    assert (tiled > 0.92 * tiled.max())[sweep["x"] >= 128].all()


def test_the_record_frame_rate():
    frames = recorded(nbody.UNCHECKED)["frames"]
    assert frames[[1, -1]] == about([200, 19_400], 0.02)


def test_the_film_widget(device):
    shown = Shown("nbody_orbits", device, steps=300, code="integrators")
    film = next(w.film for w in everything(shown.demo) if hasattr(w, "film"))
    places = np.frombuffer(film["places"], "<f4").reshape(2, film["pictures"], film["bodies"], 2)
    np.testing.assert_allclose(places[:, 0], [cpu.disc(256)[0][:, :2]] * 2, atol=0.0026)
    assert shown.plotted("drift_Euler", "y")[-1] > 0.5
    assert shown.plotted("drift_leapfrog", "y").max() < 1e-3
    assert "void leap(" in shown.text("source")


@pytest.mark.parametrize("name", ["nbody_counts", "nbody_blocks", "nbody_tiles"])
def test_the_sweep_widgets(name, device):
    shown = Shown(name, device, rate="frames", kernel="tiled")
    frames = shown.plotted(f"{name}_tiled", "y")
    quoted = frames[0] if name == "nbody_counts" else frames.max()
    assert f"{quoted:,.0f} frames a second" in shown.text()
    assert "pairs" not in shown.text()
    pairs = shown.set(rate="pairs").plotted(f"{name}_tiled", "y")
    bodies = shown.plotted(f"{name}_tiled", "x") if name == "nbody_counts" else 32768
    assert 1e9 * pairs == about(frames * bodies**2, 1e-4)
    quoted = pairs[-1] if name == "nbody_counts" else pairs.max()
    assert f"{quoted:,.0f} billion pairs" in shown.text()
    assert "void forces_tiled(" in shown.text("source")


def test_a_block_of_4096_is_a_failed_launch(device):
    shown = Shown("nbody_unchecked", device)
    assert shown.plotted("moved", "y").tolist() == [65536] * 4 + [0, 0]
    assert "0 of 65,536 bodies moved. Waiting for the card returned CUDA_SUCCESS" in shown.text()
    assert "launch returned CUDA_ERROR_INVALID_VALUE" in shown.set(checked="Yes").text()
    assert "raises “CUDA_ERROR_INVALID_VALUE: invalid argument”" in shown.text()
    assert shown.set(threads=1024).text().endswith("The launch returned CUDA_SUCCESS.")
