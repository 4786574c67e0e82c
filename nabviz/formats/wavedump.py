"""CAEN WaveDump files, binary and text, and any other file of samples without headers.

A binary file does not state the type of its samples. A text file has one sample on each line, and
may have lines of `name: value` before each record.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import dropwhile, groupby, islice
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Mask
from nabviz.formats.headers import Columns, no_headers, with_channel
from nabviz.formats.records import Layout, SizeField, lines, peek, resembles, tables_of
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table
from nabviz.wording import some_of

_HEADER = np.dtype(
    [(name, "<u4") for name in ("size", "board", "pattern", "channel", "event", "time_tag")]
)
_SIZE = SizeField("size", 1, _HEADER.itemsize)
_UINT16 = np.dtype("<u2")
#: WaveDump writes each channel to a file of its own.
FILE_NAME = re.compile(r"wave_?([0-9]{1,3})\b.*", re.IGNORECASE)
_NEEDS_LENGTH = "it has no record headers, so give length= for the samples in a record"
_LENGTH = "recordlength"
_NAMES = {
    "boardid": "board", "channel": "channel", "eventnumber": "event", "pattern": "pattern",
    "triggertimestamp": "time_tag", "dcoffsetdac": "dc_offset", "startindexcell": "start_cell",
}  # fmt: skip
_BLOCK_LINES = 1 << 16


def tables(candidate: Candidate) -> list[Table]:
    """Return the tables of a WaveDump file, binary or text, or none for any other file."""
    file, start, length, dtype, named = candidate
    if found := _text_tables(candidate):
        return found
    in_bytes = Layout(_HEADER, np.dtype(np.uint8), _SIZE)
    headers, sizes = peek(file, in_bytes, 1)
    likely = partial(_likely, 1 << 16 if named else 32)
    has_header = named and length is None and len(headers) and sizes[0] > 0 and likely(headers)[0]
    if has_header or resembles(file, in_bytes, likely):
        if dtype is None:
            _check_uint16(start[_HEADER.itemsize :][: sizes[0]], odd=sizes[0] % 2 == 1)
        elif sizes[0] % dtype.itemsize:
            raise ValueError(f"records of {sizes[0]:,} bytes cannot hold dtype={dtype}")
        layout = Layout(_HEADER, _UINT16 if dtype is None else dtype, _SIZE)
        return tables_of(file, layout, _columns, format="wavedump")
    if not named or (dtype is None and lines.is_text(start)):
        return []
    if length is None:
        raise ValueError(_NEEDS_LENGTH)
    if dtype is None:
        _check_uint16(start)
    layout = Layout(np.dtype([]), _UINT16 if dtype is None else dtype, length)
    channel = _channel_from_name(file.path)
    return tables_of(file, layout, None, format="wavedump", headers=channel)


def _likely(boards: int, headers: NDArray[Any]) -> Mask:
    """Return which of these headers have plausible values."""
    # If these are really 32-bit samples, all the "fields" have about the same value.
    stands_out = headers["size"] // 2 > headers["channel"]
    return np.asarray((headers["board"] < boards) & (headers["channel"] < 128) & stands_out)


def _columns(headers: NDArray[Any]) -> Columns:
    return with_channel({n: headers[n] for n in (_HEADER.names or ())[1:]})


def _check_uint16(stored: bytes, odd: bool = False) -> None:
    """Raise ValueError if the samples look like noise as uint16, but like a waveform otherwise."""
    raw = np.frombuffer(stored, np.uint8, len(stored) // 4 * 4)
    other = "uint8" if odd else ""
    if len(raw) >= 32:
        bytewise, usual = (np.abs(np.diff(raw.view(t).astype(int))).mean() for t in ("u1", _UINT16))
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
    """Return whether the samples are near 0 as int16. Clipped unsigned samples would not be."""
    return bool(np.abs(raw.view("<i2").astype(int)).max() < 1 << 14)


def _wider_type(raw: NDArray[np.uint8]) -> str:
    """Return the 32-bit or 64-bit type that the samples seem to have, or "".

    NumPy's `tofile` often writes such a type. It shows in the top bits of each sample, which hold
    only a sign or a plausible exponent. Flat samples and single spikes are not evidence.
    """
    raw = raw[: len(raw) // 8 * 8]
    for name, bits in ("int64", 31), ("int32", 15):
        values = raw.view(name)
        is_small = ((values >> bits == 0) | (values >> bits == -1) | (values >> 16 == 0)).all()
        if is_small and np.mean(np.abs(values) > 1) > 0.5:
            return name
    words, exponents = raw.view(_UINT16).astype(int), raw.view("<u8") >> 52 & 0x7FF
    is_rough = np.abs(np.diff(words)).mean() > 2000
    return "float64" if is_rough and np.mean((exponents > 990) & (exponents < 1050)) > 0.9 else ""


def _text_tables(candidate: Candidate) -> list[Table]:
    file, first = candidate.file, lines.first_lines(candidate)
    fields: dict[str, Any] = {"format": "wavedump"}
    records = lines.Records()
    if {_LENGTH, "eventnumber"} <= {_field(line)[0] for line in first[:100] if ":" in line}:
        with lines.opened(file) as text:
            left_out = _read_text_records(text, records)
    elif _is_bare_text(candidate, first):
        if candidate.length is None:
            raise ValueError(_NEEDS_LENGTH)
        with lines.opened(file) as text:
            left_out = _read_bare_text(text, records, candidate.length)
        fields["headers"] = _channel_from_name(file.path)
    else:
        return []
    # The time tag's tick depends on the board, so there is no `timestamp`.
    return records.tables(file, with_channel, left_out, candidate.dtype, **fields)


def _channel_from_name(path: Path) -> Callable[[slice], Columns]:
    """Return a header reader that gives every row the channel N of a file named `waveN`."""
    if not (name := FILE_NAME.match(path.name)):
        return no_headers
    return lambda span: {"channel": np.full(span.stop - span.start, int(name[1]), np.int32)}


def _is_bare_text(candidate: Candidate, first: list[str]) -> bool:
    """Return whether this is WaveDump text without headers.

    One column of numbers could be anything, so the file's name or `format=` must say so too.
    """
    path = candidate.file.path
    as_written = path.suffix.lower() == ".txt" or candidate.length
    if not (candidate.named or (FILE_NAME.match(path.name) and as_written)):
        return False
    last = [line for line in first[:-1] if line.strip(lines.PADDING)][-3:]
    return lines.is_text(candidate.start) and bool(last) and all(map(lines.is_number, last))


def _field(line: str) -> tuple[str, str]:
    name, _, value = line.partition(":")
    return re.sub("[^a-z]", "", name.lower()), value


def _blocks(text: Iterable[str]) -> Iterator[tuple[dict[str, str], list[str]]]:
    """Yield each record's header, with the lines that follow it up to the next header."""
    header: dict[str, str] = {}
    body: list[str] = []
    for is_header, group in groupby(text, methodcaller("__contains__", ":")):
        if not is_header:
            body += group
            continue
        for name, value in map(_field, group):
            if name == _LENGTH:
                # What precedes the first length is a title, unless it has an event number.
                if _LENGTH in header or "eventnumber" in header:
                    yield header, body
                header, body = {}, []
            header[name] = value
    yield header, body


def _read_text_records(text: Iterable[str], records: lines.Records) -> str:
    """Add the file's records to `records`. Return a note on those that were left out."""
    left_out: list[str] = []
    for count, (header, body) in enumerate(_blocks(text), 1):
        if _LENGTH not in header:
            left_out.append(f"record {count:,} has no Record Length")
            continue
        try:
            cut = _drop_if_cut(body)
            samples = _numbers(body)
            length = lines.whole_number(header[_LENGTH]) if len(samples) else None
            if len(samples) == length:
                fields = {_NAMES[n]: lines.whole_number(header[n]) for n in _NAMES if n in header}
                records.add(fields, samples)
                if cut:
                    left_out.append(f"record {count + 1:,} is cut short")
            else:
                of = "" if length is None else f" of its {length:,}"
                left_out.append(f"record {count:,} has {len(samples):,}{of} samples")
        except ValueError as error:
            raise ValueError(f"record {count:,}: {error}") from None
    return some_of(left_out)


def _read_bare_text(text: Iterable[str], records: lines.Records, length: int) -> str:
    """Cut the samples into records of `length`. Return a note on what was left over."""
    text = dropwhile(lambda line: not lines.is_number(line), text)
    rest, cut = np.zeros(0, np.float32), False
    while block := list(islice(text, max(_BLOCK_LINES, min(length, 1 << 20)))):
        cut = _drop_if_cut(block)
        rest = np.concatenate([rest, _numbers(block)])
        whole = len(rest) // length * length
        for start in range(0, whole, length):
            records.add({}, rest[start : start + length])
        rest = rest[whole:]
    cause = f"the last is cut short, with {len(rest):,} of {length:,} samples"
    return cause if cut or rest.size else ""


def _drop_if_cut(body: list[str]) -> bool:
    """Remove the last line if it was cut short, and return whether it was.

    A missing newline alone does not show that, because editors may leave it off.
    """
    if not body or body[-1].endswith("\n") or not body[-1].strip(lines.PADDING):
        return False
    before, last = (len(line.strip(lines.PADDING)) for line in ["", *body[-2:]][-2:])
    cut = last < before or not lines.is_number(body[-1])
    if cut:
        body.pop()
    return cut


def _numbers(body: list[str]) -> NDArray[np.float32]:
    if not any(line.strip(lines.PADDING).strip() for line in body):
        return np.zeros(0, np.float32)
    try:
        return np.loadtxt(body, np.float32, None, ndmin=2).squeeze(axis=1)
    except ValueError:
        return np.array([lines.number(x) for x in body if x.strip(lines.PADDING)], np.float32)
