"""Pinned host memory, device memory, and asynchronous copies between them."""

import math
import weakref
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
_idle_streams: dict[int, list[Any]] = {}


@contextmanager
def on_device(device: Device) -> Iterator[None]:
    """Make a GPU the current one, and turn CUDA's errors into a DeviceError that names it."""
    try:
        with cupy.cuda.Device(device.index):
            yield
    except (RuntimeError, MemoryError) as error:  # CUDA's errors derive from these.
        if is_out_of_memory(error):
            cause = f'is out of memory ({first_line(error)}); free some, or use device="cpu"'
            raise DeviceError(f"{device} {cause}") from error
        raise DeviceError(f"{device} failed: {first_line(error)}") from error


def borrowed_stream(owner: object) -> Any:
    """Return a stream of the current GPU, which others may get again once `owner` is gone.

    CuPy's pool keeps the memory of each stream apart. With new streams, every run would ask the
    driver again for all that its measurements need, and the old memory would lie unused.
    """
    idle = _idle_streams.setdefault(_runtime.getDevice(), [])
    try:
        stream = idle.pop()
    except IndexError:
        stream = cupy.cuda.Stream(non_blocking=True)
    weakref.finalize(owner, idle.append, stream)
    return stream


def pinned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return a flat array of pinned memory, which a GPU copies by itself and at full speed."""
    memory = cupy.cuda.alloc_pinned_memory(max(1, count) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype, count)


def device_bytes(count: int, dtype: DTypeLike = np.uint8) -> Any:
    """Return device memory for `count` items of any NumPy type, including records."""
    return cupy.empty(max(1, count) * np.dtype(dtype).itemsize, np.uint8)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` means a lack of memory. CuPy, the runtime and cuFFT word it differently."""
    signs = ("cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "CUFFT_ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def upload(target: Any, source: NDArray[Any]) -> None:
    """Queue a copy of all of `source` to the start of `target`, on the current stream."""
    assert source.flags.c_contiguous
    assert source.nbytes <= target.nbytes
    _copy(target.data.ptr, source.ctypes.data, source.nbytes, _runtime.memcpyHostToDevice)


def to_device(array: Array) -> Array:
    """Return the array on the device, copying it if it is on the host.

    `cupy.asarray` is avoided, because it makes a pinned copy of the whole array and keeps it.
    """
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
    """Return the bytes that the GPU has free, plus those that CuPy keeps for reuse."""
    with cupy.cuda.Device(device):
        return int(_runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def unpooled(size: int) -> Any:
    """Allocate `size` bytes that return to the GPU when they are freed, not to CuPy's pool."""
    with suppress(_runtime.CUDARuntimeError):
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
    cupy.get_default_memory_pool().free_all_blocks()
    return cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)


def unpooled_array(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    with on_device(device):
        return cupy.ndarray(shape, dtype, unpooled(math.prod(shape) * dtype.itemsize))


def release_cached(device: int | None) -> None:
    """Free the buffers that CuPy keeps for the next run."""
    with cupy.cuda.Device(device):
        cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
