"""Which format a file is in."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nabviz.errors import InputError, first_line, one_of
from nabviz.formats import arrays, excerpt, hdf5, lh5, nab
from nabviz.formats.readers import Candidate, StoredFile
from nabviz.formats.table import Table

# Each is tried in this order. It gives no tables for a file that is not its own, and raises
# ValueError with the cause for one of its own that cannot be read.
_IN_HDF5 = {"excerpt": excerpt.tables, "nab": nab.tables, "lh5": lh5.tables, "hdf5": hdf5.tables}
_OTHERS: dict[str, Callable[[Candidate], list[Table]]] = {
    "npy": arrays.npy_tables,
}
FORMATS = (*_IN_HDF5, *_OTHERS)
_READABLE = f"nabviz reads these formats: {', '.join(FORMATS)}"
_START_BYTES = 1 << 16


def tables_in(
    path: Path,
    format: str | None = None,
    length: int | None = None,
    dtype: np.dtype[Any] | None = None,
) -> list[Table]:
    """Every table of waveforms in one file."""
    formats = FORMATS if format is None else (one_of("format", format, FORMATS),)
    try:
        if not path.is_file():
            raise ValueError("it is not a regular file")
        file = StoredFile(path).growing()
        with file.opened() as stream:
            start = stream.read(min(file.size, _START_BYTES))
        if not start:
            raise ValueError("the file is empty")
        if is_hdf5 := h5py.is_hdf5(path):
            file = file.fixed()
            with hdf5.opened(file) as root:
                for name in filter(_IN_HDF5.__contains__, formats):
                    if tables := _IN_HDF5[name](file, root):
                        return tables
        else:
            for name in filter(_OTHERS.__contains__, formats):
                if tables := _OTHERS[name](Candidate(file, start, length, dtype, bool(format))):
                    return tables
        if format:
            raise ValueError(f"it has no waveforms in the {formats[0]} format")
        what = "this HDF5 file has no 2-D numeric dataset" if is_hdf5 else "not a waveform file"
        raise ValueError(f"{what}; {_READABLE}")
    # h5py and NumPy meet a damaged header with any of these.
    except (OSError, ValueError, KeyError, RuntimeError, TypeError, OverflowError) as error:
        raise InputError(f"Cannot open {path}: {first_line(error)}") from error
