"""Writing and reading a result as NetCDF-4, through h5py.

xarray needs a third of a second to write a file, which is longer than a GPU needs to filter the
input. The libraries are slower at reading too: a result of 50,000 waveforms and 26 variables takes
15 ms with this module, 34 ms with h5netcdf and 63 ms with xarray. A folder can hold thousands of
results, so xarray reads only the files that another program wrote.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.columns import DIMENSIONS
from nabviz.filters.columns import FLAG_COLUMNS
from nabviz.hdf5_files import new_hdf5, open_hdf5
from nabviz.hdf5_lock import h5py_turn
from nabviz.pipeline.results import AnyResult, Result

if TYPE_CHECKING:
    import xarray as xr

#: This attribute marks our own files. A library that rewrites a file puts its own name in it.
_WRITER = "_NCProperties", b"version=2,nabviz=1"
#: NetCDF's mark for a dimension that has no coordinate.
_BARE = "This is a netCDF dimension but not a netCDF variable."
#: The attributes by which NetCDF readers recognise a time. The time is in UTC.
_TIME = {"units": "nanoseconds since 1970-01-01", "calendar": "proleptic_gregorian"}
#: What h5py raises for a file that is damaged, or is not a result.
UNREADABLE = (OSError, KeyError, ValueError, TypeError, RuntimeError)
#: The attributes in which HDF5 and NetCDF record the dimensions.
_PRIVATE = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_Netcdf4Dimid"}
_TEXT = h5py.string_dtype()
#: A result of up to this many bytes is put together in memory, and written with one call.
_SMALL_BYTES = 8 << 20


def write(result: AnyResult, path: Path, **more: str) -> None:
    """Write a result, whose variables have one dimension each, with `more` attributes."""
    is_small = sum(each.values.nbytes for each in result.variables.values()) <= _SMALL_BYTES
    with (_in_memory if is_small else new_hdf5)(path, track_order=True) as root:
        _write_attributes(root.id, {_WRITER[0]: np.bytes_(_WRITER[1]), **result.attrs, **more})
        scales: dict[str, Any] = {}
        for number, name in enumerate(DIMENSIONS):
            size, values = result.sizes[name], None
            if name in result.variables:
                values = result.variables[name].values
            elif name == "waveform" and isinstance(result, Result):
                values = np.arange(size)
            scales[name] = _column(root.id, name, size, values)
            title = name if values is not None else f"{_BARE}{size:10}"
            h5py.h5ds.set_scale(scales[name], title.encode())
            _write_attributes(scales[name], {"_Netcdf4Dimid": np.int32(number)})
        for key, variable in result.variables.items():
            if key not in scales:
                values, about = variable.values, variable.attrs
                if values.dtype.kind == "M":
                    values, about = values.astype("M8[ns]").view(np.int64), about | _TIME
                stored = _column(root.id, str(key), len(values), values)
                h5py.h5ds.attach_scale(stored, scales[str(variable.dims[0])], 0)
                _write_attributes(stored, about)


@contextmanager
def _in_memory(path: Path, **options: Any) -> Iterator[Any]:
    """Like `new_hdf5`, but keep the file in memory until it is whole.

    HDF5 makes a hundred small writes, and after each the thread would wait for the interpreter
    lock while it holds h5py's lock.
    """
    image = BytesIO()
    with h5py_turn(), h5py.File(image, "w", **options) as root:
        yield root
    path.write_bytes(image.getbuffer())


@lru_cache(64)
def _types(code: str) -> tuple[Any, Any]:
    """Return the HDF5 types, in a file and in memory, of the values with NumPy's type `code`."""
    dtype = _TEXT if code == _TEXT.str else np.dtype(code)
    return h5py.h5t.py_create(dtype, logical=True), h5py.h5t.py_create(dtype)


@lru_cache(64)
def _space(shape: tuple[int, ...]) -> Any:
    return h5py.h5s.create_simple(shape)


def _storable(values: Any) -> tuple[NDArray[Any], Any, Any, Any]:
    """Return the values as an array, with its two HDF5 types and its HDF5 shape.

    This module uses h5py's low-level calls, and makes each type and shape only once. The
    high-level calls take three times as long.
    """
    array = np.asarray(values, order="C")
    if array.dtype.kind in "OU":
        array = array.astype(_TEXT)
    return array, *_types(array.dtype.str), _space(array.shape)


def _column(root: Any, name: str, size: int, values: NDArray[Any] | None) -> Any:
    """Create a variable. With no `values` it is a dimension that has no coordinate."""
    array, kind, in_memory, space = _storable(np.empty(size, ">f4") if values is None else values)
    layout = None
    if not size:  # In NetCDF only an unlimited dimension can be empty.
        space = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
        layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        layout.set_chunk((1024,))
    stored = h5py.h5d.create(root, name.encode(), kind, space, layout)
    if size and values is not None:
        stored.write(h5py.h5s.ALL, h5py.h5s.ALL, array, in_memory)
    return stored


def _write_attributes(owner: Any, attributes: Mapping[Any, Any]) -> None:
    for name, value in attributes.items():
        array, kind, in_memory, space = _storable(value)
        h5py.h5a.create(owner, name.encode(), kind, space).write(array, in_memory)


def read(path: Path, names: Collection[str] | None = None) -> "xr.Dataset":
    """Read those variables of `names` that the file has, or all. Attributes keep NumPy's types."""
    import xarray as xr

    with open_hdf5(path) as root:
        if root.attrs.get(_WRITER[0]) == _WRITER[1]:
            return _read_own(root, names)
        # If xarray were given the path, HDF5 would lock the file, and not every file system can.
        with (
            path.open("rb") as stream,
            xr.open_dataset(stream, engine="h5netcdf", phony_dims="access") as opened,
        ):
            result = opened if names is None else opened[[n for n in names if n in opened]]
            result = result.load()
    widened = {
        name: (variable.dims, *_widened(name, variable.values, variable.attrs))
        for name, variable in result.variables.items()
        if name in FLAG_COLUMNS
    }
    return result.assign(widened)


def _read_own(root: Any, names: Collection[str] | None) -> "xr.Dataset":
    """Read a file that `write` made, in which each variable has one dimension."""
    import xarray as xr

    scales = {h5py.h5d.open(root.id, name.encode()): name for name in DIMENSIONS}
    variables = {}
    for name in root:
        if names is None or name in names or name == "waveform":
            stored = h5py.Dataset(h5py.h5d.open(root.id, name.encode()), readonly=True)
            attributes = stored.attrs
            if name not in DIMENSIONS:  # The file says which dimension the variable has.
                dimension = scales[h5py.h5ds.iterate(stored.id, 0, lambda scale: scale)]
            elif attributes["NAME"].startswith(_BARE.encode()):
                continue
            else:
                dimension = name
            about = {key: attributes[key] for key in attributes if key not in _PRIVATE}
            values = (stored.asstr() if stored.dtype.kind == "O" else stored)[()]
            if about.get("units") == _TIME["units"]:
                values = values.view("M8[ns]")
                about = {key: about[key] for key in about if key not in _TIME}
            variables[name] = (dimension, *_widened(name, values, about))
    attributes = {key: value for key, value in root.attrs.items() if key != _WRITER[0]}
    return xr.Dataset(variables, attrs=attributes)


def _widened(
    name: Any, values: NDArray[Any], about: dict[Any, Any]
) -> tuple[NDArray[Any], dict[Any, Any]]:
    """Convert flags of a narrower type, as format version 1 has, to their declared type."""
    column = FLAG_COLUMNS.get(name)
    if column is None or not np.can_cast(values.dtype, np.dtype(column.dtype)):
        return values, about
    if "flag_masks" in about:
        about = about | {"flag_masks": np.asarray(about["flag_masks"], column.dtype)}
    return values.astype(column.dtype, copy=False), about


def is_complete(path: Path) -> bool:
    """Whether there is a file at `path`, and it is a complete result."""
    try:
        return bool(path.exists() and glance(path, ["complete"])[1] == [1])
    except UNREADABLE:
        return False


def glance(path: Path, names: Collection[str]) -> tuple[int, list[Any]]:
    """Return how many waveforms a result has, and its attributes of these `names`."""
    with open_hdf5(path) as root:
        return len(root["waveform"]), [root.attrs.get(name) for name in names]
