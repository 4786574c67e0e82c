"""What the child process does with the GPU. The parent only names these functions."""

from typing import Any

import numpy as np

from nabviz.gpu import choose_device

_compiled: list[Any] = []


def start(device: str) -> None:
    index = choose_device(device).index
    import cupy

    cupy.cuda.runtime.setDevice(index)


def errors(code: str) -> str | None:
    """A `Compiler`. What compiles is kept for `run`."""
    import cupy

    module = cupy.RawModule(code=code, options=("--std=c++17",))
    try:
        module.compile()
    except cupy.cuda.compiler.CompileException as error:
        return str(error.get_message())
    _compiled[:] = [module]
    return None


def run(name: str, blocks: Any, threads: Any, arguments: list[Any]) -> list[Any]:
    """An argument is a scalar, or a flat array with the index at which the kernel's part starts.

    Returns the whole of each array as the kernel left it.
    """
    import cupy

    from nabviz.gpu.kernels import Kernel

    wholes, passed = [], []
    for each in arguments:
        if isinstance(each, tuple):
            wholes.append(cupy.asarray(each[0]))
        passed.append(wholes[-1][each[1] :] if isinstance(each, tuple) else each)
    Kernel(_compiled[0].get_function(name))(blocks, threads, *passed)
    cupy.cuda.Device().synchronize()
    return [np.asarray(whole.get()) for whole in wholes]
