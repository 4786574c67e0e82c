"""CAEN WaveDump binary files, and so any file of bare samples. Neither gives the samples' type."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.formats import wavedump_ascii
from nabviz.formats.headers import Columns, with_channel
from nabviz.formats.records import Layout, SizeField, lines, peek, resembles, tables_of
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table

_HEADER = np.dtype(
    [(name, "<u4") for name in ("size", "board", "pattern", "channel", "event", "time_tag")]
)
_SIZE = SizeField("size", 1, _HEADER.itemsize)
_USUAL = np.dtype("<u2")


def tables(candidate: Candidate) -> list[Table]:
    file, start, length, dtype, named = candidate
    if found := wavedump_ascii.tables(candidate):
        return found
    in_bytes = Layout(_HEADER, np.dtype(np.uint8), _SIZE)
    headers, sizes = peek(file, in_bytes, 1)
    likely = partial(_likely, 1 << 16 if named else 32)
    begins_so = named and length is None and len(headers) and sizes[0] > 0 and likely(headers)[0]
    if begins_so or resembles(file, in_bytes, likely):
        if dtype is None:
            _check_usual(start[_HEADER.itemsize :][: sizes[0]], odd=sizes[0] % 2 == 1)
        elif sizes[0] % dtype.itemsize:
            raise ValueError(f"records of {sizes[0]:,} bytes cannot hold dtype={dtype}")
        layout = Layout(_HEADER, _USUAL if dtype is None else dtype, _SIZE)
        return tables_of(file, layout, _columns, format="wavedump")
    if not named or (dtype is None and lines.is_text(start)):
        return []
    if length is None:
        raise ValueError(wavedump_ascii.NEEDS_LENGTH)
    if dtype is None:
        _check_usual(start)
    layout = Layout(np.dtype([]), _USUAL if dtype is None else dtype, length)
    channel = wavedump_ascii.channel_from_name(file.path)
    return tables_of(file, layout, None, format="wavedump", headers=channel)


def _likely(boards: int, headers: NDArray[Any]) -> Mask:
    # In 32-bit samples every "field" is about the same.
    stands_out = headers["size"] // 2 > headers["channel"]
    return np.asarray((headers["board"] < boards) & (headers["channel"] < 128) & stands_out)


def _columns(headers: NDArray[Any]) -> Columns:
    return with_channel({n: headers[n] for n in (_HEADER.names or ())[1:]})


def _check_usual(stored: bytes, odd: bool = False) -> None:
    """Refuse samples that jump about as uint16, but make a waveform as another type."""
    raw = np.frombuffer(stored, np.uint8, len(stored) // 4 * 4)
    other = "uint8" * bool(odd)
    if len(raw) >= 32:
        bytewise, usual = (np.abs(np.diff(raw.view(t).astype(int))).mean() for t in ("u1", _USUAL))
        exponents = raw.view("<u4") >> 23 & 0xFF
        if wider := _wider_type(raw):
            other = wider
        elif usual > 128 * bytewise and np.mean(np.abs(np.diff(raw.astype(int))) < 16) > 0.9:
            other = "uint8"
        elif usual > 2000 and np.mean((exponents > 110) & (exponents < 145)) > 0.9:
            other = "float32"
        elif usual > 16 * np.abs(np.diff(raw.view("<i2").astype(int))).mean() and _is_about_0(raw):
            other = "int16"
    if other:
        raise ValueError(
            f'its samples look like {other}, but the file does not say; give dtype="{other}", '
            'or "uint16" if they are that'
        )


def _is_about_0(raw: NDArray[np.uint8]) -> bool:
    """As int16. Unsigned samples that clip at both ends would not be."""
    return bool(np.abs(raw.view("<i2").astype(int)).max() < 1 << 14)


def _wider_type(raw: NDArray[np.uint8]) -> str:
    """The type that NumPy's `tofile` would have had, if the top of each sample is only its sign
    or a likely exponent. Flat samples and lone spikes show nothing."""
    raw = raw[: len(raw) // 8 * 8]
    for name, bits in ("int64", 31), ("int32", 15):
        values = raw.view(name)
        is_small = ((values >> bits == 0) | (values >> bits == -1) | (values >> 16 == 0)).all()
        if is_small and np.mean(np.abs(values) > 1) > 0.5:
            return name
    words, exponents = raw.view(_USUAL).astype(int), raw.view("<u8") >> 52 & 0x7FF
    is_rough = np.abs(np.diff(words)).mean() > 2000
    return "float64" if is_rough and np.mean((exponents > 990) & (exponents < 1050)) > 0.9 else ""
