"""Lesson 3: its kernels, what its notebook says of the recording, and its widgets."""

import numpy as np
import pytest

from nabviz import DeviceError
from nabviz.course import matrices
from nabviz.course.matrices import crossover
from tests.support.course import Shown, about, recorded, run_answers

BUILDS = [
    *((f"course/matrices/{name}.cu", {}) for name in ("plain", "patches", "probes", "answers")),
    ("course/matrices/tiled.cu", {"TILE": 32}),
]
TRUTH = {"add": np.add, "subtract": np.subtract, "multiply": np.matmul}


def own_kernels(problem):
    works = [problem.plain(*shape) for shape in [(16, 16), (1, 256), (5, 3)]]
    works += [problem.tiled(side) for side in (2, 16, 32)]
    return works + [problem.patches()] * (problem.operation == "multiply")


def sanitize():
    import cupy

    from nabviz.course.clocks import hold
    from nabviz.course.matrices.cuda import Problem
    from nabviz.gpu.kernels import kernel

    for operation in matrices.OPERATIONS:
        problem = Problem(operation, 67)
        for work in own_kernels(problem):
            problem.checked(work)
    probes, values = matrices.FOLDER / "probes.cu", cupy.asarray(np.ones((2, 37, 4), "f4"))
    kernel(probes, "churn")(2, 32, *values, 37, 70, np.float32(0.5), np.float32(1))
    hold(100)
    run_answers("matrices")


@pytest.mark.gpu
def test_the_answers_and_the_sanitizer_s_launches_are_right():
    sanitize()


@pytest.mark.gpu
@pytest.mark.parametrize("operation", matrices.OPERATIONS)
@pytest.mark.parametrize("n", [1, 31, 64, 65, 130])
def test_every_variant_equals_float64(operation, n):
    from nabviz.course.matrices.cuda import Problem

    problem = Problem(operation, n)
    expected = TRUTH[operation](*problem.host[:2].astype(float))
    for work in [*own_kernels(problem), problem.cublas()]:
        problem.c.fill(np.nan)
        work()
        np.testing.assert_allclose(problem.c.get(), expected, atol=3e-6 * abs(expected).max())


@pytest.mark.gpu
def test_a_product_in_tf32_or_none_at_all_is_refused():
    from nabviz.course.matrices.cuda import Problem

    problem = Problem("multiply", 256)
    a, b = ((problem.host[:2].view("u4") + 0x1000) & 0xFFFFE000).view("f4")
    for work in (lambda: problem.c.set(a @ b), lambda: None):
        with pytest.raises(DeviceError, match="The card and NumPy differ"):
            problem.seconds(work)


def test_a_crossover_is_a_win_that_lasts():
    sizes, on_cpu = np.array([1, 2, 4, 8, 16]), np.array([5, 5, 5, 5, np.nan])
    assert crossover(sizes, on_cpu, np.array([1, 9, 1, 1, np.nan])) == 4
    assert crossover(sizes, on_cpu, np.array([1, 1, 1, 9, np.nan])) is None


def test_sums_wait_for_their_blocks_to_start_and_gain_nothing_from_tiles():
    add = recorded(matrices.BLOCKS, operation="add", size=4096)
    subtract = recorded(matrices.BLOCKS, operation="subtract", size=4096)
    assert add["plain"][:3] / (4096**2 / add["threads"][:3]) == about([0.6e-9] * 3)
    assert add["plain"][[0, 3]] == about([2500e-6, 69e-6], 0.02)
    assert add["plain"].argmin() == 3
    assert (add["tiled"] > 0.99 * add["plain"]).all()
    assert subtract["plain"] == about(add["plain"], 0.03)


def test_products_gain_from_large_tiles_only():
    large = recorded(matrices.BLOCKS, operation="multiply", size=4096)
    assert [large[v][-1] for v in ("plain", "tiled")] == about([23e-3, 16e-3], 0.05)
    assert large["cuBLAS"] == about(2.7e-3, 0.05)
    assert (large["tiled"] < large["plain"]).tolist() == [False, False, True, True, True]
    small = recorded(matrices.BLOCKS, operation="multiply", size=256)
    assert small["plain"].argmin() == small["tiled"].argmin() == 3


def test_narrow_blocks_lose_what_their_sectors_waste():
    shapes = recorded(matrices.SHAPES)
    rates = shapes["bytes_per_second"] / 1e9
    assert shapes["sectors"].tolist() == [32, 16, 8, 4, 4, 4, 4, 4, 4]
    assert rates[[0, -1]] == about([420, 3350], 0.01)
    assert rates[:3] == about(rates[-1] * np.array([1 / 8, 1 / 4, 1 / 2]))
    assert (rates[3:] > 0.8 * rates[-1]).all()


def test_where_the_gpu_starts_to_win():
    add, multiply = (recorded(matrices.SIZES, operation=each) for each in ("add", "multiply"))
    assert add["cores"] == 16
    assert add["plain"][0, :6] == pytest.approx(17e-6, abs=3e-6)
    starts = [
        [crossover(each["sizes"], each["NumPy"], seconds) for seconds in each["tiled"]]
        for each in (add, multiply)
    ]
    assert starts == [[256, None, 512], [128, 1024, 256]]
    assert add["NumPy"][-1] / add["tiled"][0, -1] == about(300)
    assert add["tiled"][1:, -1] == about([27e-3, 4e-3], 0.03)
    assert add["NumPy"][-1] == about(25e-3, 0.03)


def test_the_kernels_places_under_the_roofs():
    line = recorded(matrices.ROOFLINE)
    assert line["kernels"].tolist() == ["add", "plain", "tiled", "patches", "cuBLAS"]
    bandwidth, peak, rates = line["bandwidth"], line["peak"], line["rates"]
    assert [bandwidth, peak, peak / bandwidth] == about([4.2e12, 65e12, 16], 0.03)
    assert rates[1:] == about([6.0e12, 8.8e12, 29e12, 51e12], 0.02)
    assert line["least"] == about([1 / 12, *[4096 / 6] * 4], 1e-4)
    assert line["asked"][:4] == about([1 / 12, 1 / 4, 8, 16], 0.01)
    assert rates[0] / (bandwidth / 12) == about(0.77, 0.01)
    assert rates[1] / (bandwidth / 4) == about(6)
    assert rates[2] / (bandwidth * 8) == about(1 / 4)


def test_the_blocks_widget(device):
    shown = Shown("matrix_blocks", device, size=256, operation="multiply", kernel="tiled")
    assert "void multiply_tiled(" in shown.text("source")
    tiled = shown.plotted("matrix_blocks_tiled", "y")
    assert len(tiled) == 5
    assert f"tiled {tiled.min():.3g}\u00a0µs" in shown.text()
    assert "cores" in shown.text()


def test_the_shapes_widget(device):
    shown = Shown("matrix_shapes", device, width=1)
    assert "32 sectors" in shown.text()
    assert shown.plotted("warp_cells", "y").tolist() == [k + 0.5 for k in range(32)]
    assert "4 sectors of each and uses 100%" in shown.set(width=64).text()
    assert shown.plotted("warp_sectors", "x").tolist() == [4, 12, 20, 28]


def test_the_sizes_widget(device):
    shown = Shown("matrix_sizes", device)
    alone = shown.plotted("matrix_sizes_plain", "y")
    copied = shown.set(copies="pinned").plotted("matrix_sizes_plain", "y")
    if device == "cpu":  # These are recorded times. Live ones depend on what else the GPU runs.
        assert np.nanmax(copied) > np.nanmax(alone)
    assert "on one core, and with pinned copies" in shown.text()


def test_the_roofline_widget(device):
    shown = Shown("roofline", device, kernel="plain")
    assert shown.plotted("roofline_plain", "x") > 100
    assert "each matrix went to or from memory once" in shown.text()
    assert shown.set(counted="every load").plotted("roofline_plain", "x") == about([0.25])
    assert "cannot be counted" in shown.set(kernel="cuBLAS").text()
    assert "void multiply_patches(" in shown.set(kernel="patches").text("source")
    assert "void churn(" in shown.set(kernel="probe").text("source")
