"""The CUDA course, as its notebooks use it: `from nabviz import course`."""

from importlib import import_module
from typing import Any

from IPython.core.error import UsageError
from IPython.core.getipython import get_ipython
from IPython.display import display

from nabviz.errors import NabvizError, one_of
from nabviz.lessons import LESSONS
from nabviz.lessons.checking import check

__all__ = ["check", "show"]


def show(name: str, *, device: str = "auto") -> Any:
    """One of the lessons' widgets. It measures on a GPU, and on the CPU plays a recording."""
    lessons = (import_module(f"{__name__}.{lesson}") for lesson in LESSONS)
    demos = {demo.experiment.name: demo for lesson in lessons for demo in lesson.DEMOS}
    return demos[one_of("demonstration", name, demos)](device)


def kernel_magic(line: str, cell: str) -> None:
    """`%%kernel EXERCISE`: mark the CUDA in the rest of this cell, and show the verdict."""
    try:
        # The blank line stands for the magic's own, so that line numbers are the cell's.
        display(check(line, "\n" + cell))  # type: ignore[no-untyped-call]
    except NabvizError as error:
        raise UsageError(str(error)) from None  # IPython shows it without a traceback.


if shell := get_ipython():
    shell.register_magic_function(kernel_magic, "cell", "kernel")
