"""Chunks go to a GPU as they lie in the file, and are checked there."""

from pathlib import Path
from typing import Any

import numpy as np

from nabviz.arrays import Integers
from nabviz.formats.chunks.cpu import CHECKSUM_BYTES
from nabviz.formats.chunks.reader import ChunkReader
from nabviz.formats.cuda import Uploader
from nabviz.formats.readers import as_array
from nabviz.formats.stored import Stretches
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

    def _row_table(self, positions: Integers) -> Integers:
        """What the kernel is told, given each waveform's position among the uploaded rows."""
        return positions

    def send(self, start: int, stop: int, staging: Staging, samples: Any) -> tuple[float, None]:
        ((table, rows, _),) = self._waves.pieces(start, stop)
        reader: Any = table.reader
        bands, within = np.divmod(as_array(rows), reader.block_rows)
        is_first = np.diff(bands, prepend=-1) != 0
        row_table = self._row_table((is_first.cumsum() - 1) * reader.block_rows + within)
        self._host_rows[: len(row_table)] = row_table
        upload(self._rows, self._host_rows[: len(row_table)])

        chunks = reader.chunks[bands[is_first]].ravel()
        sizes, checked = reader.usable(chunks)
        words, listing = (sizes + 3) // 4, np.zeros(len(chunks), _CHUNK)
        listing["start"], listing["checked"] = words.cumsum() - words, checked
        listing["bytes"] = sizes - CHECKSUM_BYTES * checked
        self._listing[: len(chunks)] = listing
        upload(self._chunks, self._listing[: len(chunks)])
        self._table, self._chunk_count, self._row_count = table, len(chunks), len(row_table)
        self._checked_bytes = int(sizes[checked].max(initial=0))

        # Any bytes will do to fill a chunk's last word, so they come from the file's start.
        offsets = np.column_stack([chunks["offset"], np.zeros_like(sizes)]).ravel()
        padded = np.column_stack([sizes, 4 * words - sizes]).ravel()
        stretches = Stretches.merged(reader.file, offsets, padded)
        return self._send(stretches, staging, self._words), None

    def _launch_checksum(self) -> None:
        if blocks := -(-self._checked_bytes // _CHECKSUM_BYTES_PER_BLOCK):
            grid = self._chunk_count, min(blocks, _MOST_CHECKSUM_BLOCKS)
            self._checksum(grid, _THREADS, self._words, self._chunks)


class TileUploader(ChunkUploader):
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
