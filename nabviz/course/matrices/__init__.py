"""Lesson 3: block size and memory, on sums and products of float32 matrices."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.course.experiments import Experiment
from nabviz.course.lessons import Exercise, Launch, Launches

FOLDER = Path(__file__).parent
OPERATIONS = ("add", "subtract", "multiply")
#: Where the matrices start and end: on the card, or in one of two kinds of host memory.
COPIES = ("none", "pageable", "pinned")
#: The widths, in threads, that are tried for a block of 256 threads.
WIDTHS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
#: The card's memory always delivers whole sectors of 32 bytes, which is this many floats.
SECTOR_FLOATS = 8

BLOCKS = Experiment(
    "matrices", "matrix_blocks", {"operation": OPERATIONS, "size": (256, 1024, 4096)}
)
SHAPES = Experiment("matrices", "matrix_shapes")
SIZES = Experiment("matrices", "matrix_sizes", {"operation": OPERATIONS})
ROOFLINE = Experiment("matrices", "roofline")


def grid_over(rows: int, columns: int, block: tuple[int, int]) -> tuple[int, int]:
    """Return the numbers of blocks in x and y that cover a matrix. x runs along a row."""
    return -(-columns // block[0]), -(-rows // block[1])


def crossover(sizes: NDArray[Any], on_cpu: NDArray[Any], on_gpu: NDArray[Any]) -> int | None:
    """Return the smallest measured size from which the GPU is always faster, or None."""
    measured = np.isfinite(on_gpu)
    wins = np.logical_and.accumulate((on_gpu < on_cpu)[measured][::-1])[::-1]
    return int(sizes[measured][wins][0]) if wins.any() else None


@Exercise
def multiply_oblong() -> Launches:
    random = np.random.default_rng(3)
    for rows, inner, columns in [(16, 16, 16), (32, 5, 16), (37, 50, 21), (1, 3, 70)]:
        a = random.uniform(-1, 1, (rows, inner)).astype(np.float32)
        b = random.uniform(-1, 1, (inner, columns)).astype(np.float32)
        c, right = np.zeros((rows, columns), np.float32), {"c": (a.astype(float) @ b).astype("f4")}
        grid = grid_over(rows, columns, (16, 16))
        in_an_int = np.zeros((rows, columns))
        for k in range(inner):
            in_an_int = np.trunc(in_an_int + np.outer(a[:, k], b[k]))
        mistakes = {
            "The fractions are lost. Keep the sum in a float, not in an int.": in_an_int,
            "Only the last product is kept. Add each one to the sum, with +=.": a[:, -1:] * b[-1],
            "b is read along a row. Its element in row k is b[k * columns + column].": (
                a @ b.reshape(columns, inner).T
            ),
        }
        yield Launch(
            grid, (16, 16), right, a=a, b=b, c=c, rows=rows, inner=inner, columns=columns
        ).explaining(mistakes)


@Exercise
def transpose() -> Launches:
    random = np.random.default_rng(4)
    for rows, columns in [(32, 32), (64, 96), (45, 70), (33, 1)]:
        a = random.uniform(-1, 1, (rows, columns)).astype(np.float32)
        turned, right = np.zeros((columns, rows), np.float32), {"turned": a.T.copy()}
        grid = grid_over(rows, columns, (32, 32))
        mistakes = {"This is a copy of a. Swap the row and the column exactly once.": a}
        yield Launch(
            grid, (32, 32), right, a=a, turned=turned, rows=rows, columns=columns
        ).explaining(mistakes)
