"""Files whose records are events, each with a waveform for several channels.

The events are framed like any records. A row is then one channel of one event. Its samples are read
as a record with no header, and its header is put together from pieces of the event.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats.headers import Columns
from nabviz.formats.readers import Rows, as_array, pick
from nabviz.formats.records.framing import Layout, Records, unread_records
from nabviz.formats.records.reader import RecordReader
from nabviz.formats.records.tables import Part
from nabviz.formats.stored import ByteRanges, StoredFile

_HEADERS_PER_READ = 1 << 16


class EventLayout(NamedTuple):
    """Where each channel's samples and header lie. Places are in bytes from the event's start."""

    dtype: np.dtype[Any]
    length: int
    #: For each channel, the place of its samples.
    samples: Integers
    #: A row's header, which is its pieces end to end.
    header: np.dtype[Any]
    #: For each channel and each piece, the place of the piece.
    pieces: Integers
    piece_sizes: tuple[int, ...]
    #: Given some headers and the index of each one's channel, returns which of them are wrong.
    is_damaged: Callable[[NDArray[Any], Integers], Mask]


class _Headers:
    """The headers of all the rows, each read when it is first needed."""

    def __init__(self, file: StoredFile, layout: EventLayout, events: Integers) -> None:
        self._file, self.layout, self._events = file, layout, events
        count = len(events) * len(layout.samples)
        self._stored = np.zeros((count, layout.header.itemsize), np.uint8)
        self._is_read = np.zeros(count, bool)

    def of(self, rows: Integers) -> tuple[NDArray[Any], Integers]:
        """Return the headers of `rows`, and the index of each row's channel."""
        layout, missing = self.layout, rows[~self._is_read[rows]]
        for first in range(0, len(missing), _HEADERS_PER_READ):
            some = missing[first : first + _HEADERS_PER_READ]
            events, channels = np.divmod(some, len(layout.samples))
            # The channels of an event may all have the same header, which is then read once.
            is_new = np.ones(len(some), bool)
            places = self._events[events, None] + layout.pieces[channels]
            is_new[1:] = (places[1:] != places[:-1]).any(axis=1)
            stored = np.empty((is_new.sum(), layout.header.itemsize), np.uint8)
            sizes = np.tile(layout.piece_sizes, len(stored))
            with self._file.opened() as stream:
                ByteRanges.merged(self._file, places[is_new].ravel(), sizes).read(stream, stored)
            self._stored[some] = stored[is_new.cumsum() - 1]
            self._is_read[some] = True
        return self._stored[rows].view(layout.header)[:, 0], rows % len(layout.samples)


class _ChannelReader(RecordReader):
    def __init__(self, file: StoredFile, records: Records, headers: _Headers, chosen: Rows) -> None:
        layout = Layout(np.dtype([]), headers.layout.dtype, records.length)
        super().__init__(file, layout, records, chosen)
        self._headers = headers

    def select(self, rows: Rows) -> "_ChannelReader":
        return _ChannelReader(self.file, self._records, self._headers, pick(self._chosen, rows))

    def event_headers(self, rows: Rows) -> tuple[NDArray[Any], Integers]:
        return self._headers.of(as_array(pick(self._chosen, rows)))

    def keep(self, rows: Rows, stored: NDArray[np.uint8]) -> Mask:
        return self._headers.layout.is_damaged(*self.event_headers(rows))


def channels_of(
    file: StoredFile,
    events: Records,
    layout: EventLayout,
    columns: Callable[[NDArray[Any], Integers], Columns],
) -> Part:
    """Return a row for each of the `events` and each channel, in that order.

    `columns` turns some rows' headers and the indices of their channels into columns.
    """

    def part(reader: _ChannelReader) -> Part:
        def headers(span: slice) -> Columns:
            found = columns(*reader.event_headers(range(reader.count)[span]))
            return {name: np.ascontiguousarray(values) for name, values in found.items()}

        return Part(reader, headers, lambda rows: part(reader.select(rows)))

    starts = as_array(events.starts)
    records = unread_records(layout.length, (starts[:, None] + layout.samples).ravel(), 0)
    every = range(len(records.starts))
    return part(_ChannelReader(file, records, _Headers(file, layout, starts), every))
