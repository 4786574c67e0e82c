"""A kernel for a student to write, with the launches that it must get right."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray


class Launch(NamedTuple):
    blocks: int | tuple[int, ...]
    threads: int | tuple[int, ...]
    #: In the kernel's order, by name: NumPy arrays and NumPy scalars of the exact C types.
    arguments: dict[str, Any]
    #: What some of those arrays must hold afterwards. The others must not change.
    expected: dict[str, NDArray[Any]]
    #: For floats, as a share of the largest expected value.
    tolerance: float = 1e-5


@dataclass(frozen=True, eq=False)
class Exercise:
    """`name` is also the kernel's. The lesson's `answers.cu` holds a right one."""

    lesson: str
    name: str
    #: Seeded, with the expected values from NumPy. The simplest comes first.
    launches: Callable[[], list[Launch]]

    @property
    def answers(self) -> Path:
        return Path(__file__).parent / self.lesson / "answers.cu"
