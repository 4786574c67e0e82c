"""Delta-Rice on a GPU. The host only says where the chunks are; `decode.cu` does the rest."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.formats.chunks.cuda import ChunkUploader, bands_in_a_batch
from nabviz.formats.delta_rice.cpu import ESCAPE
from nabviz.formats.waveforms import Waveforms
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import device_bytes
from nabviz.gpu.staging import Staging

_DECODE = Path(__file__).with_name("decode.cu")


class RiceUploader(ChunkUploader):
    #: One thread decodes a whole segment, so it takes many large batches to keep a GPU busy.
    batch_bytes, streams = 256 << 20, 16

    def __init__(self, waves: Waveforms, size: int) -> None:
        super().__init__(waves, size)
        self._frame, self._decode = (
            kernel(_DECODE, name, ESCAPE=ESCAPE) for name in ("frame", "decode")
        )
        segments = max(bands_in_a_batch(reader, size) * reader.segments for reader in self._readers)
        self._starts = device_bytes(segments, np.int32)

    def _row_table(self, positions: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return each uploaded row's place in the batch, or −1 if the row is not wanted."""
        places = np.full(positions[-1] + 1, -1, np.int32)
        places[positions] = np.arange(len(positions))
        return places

    def send(self, start: int, stop: int, staging: Staging, samples: Any) -> tuple[float, None]:
        sent = super().send(start, stop, staging, samples)
        reader: Any = self._table.reader
        self._legacy = reader.legacy  # This may read the file, which `launch` should not wait for.
        return sent

    def launch(self, samples: Any, marks: Any, damaged: int) -> None:
        reader: Any = self._table.reader
        tap1, tap2 = (int(reader.taps[k]) if k < len(reader.taps) else 0 for k in (1, 2))
        chunks = self._words, self._chunks, self._starts, reader.chunk_samples, reader.segments
        self._launch_checksum()
        self._frame(self._chunk_count, 1, *chunks)
        self._decode(
            (self._chunk_count, -(-reader.segments // 32)), 32, *chunks,
            reader.segment, reader.bits, int(self._legacy), tap1, tap2, self._table.spare_bits,
            self._rows, self._row_count, reader.length, samples, marks, damaged,
        )  # fmt: skip
