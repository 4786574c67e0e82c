"""Any 2-D HDF5 dataset: choosing the fastest reader, and checking that its values all exist.

h5py has one lock for the whole process. So h5py is asked only where the bytes lie, and where
possible threads then read them without it.

HDF5 silently returns fill values for data that was never written or whose source file is lost. The
second half of this module finds those cases, in filters, links and virtual datasets.
"""

import math
import os
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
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
from nabviz.formats.readers import ExtentReader, NoReader, Reader, holds_samples
from nabviz.formats.stored import StoredFile
from nabviz.hdf5_files import open_hdf5, open_source
from nabviz.hdf5_lock import h5py_turn
from nabviz.wording import some_of

#: The most chunks that a dataset may claim to have.
MAX_CHUNKS = 1 << 24
_SEARCH_BYTES = 1 << 22
_UNREACHABLE = (KeyError, OSError, RuntimeError, ValueError)
_reading = threading.local()


@contextmanager
def opened(file: StoredFile) -> Iterator[Any]:
    """Open the file again for a read, and turn the errors of a damaged file into InputError.

    Inside such a block, the same thread gets the file that is already open.
    """
    outer = getattr(_reading, "latest", (None, None))
    with ExitStack() as stack:
        if outer[0] is not file:
            stack.enter_context(file.opened())
            _reading.latest = file, stack.enter_context(open_hdf5(file.path))
        try:
            yield _reading.latest[1]
        except (ValueError, KeyError, RuntimeError, TypeError) as error:
            raise OSError(first_line(error)) from error
        finally:
            _reading.latest = outer


def member(group: Any, *names: str) -> Any:
    """Return the first group or dataset of these `names` that `group` has, or None.

    It is for reading only. That makes it twice as fast as `group.get`, which looks up the file's
    mode for each dataset.
    """
    for name in names:
        try:
            node = h5py.h5o.open(group.id, name.encode())
        except KeyError:
            continue
        if isinstance(node, h5py.h5d.DatasetID):
            return h5py.Dataset(node, readonly=True)
        return h5py.Group(node) if isinstance(node, h5py.h5g.GroupID) else None
    return None


def everything_in(root: Any) -> dict[str, Any]:
    """Return every group and dataset, by its path."""
    found: dict[str, Any] = {}
    root.visititems(found.__setitem__)
    return found


def flush_datasets(root: Any) -> None:
    """Flush each dataset. Flushing the file reaches only those that were opened through `root`."""
    for node in everything_in(root).values():
        if isinstance(node, h5py.Dataset):
            node.flush()


def text_attribute(node: Any, name: str) -> str:
    value = node.attrs.get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_records(node: Any) -> bool:
    """Return whether a node is a 2-D numeric dataset, and so could hold waveforms."""
    return isinstance(node, h5py.Dataset) and node.ndim == 2 and holds_samples(node.dtype)


def read_values(dataset: Any, span: slice | tuple[()]) -> NDArray[Any]:
    """Read part of a dataset, after loading any filter plugin that it needs."""
    filters_of(dataset)
    return np.asarray(dataset[span])


def read_column(dataset: Any, span: slice | tuple[()]) -> NDArray[Any]:
    """Read part of a header column, and warn if some of it was never written.

    HDF5's fill value would otherwise pass for a real channel or time.
    """
    try:
        check_sources(dataset)
    except ValueError as error:
        raise OSError(f"{dataset.name}: {error}") from error
    if not is_written(dataset):  # Only a warning, so that a crashed writer's file can be read.
        where = f"{Path(dataset.file.filename).name}: not all of {dataset.name} was written"
        warnings.warn(f"{where}, and the rest reads as HDF5's fill value", NabvizWarning, 2)
    return read_values(dataset, span)


def check_stored(file: StoredFile, column: Any) -> None:
    """Raise ValueError unless all of a dataset is in the file and can be unpacked."""
    check_place(file, column)
    check_installed(filters_of(column))
    if not is_written(column) or (not column.chunks and column.nbytes > file.size):
        raise ValueError(f"it claims {column.size:,} values, and the file holds fewer")


def is_column_of(file: StoredFile, column: Any, count: int) -> bool:
    """Return whether a dataset has a value for each of `count` rows. A live file may have more."""
    size: int = column.size if column.ndim == 1 else -1
    return size >= count if file.is_live else size == count


def rows_written(dataset: Any) -> int:
    """Count the rows of a dataset in a live file, without the final rows of only fill values.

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
    """Return a reader for a 2-D or null dataset, and the reason why it is unusable, or "".

    In a live file the reader has only the rows that are written, both in `dataset` and in all the
    datasets `beside`.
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
    """Return a CHUNK record for each place in the grid of chunks. A missing chunk has size 0."""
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
    """Return five rows: each chunk's first row, first column, offset, size and filter mask."""
    # The list is flat, because a Python call or an object for each chunk would double the time.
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
    candidates = [listed]
    if grows_sideways:  # With libver="latest", it numbers the chunks down each column instead.
        across, bands = np.divmod(listed[1] // width, -(-most_rows // rows))
        candidates.append(np.vstack([bands * rows, across * width, listed[2:]]))
    shifts = [0, user_block]
    if h5py.version.hdf5_version_tuple < (1, 14, 4):  # Its offsets leave out the user block.
        shifts.reverse()
    with file.opened() as stream:
        for candidate, shift in product(candidates, shifts):
            row, column, offset, size, _ = candidate[:, -1].tolist()
            with suppress(OSError, RuntimeError, ValueError):
                stored = dataset.id.read_direct_chunk((row, column))[1]
                if os.pread(stream.fileno(), min(size, file.size), offset + shift) == stored:
                    candidate[2] += shift
                    return np.asarray(candidate)
    raise ValueError("its list of chunks is damaged")


class LibraryReader(Reader):
    """Reads through h5py what no faster reader can, such as gzip, Zstandard or big-endian data."""

    def __init__(self, file: StoredFile, dataset: Any, written: Mask) -> None:
        """`written` says for each row of chunks whether it is in the file."""
        count, length = dataset.shape
        super().__init__(count, length, dataset.dtype, (dataset.chunks or (1,))[0])
        self._file, self._name, self._written = file, dataset.name, written
        self._step = self.block_rows if dataset.chunks else self.count
        self.storage = dataset.compression or "plain"
        if self.storage == "unknown":
            self.storage = "compressed"
        #: The first row shows whether a live file has only grown, or was replaced by another.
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


def filters_of(dataset: Any) -> dict[int, tuple[int, ...]]:
    """Return each filter's options by its id, in the order applied. Load any plugins needed."""
    properties = dataset.id.get_create_plist()
    entries = [properties.get_filter(k) for k in range(properties.get_nfilters())]
    if any(entry[0] != FILTER_ID and not h5py.h5z.filter_avail(entry[0]) for entry in entries):
        import hdf5plugin  # noqa: F401
    return {entry[0]: entry[2] for entry in entries}


def check_place(file: StoredFile, dataset: Any) -> None:
    """Raise ValueError if the dataset is a link into another file, or has a lost source.

    The byte offsets of a linked dataset belong to the other file, and not to `file`.
    """
    if not file.path.samefile(dataset.file.filename):
        raise ValueError(f"it is a link into {dataset.file.filename}; open that file")
    check_sources(dataset)


def warn_of_lost_links(root: Any) -> None:
    """Warn of links that lead nowhere. h5py treats those as if the file had no such dataset."""
    kinds: dict[bytes, int] = {}
    with suppress(*_UNREACHABLE):  # Damage matters only if the waveforms need that part.
        root.id.links.visit(lambda name, link: kinds.update({name: link.type}), info=True)
    lost = []
    for name in (name for name, kind in kinds.items() if kind != h5py.h5l.TYPE_HARD):
        try:
            root[name]
        except _UNREACHABLE:
            lost.append("/" + name.decode(errors="replace"))
    if lost:
        what = f"{Path(root.filename).name} has links that lead nowhere, which are left out"
        warnings.warn(f"{what}: {some_of(lost)}", NabvizWarning, 2)


def check_installed(filters: Iterable[int]) -> None:
    for missing in (number for number in filters if not h5py.h5z.filter_avail(number)):
        raise ValueError(f"it needs HDF5 filter {missing}, which is not installed")


def check_sources(dataset: Any, within: tuple[Any, ...] = ()) -> None:
    """Raise ValueError unless every value of a virtual dataset has a readable source.

    HDF5 reads as zeros whatever part it cannot find. `within` holds the virtual datasets that led
    to this one, so that a loop is noticed.
    """
    if not dataset.is_virtual:
        return
    if dataset in within:
        raise ValueError("it is virtual, and is among its own sources")
    mappings, own = defaultdict(list), Path(dataset.file.filename)
    for each in (every := dataset.virtual_sources()):
        mappings[each.file_name, each.dset_name].append(each)
    for (file_name, name), parts in mappings.items():
        path = own.absolute() if file_name == "." else Path(file_name)
        try:
            with open_source(_located(path, own), dataset.file) as root:
                if not isinstance(source := root.get(name), h5py.Dataset):
                    raise ValueError(f"it has no {name}")
                check_installed(filters_of(source))
                check_sources(source, (*within, dataset))
                if not is_written(source):
                    raise ValueError(f"some of its {name} was never written; open that file")
                if any(
                    _selected(source, p.src_space) < _selected(dataset, p.vspace) for p in parts
                ):
                    raise ValueError(f"its {name} ends early, so some samples have no source")
        except FileNotFoundError:
            raise ValueError(f"its samples are in {path}, which is missing") from None
        except (OSError, ValueError) as error:
            raise ValueError(f"its samples are in {path}: {first_line(error)}") from error
    if _selected(dataset, *(each.vspace for each in every)) < dataset.size:
        raise ValueError("it is virtual, and some of its samples have no source")


def _located(path: Path, own: Path) -> Path:
    """Return the place where HDF5 finds the file `path` when the file `own` names it."""
    folders = own.parent, Path(), own.resolve().parent
    places = [folder / path for folder in folders]
    places += [folder / path.name for folder in folders if path.is_absolute()]
    return next(filter(Path.exists, places), path)


def source_files(path: Path) -> list[Path]:
    """List the other files from which an HDF5 file takes values, directly or indirectly.

    They are the sources of its virtual datasets, its external storage and the targets of its links.
    """
    files, seen = [path], {path.resolve()}
    for file in files:
        with suppress(*_UNREACHABLE, TypeError):  # Opening the waveforms will report the damage.
            for other in _files_named_in(file) if h5py.is_hdf5(file) else ():
                if other.resolve() not in seen:
                    seen.add(other.resolve())
                    files.append(other)
    return files[1:]


def _files_named_in(path: Path) -> list[Path]:
    kinds: dict[bytes, int] = {}
    names, raw_files = [], []
    with h5py_turn(), open_hdf5(path) as root:
        root.id.links.visit(lambda name, link: kinds.update({name: link.type}), info=True)
        for name, kind in kinds.items():
            if kind == h5py.h5l.TYPE_EXTERNAL:
                names.append(os.fsdecode(root.id.links.get_val(name)[0]))
            elif kind == h5py.h5l.TYPE_HARD and _is_stored_elsewhere(h5py.h5o.open(root.id, name)):
                node = root[name]
                if node.is_virtual:
                    names += [each.file_name for each in node.virtual_sources()]
                if node.external:
                    prefix = os.fsdecode(node.id.get_access_plist().get_efile_prefix())
                    raw_files += [Path(prefix, each[0]) for each in node.external]
    return [_located(Path(name), path) for name in dict.fromkeys(names) if name != "."] + raw_files


def _is_stored_elsewhere(node: Any) -> bool:
    """Whether a low-level object of h5py is a virtual dataset, or one with external storage."""
    if not isinstance(node, h5py.h5d.DatasetID):
        return False
    properties = node.get_create_plist()
    return bool(properties.get_layout() == h5py.h5d.VIRTUAL or properties.get_external_count())


def is_written(dataset: Any) -> bool:
    """Return whether the file has storage for all of the dataset."""
    if dataset.chunks:
        grid = (
            -(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)
        )
        return bool(dataset.id.get_num_chunks() >= math.prod(grid))
    return bool(dataset.is_virtual or dataset.id.get_storage_size() or not dataset.size)


def _selected(dataset: Any, *spaces: Any) -> int:
    """Count the dataset's elements that are in any of these selections, which may be unlimited."""
    if not dataset.size or any(each.get_select_type() == h5py.h5s.SEL_ALL for each in spaces):
        return int(dataset.size or 0)
    union, shape = h5py.h5s.create_simple(dataset.shape), dataset.shape
    union.select_none()
    for space in (each for each in spaces if each.get_select_type() == h5py.h5s.SEL_HYPERSLABS):
        if len(space.shape) != len(shape):
            raise ValueError(f"it is {len(shape)}-D, and is mapped as {len(space.shape)}-D")
        if space.is_regular_hyperslab():
            start, stride, count, block = space.get_regular_hyperslab()
            count = tuple(
                min(n, size // step + 1) for n, size, step in zip(count, shape, stride, strict=True)
            )
            union.select_hyperslab(
                start, count, stride, tuple(map(min, block, shape)), h5py.h5s.SELECT_OR
            )
        else:
            for low, high in space.get_select_hyper_blocklist():
                union.select_hyperslab(tuple(low), tuple(high - low + 1), op=h5py.h5s.SELECT_OR)
    union.select_hyperslab((0,) * len(shape), shape, op=h5py.h5s.SELECT_AND)
    return int(union.get_select_npoints())
