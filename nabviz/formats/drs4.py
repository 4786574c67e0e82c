"""The binary files of PSI's DRS4 evaluation board. docs/layouts.md gives the layout.

The file's header lists the boards and their channels, with the width of each of a channel's 1024
cells. Every event then has the same boards and channels.
"""

from functools import partial
from io import FileIO
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers, Mask
from nabviz.formats.headers import Columns, daq_columns
from nabviz.formats.records import Layout
from nabviz.formats.records.events import EventLayout, channels_of
from nabviz.formats.records.framing import frame
from nabviz.formats.records.tables import assemble
from nabviz.formats.stored import Candidate
from nabviz.formats.table import NoRecordsError, Table

_CELLS = 1024
_INPUTS_PER_BOARD = 4
_MAX_CHANNELS = 1024
#: Boards whose mean cell widths differ by more than this share were run at different rates.
_SAME_RATE = 0.01
_DATE = ("year", "month", "day", "hour", "minute", "second", "millisecond")
_EVENT = [("mark", "S4"), ("event", "<u4"), *((name, "<u2") for name in _DATE), ("range", "<i2")]
_BOARD = [("board_mark", "S2"), ("board", "<u2"), ("cell_mark", "S2"), ("trigger_cell", "<u2")]
_NOTE = (
    "The sample period is the mean width of the DRS4's cells, whose own widths differ. "
    "The timestamp is the computer's clock, in steps of 1 ms"
)


class _Channel(NamedTuple):
    #: The board's position in the file, from 0, and its serial number.
    board: int
    serial: int
    #: Such as b"C001".
    tag: bytes
    #: The mean width of the cells in ns, or 0 if the file has no valid widths.
    period: float

    @property
    def number(self) -> int:
        return _INPUTS_PER_BOARD * self.board + int(self.tag[1:])


def tables(candidate: Candidate) -> list[Table]:
    """Return the table of a DRS4 file, or none for any other file."""
    file, start = candidate.file, candidate.start
    # Files from before version 2 have no version mark, and their events have no scalers.
    has_scalers = start.startswith(b"DRS2TIME")
    if not (has_scalers or start.startswith(b"TIMEB#")):
        return []
    with file.opened() as stream:
        channels, first = _read_file_header(stream, 8 if has_scalers else 4)
    layout, size = _event_layout(channels, has_scalers)
    events, left_out = frame(file, Layout(np.dtype([]), np.dtype("u1"), size, first))
    numbers = np.array([channel.number for channel in channels], np.int32)
    parts = [channels_of(file, each, layout, partial(_columns, numbers)) for each in events]
    periods = _periods(channels)

    def period_by_row(columns: Columns) -> Floats:
        return np.resize(periods, len(columns["channel"]))

    period = period_by_row if len(set(periods)) > 1 else float(periods[0]) or None
    return assemble(file, parts, left_out, format="drs4", sample_period=period, note=_NOTE)


def _read_file_header(stream: FileIO, start: int) -> tuple[list[_Channel], int]:
    """Return the channels that the file's header lists, and the byte at which the events begin."""
    channels: list[_Channel] = []
    board, serial = -1, 0
    stream.seek(start)
    while (tag := stream.read(4)) != b"EHDR":
        if len(tag) < 4:
            raise NoRecordsError("it ends before its first event")
        if tag.startswith(b"B#") and board < _MAX_CHANNELS:
            board, serial = board + 1, int.from_bytes(tag[2:], "little")
        elif tag[:3] == b"C00" and tag[3:] in b"1234" and board >= 0:
            stored = stream.read(4 * _CELLS)
            with np.errstate(all="ignore"):
                widths = np.frombuffer(stored, "<f4", len(stored) // 4).astype(float)
                mean = widths.sum() / _CELLS
            channels.append(_Channel(board, serial, tag, mean if 0 < mean < np.inf else 0))
        else:
            raise ValueError(f"its DRS4 header is damaged at byte {stream.tell() - 4:,}")
        if len(channels) > _MAX_CHANNELS:
            raise ValueError(f"its DRS4 header lists over {_MAX_CHANNELS:,} channels")
    if not channels:
        raise NoRecordsError("it was saved with no channel switched on")
    return channels, stream.tell() - 4


def _event_layout(channels: list[_Channel], has_scalers: bool) -> tuple[EventLayout, int]:
    """Return the layout of an event, and its size in bytes."""
    own = [("tag", "S4"), ("scaler", "<u4")] if has_scalers else [("tag", "S4")]
    event_bytes, board_bytes, own_bytes = (np.dtype(f).itemsize for f in (_EVENT, _BOARD, own))
    board_places: list[int] = []
    pieces, end = [], event_bytes
    for channel in channels:
        while len(board_places) <= channel.board:  # A board with no channels still has a header.
            board_places.append(end)
            end += board_bytes
        pieces.append((0, board_places[-1], end))
        end += own_bytes + 2 * _CELLS
    tags = np.array([channel.tag for channel in channels])
    serials = np.array([channel.serial for channel in channels])

    def is_damaged(headers: NDArray[Any], index: Integers) -> Mask:
        is_event = (headers["mark"] == b"EHDR") & (headers["board"] == serials[index])
        return np.asarray(~is_event | (headers["tag"] != tags[index]))

    places = np.array(pieces)
    layout = EventLayout(
        dtype=np.dtype("<u2"),
        length=_CELLS,
        samples=places[:, 2] + own_bytes,
        header=np.dtype(_EVENT + _BOARD + own),
        pieces=places,
        piece_sizes=(event_bytes, board_bytes, own_bytes),
        is_damaged=is_damaged,
    )
    return layout, end


def _periods(channels: list[_Channel]) -> Floats:
    """Return each channel's sample period. All the channels that ran at one rate share one."""
    own = np.array([channel.period for channel in channels])
    shared, left = np.zeros(len(own)), own > 0
    while left.any():
        alike = left & (np.abs(own - own[left][0]) <= _SAME_RATE * own[left][0])
        shared[alike] = float(f"{own[alike].mean():.7g}")
        left &= ~alike
    return shared


def _columns(numbers: NDArray[np.int32], headers: NDArray[Any], index: Integers) -> Columns:
    kept = ("event", "board", "trigger_cell", "scaler", "range")
    own = {name: headers[name] for name in kept if name in (headers.dtype.names or ())}
    return {"channel": numbers[index], "timestamp": _clock_time(headers), **daq_columns(own)}


def _clock_time(headers: NDArray[Any]) -> Integers:
    """Return ns since 1970 by the computer's clock. The file does not name its time zone."""
    year, month, day, hour, minute, second, ms = (headers[n].astype(np.int64) for n in _DATE)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]").astype(np.int64) + day - 1
    return np.asarray(((((days * 24 + hour) * 60 + minute) * 60 + second) * 1000 + ms) * 10**6)
