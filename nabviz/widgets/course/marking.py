"""The `%%kernel` cell magic."""

from IPython.core.error import UsageError
from IPython.display import display

from nabviz.errors import NabvizError
from nabviz.lessons.checking import check

__all__ = ["check", "kernel_magic"]


def kernel_magic(line: str, cell: str) -> None:
    """`%%kernel EXERCISE`: mark the CUDA in the rest of this cell, and show the verdict."""
    try:
        # The blank line stands for the magic's own, so that line numbers are the cell's.
        display(check(line, "\n" + cell))  # type: ignore[no-untyped-call]
    except NabvizError as error:
        raise UsageError(str(error)) from None  # IPython shows it without a traceback.
