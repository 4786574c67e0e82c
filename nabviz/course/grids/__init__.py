"""Lesson 1: threads, blocks and grids."""

import numpy as np

from nabviz.course.experiments import Experiment
from nabviz.course.lessons import Exercise, Launch, Launches

#: The three ways to add, and their kernels in `addition.cu`.
ADDERS = {"No check": "add_unchecked", "Bounds check": "add_checked", "Stride loop": "add_strided"}
SHAPES = ("8 × 8", "16 × 4", "32 × 2", "4 × 16", "4 × 4 × 4", "8 × 4 × 2")
BLOCK_SIZES = (64, 256, 1024)
#: How many neighbouring threads take the same side of a branch.
RUNS = (1, 2, 4, 8, 16, 32, 48, 64, 128)

CARD = Experiment("grids", "card", {"blocks": (1, 5, 20, 50, 100, 150, 200, 300, 500, 1000)})
ADDITION = Experiment(
    "grids", "addition", {"blocks": range(1, 11), "threads": range(1, 21), "variant": tuple(ADDERS)}
)
GRID_SIZE = Experiment("grids", "grid_size")
WARPS = Experiment("grids", "warps")
DIMENSIONS = Experiment("grids", "dimensions", {"shape": SHAPES})

#: The float32 cores in a multiprocessor, by compute capability. No CUDA call returns this number.
CORES = {
    "7.0": 64, "7.2": 64, "7.5": 64, "8.0": 64, "8.6": 128, "8.7": 128, "8.9": 128, "9.0": 128,
    "10.0": 128, "10.3": 128, "12.0": 128, "12.1": 128,
}  # fmt: skip


@Exercise
def to_kev() -> Launches:
    rng, gain, offset = np.random.default_rng(1), 0.37, -2.5
    for n, threads in (50, 10), (100, 32), (1, 64), (100_003, 256):
        adc, kev = rng.uniform(100, 8000, n).astype("f4"), np.zeros(n, "f4")
        right = {"kev": np.float32(gain) * adc.astype(float) + offset}
        mistakes = {
            "The offset is missing.": gain * adc,
            "The offset must be added after multiplying by the gain.": gain * (adc + offset),
        }
        yield Launch(
            -(-n // threads), threads, right, adc=adc, kev=kev, gain=gain, offset=offset, n=n
        ).explaining(mistakes)


@Exercise
def slope() -> Launches:
    rng = np.random.default_rng(2)
    for n, blocks, threads in (50, 5, 10), (100, 5, 10), (1, 2, 32), (7000, 1, 1), (100_003, 7, 96):
        x, dx = rng.normal(0, 100, n).astype("f4"), np.zeros(n, "f4")
        right = np.diff(x, prepend=x[0])
        mistakes = {
            "The sign is wrong: subtract the earlier sample from the later one.": -right,
            "dx[0] must be 0, because no sample comes before x[0].": np.diff(x, prepend=0),
        }
        yield Launch(blocks, threads, {"dx": right}, x=x, dx=dx, n=n).explaining(mistakes)


@Exercise
def subtract_baselines() -> Launches:
    rng = np.random.default_rng(3)
    for rows, length, block in (4, 8, (8, 4)), (5, 20, (8, 4)), (70, 3, (4, 8)), (37, 999, (32, 8)):
        raw = rng.integers(-8000, 8000, (rows, length)).astype("i2")
        baseline, out = rng.normal(0, 100, rows).astype("f4"), np.zeros(raw.shape, "f4")
        grid = -(-length // block[0]), -(-rows // block[1])
        right = {"out": raw - baseline[:, None]}
        mistakes = {
            "The baseline must be subtracted, not added.": raw + baseline[:, None],
            "The fractions are lost. Keep the result in a float, not in an int or a short.": (
                np.trunc(right["out"])
            ),
        }
        yield Launch(
            grid, block, right, raw=raw, baseline=baseline, out=out, rows=rows, length=length
        ).explaining(mistakes)
