"""NumPy's files: `.npy`, and `.npz`, which is a ZIP archive of `.npy` files with a table for each.

`numpy.lib.format` parses the headers and unpacks compressed arrays, and `zipfile` reads the
archive. `numpy.load` itself is not used, for two reasons. It allocates the size that a header
claims before it finds that the file is too short. And it reads an array of an `.npz` file whole,
whereas the byte offset of the samples lets a batch go straight from the file to a GPU.
"""

import dataclasses
import io
import math
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from tokenize import TokenError
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.errors import InputError, first_line
from nabviz.formats.arrays import records_shape
from nabviz.formats.headers import Beside, headers_beside
from nabviz.formats.readers import ExtentReader, MappedReader, NoReader, Reader, holds_samples
from nabviz.formats.stored import Candidate, StoredFile
from nabviz.formats.table import Table

#: The most that a compressed array may unpack to, since it is then held in memory.
MAX_UNPACKED_BYTES = 512 << 20
MAX_ARRAYS = 10_000
_BEST_DEFLATE_RATIO = 1032
#: A ZIP member's local header. It ends with the sizes of the name and extra field that follow it.
_LOCAL_HEADER = struct.Struct("<26x2H")
_UNPACKING = threading.Lock()


class _Header(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype[Any]
    #: The number of bytes before the samples.
    size: int

    def check(self, total_bytes: int) -> None:
        """Raise ValueError unless the array is numeric and fits in `total_bytes`."""
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded")
        if not holds_samples(self.dtype):
            raise ValueError(f"samples must be integers or real numbers, not {self.dtype}")
        if self.size + math.prod(self.shape) * self.dtype.itemsize > total_bytes:
            raise ValueError("its header claims more samples than the file holds")


def _header_of(start: bytes) -> _Header:
    """Parse the header in the first bytes of an array in NumPy's format."""
    stream, npy = io.BytesIO(start), np.lib.format
    try:
        is_first = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(stream)
    except (SyntaxError, TokenError, IndexError) as error:
        raise ValueError("its header is damaged") from error
    if min(shape, default=0) < 0:
        raise ValueError("its header is damaged")
    return _Header(shape, "F" if is_fortran else "C", dtype, stream.tell())


def npy_tables(candidate: Candidate) -> list[Table]:
    if not candidate.start.startswith(np.lib.format.MAGIC_PREFIX):
        return []
    file, header = candidate.file.fixed(), _header_of(candidate.start)
    header.check(file.size)
    reader = _stored_reader(file, header, 0, records_shape(header.shape, candidate.length))
    headers = headers_beside(header.shape, {})
    return [Table(name="", format="npy", file=file, reader=reader, headers=headers)]


def _stored_reader(file: StoredFile, header: _Header, start: int, shape: tuple[int, int]) -> Reader:
    """Return a reader for an uncompressed array whose header is at byte `start` of `file`."""
    offset, dtype = start + header.size, header.dtype
    if not math.prod(shape):
        return NoReader(*shape, dtype)
    if header.order == "C" and dtype.isnative and dtype != np.float16:
        return ExtentReader(file, shape, dtype, np.array([offset]), shape[0])
    mapped = np.memmap(file.path, dtype, "r", offset, header.shape, header.order)
    return MappedReader(file, mapped if mapped.ndim == 3 else mapped.reshape(shape))


@contextmanager
def _archive(file: StoredFile) -> Iterator[zipfile.ZipFile]:
    try:
        with file.opened() as stream, zipfile.ZipFile(stream) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, struct.error) as error:
        cause = f"the archive is cut short or damaged ({first_line(error)})"
        raise InputError(f"Cannot read {file.path}: {cause}") from error


def npz_tables(candidate: Candidate) -> list[Table]:
    if not candidate.start.startswith(b"PK\3\4"):
        return []
    file = candidate.file.fixed()
    with _archive(file) as archive:
        members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
        if len(members) > MAX_ARRAYS:
            raise ValueError(f"it has {len(members):,} arrays, and the limit is {MAX_ARRAYS:,}")
        arrays = {m.filename.removesuffix(".npy"): (m, _member_header(archive, m)) for m in members}

    beside: dict[str, Beside] = {}
    for name, (member, header) in arrays.items():
        if len(header.shape) in (1, 2):
            with suppress(ValueError):
                column = _member_reader(file, member, header, 1)
                beside[name] = Beside(header.shape, partial(_values, column, len(header.shape)))

    found = []
    for name, (member, header) in arrays.items():
        if not header.shape and not header.dtype.hasobject:
            continue
        try:
            reader, problem = _member_reader(file, member, header, candidate.length), ""
        except ValueError as error:
            reader, problem = NoReader(1, 0, np.dtype(float)), str(error)
        is_flat = len(header.shape) < 2
        table = Table(
            name=name,
            format="npz",
            file=file,
            reader=reader,
            headers=headers_beside(header.shape, {} if is_flat else beside),
            is_default=reader.length == candidate.length if candidate.length else not is_flat,
            problem=problem,
        )
        found.append(table)
    shapes = {name: header.shape for name, (_, header) in arrays.items()}
    # A 2-D array with a value for each waveform of a 3-D array is a header of that array.
    rows = {shape[:2] for shape in shapes.values() if len(shape) == 3}
    return [
        dataclasses.replace(table, is_default=False) if shapes[table.name] in rows else table
        for table in found
    ]


def _member_header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> _Header:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is compressed in a way that NumPy does not write")
    with archive.open(member) as stream:
        return _header_of(stream.read(1 << 14))


def _member_reader(
    file: StoredFile, member: zipfile.ZipInfo, header: _Header, length: int | None
) -> Reader:
    """Return a reader for one array of an archive.

    `zipfile` does not say where a member's data begins, so that is read from its local header.
    """
    with file.opened() as stream:
        stream.seek(member.header_offset)
        extra = sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size)))
    start = member.header_offset + _LOCAL_HEADER.size + extra
    stored = min(member.compress_size, file.size - start)
    is_packed = member.compress_type == zipfile.ZIP_DEFLATED
    header.check(min(member.file_size, stored * _BEST_DEFLATE_RATIO if is_packed else stored))
    shape = records_shape(header.shape, length)
    if not is_packed:
        return _stored_reader(file, header, start, shape)
    if member.file_size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"it unpacks to {member.file_size >> 20:,} MB, and the limit is "
            f"{MAX_UNPACKED_BYTES >> 20} MB; save it with numpy.savez, which has no limit"
        )
    return _PackedReader(file, member, shape, header.dtype)


def _values(reader: Reader, dimensions: int, span: slice) -> NDArray[Any]:
    """Read part of a 1-D or 2-D array that is a header."""
    rows = range(reader.count)[span]
    values = np.empty((len(rows), reader.length), reader.dtype)
    if len(rows):
        reader.read(rows, values, np.zeros(len(rows), bool))
    return values if dimensions == 2 else values[:, 0]


class _PackedReader(Reader):
    """Reads a compressed array.

    Deflate can only be unpacked from its start, so the first read unpacks and keeps the whole
    array.
    """

    storage = "deflate"

    def __init__(
        self, file: StoredFile, member: zipfile.ZipInfo, shape: tuple[int, int], dtype: Any
    ) -> None:
        super().__init__(*shape, dtype)
        self._file, self._member = file, member
        self._array: NDArray[Any] | None = None

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        with _UNPACKING:
            if self._array is None:
                self._array = self._unpack().reshape(self.count, self.length)
        out[:] = self._array[start : start + len(out)]

    def _unpack(self) -> NDArray[Any]:
        with _archive(self._file) as archive, archive.open(self._member) as stream:
            try:
                array = np.lib.format.read_array(stream, allow_pickle=False)
            except (MemoryError, ValueError) as error:
                raise OSError(first_line(error)) from error
            if stream.read(1):  # The checksum is checked only at the end.
                raise OSError("an array is longer than its header says")
        return array
