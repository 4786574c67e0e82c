"""The CUDA course, as its notebooks use it: `from nabviz import course`.

`show` makes a lesson's widget, and `check` checks a student's kernel. In IPython, importing this
package also registers the cell magic `%%kernel`. `lessons.py` explains how a lesson is built.
"""

# The checker's child process imports this package, so it must not import Bokeh or ipywidgets.

import sys
from importlib import import_module
from typing import Any

from nabviz.course.checker.checking import check
from nabviz.course.lessons import LESSONS
from nabviz.errors import NabvizError, one_of

__all__ = ["check", "show"]


def show(name: str, *, device: str = "auto") -> Any:
    """Make one of the widgets that the course's notebooks show.

    With a GPU, a lesson's widget runs its kernels and measures them. Without a GPU, it plays a
    recording that was made on one. The widgets need nabviz's `lab` extra.

    Parameters
    ----------
    name : str
        The widget's name, as its notebook gives it, such as "addition" or "roofline".
    device : str, default "auto"
        "auto", "cpu", "cuda" or "cuda:N". With "cpu", a lesson's widget plays its recording even
        if there is a GPU. The widgets "sparse" and "slabs" have no recording, and measure on the
        CPU instead.

    Returns
    -------
    ipywidgets.Widget
        The widget. Jupyter displays it when it is the last value of a cell.

    Examples
    --------
    >>> from nabviz import course
    >>> widget = course.show("addition", device="cpu")
    >>> widget.name
    'addition'
    """
    packages = [*(f"course.{lesson}" for lesson in LESSONS), "fourier.sparse", "fourier.volume"]
    modules = (import_module(f"nabviz.{package}.widgets") for package in packages)
    demos = {demo.name: demo for module in modules for demo in module.DEMOS}
    return demos[one_of("demonstration", name, demos)](device)


def kernel_magic(line: str, cell: str) -> None:
    """`%%kernel EXERCISE`: check the CUDA source in the rest of this cell, and show the verdict."""
    from IPython.core.error import UsageError
    from IPython.display import display

    try:
        # A blank line replaces the %%kernel line, so the compiler's line numbers match the cell's.
        display(check(line, "\n" + cell))  # type: ignore[no-untyped-call]
    except NabvizError as error:
        raise UsageError(str(error)) from None  # IPython shows it without a traceback.


if (_ipython := sys.modules.get("IPython")) and (_shell := _ipython.get_ipython()):
    _shell.register_magic_function(kernel_magic, "cell", "kernel")
