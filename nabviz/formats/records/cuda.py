"""Records go to a GPU whole, as they lie in the file, and `unpack.cu` takes them apart."""

from pathlib import Path
from typing import Any

import cupy
import numpy as np

from nabviz.arrays import Mask
from nabviz.formats.cuda import Uploader
from nabviz.formats.waveforms import Waveforms
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import device_bytes, download, pinned
from nabviz.gpu.staging import Staging

_THREADS = 256


class RecordUploader(Uploader):
    def __init__(self, waves: Waveforms, size: int) -> None:
        super().__init__(waves, size)
        readers: list[Any] = [table.reader for table in waves.tables if len(table)]
        header_bytes = max(reader.header_bytes for reader in readers)
        self._unpack = kernel(Path(__file__).with_name("unpack.cu"), "unpack")
        self._records = device_bytes(size * max(reader.stride for reader in readers))
        self._headers = device_bytes(size * header_bytes)
        self._stored = pinned(size * header_bytes, np.uint8)
        self._arrived = cupy.cuda.Event()

    def send(self, start: int, stop: int, staging: Staging, samples: Any) -> tuple[float, Mask]:
        ((table, rows, _),) = self._waves.pieces(start, stop)
        reader: Any = table.reader
        seconds = self._send(reader.whole(rows), staging, self._records)
        count, header = len(rows), reader.header_bytes
        widths = header, reader.stride - header, table.spare_bits
        self._unpack(count, _THREADS, self._records, *widths, self._headers, samples)
        stored = self._stored[: count * header]
        download(stored, self._headers)
        self._arrived.record()
        self._arrived.synchronize()
        return seconds, reader.keep(rows, stored.reshape(count, header))
