"""Lesson 3: block size and memory, on sums and products of float32 matrices."""

from pathlib import Path

import numpy as np

from nabviz.lessons.exercises import Exercise, Launch
from nabviz.lessons.experiments import Experiment

FOLDER = Path(__file__).parent
OPERATIONS = ("add", "subtract", "multiply")
#: Where the matrices start and end: on the card, or in one of two kinds of host memory.
COPIES = ("none", "pageable", "pinned")
#: Of a block of 256 threads.
WIDTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
#: The least that the card's memory delivers is a sector of 32 bytes.
SECTOR_FLOATS = 8

BLOCKS = Experiment(
    "matrices", "matrix_blocks", {"operation": OPERATIONS, "size": (256, 1024, 4096)}
)
SHAPES = Experiment("matrices", "matrix_shapes")
SIZES = Experiment("matrices", "matrix_sizes", {"operation": OPERATIONS})
ROOFLINE = Experiment("matrices", "roofline")
EXPERIMENTS = (BLOCKS, SHAPES, SIZES, ROOFLINE)


def grid_over(rows: int, columns: int, block: tuple[int, int]) -> tuple[int, int]:
    """The blocks in x and y that cover a matrix. x runs along a row."""
    return -(-columns // block[0]), -(-rows // block[1])


def _products() -> list[Launch]:
    random, launches = np.random.default_rng(3), []
    for rows, inner, columns in [(16, 16, 16), (32, 5, 16), (37, 50, 21), (1, 3, 70)]:
        a = random.uniform(-1, 1, (rows, inner)).astype(np.float32)
        b = random.uniform(-1, 1, (inner, columns)).astype(np.float32)
        sizes = {"rows": np.int32(rows), "inner": np.int32(inner), "columns": np.int32(columns)}
        arguments = {"a": a, "b": b, "c": np.zeros((rows, columns), np.float32), **sizes}
        expected = {"c": (a.astype(float) @ b).astype(np.float32)}
        launches.append(Launch(grid_over(rows, columns, (16, 16)), (16, 16), arguments, expected))
    return launches


def _transposes() -> list[Launch]:
    random, launches = np.random.default_rng(4), []
    for rows, columns in [(32, 32), (64, 96), (45, 70), (33, 1)]:
        a = random.uniform(-1, 1, (rows, columns)).astype(np.float32)
        sizes = {"rows": np.int32(rows), "columns": np.int32(columns)}
        arguments = {"a": a, "turned": np.zeros((columns, rows), np.float32), **sizes}
        grid = grid_over(rows, columns, (32, 32))
        launches.append(Launch(grid, (32, 32), arguments, {"turned": a.T.copy()}))
    return launches


EXERCISES = (
    Exercise("matrices", "multiply_oblong", _products),
    Exercise("matrices", "transpose", _transposes),
)
