"""Any 2-D or 3-D NetCDF variable, with the CF conventions for packed and missing values.

NetCDF-4 is HDF5, so h5py and the readers of `hdf5` read it. The classic format is parsed and
memory-mapped by `scipy.io.netcdf_file`. xarray's decoding is not used, because it turns integer
samples that have a fill value into floats, where nabviz keeps their type and flags the record.
"""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from io import FileIO
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.errors import InputError, first_line
from nabviz.formats import hdf5, hdf5_events
from nabviz.formats.arrays import TIME_NAME, axes_of, period_of, with_default
from nabviz.formats.headers import CHANNEL_NAME, Beside, Columns, headers_beside, nanoseconds
from nabviz.formats.readers import MappedReader, NoReader, Reader, holds_samples
from nabviz.formats.stored import Candidate, StoredFile
from nabviz.formats.table import MAX_LENGTH, Table
from nabviz.units import NANOSECONDS, time_unit

_ATTRIBUTES = ("units", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


class _Variable(NamedTuple):
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    attrs: Mapping[str, Any]
    #: Reads the stored values in a span of the first dimension.
    read: Callable[[slice], NDArray[Any]]


def tables(file: StoredFile, root: Any) -> list[Table]:
    """Return the tables of a NetCDF-4 file, or none for any other HDF5 file."""
    nodes = {k: v for k, v in hdf5.everything_in(root).items() if isinstance(v, h5py.Dataset)}
    if "_NCProperties" not in root.attrs and all(
        "_Netcdf4Dimid" not in node.attrs for node in nodes.values()
    ):
        return []
    variables = {
        name: _Variable(
            _dimensions(node),
            node.shape,
            {key: node.attrs[key] for key in _ATTRIBUTES if key in node.attrs},
            partial(_read, file, name),
        )
        for name, node in nodes.items()
        if node.ndim in (1, 2, 3)
        and holds_samples(node.dtype)
        and "not a netCDF variable" not in hdf5.text_attribute(node, "NAME")
    }

    def reader_for(name: str, axes: tuple[int, ...]) -> tuple[Reader, str]:
        if len(axes) == 3:
            return hdf5_events.reader_for(file, nodes[name], axes=axes)
        transposed = axes == (1, 0)
        reader, problem = hdf5.reader_for(file, nodes[name])
        if transposed and problem:
            return NoReader(reader.length, reader.count, reader.dtype), problem
        return _TransposedReader(file, nodes[name]) if transposed else reader, problem

    return _tables(file, variables, reader_for, "nabviz_version" in root.attrs)


def _dimensions(node: Any) -> tuple[str, ...]:
    """Return the paths of a variable's dimensions. A coordinate is its own dimension."""
    listed = node.attrs.get("DIMENSION_LIST", ())
    names = tuple(str(node.file[each[0]].name).lstrip("/") for each in listed if len(each))
    return names if len(names) == node.ndim else (node.name.lstrip("/"), "", "")[: node.ndim]


def _read(file: StoredFile, name: str, span: slice) -> NDArray[Any]:
    with hdf5.opened(file) as root:
        return hdf5.read_column(root[name], span)


class _SizeLimitedFile(FileIO):
    """A file that refuses large reads, as SciPy allocates any size that a damaged header claims."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= 1 << 24:
            raise ValueError(f"a field of {size} bytes")
        return super().read(size)


def classic_tables(candidate: Candidate) -> list[Table]:
    """Return the tables of a classic NetCDF file, or none for any other file."""
    if candidate.start.startswith(b"CDF\5"):
        raise ValueError("NetCDF's CDF-5 variant is not read; convert it with `nccopy -k nc4`")
    if not candidate.start.startswith((b"CDF\1", b"CDF\2")):
        return []
    from scipy.io import netcdf_file

    file = candidate.file.fixed()
    with _SizeLimitedFile(file.path) as stream, warnings.catch_warnings():
        # SciPy warns that the arrays outlive the file object. They keep their map open.
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            with netcdf_file(stream, mmap=True) as root:
                stored, is_ours = dict(root.variables), hasattr(root, "nabviz_version")
        except (ValueError, TypeError, LookupError, AttributeError, SyntaxError) as error:
            raise ValueError(f"it is cut short or damaged ({first_line(error)})") from error
    variables = {
        name: _Variable(
            each.dimensions,
            each.shape,
            {key: getattr(each, key) for key in _ATTRIBUTES if hasattr(each, key)},
            partial(_read_mapped, file, each.data),
        )
        for name, each in stored.items()
        if holds_samples(each.data.dtype) and each.data.ndim == len(each.dimensions)
    }

    def reader_for(name: str, axes: tuple[int, ...]) -> tuple[Reader, str]:
        return MappedReader(file, stored[name].data.transpose(axes)), ""

    return _tables(file, variables, reader_for, is_ours)


def _read_mapped(file: StoredFile, array: NDArray[Any], span: slice) -> NDArray[Any]:
    with file.opened():
        return array[span].copy()


def _tables(
    file: StoredFile,
    variables: dict[str, _Variable],
    reader_for: Callable[[str, tuple[int, ...]], tuple[Reader, str]],
    is_ours: bool,
) -> list[Table]:
    found = []
    for name, variable in variables.items():
        if len(variable.shape) not in (2, 3):
            continue
        axes = axes_of([path.rpartition("/")[2] for path in variable.dimensions])
        reader, problem = reader_for(name, axes)
        coding = _Coding(variable, reader.dtype)
        if not coding.is_plain:
            reader = _DecodingReader(reader, coding)
        *across, along = (variable.dimensions[k] for k in axes)
        shape = tuple(variable.shape[k] for k in axes)
        table = Table(
            name=name,
            format="netcdf",
            file=file,
            reader=reader,
            sample_period=_period(_variables_along(variables, along, reader.length), along),
            headers=partial(_columns, file, shape, _variables_across(variables, across, shape)),
            is_default=is_ours and name == "raw",
            problem=problem,
        )
        found.append(table)
    if not found and is_ours:
        raise ValueError("it is a nabviz result, which has no waveforms; read it with nabviz.load")
    if not found:
        raise ValueError("this NetCDF file has no 2-D or 3-D numeric variable")
    return with_default(found, {name: variable.shape for name, variable in variables.items()})


def _variables_along(
    variables: dict[str, _Variable], dimension: str, size: int
) -> dict[str, _Variable]:
    """Return the 1-D variables along a dimension, by their names without the group."""
    return {
        name.rpartition("/")[2]: variable
        for name, variable in variables.items()
        if (variable.dimensions, variable.shape) == ((dimension,), (size,))
    }


def _variables_across(
    variables: dict[str, _Variable], across: list[str], shape: tuple[int, ...]
) -> dict[str, _Variable]:
    """Return the variables that have a value for each event or waveform, or list the channels."""
    found = _variables_along(variables, across[0], shape[0])
    if len(across) == 2:
        listed = _variables_along(variables, across[1], shape[1])
        found |= {name: each for name, each in listed.items() if CHANNEL_NAME.fullmatch(name)}
        for name, each in variables.items():
            if (each.dimensions, each.shape) == (tuple(across), shape[:2]):
                found[name.rpartition("/")[2]] = each
            elif (each.dimensions[::-1], each.shape[::-1]) == (tuple(across), shape[:2]):
                read = partial(_read_turned, each.read)
                found[name.rpartition("/")[2]] = each._replace(shape=shape[:2], read=read)
    return found


def _read_turned(read: Callable[[slice], NDArray[Any]], span: slice) -> NDArray[Any]:
    return read(slice(None)).T[span]


def _period(variables: dict[str, _Variable], dimension: str) -> float | None:
    for name, variable in variables.items():
        is_time = TIME_NAME.fullmatch(name) or name == dimension.rpartition("/")[2]
        if is_time and variable.shape[0] <= MAX_LENGTH:
            unit = hdf5.text_attribute(variable, "units").partition(" since ")[0]
            if period := period_of(_values(variable, slice(None)), unit):
                return period
    return None


def _columns(
    file: StoredFile, shape: tuple[int, ...], variables: dict[str, _Variable], span: slice
) -> Columns:
    beside = {name: Beside(each.shape, partial(_values, each)) for name, each in variables.items()}
    try:
        columns = headers_beside(shape, beside)(span)
    except (ValueError, TypeError) as error:  # Packing attributes that make no sense.
        raise InputError(f"Cannot read the headers of {file.path}: {first_line(error)}") from error
    whole = {name for name, values in columns.items() if values.dtype.kind in "iu"}
    known: Columns = {}
    if "daq_pixel" in whole:
        known["pixel"] = columns["daq_pixel"].astype(np.int32)
    if "daq_timestamp" in whole and "timestamp" in variables:
        unit = time_unit(hdf5.text_attribute(variables["timestamp"], "units"))
        if unit:
            ticks = columns["daq_timestamp"].astype(np.int64)
            known["timestamp"] = nanoseconds(ticks, NANOSECONDS[unit])
    return known | columns


def _values(variable: _Variable, span: slice) -> NDArray[Any]:
    stored = variable.read(span)
    stored = stored.astype(stored.dtype.newbyteorder("="))
    values, missing = _Coding(variable, stored.dtype).decode(stored)
    return np.where(missing, np.nan, values) if missing.any() else values


class _TransposedReader(Reader):
    """Reads an HDF5 dataset that has a record in each column."""

    storage = "transposed"

    def __init__(self, file: StoredFile, dataset: Any) -> None:
        length, count = dataset.shape
        super().__init__(count, length, dataset.dtype, (dataset.chunks or (1,))[-1])
        self._file, self._name = file, dataset.name
        #: For each column of chunks, whether any of them is not in the file.
        self._lost: Mask | None = None
        if dataset.chunks and dataset.size:
            self._lost = (hdf5.chunks_of(file, dataset)["size"] == 0).any(axis=0)

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        with hdf5.opened(self._file) as root:
            try:
                out[:] = root[self._name][:, start : start + len(out)].T
            except OSError as error:  # A chunk may cross every record, so none can be trusted.
                raise OSError(f"{self._name} is damaged") from error
        if self._lost is not None:
            damaged[:] = self._lost[np.arange(start, start + len(out)) // self.block_rows]


class _Coding:
    """How one variable is packed under the CF conventions.

    A value is stored × scale_factor + add_offset, unless the stored number is a fill value.
    """

    def __init__(self, variable: Any, stored: np.dtype[Any]) -> None:
        get = variable.attrs.get
        self._scale = float(np.asarray(get("scale_factor", 1)).item())
        self._offset = float(np.asarray(get("add_offset", 0)).item())
        fills = [fill for key in ("_FillValue", "missing_value") for fill in np.ravel(get(key, []))]
        if any(not isinstance(fill, np.number) for fill in fills):
            raise ValueError("its _FillValue or missing_value is not a number")
        with np.errstate(all="ignore"):  # A fill value of NaN is skipped, as any NaN is flagged.
            self._fills = [
                fill.astype(stored) if stored.kind == "f" else fill
                for fill in fills
                if not np.isnan(fill)
            ]
        is_marked = hdf5.text_attribute(variable, "_Unsigned").lower() == "true"
        is_unsigned = stored.kind == "i" and is_marked
        self._true_dtype = np.dtype(f"u{stored.itemsize}") if is_unsigned else stored
        self._is_scaled = (self._scale, self._offset) != (1, 0)
        self.dtype = np.dtype(float) if self._is_scaled else self._true_dtype
        self.is_plain = not (self._fills or self._is_scaled or is_unsigned)

    def decode(self, stored: NDArray[Any]) -> tuple[NDArray[Any], Mask]:
        """Return the unpacked values, and a mask of those that are missing."""
        values = stored.view(self._true_dtype)
        with np.errstate(all="ignore"):
            missing = np.isin(stored, self._fills) | np.isin(values, self._fills)
            if self._is_scaled:
                values = values.astype(float) * self._scale + self._offset
        return values, missing


class _DecodingReader(Reader):
    """Unpacks the samples of another reader. A record with a missing sample counts as damaged."""

    def __init__(self, stored: Reader, coding: _Coding) -> None:
        super().__init__(stored.count, stored.length, coding.dtype, stored.block_rows)
        self._stored, self._coding, self.storage = stored, coding, stored.storage

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        stored = np.zeros(out.shape, self._stored.dtype)
        self._stored.read_span(start, stored, damaged)
        out[:], missing = self._coding.decode(stored)
        damaged |= missing.any(axis=1)
