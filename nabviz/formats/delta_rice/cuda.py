"""Delta-Rice on a GPU: the host only reads chunks and follows their framing."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.compiled import compiled
from nabviz.formats.delta_rice.cpu import ESCAPE, find_segments
from nabviz.formats.delta_rice.reader import RiceReader
from nabviz.formats.readers import Mask, fill
from nabviz.formats.table import Table
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import device_bytes, pinned, upload
from nabviz.gpu.staging import Staging

_DECODE = Path(__file__).with_name("decode.cu")
_CHUNK = np.dtype([(name, "i8") for name in ("total", "running", "start", "size", "expected")])
_SEGMENT = np.dtype([("start", "i8"), ("first", "i8"), ("samples", "i4"), ("chunk", "i4")])
_CHECKSUM_BLOCKS, _CHECKSUM_THREADS = 64, 256


class Room(NamedTuple):
    """The most that any one batch needs."""

    chunks: int
    segments: int
    bytes: int
    largest_chunk: int


def room_for(batches: Iterable[tuple[Table, range]]) -> Room:
    needs = []
    for table, rows in batches:
        reader, _, stored = _chunks_of(table, rows)
        sizes = stored["size"].tolist()
        segments = len(rows) * reader.length // reader.segment + 2 * len(sizes)
        needs.append((len(sizes), segments, sum(sizes), max(sizes)))
    return Room(*map(max, zip(*needs, strict=True)))


def _chunks_of(table: Table, rows: range) -> tuple[RiceReader, int, NDArray[Any]]:
    """The reader, its first chunk's start relative to `rows`, and the chunks that hold them."""
    reader = table.reader
    assert isinstance(reader, RiceReader)
    first, last = rows.start // reader.block_rows, (rows.stop - 1) // reader.block_rows
    return reader, first * reader.block_rows - rows.start, reader.chunks[first : last + 1, 0]


class Decoder:
    """Uploads and decodes one batch at a time, on the current stream."""

    def __init__(self, room: Room) -> None:
        self._checksum = kernel(_DECODE, "checksum", ESCAPE=ESCAPE)
        self._decode = kernel(_DECODE, "decode", ESCAPE=ESCAPE)
        self._words = device_bytes(room.bytes)
        # Two tables in one buffer, to go up in one copy.
        self._segments_at = room.chunks * _CHUNK.itemsize
        self._tables = pinned(self._segments_at + room.segments * _SEGMENT.itemsize, np.uint8)
        self._device_tables = device_bytes(len(self._tables))

    def upload(self, table: Table, rows: range, staging: Staging) -> Mask:
        """Send the chunks of `rows`. Returns the rows whose chunk is absent or wrongly framed."""
        reader, first_row, stored = _chunks_of(table, rows)
        offsets = stored["offset"].tolist()
        sizes = [0 if size % 4 else size for size in stored["size"].tolist()]
        words, checked = np.array(sizes) // 4, reader.checksummed & (stored["skipped"] & 2 == 0)
        chunks = self._tables[: self._segments_at].view(_CHUNK)
        segments = self._tables[self._segments_at :].view(_SEGMENT)
        damaged = np.zeros(len(rows), bool)
        first = sent = listed = 0
        with reader.file.opened() as stream:
            while first < len(sizes):
                # Chunks that are neighbours in the file share a read, as far as they fit.
                end, size = first + 1, sizes[first]
                while end < len(sizes) and offsets[end] == offsets[first] + size:
                    if size + sizes[end] > staging.size:
                        break
                    end, size = end + 1, size + sizes[end]
                buffer = staging.buffer()[:size]
                fill(stream, offsets[first], buffer)
                listed = _list_segments(
                    buffer.view(np.uint32), sent // 4, first, words[first:end], checked, first_row,
                    reader.block_rows, reader.length, reader.segment, chunks, segments, listed,
                    damaged,
                )  # fmt: skip
                staging.send(size, self._words, sent)
                first, sent = end, sent + size
        upload(self._device_tables, self._tables[: self._segments_at + listed * _SEGMENT.itemsize])
        self._batch = reader, reader.legacy, table.spare_bits, len(rows), len(sizes), listed
        return damaged

    def launch(self, samples: Any, marks: Any, damaged: int) -> None:
        """Queue the decoding into `samples`. Rows that fail get `damaged` in the int32 `marks`."""
        reader, legacy, spare_bits, rows, chunks, segments = self._batch
        if not segments:
            return
        tap1, tap2 = (int(reader.taps[k]) if k < len(reader.taps) else 0 for k in (1, 2))
        tables = self._device_tables
        if reader.checksummed:
            self._checksum((chunks, _CHECKSUM_BLOCKS), _CHECKSUM_THREADS, self._words, tables)
        self._decode(
            -(-segments // 32), 32,
            self._words, tables, np.uint64(tables.data.ptr + self._segments_at), segments,
            reader.bits, int(legacy), tap1, tap2, spare_bits,
            rows, reader.length, samples, marks, damaged,
        )  # fmt: skip


@compiled
def _list_segments(
    words: NDArray[np.uint32],
    base: int,
    first_chunk: int,
    sizes: NDArray[np.int64],
    checked: Mask,
    first_row: int,
    chunk_rows: int,
    length: int,
    segment: int,
    chunks: NDArray[Any],
    segments: NDArray[Any],
    listed: int,
    damaged: Mask,
) -> int:
    """Describe the chunks in `words`, bound for word `base`, and their segments that are wanted."""
    at, samples = 0, chunk_rows * length
    starts = np.empty(-(-samples // segment), np.int64)
    for k in range(first_chunk, first_chunk + len(sizes)):
        chunk, row, size = chunks[k], first_row + k * chunk_rows, sizes[k - first_chunk]
        coded = max(size - checked[k], 0)
        chunk.total = chunk.running = chunk.size = 0
        if find_segments(words[at : at + coded], samples, starts):
            if checked[k]:
                chunk.start, chunk.size, chunk.expected = base + at, coded, words[at + coded]
            for j in range(len(starts)):
                first, held = row * length + j * segment, min(segment, samples - j * segment)
                if first + held > 0 and first < len(damaged) * length:
                    new, listed = segments[listed], listed + 1
                    new.start, new.first, new.samples = base + at + starts[j], first, held
                    new.chunk = k
        else:
            damaged[max(row, 0) : row + chunk_rows] = True
        at += size
    return listed
