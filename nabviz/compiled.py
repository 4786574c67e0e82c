"""How CPU loops are compiled: cached on disk, and free of the interpreter lock."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Loop = TypeVar("Loop", bound=Callable[..., Any])

_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy"}


def compiled(loop: Loop) -> Loop:
    """Compile `loop` on first call. Set NUMBA_BOUNDSCHECK=1 to check its indexing."""
    return cast(Loop, numba.njit(fastmath={"contract"}, **_OPTIONS)(loop))


def reduction(loop: Loop) -> Loop:
    """As `compiled`, but free to add in any order, which lets a sum use vector instructions."""
    return cast(Loop, numba.njit(fastmath={"contract", "reassoc", "nsz"}, **_OPTIONS)(loop))
