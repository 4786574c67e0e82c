"""The tables of a plain HDF5 file, and the readers of datasets that have an event in each row.

Those datasets are 3-D arrays of (event, channel, sample), compound rows that have a waveform among
their fields, and rows of varying length. `hdf5` has the readers of 2-D datasets.
"""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.errors import first_line
from nabviz.formats import hdf5
from nabviz.formats.arrays import with_default
from nabviz.formats.entries import SHORTEST_WAVEFORM, Entries, UndecodableError, tables_by_length
from nabviz.formats.headers import Beside, headers_beside
from nabviz.formats.readers import ExtentReader, NoReader, Reader, holds_samples
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import Table

_ROWS_PER_READ = 1024


def tables(file: StoredFile, root: Any) -> list[Table]:
    nodes = hdf5.everything_in(root)
    datasets = {k: v for k, v in nodes.items() if isinstance(v, h5py.Dataset) and v.ndim}
    beside: defaultdict[str, dict[str, Beside]] = defaultdict(dict)
    # A SWMR writer may not yet have written the values beside the last waveforms.
    for path, node in datasets.items() if not file.is_live else ():
        group, _, name = path.rpartition("/")
        if node.ndim <= 2 and node.dtype.kind in "biuf":
            with suppress(ValueError):  # A column that cannot be read is no header.
                hdf5.check_stored(file, node)
                beside[group][name] = Beside(node.shape, partial(_read_column, file, path, None))

    found: list[Table] = []
    shapes: dict[str, tuple[int, ...]] = {}
    for path, node in datasets.items():
        fields = list(_waveform_fields(node))
        others = beside[path.rpartition("/")[0]] | _fields_beside(file, path, node)
        for field, dtype in fields:
            name = path if len(fields) == 1 else f"{path}/{field}"
            model = Table(
                name=name, format="hdf5", file=file, reader=NoReader(1, 0, np.dtype(float))
            )
            if dtype.kind == "O":
                found += _ragged_tables(model, node, field, others)
                continue
            shape = node.shape + dtype.shape
            if hdf5.is_records(node):
                reader, problem = hdf5.reader_for(file, node)
                shapes[name] = shape
            else:
                reader, problem = reader_for(file, node, field)
                shapes[name] = shape if len(shape) == 3 else (shape[0], 1, shape[1])
            headers = headers_beside(shape, others)
            found.append(
                dataclasses.replace(model, reader=reader, problem=problem, headers=headers)
            )
    return with_default(found, shapes)


def _waveform_fields(node: Any) -> Iterator[tuple[str | None, np.dtype[Any]]]:
    """Yield the name and type of each field that could be waveforms. None is the whole dataset."""
    longest = max(((node.dtype[n].shape or (0,))[-1] for n in node.dtype.names or ()), default=0)
    for name in node.dtype.names or [None]:
        dtype = node.dtype[name] if name else node.dtype
        varying = h5py.check_vlen_dtype(dtype)
        if isinstance(varying, np.dtype):
            if node.ndim == 1 and holds_samples(varying):
                yield name, dtype
        elif holds_samples(dtype.base) and node.ndim + dtype.ndim in (2, 3):
            # A short array in a row, such as a position, is not offered beside a long one.
            is_long = dtype.ndim and dtype.shape[-1] >= min(longest, SHORTEST_WAVEFORM)
            if is_long or not name:
                yield name, dtype


def _fields_beside(file: StoredFile, path: str, node: Any) -> dict[str, Beside]:
    return {
        name: Beside(node.shape + node.dtype[name].shape, partial(_read_column, file, path, name))
        for name in node.dtype.names or ()
        if node.dtype[name].base.kind in "biuf"
    }


def _read_column(file: StoredFile, path: str, field: str | None, span: slice) -> NDArray[Any]:
    with hdf5.opened(file) as root:
        dataset = root[path]
        if field is None:
            return hdf5.read_column(dataset, span)
        hdf5.filters_of(dataset)
        with suppress(OSError):
            return np.asarray(dataset.fields(field)[span])
        # A damaged chunk also holds samples, so its rows are flagged. Their headers are 0.
        rows, step = range(len(dataset))[span], (dataset.chunks or dataset.shape)[0]
        values = np.zeros((len(rows), *dataset.shape[1:]), dataset.dtype[field])
        for first in range(rows.start // step * step, rows.stop, step):
            low, high = max(first, rows.start), min(first + step, rows.stop)
            with suppress(OSError):
                values[low - rows.start : high - rows.start] = dataset.fields(field)[low:high]
        return values


def _check(file: StoredFile, dataset: Any) -> None:
    """Raise ValueError if none of the dataset can be read."""
    hdf5.check_place(file, dataset)
    hdf5.check_installed(hdf5.filters_of(dataset))
    if dataset.chunks and _chunks_along(dataset).prod(dtype=float) > hdf5.MAX_CHUNKS:
        raise ValueError(f"it has over {hdf5.MAX_CHUNKS:,} chunks, which is the limit")
    if not (hdf5.is_written(dataset) or (dataset.chunks and dataset.id.get_num_chunks())):
        raise ValueError("its samples were never written")


def _chunks_along(dataset: Any) -> NDArray[np.int64]:
    return np.asarray(-(-np.array(dataset.shape, np.int64) // dataset.chunks))


def reader_for(
    file: StoredFile, dataset: Any, field: str | None = None, axes: tuple[int, ...] = (0, 1, 2)
) -> tuple[Reader, str]:
    """Return a reader with a row for each event and channel, and why it is unusable, or "".

    `axes` are the dimensions of the event, the channel and the sample in a 3-D dataset.
    """
    stored = dataset.dtype[field] if field else dataset.dtype
    shape, dtype = dataset.shape + stored.shape, stored.base
    events, channels, length = (
        (shape[k] for k in axes) if len(shape) == 3 else (shape[0], 1, shape[1])
    )
    if file.is_live and axes[0] == 0:
        events = hdf5.rows_written(dataset)
    if not events * channels * length:
        return NoReader(events * channels, length, dtype), ""
    try:
        _check(file, dataset)
    except ValueError as error:
        return NoReader(events * channels, length, dtype), str(error)
    rows, offset = (events * channels, length), dataset.id.get_offset()
    is_ordinary = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
    is_native = dtype.isnative and dtype != np.float16 and not dataset.dtype.hasobject
    is_contiguous = offset is not None and not (dataset.chunks or dataset.external or file.is_live)
    if not (is_ordinary and is_native and is_contiguous and axes == (0, 1, 2)):
        return _EventReader(file, dataset, field, axes, (events, channels, length), dtype), ""
    if offset + dataset.nbytes > file.size:
        return NoReader(*rows, dtype), "it claims more samples than the file holds"
    if field is None:
        return ExtentReader(file, rows, dtype, np.array([offset]), rows[0]), ""
    place = offset + dataset.dtype.fields[field][1]
    offsets = place + np.arange(dataset.size) * dataset.dtype.itemsize
    return ExtentReader(file, rows, dtype, offsets, rows[0] // dataset.size), ""


class _EventReader(Reader):
    """Reads whole events through h5py, one row of chunks at a time."""

    def __init__(
        self,
        file: StoredFile,
        dataset: Any,
        field: str | None,
        axes: tuple[int, ...],
        shape: tuple[int, int, int],
        dtype: np.dtype[Any],
    ) -> None:
        events, self._channels, length = shape
        self._step = dataset.chunks[axes[0]] if dataset.chunks else events
        block = self._channels * (self._step if dataset.chunks else 1)
        super().__init__(events * self._channels, length, dtype, block)
        self._file, self._name, self._field, self._axes = file, dataset.name, field, axes
        self.storage = dataset.compression or "plain"
        if self.storage == "unknown":
            self.storage = "compressed"
        #: The rows of chunks that are in the file, or None if all are.
        self._written: set[int] | None = None
        if not hdf5.is_written(dataset):
            found: Counter[int] = Counter()
            dataset.id.chunk_iter(lambda c: found.update([c.chunk_offset[axes[0]] // self._step]))
            wanted = math.prod(np.delete(_chunks_along(dataset), axes[0]).tolist())
            self._written = {block for block, count in found.items() if count == wanted}

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        stop, channels = start + len(out), self._channels
        size = self._step * channels
        with hdf5.opened(self._file) as root:
            dataset = root[self._name]
            dataset = dataset.fields(self._field) if self._field else dataset
            for block in range(start // size, -(-stop // size)):
                low, high = max(block * size, start), min((block + 1) * size, stop)
                where = slice(low - start, high - start)
                events = slice(low // channels, -(-high // channels))
                damaged[where] = self._written is not None and block not in self._written
                try:
                    stored = dataset[(slice(None),) * self._axes[0] + (events,)]
                except OSError:  # A failed checksum, or a chunk that does not unpack.
                    damaged[where] = True
                    continue
                stored = stored.transpose(self._axes) if stored.ndim == 3 else stored
                out[where] = stored.reshape(-1, self.length)[low % channels :][: high - low]


def _ragged_tables(
    model: Table, dataset: Any, field: str | None, others: dict[str, Beside]
) -> list[Table]:
    """Return a table for each length of a field whose length varies. This reads all its rows."""
    file, count = model.file, len(dataset)
    assert file
    rows = dataset.fields(field) if field else dataset
    try:
        if count > file.size:
            raise ValueError(f"it claims {count:,} waveforms, in a file of {file.size:,} bytes")
        _check(file, dataset)
        starts = range(0, count, _ROWS_PER_READ)
        lengths = [len(row) for k in starts for row in rows[k : k + _ROWS_PER_READ]]
        entries = Entries(
            dtype=h5py.check_vlen_dtype(dataset.dtype[field] if field else dataset.dtype),
            storage="ragged",
            counts=np.ones(count, np.int64),
            lengths=np.array(lengths, np.int64),
            blocks=np.arange(0, count, (dataset.chunks or (_ROWS_PER_READ,))[0]),
            read=partial(_ragged_samples, file, dataset.name, field),
            headers=headers_beside((count, 0), others),
        )
        return tables_by_length(model, entries)
    except (ValueError, OSError, TypeError) as error:
        return [dataclasses.replace(model, problem=first_line(error))]


def _ragged_samples(file: StoredFile, path: str, field: str | None, span: slice) -> NDArray[Any]:
    with hdf5.opened(file) as root:
        try:
            return np.concatenate(list((root[path].fields(field) if field else root[path])[span]))
        except OSError as error:
            raise UndecodableError from error
