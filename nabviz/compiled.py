"""How CPU loops are compiled: by numba, cached on disk, and running without Python's GIL."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.types import ExternalFunction, int32, int64

from nabviz.caches import private_folder

Loop = TypeVar("Loop", bound=Callable[..., Any])

#: Functions of the C library, for compiled loops to call. Their pointers are given as integers.
pread = ExternalFunction("pread", int64(int32, int64, int64, int64))
memmove = ExternalFunction("memmove", int64(int64, int64, int64))


def compiled(loop: Loop) -> Loop:
    """Compile `loop` on first call. Set NUMBA_BOUNDSCHECK=1 to check its indexing."""
    return _compile(loop, {"contract"})


def reduction(loop: Loop) -> Loop:
    """Like `compiled`, but additions may be reordered, so a sum can use vector instructions."""
    return _compile(loop, {"contract", "reassoc", "nsz"})


def inlined(step: Loop) -> Loop:
    """Compile `step` as a part of each compiled loop that calls it. It may be a closure."""
    return cast(Loop, numba.njit(inline="always")(step))


def _compile(loop: Loop, fastmath: set[str]) -> Loop:
    """Cache in numba's usual places, or else among the temporary files, or else not at all."""

    def decorated(cache: bool) -> Loop:
        options = {"fastmath": fastmath, "nogil": True, "error_model": "numpy"}
        return cast(Loop, numba.njit(cache=cache, **options)(loop))

    with suppress(RuntimeError):  # numba found no folder that it can write in.
        return decorated(cache=True)
    if folder := private_folder("numba"):
        numba.config.CACHE_DIR = str(folder)
    return decorated(cache=folder is not None)
