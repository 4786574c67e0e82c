"""Reading records of one length."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats.readers import Reader, Rows, as_array, as_index, pick
from nabviz.formats.records.framing import Layout, Records, SizeField
from nabviz.formats.stored import ByteRanges, StoredFile
from nabviz.gpu import cpu_cores

if TYPE_CHECKING:
    from nabviz.formats.cuda import Uploader

_BLOCK_BYTES = 1 << 20
#: From this many bytes on, reading a record's header alone is quicker than reading it whole.
_LARGE_RECORD = 1 << 12
_HEADERS_PER_TASK = 1 << 14


class RecordReader(Reader):
    """Headers are kept as their records are read, so that a run passes over the file once."""

    storage = "records"
    headers_with_samples = True

    def __init__(
        self, file: StoredFile, layout: Layout, records: Records, chosen: Rows | None = None
    ) -> None:
        """The rows are those of `records` that are `chosen`, or all of them."""
        self._records = records
        self._chosen = range(len(records.starts)) if chosen is None else chosen
        super().__init__(len(self._chosen), records.length, layout.dtype)
        self.file, self.layout = file, layout
        self.header_bytes = layout.header.itemsize
        self.stride = self.header_bytes + self.length * layout.dtype.itemsize

    def select(self, rows: Rows) -> "RecordReader":
        """Return a reader of only these rows, which shares the headers that were read."""
        return RecordReader(self.file, self.layout, self._records, pick(self._chosen, rows))

    def uploader(self) -> "type[Uploader] | None":
        from nabviz.formats.records.cuda import RecordUploader

        return RecordUploader if self.dtype == self.layout.dtype else None

    def starts(self, rows: Rows) -> Rows:
        """The bytes at which the records of `rows` begin."""
        return pick(self._records.starts, pick(self._chosen, rows))

    def whole(self, rows: Rows) -> ByteRanges:
        """Return the byte ranges of the records `rows`, including their headers."""
        starts = self.starts(rows)
        if isinstance(starts, range):
            offset, size = np.array([[starts.start], [len(starts) * self.stride]])
            return ByteRanges(self.file, offset, size)
        return ByteRanges.merged(self.file, starts, self.stride)

    def keep(self, rows: Rows, stored: NDArray[np.uint8]) -> Mask:
        """Store the headers of `rows`. Return a mask of those whose size field is wrong."""
        where, size = as_index(pick(self._chosen, rows)), self.layout.size
        self._records.headers[where], self._records.is_read[where] = stored, True
        if not isinstance(size, SizeField):
            return np.zeros(len(stored), bool)
        right = (self.stride - self.header_bytes + size.less) // size.scale
        return np.asarray(stored.view(self.layout.header)[size.name][:, 0] != right)

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        self.read(range(start, start + len(out)), out, damaged)

    def read(self, rows: Rows, out: NDArray[Any] | None, damaged: Mask) -> None:
        """Read records and store their headers. If `out` is None, the samples are discarded."""
        step = max(1, _BLOCK_BYTES // self.stride)  # This many records fit in the CPU's cache.
        buffer = np.empty((min(step, len(rows)), self.stride), np.uint8)
        with self.file.opened() as stream:
            for k in range(0, len(rows), step):
                some, here = rows[k : k + step], slice(k, k + step)
                records = buffer[: len(some)]
                self.whole(some).read(stream, records)
                damaged[here] = self.keep(some, records[:, : self.header_bytes])
                if out is not None:
                    out[here] = records[:, self.header_bytes :].view(self.layout.dtype)

    def headers(self, span: slice) -> NDArray[Any]:
        where = as_index(self._chosen[span])
        missing = np.flatnonzero(~self._records.is_read[where]) + span.start
        if missing.size:
            if self.stride < _LARGE_RECORD:
                self.read(missing, None, np.empty(len(missing), bool))
            else:
                tasks = np.array_split(missing, -(-len(missing) // _HEADERS_PER_TASK))
                with ThreadPoolExecutor(cpu_cores()) as pool:
                    list(pool.map(self._read_headers, tasks))
        return self._records.headers[where].view(self.layout.header)[:, 0]

    def header_byte_so_far(self, place: int) -> NDArray[np.uint8]:
        """Return the byte at `place` of each header that has been read. This reads nothing."""
        where = as_index(self._chosen)
        return self._records.headers[where, place][self._records.is_read[where]]

    def _read_headers(self, rows: Integers) -> None:
        stored = np.empty((len(rows), self.header_bytes), np.uint8)
        with self.file.opened() as stream:
            starts = as_array(self.starts(rows))
            ByteRanges.merged(self.file, starts, self.header_bytes).read(stream, stored)
        self.keep(rows, stored)
