"""The binary files that Nab and earlier experiments (Ca-45, LANL) wrote before HDF5.

Each record is a header, followed by 14-bit samples in 16-bit words.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.formats import nab
from nabviz.formats.headers import Columns
from nabviz.formats.records import Layout, SizeField, resembles, tables_of
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table

#: A run has a file for each of the tables that later shared one HDF5 file.
TABLE_OF_SUFFIX = {
    ".singl": "singles", ".coinc": "coincidences", ".noise": "baselines", ".pulsr": "pulsers"
}  # fmt: skip

_WORD = np.dtype("<u2")
_FILE_HEADER_BYTES = 8
_SOCKET = [("board", "<i4"), ("channel", "<i4"), ("timestamp", "<u8")]
_BC = [("bc", "u1"), ("timestamp", "<u8"), ("req", "<u8")]
_FIELDS_OF_VERSION = (
    [*_SOCKET, ("req", "<u8")],
    [*_BC, ("source", "<u2")],
    [*_BC, ("source", "<u2")],
    [("event type", "u1"), ("hit type", "u1"), *_BC],
)


def versioned_tables(candidate: Candidate) -> list[Table]:
    version, size = struct.unpack_from("<II", candidate.start.ljust(_FILE_HEADER_BYTES))
    first, problem = _FILE_HEADER_BYTES + size, ""
    if version >= len(_FIELDS_OF_VERSION):
        problem = f"its header gives version {version}, and Nab's binaries have 0 to 3"
    if first > candidate.file.size:
        problem = "its file header claims more than the file holds"
    if problem and candidate.named:
        raise ValueError(problem)
    if problem:
        return []
    name = TABLE_OF_SUFFIX.get(candidate.file.path.suffix.lower(), "")
    return record_tables(candidate, "nab_binary", _layout(_FIELDS_OF_VERSION[version], first), name)


def ca45_tables(candidate: Candidate) -> list[Table]:
    # A file that begins with eight zero bytes also fits Nab's version 0. Only its name can decide.
    alike = not any(candidate.start[:_FILE_HEADER_BYTES])
    if alike and not candidate.named and candidate.file.path.suffix.lower() != ".bin":
        return []
    return record_tables(candidate, "ca45", _layout(_FIELDS_OF_VERSION[0], _FILE_HEADER_BYTES))


def lanl_tables(candidate: Candidate) -> list[Table]:
    return record_tables(candidate, "lanl", _layout(_SOCKET, 0))


def _layout(fields: list[tuple[str, str]], first: int) -> Layout:
    header = np.dtype([("result", "u1"), ("eventid", "<u4"), *fields, ("size", "<i4")])
    return Layout(header, _WORD, SizeField("size", 2), first)


def record_tables(candidate: Candidate, format: str, layout: Layout, name: str = "") -> list[Table]:
    if candidate.is_bare or not (candidate.named or resembles(candidate.file, layout, _likely)):
        return []
    return tables_of(
        candidate.file,
        layout,
        _columns,
        name=name,
        format=format,
        sample_period=nab.SAMPLE_PERIOD,
        signed_bits=nab.BITS,
        is_default=name == "singles",
    )


def _likely(headers: NDArray[Any]) -> Mask:
    """Return which of these headers have plausible values."""
    names = headers.dtype.names or ()
    if "board" in names:
        return np.asarray((headers["board"] | headers["channel"]) >> 8 == 0)
    return np.asarray(headers["blank"] == 0 if "blank" in names else headers["result"] <= 1)


def _columns(headers: NDArray[Any]) -> Columns:
    return nab.Headers(headers.__getitem__, len(headers))(slice(None))
