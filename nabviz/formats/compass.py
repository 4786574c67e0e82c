"""CAEN CoMPASS binary files. Version 2 announces its fields, and version 1 leaves them to guess."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.formats import compass_csv
from nabviz.formats.compass_run import LIST_MODE, boards_beside, header_columns
from nabviz.formats.headers import Columns
from nabviz.formats.records import Layout, SizeField, peek, resembles, tables_of
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table

_MAGIC = 0xCAE
_ENERGY, _CALIBRATED, _SHORT, _WAVEFORM = 1, 2, 4, 8
_OPTIONAL = {
    _ENERGY: ("energy", "<u2"),
    _CALIBRATED: ("calib_energy", "<f8"),
    _SHORT: ("energyshort", "<u2"),
}
#: A calibrated energy with a short gate would take the same bytes as the fourth of these.
_GUESSES = (
    _ENERGY | _SHORT, _ENERGY, _ENERGY | _CALIBRATED | _SHORT, _ENERGY | _CALIBRATED, _CALIBRATED
)  # fmt: skip


def tables(candidate: Candidate) -> list[Table]:
    magic, present = divmod(int.from_bytes(candidate.start[:2], "little"), 16)
    if candidate.is_bare:
        return []
    if magic == _MAGIC and not present & _WAVEFORM:
        raise ValueError(LIST_MODE)
    layout = _layout(present, 2) if magic == _MAGIC else _version_1(candidate)
    if layout is None:
        return compass_csv.tables(candidate)
    boards = boards_beside(candidate.file.path)
    return tables_of(
        candidate.file,
        layout,
        _columns,
        format="compass",
        sample_period=boards.period,
        caution=boards.caution,
    )


def _layout(present: int, version: int) -> Layout:
    header = [("board", "<u2"), ("channel", "<u2"), ("timetag", "<u8")]
    header += [field for bit, field in _OPTIONAL.items() if present & bit]
    header += [("flags", "<u4"), *[("probe_code", "u1")] * (version == 2), ("size", "<u4")]
    return Layout(np.dtype(header), np.dtype("<u2"), SizeField("size", 2), 2 * (version == 2))


def _version_1(candidate: Candidate) -> Layout | None:
    layouts = [_layout(present, 1) for present in _GUESSES]
    for layout in layouts:
        if resembles(candidate.file, layout, _likely):
            return layout
    for layout in layouts if candidate.length is None else ():
        headers, lengths = peek(candidate.file, layout)
        timed = len(np.unique(headers["timetag"])) == len(headers) > 1
        if timed and _likely(headers[1:]).all() and not lengths.any():
            raise ValueError(LIST_MODE)
    return None


def _likely(headers: NDArray[Any]) -> Mask:
    # Where samples are as small as a board's number, every other byte of the "time" is zero.
    is_time = headers["timetag"] & 0xFF00_FF00_FF00 != 0
    return np.asarray((headers["board"] < 32) & (headers["channel"] < 128) & is_time)


def _columns(headers: NDArray[Any]) -> Columns:
    return header_columns({n: headers[n] for n in headers.dtype.names or () if n != "size"})
