"""Reading records of one length."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.formats.readers import Reader, Rows
from nabviz.formats.records.framing import Layout, SizeField
from nabviz.formats.stored import StoredFile, Stretches, fill

_BLOCK_BYTES = 1 << 20
#: From this size on, reading a record's header alone is quicker than reading through the record.
_LARGE_RECORD = 1 << 15


class RecordReader(Reader):
    """Headers are kept as their records are read, so that a run passes over the file once."""

    storage = "records"

    def __init__(self, file: StoredFile, layout: Layout, length: int, starts: Rows) -> None:
        super().__init__(len(starts), length, layout.dtype)
        self.file, self.layout, self._starts = file, layout, starts
        self.header_bytes = layout.header.itemsize
        self.stride = self.header_bytes + length * layout.dtype.itemsize

    @cached_property
    def _kept(self) -> tuple[NDArray[np.uint8], Mask]:
        return np.zeros((self.count, self.header_bytes), np.uint8), np.zeros(self.count, bool)

    def whole(self, rows: range) -> Stretches:
        """Where `rows` lie, with their headers."""
        starts = self._starts[rows.start : rows.stop]
        if isinstance(starts, range):
            return Stretches(self.file, [starts.start], [len(starts) * self.stride])
        firsts = np.flatnonzero(np.diff(starts, prepend=starts[0]) != self.stride)
        sizes = np.diff(firsts, append=len(starts)) * self.stride
        return Stretches(self.file, starts[firsts].tolist(), sizes.tolist())

    def keep(self, start: int, stored: NDArray[np.uint8]) -> Mask:
        """Take the headers of the rows from `start` on. Returns which give another size."""
        kept, known = self._kept
        where, size = slice(start, start + len(stored)), self.layout.size
        kept[where], known[where] = stored, True
        if not isinstance(size, SizeField):
            return np.zeros(len(stored), bool)
        right = (self.stride - self.header_bytes + size.less) // size.scale
        return np.asarray(kept[where].view(self.layout.header)[size.name][:, 0] != right)

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        for where, records in self._blocks(start, start + len(out)):
            here = slice(where.start - start, where.stop - start)
            out[here] = records[:, self.header_bytes :].view(self.layout.dtype)
            damaged[here] = self.keep(where.start, records[:, : self.header_bytes])

    def headers(self, span: slice) -> NDArray[Any]:
        kept, known = self._kept
        if (missing := np.flatnonzero(~known[span]) + span.start).size:
            if self.stride < _LARGE_RECORD:
                for where, records in self._blocks(int(missing[0]), int(missing[-1]) + 1):
                    self.keep(where.start, records[:, : self.header_bytes])
            else:
                with self.file.opened() as stream:
                    for row in missing.tolist():
                        fill(stream, int(self._starts[row]), kept[row])
                known[missing] = True
        return kept[span].view(self.layout.header)[:, 0]

    def _blocks(self, start: int, stop: int) -> Iterator[tuple[range, NDArray[np.uint8]]]:
        """Whole records, as few at a time as stay in the cache."""
        step = max(1, _BLOCK_BYTES // self.stride)
        buffer = np.empty((min(step, stop - start), self.stride), np.uint8)
        with self.file.opened() as stream:
            for low in range(start, stop, step):
                rows = range(low, min(low + step, stop))
                self.whole(rows).read(stream, buffer)
                yield rows, buffer[: len(rows)]
