"""Any 2-D HDF5 dataset, and the fastest way to read it.

h5py has one lock for the whole process. So it is asked only where the bytes lie, and where
possible threads then read them on their own.
"""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, product
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.errors import InputError, NabvizWarning, first_line
from nabviz.formats.chunks.reader import CHUNK, TileReader
from nabviz.formats.delta_rice.reader import FILTER_ID, RiceReader
from nabviz.formats.hdf5_sources import (
    check_installed,
    check_place,
    check_sources,
    filters_of,
    is_written,
)
from nabviz.formats.readers import ExtentReader, NoReader, Reader, holds_samples
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import Table
from nabviz.hdf5_files import open_hdf5

#: The most chunks that a dataset may claim to have.
MAX_CHUNKS = 1 << 24
_SEARCH_BYTES = 1 << 22


@contextmanager
def opened(file: StoredFile) -> Iterator[Any]:
    """For the reads that come later, and may meet damage that finding the tables did not."""
    with file.opened(), open_hdf5(file.path) as root:
        try:
            yield root
        except (ValueError, KeyError, RuntimeError, TypeError) as error:
            raise OSError(first_line(error)) from error


def everything_in(root: Any) -> dict[str, Any]:
    """Every group and dataset, by path."""
    found: dict[str, Any] = {}
    root.visititems(found.__setitem__)
    return found


def flush_datasets(root: Any) -> None:
    """Flushing the file itself would reach only the datasets that were opened through `root`."""
    for node in everything_in(root).values():
        if isinstance(node, h5py.Dataset):
            node.flush()


def text_attribute(node: Any, name: str) -> str:
    value = node.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_records(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim == 2 and holds_samples(node.dtype)


def tables(file: StoredFile, root: Any) -> list[Table]:
    found = []
    for name, node in everything_in(root).items():
        if is_records(node):
            reader, problem = reader_for(file, node)
            found.append(Table(name=name, format="hdf5", file=file, reader=reader, problem=problem))
    return found


def read_values(dataset: Any, span: slice | tuple[()]) -> NDArray[Any]:
    filters_of(dataset)
    return np.asarray(dataset[span])


def read_column(dataset: Any, span: slice | tuple[()]) -> NDArray[Any]:
    """As `read_values`, for headers, in which HDF5's filling would pass for a channel or a time."""
    try:
        check_sources(dataset)
    except ValueError as error:
        raise OSError(f"{dataset.name}: {error}") from error
    if not is_written(dataset):  # Not an error, so that what a crashed writer left can be read.
        where = f"{Path(dataset.file.filename).name}: not all of {dataset.name} was written"
        warnings.warn(f"{where}, and the rest reads as HDF5's fill value", NabvizWarning, 2)
    return read_values(dataset, span)


def check_stored(file: StoredFile, column: Any) -> None:
    """Raise ValueError unless all of a 1-D dataset is in the file and can be unpacked."""
    check_place(file, column)
    check_installed(filters_of(column))
    if not is_written(column) or (not column.chunks and column.nbytes > file.size):
        raise ValueError(f"it claims {column.size:,} values, and the file holds fewer")


def is_column_of(file: StoredFile, column: Any, count: int) -> bool:
    """Whether a dataset has a value for each of `count` rows. In a live file it may have more."""
    size: int = column.size if column.ndim == 1 else -1
    return size >= count if file.is_live else size == count


def rows_written(dataset: Any) -> int:
    """The rows of a dataset in a live file, without those at its end that are only fill values.

    A SWMR writer first makes the dataset longer, and then writes the new rows.
    """
    stop = len(dataset) if dataset.size else 0
    if not stop or FILTER_ID in filters_of(dataset):  # Its unwritten chunks count as damaged.
        return stop
    step = max(1, _SEARCH_BYTES * stop // dataset.nbytes)
    fill = np.full(dataset.shape[1:], dataset.fillvalue, dataset.dtype).tobytes()
    while stop:
        for row in dataset[max(0, stop - step) : stop][::-1]:
            if row.tobytes() != fill:
                return stop
            stop -= 1
    return 0


def reader_for(file: StoredFile, dataset: Any, beside: Iterable[Any] = ()) -> tuple[Reader, str]:
    """A reader for a 2-D or null dataset, and what stops it from being used, if anything.

    In a live file it has only the rows that are written, both here and in the datasets `beside`.
    """
    count, length = dataset.shape if dataset.ndim == 2 else (0, 0)
    if file.is_live:
        count = min(rows_written(d) for d in (dataset, *beside) if isinstance(d, h5py.Dataset))
    if not (count and length):
        return NoReader(count, length, dataset.dtype), ""
    try:
        reader = _reader(file, dataset)
        reader.count = count
        return reader, ""
    except ValueError as error:
        return NoReader(count, length, dataset.dtype), str(error)


def _reader(file: StoredFile, dataset: Any) -> Reader:
    check_place(file, dataset)
    filters, shape, dtype = filters_of(dataset), dataset.shape, dataset.dtype
    # An HDF5 type may use only some of its bits, which the library then has to shift.
    is_ordinary = dataset.id.get_type() == h5py.h5t.py_create(dtype, logical=True)
    # A SWMR writer may move or rewrite a chunk, and only the library follows that.
    direct = is_ordinary and dtype.isnative and dtype != np.float16 and not file.is_live
    if dataset.chunks is None:
        offset = dataset.id.get_offset()
        if not is_written(dataset):
            raise ValueError("its samples were never written")
        if direct and offset is not None and not dataset.external:
            return ExtentReader(file, shape, dtype, np.array([offset]), shape[0])
        return LibraryReader(file, dataset, np.ones(1, bool))

    chunks = chunks_of(file, dataset)
    written = np.asarray((chunks["size"] > 0).all(axis=1))
    if FILTER_ID in filters:
        if list(filters) not in ([FILTER_ID], [FILTER_ID, h5py.h5z.FILTER_FLETCHER32]):
            raise ValueError(f"delta-Rice is combined with other HDF5 filters: {list(filters)}")
        checked = len(filters) == 2
        return RiceReader(file, shape, dtype, dataset.chunks, chunks, filters[FILTER_ID], checked)
    check_installed(filters)
    if direct and not filters and dataset.chunks[1] == shape[1] and written.all():
        return ExtentReader(file, shape, dtype, chunks["offset"][:, 0], dataset.chunks[0])
    if direct and set(filters) <= {h5py.h5z.FILTER_FLETCHER32}:
        return TileReader(file, shape, dtype, dataset.chunks, chunks, bool(filters))
    return LibraryReader(file, dataset, written)


def chunks_of(file: StoredFile, dataset: Any) -> NDArray[Any]:
    """CHUNK records over the grid of chunks. One that is not in the file has size 0."""
    rows, width = dataset.chunks
    grid = (-(-dataset.shape[0] // rows), -(-dataset.shape[1] // width))
    if grid[0] * grid[1] > MAX_CHUNKS:
        raise ValueError(f"it has {grid[0] * grid[1]:,} chunks, and the limit is {MAX_CHUNKS:,}")
    chunks = np.zeros(grid, CHUNK)

    row, column, offset, size, mask = _listed_chunks(file, dataset)
    end = file.path.stat().st_size if file.is_live else file.size
    inside = (row < dataset.shape[0]) & (column < dataset.shape[1]) & (offset + size <= end)
    for name, values in zip(CHUNK.names or (), (offset, size, mask), strict=True):
        chunks[name][row[inside] // rows, column[inside] // width] = values[inside]
    if not chunks["size"].any():
        raise ValueError("its samples were never written")
    return chunks


def _listed_chunks(file: StoredFile, dataset: Any) -> NDArray[np.int64]:
    """Five rows: each chunk's first row and column, its offset, its size and its filter mask."""
    # One flat list, as a Python function or a kept object for each chunk would double the time.
    facts: list[Any] = []
    dataset.id.chunk_iter(facts.extend)
    corners, masks, offsets, sizes = (facts[k::4] for k in range(4))
    coordinates = np.fromiter(chain.from_iterable(corners), np.int64).reshape(-1, 2).T
    listed = np.array([*coordinates, offsets, sizes, masks], np.int64)
    (rows, width), (most_rows, most_columns) = dataset.chunks, dataset.maxshape
    user_block = dataset.file.userblock_size
    grows_sideways = most_rows is not None and most_columns is None
    if not (facts and (user_block or grows_sideways)):
        return listed

    # HDF5 can list such chunks wrongly, in two ways. The right list agrees with what it reads.
    choices = [listed]
    if grows_sideways:  # With libver="latest", it numbers the chunks down each column instead.
        across, bands = np.divmod(listed[1] // width, -(-most_rows // rows))
        choices.append(np.vstack([bands * rows, across * width, listed[2:]]))
    shifts = [0, user_block]
    if h5py.version.hdf5_version_tuple < (1, 14, 4):  # Its offsets leave out the user block.
        shifts.reverse()
    with file.opened() as stream:
        for choice, shift in product(choices, shifts):
            row, column, offset, size, _ = choice[:, -1].tolist()
            with suppress(OSError, RuntimeError, ValueError):
                stored = dataset.id.read_direct_chunk((row, column))[1]
                if os.pread(stream.fileno(), min(size, file.size), offset + shift) == stored:
                    choice[2] += shift
                    return np.asarray(choice)
    raise ValueError("its list of chunks is damaged")


class LibraryReader(Reader):
    """Whatever else h5py can read: gzip, Zstandard, foreign byte order."""

    def __init__(self, file: StoredFile, dataset: Any, written: Mask) -> None:
        """`written` says for each row of chunks whether it is in the file."""
        count, length = dataset.shape
        super().__init__(count, length, dataset.dtype, (dataset.chunks or (1,))[0])
        self._file, self._name, self._written = file, dataset.name, written
        self._step = self.block_rows if dataset.chunks else self.count
        self.storage = dataset.compression or "plain"
        if self.storage == "unknown":
            self.storage = "compressed"
        #: Tells a live file that has grown from another that was written in its place.
        self._first_row = dataset[:1].tobytes() if file.is_live else None

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        stop = start + len(out)
        with opened(self._file) as root:
            dataset = root[self._name]
            if self._first_row is not None and dataset[:1].tobytes() != self._first_row:
                raise InputError(
                    f"{self._file.path} has changed since it was opened; open it again"
                )
            for block in range(start // self._step, -(-stop // self._step)):
                low, high = max(block * self._step, start), min((block + 1) * self._step, stop)
                where = slice(low - start, high - start)
                damaged[where] = not self._written[block]
                try:
                    dataset.read_direct(out[where], slice(low, high))
                except OSError:  # A failed checksum, or a chunk that does not unpack.
                    damaged[where] = True
