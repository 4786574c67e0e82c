"""Compiling a `.cu` file and launching its kernels."""

from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from nabviz.gpu.sources import source_of


class Kernel:
    """One `extern "C"` kernel, compiled for the current device."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def allow_shared(self) -> None:
        """Let blocks take all the shared memory that the card has, not the default 48 kB."""
        limit = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
        self._function.max_dynamic_shared_size_bytes = limit - self._function.shared_size_bytes

    def __call__(
        self,
        blocks: int | tuple[int, ...],
        threads: int | tuple[int, ...],
        *arguments: Any,
        shared: int = 0,
    ) -> None:
        """Launch on the current stream. An int is passed as `int`, and None as a null pointer."""
        grid, block = (each if isinstance(each, tuple) else (each,) for each in (blocks, threads))
        self._function(grid, block, tuple(map(_argument, arguments)), shared_mem=shared)


def _argument(value: Any) -> Any:
    if value is None:
        return np.uint64(0)
    return np.int32(value) if isinstance(value, int) else value


def kernel(file: Path, name: str, **macros: object) -> Kernel:
    """The kernel `name` of `file`. It is compiled once, and CuPy keeps the binary on disk."""
    return _kernel(cupy.cuda.runtime.getDevice(), file, name, tuple(macros.items()))


@cache
def _kernel(device: int, file: Path, name: str, macros: tuple[tuple[str, object], ...]) -> Kernel:
    module = cupy.RawModule(code=source_of(file, dict(macros)), options=("--std=c++17",))
    return Kernel(module.get_function(name))
