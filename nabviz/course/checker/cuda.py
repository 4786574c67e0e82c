"""The functions that use the GPU. They run in the child process, and never in the parent."""

from typing import Any

import numpy as np

from nabviz.gpu import choose_device

_compiled: list[Any] = []


def start(device: str) -> None:
    index = choose_device(device).index
    import cupy

    cupy.cuda.runtime.setDevice(index)


def errors(code: str) -> str | None:
    """A `Compiler` that uses CuPy. It keeps the last module that compiled, for `run`."""
    import cupy

    module = cupy.RawModule(code=code, options=("--std=c++17",))
    try:
        module.compile()
    except cupy.cuda.compiler.CompileException as error:
        return str(error.get_message())
    _compiled[:] = [module]
    return None


def run(name: str, blocks: Any, threads: Any, arguments: list[Any], shared: int) -> list[Any]:
    """Launch a kernel of the module that `errors` compiled last.

    Each argument is a scalar, or a pair of a flat array and the index at which the kernel's part of
    it starts. Returns each whole array, with its guard zones, as the kernel left it.
    `shared` is the number of bytes of dynamic shared memory.
    """
    import cupy

    from nabviz.gpu.kernels import Kernel

    wholes, passed = [], []
    for each in arguments:
        if isinstance(each, tuple):
            wholes.append(cupy.asarray(each[0]))
        passed.append(wholes[-1][each[1] :] if isinstance(each, tuple) else each)
    Kernel(_compiled[0].get_function(name))(blocks, threads, *passed, shared=shared)
    cupy.cuda.Device().synchronize()
    return [np.asarray(whole.get()) for whole in wholes]
