"""Delta-Rice on a GPU. The host only says where the chunks are; `decode.cu` does the rest."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.formats.delta_rice.cpu import ESCAPE
from nabviz.formats.delta_rice.reader import RiceReader
from nabviz.formats.table import Table
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import device_bytes, pinned, upload
from nabviz.gpu.staging import Staging

_DECODE = Path(__file__).with_name("decode.cu")
_CHUNK = np.dtype(
    [(name, "i8") for name in ("start", "size", "checked", "total", "running", "framed")]
)
_CHECKSUM_BLOCKS, _CHECKSUM_THREADS = 32, 256


class Room(NamedTuple):
    """The most that any one batch needs."""

    chunks: int
    segments: int
    bytes: int


def room_for(batches: Iterable[tuple[Table, range]]) -> Room:
    needs = []
    for table, rows in batches:
        reader, stored = _chunks_of(table, rows)
        needs.append((len(stored), len(stored) * reader.segments, int(stored["size"].sum())))
    return Room(*map(max, zip(*needs, strict=True)))


def _chunks_of(table: Table, rows: range) -> tuple[RiceReader, NDArray[Any]]:
    reader = table.reader
    assert isinstance(reader, RiceReader)
    first, last = rows.start // reader.block_rows, (rows.stop - 1) // reader.block_rows
    return reader, reader.chunks[first : last + 1, 0]


class Decoder:
    """Uploads and decodes one batch at a time, on the current stream."""

    def __init__(self, room: Room) -> None:
        self._checksum, self._frame, self._decode = (
            kernel(_DECODE, name, ESCAPE=ESCAPE) for name in ("checksum", "frame", "decode")
        )
        self._words, self._starts = device_bytes(room.bytes), device_bytes(room.segments, np.int32)
        self._listing, self._chunks = pinned(room.chunks, _CHUNK), device_bytes(room.chunks, _CHUNK)

    def upload(self, table: Table, rows: range, staging: Staging) -> float:
        """Send the chunks that hold `rows`. Returns the seconds on the bus."""
        reader, stored = _chunks_of(table, rows)
        sizes, listing, start = [], [], 0
        for _, size, skipped in stored.tolist():
            words = 0 if size % 4 else size // 4  # With no words, a chunk fails its framing.
            checked = reader.checksummed and not skipped & 2 and words > 0
            sizes.append(4 * words)
            listing.append((start, words - checked, checked, 0, 0, 0))
            start += words
        self._listing[: len(listing)] = listing
        upload(self._chunks, self._listing[: len(listing)])
        self._batch = reader, reader.legacy, table.spare_bits, rows, len(listing)
        with reader.file.opened() as file:
            return staging.send(
                file.fileno(), stored["offset"].copy(), np.array(sizes), self._words
            )

    def launch(self, samples: Any, marks: Any, damaged: int) -> None:
        """Queue the decoding into `samples`. Rows that fail get `damaged` in the int32 `marks`."""
        reader, legacy, spare_bits, rows, count = self._batch
        tap1, tap2 = (int(reader.taps[k]) if k < len(reader.taps) else 0 for k in (1, 2))
        if reader.checksummed:
            self._checksum((count, _CHECKSUM_BLOCKS), _CHECKSUM_THREADS, self._words, self._chunks)
        chunks = self._words, self._chunks, self._starts, reader.chunk_samples, reader.segments
        self._frame(count, 1, *chunks)
        self._decode(
            (count, -(-reader.segments // 32)), 32, *chunks,
            reader.segment, reader.bits, int(legacy), tap1, tap2, spare_bits,
            rows.start % reader.block_rows, len(rows), reader.length, samples, marks, damaged,
        )  # fmt: skip
