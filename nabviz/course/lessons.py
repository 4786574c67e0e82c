"""The CUDA course's kernels, the experiments that run them, and recordings of those experiments.

Each lesson is a package. It defines its `Experiment`s and `Exercise`s without importing CuPy, and
its `cuda` module does the measuring. Its `plots` and `widgets` modules show them.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

LESSONS = ("grids", "streams", "matrices", "nbody", "scans", "convolution")


def gathered(kind: type[Any]) -> dict[str, Any]:
    """By name, every lesson's experiments or exercises."""
    lessons = (vars(import_module(f"{__package__}.{lesson}")).values() for lesson in LESSONS)
    return {each.name: each for members in lessons for each in members if isinstance(each, kind)}


Size = int | tuple[int, ...]
_C_TYPES: dict[type, Any] = {int: np.int32, float: np.float32}


class Launch:
    """`arguments` are in the kernel's order. Some of the arrays among them must end as `expected`,
    and the others must not change."""

    def __init__(
        self, blocks: Size, threads: Size, expected: dict[str, NDArray[Any]], **arguments: Any
    ) -> None:
        self.blocks, self.threads, self.expected = blocks, threads, expected
        self.arguments = {k: _C_TYPES.get(type(v), np.asarray)(v) for k, v in arguments.items()}

    def __str__(self) -> str:
        sizes = self.blocks, self.threads
        blocks, threads = (" × ".join(map(str, np.atleast_1d(each))) for each in sizes)
        shape = f"{blocks} block{'s' * (blocks != '1')} of {threads} thread{'s' * (threads != '1')}"
        return ", ".join(
            [shape, *(f"{k} = {v!s}" for k, v in self.arguments.items() if not v.ndim)]
        )


Launches = Iterator[Launch]


class Exercise:
    """Decorates a lesson's function that has the kernel's name, and yields the simplest launch
    first. The lesson's `answers.cu` holds a right kernel."""

    def __init__(self, launches: Callable[[], Launches]) -> None:
        self.launches, self.name = launches, launches.__name__
        self.lesson = launches.__module__.rpartition(".")[2]
        self.answers = Path(__file__).parent / self.lesson / "answers.cu"
