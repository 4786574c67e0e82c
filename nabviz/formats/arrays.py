"""Arrays in memory, and `.npy` files."""

import io
import math
import re
import sys
from tokenize import TokenError
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.errors import InputError
from nabviz.formats.readers import (
    ArrayReader,
    Candidate,
    ExtentReader,
    Mask,
    NoReader,
    Reader,
    StoredFile,
)
from nabviz.formats.table import Table, holds_samples
from nabviz.gpu import is_device_array
from nabviz.units import NANOSECONDS, time_unit

_ALONG_A_RECORD = re.compile(r"(n_?)?(sample|tick)s?(_.*)?", re.IGNORECASE)
TIME_NAME = re.compile(r"t|times?(_.*)?", re.IGNORECASE)
_ACROSS_RECORDS = re.compile(r"(n_?)?(waveform|wf|trace|event|record|segment)s?", re.IGNORECASE)


def is_transposed(first: str, second: str) -> bool:
    """Whether the dimensions' names say (sample, waveform). A time may be either's."""
    for pattern, transposed in (_ALONG_A_RECORD, True), (_ACROSS_RECORDS, False), (TIME_NAME, True):
        if bool(pattern.fullmatch(first)) != bool(pattern.fullmatch(second)):
            return bool(pattern.fullmatch(first)) == transposed
    return False


def is_array(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    labelled = xarray is not None and isinstance(value, xarray.DataArray)
    return labelled or isinstance(value, np.ndarray) or is_device_array(value)


def array_table(array: Any, length: int | None) -> Table:
    """A NumPy, CuPy or xarray array. It is not copied."""
    period = None
    if hasattr(array, "dims"):
        if array.ndim == 2 and is_transposed(*map(str, array.dims)):
            array = array.transpose()
        period = _period_of(array)
        array = array.data if is_device_array(array.data) else array.to_numpy()
    if np.ma.is_masked(array):
        array = array.astype(float).filled(np.nan)
    try:
        shape = records_shape(array.shape, length)
    except ValueError as error:
        raise InputError(f"Cannot open the array: {error}") from None
    reader = ArrayReader(array if array.ndim == 2 else array.reshape(shape))
    return Table(name="", format="array", label="an array", reader=reader, sample_period=period)


def _period_of(array: Any) -> float | None:
    """In ns, from an evenly spaced `time` coordinate with units, such as `shape` gives."""
    time = array.coords.get("time")
    if time is None or time.dims != array.dims[-1:] or time.size < 2:
        return None
    if time.dtype.kind in "mM":
        return period_of((time.values - time.values[0]) / np.timedelta64(1, "ns"), "ns")
    return period_of(time.values, str(time.attrs.get("units")))


def period_of(times: NDArray[Any], unit: str) -> float | None:
    """In ns, if `unit` is one of time and `times` rise evenly, to a tenth of a step."""
    if not (unit := time_unit(unit)) or len(times) < 2 or times.dtype.kind not in "iuf":
        return None
    with np.errstate(all="ignore"):
        since = (times - times[0]).astype(float) * NANOSECONDS[unit]
        step = since[-1] / (len(times) - 1)
        stray = np.abs(since - step * np.arange(len(times))).max()
    if not (times[-1] > times[0] and stray < step / 10):
        return None
    # Stored times are rounded, so take the roundest period that they allow.
    doubt = 2 * stray / (len(times) - 1) + step * 1e-9
    rounded = (float(f"{step:.{digits}g}") for digits in range(1, 18))
    return next(period for period in rounded if abs(period - step) <= doubt)


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype[Any]
    #: Bytes before the samples.
    size: int

    def check(self, total_bytes: int) -> None:
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded")
        if not holds_samples(self.dtype):
            raise ValueError(f"samples must be integers or real numbers, not {self.dtype}")
        if self.size + math.prod(self.shape) * self.dtype.itemsize > total_bytes:
            raise ValueError("its header claims more samples than the file holds")


def npy_header(start: bytes) -> NpyHeader:
    """From the first bytes of an array in NumPy's format."""
    stream, npy = io.BytesIO(start), np.lib.format
    try:
        is_first = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(stream)
    except (SyntaxError, TokenError, IndexError) as error:
        raise ValueError("its header is damaged") from error
    if min(shape, default=0) < 0:
        raise ValueError("its header is damaged")
    return NpyHeader(shape, "F" if is_fortran else "C", dtype, stream.tell())


def npy_tables(candidate: Candidate) -> list[Table]:
    if not candidate.start.startswith(np.lib.format.MAGIC_PREFIX):
        return []
    file, header = candidate.file.fixed(), npy_header(candidate.start)
    header.check(file.size)
    reader = npy_reader(file, header, 0, records_shape(header.shape, candidate.length))
    return [Table(name="", format="npy", file=file, reader=reader)]


def npy_reader(file: StoredFile, header: NpyHeader, start: int, shape: tuple[int, int]) -> Reader:
    """For an array that lies uncompressed in `file`, with its header at byte `start`."""
    offset, dtype = start + header.size, header.dtype
    if not math.prod(shape):
        return NoReader(*shape, dtype)
    if header.order == "C" and dtype.isnative and dtype != np.float16:
        return ExtentReader(file, shape, dtype, np.array([offset]), shape[0])
    mapped = np.memmap(file.path, dtype, "r", offset, header.shape, header.order)
    return MappedReader(file, mapped.reshape(shape))


class MappedReader(Reader):
    """An array that is mapped from a file, in any byte order and memory order."""

    def __init__(self, file: StoredFile, array: NDArray[Any]) -> None:
        super().__init__(array.shape[0], array.shape[1], array.dtype)
        self._file, self._array = file, array

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        with self._file.opened():  # To touch the map of a file that has shrunk is fatal.
            out[:] = self._array[start : start + len(out)]


def records_shape(shape: tuple[int, ...], length: int | None) -> tuple[int, int]:
    """A flat array is one record, or with `length` many."""
    if len(shape) == 2:
        return shape[0], shape[1]
    if len(shape) != 1:
        raise ValueError(f"waveforms are 2-D (waveform, sample), and this is {shape}")
    if length and shape[0] % length:
        raise ValueError(f"length={length} does not cut {shape[0]} samples into whole records")
    return (shape[0] // length, length) if length else (1, shape[0])
