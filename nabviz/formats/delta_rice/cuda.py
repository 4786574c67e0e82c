"""Delta-Rice on a GPU: the host only reads chunks and follows their framing."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.formats.delta_rice.cpu import ESCAPE
from nabviz.formats.delta_rice.reader import RiceReader
from nabviz.formats.readers import Mask, fill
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
        self.chunk_count, self.segment_count = len(stored), 0
        self.segments_at = len(stored) * _CHUNK.itemsize
        at = len(self.data) - int(stored["size"].sum())
        chunks = memory[: self.segments_at].view(_CHUNK)
        segments = memory[self.segments_at : at].view(_SEGMENT)
        chunks[:] = 0
        with reader.file.opened() as stream:
            for k, chunk in enumerate(stored):
                offset, size, _ = chunk.item()
                first_row = (blocks.start + k) * reader.block_rows - rows.start
                starts, checked = None, reader.has_checksum(chunk)
                if size and size % 4 == 0:
                    words = memory[at : at + size].view(np.uint32)
                    fill(stream, offset, words)
                    starts = reader.frame(words[: len(words) - checked])
                if starts is None:
                    self.damaged[max(first_row, 0) : first_row + reader.block_rows] = True
                    continue
                if checked:
                    chunks[k] = 0, 0, at // 4, len(words) - 1, words[-1]
                self._list_segments(segments, k, starts, at // 4, first_row * reader.length)
                at += size

    def _list_segments(
        self, segments: NDArray[Any], chunk: int, starts: NDArray[Any], base: int, first: int
    ) -> None:
        """Add those of a chunk's segments that overlap the wanted rows."""
        reader = self.reader
        wanted = len(self.damaged) * reader.length
        low = max(-first, 0) // reader.segment
        high = min(-((first - wanted) // reader.segment), reader.segments)
        new = segments[self.segment_count : self.segment_count + high - low]
        step = reader.segment
        new["start"] = starts[low:high] + base
        new["first"] = np.arange(first + low * step, first + high * step, step)
        new["samples"], new["chunk"] = step, chunk
        new["samples"][-1] = min(step, reader.chunk_samples - (high - 1) * step)
        self.segment_count += high - low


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
