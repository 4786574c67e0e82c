"""Arrays in memory, and `.npy` files."""

import sys
from typing import Any

import numpy as np

from nabviz.errors import InputError
from nabviz.formats.readers import ArrayReader, Candidate, ExtentReader, Reader
from nabviz.formats.table import Table, holds_samples
from nabviz.gpu import is_device_array
from nabviz.units import NANOSECONDS


def is_array(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    labelled = xarray is not None and isinstance(value, xarray.DataArray)
    return labelled or isinstance(value, np.ndarray) or is_device_array(value)


def array_table(array: Any, length: int | None) -> Table:
    """A NumPy, CuPy or xarray array. It is not copied."""
    period = None
    if hasattr(array, "dims"):
        array = array.transpose(..., "sample") if "sample" in array.dims else array
        period = _period_of(array)
        array = array.data if is_device_array(array.data) else array.to_numpy()
    if np.ma.is_masked(array):
        array = array.astype(float).filled(np.nan)
    reader = ArrayReader(_as_records(array, length, "the array"))
    return Table(name="", format="array", label="an array", reader=reader, sample_period=period)


def _period_of(array: Any) -> float | None:
    """In ns, from an evenly spaced `time` coordinate with units, such as `shape` gives."""
    time = array.coords.get("time")
    if time is None or time.dims != array.dims[-1:] or time.size < 2:
        return None
    steps, unit = np.diff(time.values), NANOSECONDS.get(time.attrs.get("units"))
    if not unit or steps.dtype.kind not in "iuf" or steps[0] <= 0:
        return None
    even = np.allclose(steps, steps[0], rtol=1e-6, atol=0)
    return float(f"{steps.mean() * unit:.9g}") if even else None


def npy_tables(candidate: Candidate) -> list[Table]:
    if not candidate.start.startswith(np.lib.format.MAGIC_PREFIX):
        return []
    file, length = candidate.file.fixed(), candidate.length
    try:
        mapped = np.lib.format.open_memmap(file.path, mode="r")
    except ValueError as error:
        if "mmap length" in str(error):
            raise ValueError("its header claims more samples than the file holds") from error
        if "Python objects" in str(error):
            raise ValueError("it holds pickled objects, which are never loaded") from error
        raise
    array = _as_records(mapped, length, str(file.path))
    reader: Reader = ArrayReader(array)
    reader.storage = "plain"
    if array.flags.c_contiguous and array.dtype == reader.dtype and holds_samples(array.dtype):
        reader = ExtentReader(file, array.shape, array.dtype, np.array([mapped.offset]), len(array))
    return [Table(name="", format="npy", file=file, reader=reader)]


def _as_records(array: Any, length: int | None, name: str) -> Any:
    """A flat array is one record, or with `length` many."""
    if array.ndim == 1 and length and array.size % length:
        raise InputError(f"Cannot cut {array.size} samples of {name} into records of {length}")
    if array.ndim == 1:
        return array.reshape(-1, length) if length else array[None]
    if array.ndim != 2:
        raise InputError(f"Waveforms are 2-D (waveform, sample), and {name} is {array.shape}")
    return array
