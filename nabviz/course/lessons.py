"""The list of lessons, and the exercises that a lesson can set.

Each lesson is one folder, with these files:

- `__init__.py` declares the lesson's `Experiment`s and `Exercise`s, without importing CuPy.
- `cuda.py` has a function for each experiment, which measures the kernels in the `.cu` files.
- `plots.py` and `widgets.py` show the outcomes.
- `answers.cu` has a correct kernel for each exercise.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

LESSONS = ("grids", "streams", "matrices", "nbody", "scans", "convolution")


def gathered(kind: type[Any]) -> dict[str, Any]:
    """Return the objects of class `kind`, `Experiment` or `Exercise`, of all lessons by name."""
    lessons = (vars(import_module(f"{__package__}.{lesson}")).values() for lesson in LESSONS)
    return {each.name: each for members in lessons for each in members if isinstance(each, kind)}


Size = int | tuple[int, ...]
_C_TYPES: dict[type, Any] = {int: np.int32, float: np.float32}


class Launch:
    """One launch of an exercise's kernel, with the result that it must give.

    `arguments` are in the order of the kernel's parameters. `expected` has the final values of the
    output arrays, by name. The kernel must not change any other array.
    """

    def __init__(
        self, blocks: Size, threads: Size, expected: dict[str, NDArray[Any]], **arguments: Any
    ) -> None:
        self.blocks, self.threads, self.expected = blocks, threads, expected
        self.arguments = {k: _C_TYPES.get(type(v), np.asarray)(v) for k, v in arguments.items()}
        self.mistakes: dict[str, NDArray[Any]] = {}

    def explaining(self, mistakes: dict[str, NDArray[Any]]) -> "Launch":
        """Add explanations of typical mistakes, each with the output that the mistake gives."""
        self.mistakes = mistakes
        return self

    def thread_name(self, number: int) -> str:
        """Name the thread that has this number in the whole grid, where x counts fastest."""
        block, thread = divmod(number, int(np.prod(self.threads)))
        return f"thread {_index(thread, self.threads)} of block {_index(block, self.blocks)}"

    def __str__(self) -> str:
        shape = f"{_in_words(self.blocks, 'block')} of {_in_words(self.threads, 'thread')}"
        scalars = [f"{k} = {v!s}" for k, v in self.arguments.items() if not v.ndim]
        return ", ".join([shape, *scalars])


def _index(number: int, size: Size) -> str:
    if isinstance(size, int):
        return str(number)
    return str(tuple(map(int, np.unravel_index(number, size, order="F"))))


def _in_words(size: Size, noun: str) -> str:
    text = " × ".join(map(str, np.atleast_1d(size)))
    return f"1 {noun}" if text == "1" else f"{text} {noun}s"


Launches = Iterator[Launch]


class Exercise:
    """A kernel for a student to write, with the launches that it must get right.

    Use this class as a decorator. The decorated function has the kernel's name and yields the
    launches, the simplest first. The lesson's `answers.cu` must have a correct kernel of that name.
    """

    def __init__(self, launches: Callable[[], Launches]) -> None:
        self.launches, self.name = launches, launches.__name__
        self.lesson = launches.__module__.rpartition(".")[2]
        self.answers = Path(__file__).parent / self.lesson / "answers.cu"
