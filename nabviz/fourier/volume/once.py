"""One transform, with a plan that is made to fit the volume and then dropped."""

from typing import Any

import numpy as np

from nabviz.arrays import Array, is_device_array
from nabviz.errors import InputError, SettingsError, one_of
from nabviz.fourier.volume.inputs import arrays_in, complex_type
from nabviz.fourier.volume.layout import resized
from nabviz.fourier.volume.plan import NORMS, SlabPlan, explained
from nabviz.fourier.volume.ranks import TIMEOUT, ranks_of


def fft3d(volume: Any, *, out: Any = None, **options: Any) -> Any:
    """`numpy.fft.fftn` of a NumPy or CuPy volume, in the form that it came in.

    A list of slabs along axis 0, or with `comm=` this rank's slab, gives slabs along axis 1.
    `out=volume` works in place. The options are `SlabPlan`'s, which is faster to call again.
    """
    return _once(volume, out, options, inverse=False)


def ifft3d(spectrum: Any, *, out: Any = None, **options: Any) -> Any:
    """`numpy.fft.ifftn`, as `fft3d`. Slabs along axis 1 give slabs along axis 0."""
    return _once(spectrum, out, options, inverse=True)


def _once(given: Any, out: Any, options: dict[str, Any], inverse: bool) -> Any:
    if out is None and _needs_no_slabs(given, options):
        import cupy  # It keeps its plans from one call to the next.

        norm = one_of("norm", options.get("norm", "backward"), NORMS)
        with given.device, explained():
            whole = given.astype(complex_type(given.dtype), order="C", copy=False)
            return (cupy.fft.ifftn if inverse else cupy.fft.fftn)(whole, norm=norm)
    ranks, axis = ranks_of(options.get("comm"), options.get("timeout", TIMEOUT)), int(inverse)
    with ranks.together():
        for name in options:
            if (known := one_of("option", name, SlabPlan.__init__.__kwdefaults__ or ())) != name:
                raise SettingsError(f"Unknown option {name!r}; did you mean {known!r}?")
        arrays = arrays_in(given)
        dtype = np.result_type(*(complex_type(each.dtype) for each in arrays))
        thickness = sum(each.shape[axis] for each in arrays)
        thickness = sum(ranks.share(f"slabs of {dtype}", thickness))
        if 0 in (shape := resized(arrays[0].shape, axis, thickness)):
            raise InputError(f"The volume is empty: its shape is {shape}")
        device = _devices(arrays, options.get("device", "auto"))
    plan = SlabPlan(shape, dtype, **options | {"device": device})
    return (plan.inverse if inverse else plan.forward)(given, out)


def _needs_no_slabs(given: Any, options: dict[str, Any]) -> bool:
    """A whole volume that is to stay on its card."""
    if not (is_device_array(given) and given.ndim == 3 and given.size):
        return False
    stays = str(options.get("device", "auto")) in ("auto", "cuda", f"cuda:{given.device.id}")
    return stays and set(options) <= {"device", "norm"}


def _devices(arrays: list[Array], device: Any) -> Any:
    """CuPy slabs stay where they are, and a device named once serves every slab of a list."""
    word = str(device).strip().lower()
    if is_device_array(arrays[0]) and word in ("auto", "cuda"):
        return [f"cuda:{each.device.id}" for each in arrays]
    is_one = isinstance(device, str) and "," not in word and word != "cuda:all"
    return [device] * len(arrays) if is_one and len(arrays) > 1 else device
