"""Pinned host memory, device memory, and copies between them that do not wait."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike, NDArray

from nabviz.arrays import Array
from nabviz.errors import DeviceError, first_line
from nabviz.gpu.devices import Device

_runtime = cupy.cuda.runtime


@contextmanager
def on_device(device: Device) -> Iterator[None]:
    """Makes a card the current one, and names it in whatever fails there."""
    try:
        with cupy.cuda.Device(device.index):
            yield
    except (RuntimeError, MemoryError) as error:  # What CUDA's errors derive from.
        if is_out_of_memory(error):
            cause = f'is out of memory ({first_line(error)}); free some, or use device="cpu"'
            raise DeviceError(f"{device} {cause}") from error
        raise DeviceError(f"{device} failed: {first_line(error)}") from error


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


def to_device(array: Array) -> Array:
    """Unless it is there. `cupy.asarray` would first pin a copy of it all, and keep that."""
    if not isinstance(array, np.ndarray):
        return array
    copy = cupy.empty(array.shape, array.dtype)
    upload(copy, np.ascontiguousarray(array))
    return copy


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


def unpooled(size: int) -> Any:
    """Bytes on the current card that go back to it, and not to CuPy's pool, when dropped."""
    with suppress(_runtime.CUDARuntimeError):
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    cupy.get_default_memory_pool().free_all_blocks()
    return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)


def unpooled_array(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    with on_device(device):
        return cupy.ndarray(shape, dtype, unpooled(math.prod(shape) * dtype.itemsize))


def release_cached(device: int | None) -> None:
    """Hand back the buffers that CuPy keeps for the next run."""
    with cupy.cuda.Device(device):
        cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
