"""Check the volume or the list of slabs that the caller passes, and give each worker its slab."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nabviz.arrays import Array, is_device_array
from nabviz.errors import InputError, SettingsError
from nabviz.fourier.volume.layout import Layout, cut, pitch


def arrays_in(given: Any, name: str = "The volume") -> list[Array]:
    """Return a list of 3-D arrays, from one array or from a list of them."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    try:
        arrays = [each if is_device_array(each) else np.asarray(each) for each in listed]
    except (TypeError, ValueError):
        arrays = []
    if not arrays or any(each.ndim != 3 for each in arrays):
        found = f"; it has the shape {arrays[0].shape}" if len(arrays) == 1 else ""
        raise InputError(f"{name} must be a 3-D array, or a list of 3-D slabs{found}")
    if len(set(map(is_device_array, arrays))) > 1:
        raise InputError(f"{name} has both NumPy and CuPy slabs; make them all of one kind")
    return arrays


def complex_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the spectrum's type. As in NumPy, floats keep their precision.

    Half precision becomes single, and integers become double.
    """
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise InputError(f"A 3-D FFT takes numbers of at most double precision, not {dtype}")
    return np.dtype(np.complex64 if dtype.char in "efF" else np.complex128)


def slabs_of(
    given: Any, layout: Layout, workers: Sequence[int], axis: int, name: str
) -> list[Array]:
    """Return a slab for each worker of this process. Under MPI, a process has only one worker."""
    arrays = arrays_in(given, name)
    is_whole = not isinstance(given, list | tuple) and len(workers) == layout.workers
    shapes = [each.shape for each in arrays]
    if is_whole and shapes == [layout.shape]:
        return [cut(arrays[0], axis, s) for s in layout.slabs(axis)] if workers[1:] else arrays
    if is_whole:
        raise InputError(f"{name} has the shape {shapes[0]}, but the plan is for {layout.shape}")
    wanted = [layout.slab_shape(each, axis) for each in workers]
    if shapes != wanted:
        raise InputError(
            f"{name} comes as {', '.join(map(str, shapes))}, but {layout.shape} in "
            f"{layout.workers} slab(s) along axis {axis} gives {', '.join(map(str, wanted))} here"
        )
    return arrays


def readable(array: Array, dtype: np.dtype[Any]) -> Array:
    """Convert a device array if cuFFT cannot read it. Host arrays are converted during staging."""
    if complex_type(array.dtype).itemsize > dtype.itemsize and array.dtype.kind in "fc":
        raise InputError(
            f"The volume is {array.dtype}, which a plan for {dtype} would round; "
            'pass dtype="complex128" to SlabPlan'
        )
    if is_device_array(array) and (array.dtype != dtype or pitch(array) is None):
        with array.device:
            return array.astype(dtype, order="C")
    return array


def wait_for_streams(arrays: Sequence[Array]) -> None:
    """Wait for the caller's CUDA streams, which may still be working on these arrays."""
    for array in filter(is_device_array, arrays):
        with array.device:
            sys.modules["cupy"].cuda.get_current_stream().synchronize()


def check_out(out: Any, volume: Any, dtype: np.dtype[Any], can_be_volume: bool) -> None:
    listed = out if isinstance(out, list | tuple) else [out]
    for each in listed:
        on_host = isinstance(each, np.ndarray)
        is_writable = each.flags.writeable if on_host else is_device_array(each)
        if not is_writable or each.dtype != dtype or not each.flags.c_contiguous:
            raise SettingsError(f"out must be a writable C-ordered NumPy or CuPy array of {dtype}")
    if out is volume and can_be_volume:
        return
    others = arrays_in(volume)
    if any(_overlap(a, b) for k, a in enumerate(listed) for b in [*others, *listed[:k]]):
        raise SettingsError(
            "out shares memory with the volume or with itself; only a whole volume can be "
            "transformed in place, with out=volume"
        )


def _overlap(a: Array, b: Array) -> bool:
    module = sys.modules["cupy"] if is_device_array(a) else np
    same_kind = is_device_array(a) == is_device_array(b)
    return same_kind and a.size > 0 and b.size > 0 and bool(module.may_share_memory(a, b))
