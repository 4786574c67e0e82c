"""Pinned host memory, device memory, and copies between them that do not wait."""

from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from nabviz.errors import DeviceError, first_line

_runtime = cupy.cuda.runtime


def pinned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """A flat host array that the GPU can copy to and from on its own, at the bus's full speed."""
    memory = cupy.cuda.alloc_pinned_memory(max(1, count) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype, count)


def device_bytes(count: int, dtype: DTypeLike = np.uint8) -> Any:
    """Device memory for `count` items of any NumPy type, records included."""
    return cupy.empty(max(1, count) * np.dtype(dtype).itemsize, np.uint8)


def is_out_of_memory(error: BaseException) -> bool:
    """CuPy's pool, the runtime and cuFFT each say it in their own way."""
    signs = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUFFT_ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def upload(target: Any, source: NDArray[Any]) -> None:
    """Queue a copy of all of `source` to the start of `target`, on the current stream."""
    assert source.flags.c_contiguous
    assert source.nbytes <= target.nbytes
    _copy(target.data.ptr, source.ctypes.data, source.nbytes, _runtime.memcpyHostToDevice)


def download(target: NDArray[Any], source: Any) -> None:
    """Queue a copy that fills `target` from the start of `source`, on the current stream."""
    assert target.flags.c_contiguous
    assert target.nbytes <= source.nbytes
    _copy(target.ctypes.data, source.data.ptr, target.nbytes, _runtime.memcpyDeviceToHost)


def _copy(target: int, source: int, size: int, kind: int) -> None:
    if size:
        _runtime.memcpyAsync(target, source, size, kind, cupy.cuda.get_current_stream().ptr)


def free_bytes(device: int | None) -> int:
    """What the card has free, and what CuPy holds for reuse."""
    with cupy.cuda.Device(device):
        return int(_runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def unpooled(device: int | None, shape: tuple[int, int], dtype: np.dtype[Any]) -> Any:
    """A device array whose memory goes back to the card, not to CuPy's pool, when it is dropped."""
    try:
        with cupy.cuda.Device(device):
            cupy.get_default_memory_pool().free_all_blocks()
            memory = cupy.cuda.Memory(shape[0] * shape[1] * dtype.itemsize)
            return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
    except RuntimeError as error:
        raise DeviceError(
            f"cuda:{device} cannot hold the waveforms: {first_line(error)}"
        ) from error


def release_cached(device: int) -> None:
    """Hand back the buffers that CuPy keeps for the next run."""
    with cupy.cuda.Device(device):
        cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
