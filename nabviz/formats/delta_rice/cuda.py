"""Delta-Rice on a GPU: the host only reads chunks and follows their framing."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.compiled import compiled
from nabviz.formats.delta_rice.cpu import ESCAPE, find_segments
from nabviz.formats.delta_rice.reader import RiceReader
from nabviz.formats.readers import Mask, fill, groups
from nabviz.formats.table import Table
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import device_bytes, upload

_DECODE = Path(__file__).with_name("decode.cu")
_CHUNK = np.dtype([(name, "i8") for name in ("total", "running", "start", "size", "expected")])
_SEGMENT = np.dtype([("start", "i8"), ("first", "i8"), ("samples", "i4"), ("chunk", "i4")])
_CHECKSUM_BLOCKS, _CHECKSUM_THREADS = 64, 256


def parcel_bytes(table: Table, rows: range) -> int:
    """The most memory that a `Parcel` of these rows takes."""
    reader = table.reader
    assert isinstance(reader, RiceReader)
    sizes = reader.chunks["size"][_blocks(reader, rows), 0]
    segments = len(rows) * reader.length // reader.segment + 2 * len(sizes)
    return int(sizes.sum()) + len(sizes) * _CHUNK.itemsize + segments * _SEGMENT.itemsize


def _blocks(reader: RiceReader, rows: range) -> slice:
    return slice(rows.start // reader.block_rows, (rows.stop - 1) // reader.block_rows + 1)


class Parcel:
    """The chunks that hold some rows, after a table of them and one of their segments."""

    def __init__(self, table: Table, rows: range, memory: NDArray[np.uint8]) -> None:
        """Read into `memory`, which is pinned and at least `parcel_bytes` long."""
        reader = table.reader
        assert isinstance(reader, RiceReader)
        blocks = _blocks(reader, rows)
        stored = reader.chunks[blocks, 0]
        self.table, self.reader, self.legacy = table, reader, reader.legacy
        self.data = memory[: parcel_bytes(table, rows)]
        #: Rows whose chunk is absent or has broken framing. The device finds the others.
        self.damaged: Mask = np.zeros(len(rows), bool)
        self.chunk_count, self.segments_at = len(stored), len(stored) * _CHUNK.itemsize
        sizes = np.where(stored["size"] % 4, 0, stored["size"])
        at = words_at = len(self.data) - int(stored["size"].sum())
        # Chunks that are neighbours in the file share a read.
        apart = np.cumsum(sizes) - sizes - stored["offset"]
        with reader.file.opened() as stream:
            for run in groups(apart):
                size = int(sizes[run].sum())
                fill(stream, int(stored["offset"][run.start]), memory[at : at + size])
                at += size
        self.segment_count = _list_segments(
            memory[:at].view(np.uint32), words_at // 4, sizes // 4,
            reader.checksummed & (stored["skipped"] & 2 == 0),
            blocks.start * reader.block_rows - rows.start, reader.block_rows, reader.length,
            reader.segment, memory[: self.segments_at].view(_CHUNK),
            memory[self.segments_at : words_at].view(_SEGMENT), self.damaged,
        )  # fmt: skip


@compiled
def _list_segments(
    words: NDArray[np.uint32],
    at: int,
    sizes: NDArray[np.int64],
    checked: Mask,
    first_row: int,
    chunk_rows: int,
    length: int,
    segment: int,
    chunks: NDArray[Any],
    segments: NDArray[Any],
    damaged: Mask,
) -> int:
    """Describe the chunks that lie end to end from word `at`, and their segments that are wanted."""
    count, samples = 0, chunk_rows * length
    starts = np.empty(-(-samples // segment), np.int64)
    for k in range(len(sizes)):
        chunk, size = chunks[k], max(sizes[k] - checked[k], 0)
        chunk.total = chunk.running = chunk.size = 0
        if find_segments(words[at : at + size], samples, starts):
            if checked[k]:
                chunk.start, chunk.size, chunk.expected = at, size, words[at + size]
            for j in range(len(starts)):
                first, held = first_row * length + j * segment, min(segment, samples - j * segment)
                if first + held > 0 and first < len(damaged) * length:
                    new = segments[count]
                    new.start, new.first, new.samples, new.chunk = at + starts[j], first, held, k
                    count += 1
        else:
            damaged[max(first_row, 0) : first_row + chunk_rows] = True
        at, first_row = at + sizes[k], first_row + chunk_rows
    return count


class Decoder:
    """Uploads and decodes one parcel at a time, on the current stream."""

    def __init__(self, capacity_bytes: int) -> None:
        self._checksum = kernel(_DECODE, "checksum", ESCAPE=ESCAPE)
        self._decode = kernel(_DECODE, "decode", ESCAPE=ESCAPE)
        self._data = device_bytes(capacity_bytes)

    def upload(self, parcel: Parcel) -> None:
        upload(self._data, parcel.data)

    def launch(self, parcel: Parcel, samples: Any, marks: Any, damaged: int) -> None:
        """Queue the decoding into `samples`. Rows that fail get `damaged` in the int32 `marks`."""
        if not parcel.segment_count:
            return
        reader, data = parcel.reader, self._data
        _, tap1, tap2, *_ = [*reader.taps.tolist(), 0, 0]
        if reader.checksummed:
            self._checksum((_CHECKSUM_BLOCKS, parcel.chunk_count), _CHECKSUM_THREADS, data, data)
        self._decode(
            -(-parcel.segment_count // 32), 32,
            data, data, np.uint64(data.data.ptr + parcel.segments_at), parcel.segment_count,
            reader.bits, int(parcel.legacy), tap1, tap2, parcel.table.spare_bits,
            len(parcel.damaged), reader.length, samples, marks, damaged,
        )  # fmt: skip
