"""NumPy's `.npz`: a ZIP archive with a table for each array."""

import math
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.errors import InputError, first_line
from nabviz.formats.arrays import NpyHeader, npy_header, npy_reader, records_shape
from nabviz.formats.readers import Candidate, Mask, NoReader, Reader, StoredFile
from nabviz.formats.table import Columns, Table, daq_columns

#: The most that a compressed array may unpack to, since it is then held in memory.
MAX_UNPACKED_BYTES = 512 << 20
MAX_ARRAYS = 10_000
_BEST_DEFLATE_RATIO = 1032
_PIECE_BYTES = 1 << 22
#: A member's own header, which ends with the sizes of the name and the extras that follow it.
_LOCAL_HEADER = struct.Struct("<26x2H")
_UNPACKING = threading.Lock()


@contextmanager
def _archive(file: StoredFile) -> Iterator[zipfile.ZipFile]:
    try:
        with file.opened() as stream, zipfile.ZipFile(stream) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, struct.error) as error:
        cause = f"the archive is cut short or damaged ({first_line(error)})"
        raise InputError(f"Cannot read {file.path}: {cause}") from error


def tables(candidate: Candidate) -> list[Table]:
    if not candidate.start.startswith(b"PK\3\4") or b".npy" not in candidate.start:
        return []
    file = candidate.file.fixed()
    with _archive(file) as archive:
        members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
        if len(members) > MAX_ARRAYS:
            raise ValueError(f"it has {len(members):,} arrays, and the limit is {MAX_ARRAYS:,}")
        arrays = {m.filename.removesuffix(".npy"): (m, _header(archive, m)) for m in members}

    beside: dict[int, dict[str, Reader]] = {}
    for name, (member, header) in arrays.items():
        if len(header.shape) == 1:
            with suppress(ValueError):
                beside.setdefault(header.shape[0], {})[name] = _reader(file, member, header, 1)

    found = []
    for name, (member, header) in arrays.items():
        if not header.shape and not header.dtype.hasobject:
            continue
        try:
            reader, problem = _reader(file, member, header, candidate.length), ""
        except ValueError as error:
            reader, problem = NoReader(1, 0, np.dtype(float)), str(error)
        is_flat = len(header.shape) < 2
        table = Table(
            name=name,
            format="npz",
            file=file,
            reader=reader,
            headers=partial(_columns, {} if is_flat else beside.get(reader.count, {})),
            is_default=reader.length == candidate.length if candidate.length else not is_flat,
            problem=problem,
        )
        found.append(table)
    return found


def _header(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NpyHeader:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is compressed in a way that NumPy does not write")
    with archive.open(member) as stream:
        return npy_header(stream.read(1 << 14))


def _reader(
    file: StoredFile, member: zipfile.ZipInfo, header: NpyHeader, length: int | None
) -> Reader:
    with file.opened() as stream:
        stream.seek(member.header_offset)
        extra = sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size)))
    start = member.header_offset + _LOCAL_HEADER.size + extra
    stored = min(member.compress_size, file.size - start)
    is_packed = member.compress_type == zipfile.ZIP_DEFLATED
    header.check(min(member.file_size, stored * _BEST_DEFLATE_RATIO if is_packed else stored))
    shape = records_shape(header.shape, length)
    if not is_packed:
        return npy_reader(file, header, start, shape)
    if member.file_size > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"it unpacks to {member.file_size >> 20:,} MB, and the limit is "
            f"{MAX_UNPACKED_BYTES >> 20} MB; save it with numpy.savez, which has no limit"
        )
    return _PackedReader(file, member, header, shape)


def _columns(readers: dict[str, Reader], span: slice) -> Columns:
    """The flat arrays that have a value for each waveform."""
    columns = {}
    for name, reader in readers.items():
        rows = range(reader.count)[span]
        columns[name] = np.empty(len(rows), reader.dtype)
        reader.read(rows, columns[name][:, None], np.zeros(len(rows), bool))
    return daq_columns(columns)


class _PackedReader(Reader):
    """Deflate can only be read from its start, so the first read unpacks it all and keeps it."""

    storage = "deflate"

    def __init__(
        self, file: StoredFile, member: zipfile.ZipInfo, header: NpyHeader, shape: tuple[int, int]
    ) -> None:
        super().__init__(*shape, header.dtype)
        self._file, self._member, self._header = file, member, header
        self._array: NDArray[Any] | None = None

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        with _UNPACKING:
            if self._array is None:
                self._array = self._unpack()
        out[:] = self._array[start : start + len(out)]

    def _unpack(self) -> NDArray[Any]:
        shape, order, dtype, header_size = self._header
        unpacked = bytearray()
        with _archive(self._file) as archive, archive.open(self._member) as stream:
            try:
                while piece := stream.read(_PIECE_BYTES):
                    unpacked += piece
            except MemoryError:
                raise OSError("there is not enough memory to unpack it") from None
            if len(unpacked) < self._member.file_size:
                raise EOFError("an array ends early")
        flat = np.frombuffer(unpacked, dtype, math.prod(shape), header_size)
        return flat.reshape(shape, order=order).reshape(self.count, self.length)
