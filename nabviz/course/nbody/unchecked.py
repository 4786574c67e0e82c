"""Launching as a careless C program does. CuPy always checks, so this calls the driver itself."""

import ctypes
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from nabviz.gpu.sources import source_of


class Driver:
    """A failed launch raises nothing here. It only leaves its code in `status`."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")
        pointer = ctypes.c_void_p
        self._library.cuLaunchKernel.argtypes = [pointer, *[ctypes.c_uint] * 7, *[pointer] * 3]
        self.status = 0

    def kernel(self, file: Path, name: str) -> Any:
        """Like `gpu.kernels.kernel`, for one dimension and no shared memory."""
        compiled = cupy.RawKernel(source_of(file, {}), name, options=("--std=c++17",)).kernel

        def launch(blocks: int, threads: int, *arguments: Any) -> None:
            values = [_c_value(each) for each in arguments]
            addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            stream = cupy.cuda.get_current_stream().ptr
            self.status = self._library.cuLaunchKernel(
                compiled.ptr, blocks, 1, 1, threads, 1, 1, 0, stream, addresses, None
            )

        return launch

    def synchronize(self) -> int:
        return int(self._library.cuCtxSynchronize())

    def name(self, status: int) -> str:
        text = ctypes.c_char_p()
        self._library.cuGetErrorName(status, ctypes.byref(text))
        return (text.value or b"an unknown error").decode()


def _c_value(value: Any) -> Any:
    if isinstance(value, np.float32):
        return ctypes.c_float(float(value))
    return ctypes.c_int(value) if isinstance(value, int) else ctypes.c_void_p(value.data.ptr)
