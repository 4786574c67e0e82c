"""Lesson 1: threads, blocks and grids."""

from nabviz.lessons.experiments import Experiment
from nabviz.lessons.grids.tasks import EXERCISES

__all__ = ["EXERCISES", "EXPERIMENTS"]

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
EXPERIMENTS = (CARD, ADDITION, GRID_SIZE, WARPS, DIMENSIONS)

#: Float32 cores in a multiprocessor, by compute capability. CUDA has no call that tells.
CORES = {
    "7.0": 64, "7.2": 64, "7.5": 64, "8.0": 64, "8.6": 128, "8.7": 128, "8.9": 128, "9.0": 128,
    "10.0": 128, "10.3": 128, "12.0": 128, "12.1": 128,
}  # fmt: skip
