"""The CUDA course, as its notebooks use it: `from nabviz import course`."""

from typing import Any

from IPython.core.getipython import get_ipython

from nabviz.errors import one_of
from nabviz.lessons import gathered
from nabviz.widgets.course.marking import check, kernel_magic

__all__ = ["check", "show"]

if shell := get_ipython():
    shell.register_magic_function(kernel_magic, "cell", "kernel")


def show(name: str, *, device: str = "auto") -> Any:
    """One of the lessons' widgets. It measures on a GPU, and on the CPU plays a recording."""
    demos = gathered(__name__, "DEMOS")
    return demos[one_of("demonstration", name, demos)](device)
