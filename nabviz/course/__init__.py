"""The CUDA course, as its notebooks use it: `from nabviz import course`."""

import sys
from importlib import import_module
from typing import Any

from nabviz.course.checker.checking import check
from nabviz.course.lessons import LESSONS
from nabviz.errors import NabvizError, one_of

__all__ = ["check", "show"]


def show(name: str, *, device: str = "auto") -> Any:
    """A notebook's widget. A lesson's measures on a GPU, and on the CPU plays a recording."""
    packages = [*(f"course.{lesson}" for lesson in LESSONS), "fourier.sparse", "fourier.volume"]
    modules = (import_module(f"nabviz.{package}.widgets") for package in packages)
    demos = {demo.name: demo for module in modules for demo in module.DEMOS}
    return demos[one_of("demonstration", name, demos)](device)


def kernel_magic(line: str, cell: str) -> None:
    """`%%kernel EXERCISE`: mark the CUDA in the rest of this cell, and show the verdict."""
    from IPython.core.error import UsageError
    from IPython.display import display

    try:
        # The blank line stands for the magic's own, so that line numbers are the cell's.
        display(check(line, "\n" + cell))  # type: ignore[no-untyped-call]
    except NabvizError as error:
        raise UsageError(str(error)) from None  # IPython shows it without a traceback.


if (_ipython := sys.modules.get("IPython")) and (_shell := _ipython.get_ipython()):
    _shell.register_magic_function(kernel_magic, "cell", "kernel")
