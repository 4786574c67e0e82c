"""Chunks go to a GPU as they lie in the file, and are checked there."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.compiled import compiled
from nabviz.formats.chunks.cpu import CHECKSUM_BYTES
from nabviz.formats.chunks.reader import ChunkReader
from nabviz.formats.cuda import Uploader
from nabviz.formats.readers import as_array
from nabviz.formats.stored import ByteRanges
from nabviz.formats.waveforms import Waveforms
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import device_bytes, pinned, upload
from nabviz.gpu.staging import Staging

_ASSEMBLE = Path(__file__).with_name("assemble.cu")
#: The `Chunk` of checksum.cuh.
_CHUNK = np.dtype(
    [(name, "i8") for name in ("start", "bytes", "checked", "total", "running", "framed")]
)
_THREADS = 256
_CHECKSUM_BYTES_PER_BLOCK, _MOST_CHECKSUM_BLOCKS = 1 << 15, 32


def bands_in_a_batch(reader: ChunkReader, size: int) -> int:
    """The most bands that one of `Waveforms.spans(size)` can touch."""
    whole, rest = divmod(size, reader.block_rows)
    return min(len(reader.chunks), whole + 2 if rest else whole)


@compiled
def _list_chunks(
    rows: Integers, band_rows: int, places: tuple[Integers, Integers, Mask], listing: Any
) -> tuple[NDArray[np.int32], Integers, Integers, int, int]:
    """Fill `listing` with the chunks that hold `rows`.

    This is compiled, because after each NumPy call the thread would wait for the interpreter lock.
    It returns each row's position among the listed rows, the offsets and sizes to upload, the
    number of chunks, and the size of the largest chunk that has a checksum.
    """
    offsets, sizes, checked = places
    positions = np.empty(len(rows), np.int32)
    begins, lengths = np.zeros(2 * len(listing), np.int64), np.zeros(2 * len(listing), np.int64)
    count, stretches, words, largest, band, bands = 0, 0, 0, 0, -1, 0
    for n in range(len(rows)):
        if rows[n] // band_rows != band:
            band, bands = rows[n] // band_rows, bands + 1
            for k in range(offsets.shape[1]):
                offset, size, chunk = offsets[band, k], sizes[band, k], listing[count]
                chunk["start"], chunk["checked"] = words, checked[band, k]
                chunk["bytes"] = size - CHECKSUM_BYTES * checked[band, k]
                chunk["total"] = chunk["running"] = chunk["framed"] = 0
                count, words = count + 1, words + (size + 3) // 4
                largest = max(largest, size * checked[band, k])
                if not stretches or begins[stretches - 1] + lengths[stretches - 1] != offset:
                    begins[stretches], stretches = offset, stretches + 1
                lengths[stretches - 1] += size
                if size % 4:  # Any bytes will fill its last word, so take the file's first.
                    lengths[stretches], stretches = -size % 4, stretches + 1
        positions[n] = (bands - 1) * band_rows + rows[n] % band_rows
    return positions, begins[:stretches], lengths[:stretches], count, largest


class ChunkUploader(Uploader):
    """Sends the bands that hold a batch. A subclass's `launch` makes samples of them."""

    def __init__(self, waves: Waveforms, size: int) -> None:
        super().__init__(waves, size)
        self._checksum = kernel(_ASSEMBLE, "checksum")
        self._readers: list[Any] = [table.reader for table in waves.tables if len(table)]
        needs = []
        for reader in self._readers:
            bands = bands_in_a_batch(reader, size)
            room = bands * reader.largest_band, min(bands * reader.block_rows, reader.count)
            needs.append((bands * reader.chunks.shape[1], *room))
        chunks, stored_bytes, rows = map(max, zip(*needs, strict=True))
        self._words = device_bytes(stored_bytes)
        self._listing, self._chunks = pinned(chunks, _CHUNK), device_bytes(chunks, _CHUNK)
        self._host_rows, self._rows = pinned(rows, np.int32), device_bytes(rows, np.int32)

    def _row_table(self, positions: NDArray[np.int32]) -> NDArray[np.int32]:
        """What the kernel is told, given each waveform's position among the uploaded rows."""
        return positions

    def send(self, start: int, stop: int, staging: Staging, samples: Any) -> tuple[float, None]:
        ((table, rows, _),) = self._waves.pieces(start, stop)
        reader: Any = table.reader
        positions, offsets, sizes, count, self._checked_bytes = _list_chunks(
            as_array(rows), reader.block_rows, reader.places, self._listing
        )
        row_table = self._row_table(positions)
        self._table, self._chunk_count, self._row_count = table, count, len(row_table)
        self._host_rows[: len(row_table)] = row_table
        upload(self._rows, self._host_rows[: len(row_table)])
        upload(self._chunks, self._listing[:count])
        return self._send(ByteRanges(reader.file, offsets, sizes), staging, self._words), None

    def _launch_checksum(self) -> None:
        if blocks := -(-self._checked_bytes // _CHECKSUM_BYTES_PER_BLOCK):
            grid = self._chunk_count, min(blocks, _MOST_CHECKSUM_BLOCKS)
            self._checksum(grid, _THREADS, self._words, self._chunks)


class TileUploader(ChunkUploader):
    batch_bytes, streams = 128 << 20, 16

    def __init__(self, waves: Waveforms, size: int) -> None:
        super().__init__(waves, size)
        self._assemble = kernel(_ASSEMBLE, "assemble")

    def launch(self, samples: Any, marks: Any, damaged: int) -> None:
        reader: Any = self._table.reader
        self._launch_checksum()
        self._assemble(
            self._row_count, _THREADS, self._words, self._chunks, self._rows,
            reader.block_rows, reader.chunks.shape[1], reader.width, reader.length,
            reader.dtype.itemsize, self._table.spare_bits, samples, marks, damaged,
        )  # fmt: skip
