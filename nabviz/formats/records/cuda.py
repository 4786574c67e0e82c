"""Records go to a GPU whole, as they lie in the file, and `unpack.cu` takes them apart."""

from pathlib import Path
from typing import Any

import cupy
import numpy as np

from nabviz.arrays import Mask
from nabviz.formats.records.reader import RecordReader
from nabviz.formats.table import Table
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import device_bytes, download, pinned
from nabviz.gpu.staging import Staging

_THREADS = 256


class Unpacker:
    """Takes one batch of up to `rows` at a time, on the current stream."""

    def __init__(self, rows: int, header_bytes: int, row_bytes: int) -> None:
        self._unpack = kernel(Path(__file__).with_name("unpack.cu"), "unpack")
        self._records = device_bytes(rows * (header_bytes + row_bytes))
        self._headers = device_bytes(rows * header_bytes)
        self._stored = pinned(rows * header_bytes, np.uint8)
        self._arrived = cupy.cuda.Event()

    def send(self, table: Table, rows: range, staging: Staging, samples: Any) -> tuple[float, Mask]:
        """Fill the device array `samples`. Returns the seconds on the bus, and damaged rows."""
        reader = table.reader
        assert isinstance(reader, RecordReader)
        _, offsets, sizes = reader.whole(rows)
        with reader.file.opened() as file:
            seconds = staging.send(file.fileno(), np.array(offsets), np.array(sizes), self._records)
        count, header = len(rows), reader.header_bytes
        widths = header, reader.stride - header, table.spare_bits
        self._unpack(count, _THREADS, self._records, *widths, self._headers, samples)
        stored = self._stored[: count * header]
        download(stored, self._headers)
        self._arrived.record()
        self._arrived.synchronize()
        return seconds, reader.keep(rows.start, stored.reshape(count, header))
