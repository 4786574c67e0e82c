"""How CPU loops are compiled: by numba, cached on disk, and running without Python's GIL.

The loops that every run needs call none of NumPy's reductions, such as `.max()` and `.any()`, nor
`np.append`. Those are slow to compile, and make numba import `scipy.linalg` at each start.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.runtime import rtsys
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
        dispatcher = numba.njit(cache=cache, no_cfunc_wrapper=True, **options)(loop)
        with suppress(AttributeError):  # Another release of numba then loads in its own slow way.
            _load_without_compiler(dispatcher)
        return cast(Loop, dispatcher)

    with suppress(RuntimeError):  # numba found no folder that it can write in.
        return decorated(cache=True)
    if folder := private_folder("numba"):
        numba.config.CACHE_DIR = str(folder)
    return decorated(cache=folder is not None)


def _load_without_compiler(dispatcher: Any) -> None:
    """Let a loop load its machine code from the disk without first setting up numba's compiler.

    The set-up takes over a second, as it imports `scipy.linalg` and the plugins of other packages.
    Machine code needs only numba's memory allocator. If a loop is not in the cache, the compiler
    sets itself up.
    """
    load, start_allocator = dispatcher._cache._load_overload, rtsys.initialize

    def load_overload(signature: Any, context: Any) -> Any:
        start_allocator(context)
        return load(signature, context)

    dispatcher._cache.load_overload = load_overload
    dispatcher._compilation_chain_init_hook = lambda: None
