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
from nabviz.formats import bare
from nabviz.formats.headers import Columns, no_headers, with_channel
from nabviz.formats.records import Layout, SizeField, lines, peek, resembles, tables_of
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table
from nabviz.wording import some_of

_HEADER = np.dtype(
    [(name, "<u4") for name in ("size", "board", "pattern", "channel", "event", "time_tag")]
)
_SIZE = SizeField("size", 1, _HEADER.itemsize)
_UINT16, _FLOAT32 = np.dtype("<u2"), np.dtype("<f4")
_X742_HEADER = np.dtype([*_HEADER.descr, ("dc_offset", "<u4"), ("start_cell", "<u4")])
_X742_LENGTHS = (136, 256, 520, 1024)
#: The x742 has up to four groups of eight channels. Each group also records a trigger input, whose
#: file is named like TR_0_1 for group 1. nabviz numbers the triggers after the other channels.
_GROUP, _FIRST_TRIGGER = 8, 32
_TRIGGER = re.compile(r"TR_[01]_([0-3])\b", re.IGNORECASE)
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
    likely, columns = partial(_likely, 1 << 16 if named else 32), partial(_columns, file.path)
    if layout := _x742_layout(candidate, likely):
        return tables_of(file, layout, columns, format="wavedump")
    if dtype is None and _TRIGGER.match(file.path.name):  # Only the x742 writes such a file.
        dtype = _FLOAT32
    in_bytes = Layout(_HEADER, np.dtype(np.uint8), _SIZE)
    headers, sizes = peek(file, in_bytes, 1)
    has_header = named and length is None and len(headers) and sizes[0] > 0 and likely(headers)[0]
    if has_header or resembles(file, in_bytes, likely):
        if dtype is None:
            other = bare.other_type(start[_HEADER.itemsize :][: sizes[0]])
            _ask_for_type("uint8" if sizes[0] % 2 else other)
        elif sizes[0] % dtype.itemsize:
            raise ValueError(f"records of {sizes[0]:,} bytes cannot hold dtype={dtype}")
        layout = Layout(_HEADER, _UINT16 if dtype is None else dtype, _SIZE)
        return tables_of(file, layout, columns, format="wavedump")
    if not named or (dtype is None and lines.is_text(start)):
        return []
    return _bare_tables(candidate._replace(dtype=dtype))


def _bare_tables(candidate: Candidate) -> list[Table]:
    file, start, length, dtype, _ = candidate
    sign, other = bare.sign_of_headers(candidate), bare.other_type(start) if dtype is None else ""
    if sign and (length is None or other):
        raise ValueError(f"{sign}, in a format that nabviz does not know; {bare.READ_IT_YOURSELF}")
    if length is None:
        raise ValueError(_NEEDS_LENGTH)
    _ask_for_type(other)
    caution = sign and (
        f"{file.path.name} is read as bare samples, but {sign}. Header bytes that are read as "
        f"samples give wrong energies; {bare.READ_IT_YOURSELF}"
    )
    layout = Layout(np.dtype([]), _UINT16 if dtype is None else dtype, length)
    channel = _channel_from_name(file.path)
    return tables_of(file, layout, None, format="wavedump", headers=channel, caution=caution)


def _x742_layout(candidate: Candidate, likely: Callable[[NDArray[Any]], Mask]) -> Layout | None:
    """Return the layout if the headers have eight words, or None.

    The two further words are small integers, which no float32 sample is, except for 0.
    """
    start, size = candidate.start, _X742_HEADER.itemsize
    if len(start) < size:
        return None
    first = np.frombuffer(start, _X742_HEADER, 1)[0]
    stored, largest = start[size : first["size"]], max(first["dc_offset"], first["start_cell"])
    if largest >= 1 << 20 or not bare.are_floats(stored) or not any(stored):
        return None
    for counted in size, _HEADER.itemsize:  # The size may count only the usual six words.
        layout = Layout(_X742_HEADER, _FLOAT32, SizeField("size", 1, counted))
        is_usual = (int(first["size"]) - counted) / _FLOAT32.itemsize in _X742_LENGTHS
        if (largest or is_usual) and resembles(candidate.file, layout, likely):
            headers, _ = peek(candidate.file, layout)
            if 2 * np.sum(likely(headers) & (headers["start_cell"] < 1 << 20)) > len(headers):
                return layout
    return None


def _likely(boards: int, headers: NDArray[Any]) -> Mask:
    """Return which of these headers have plausible values."""
    # If these are really 32-bit samples, all the "fields" have about the same value.
    stands_out = headers["size"] // 2 > headers["channel"]
    return np.asarray((headers["board"] < boards) & (headers["channel"] < 128) & stands_out)


def _columns(path: Path, headers: NDArray[Any]) -> Columns:
    return _named_columns(path, {n: headers[n] for n in (headers.dtype.names or ())[1:]})


def _named_columns(path: Path, own: Columns) -> Columns:
    """Make the columns. An x742's header counts channels within a group, so its name counts too."""
    columns, channel = with_channel(own), _channel_in(path)
    if "channel" in columns and channel is not None:
        if _TRIGGER.match(path.name):
            columns["channel"][:] = channel
        elif path.name.lower().startswith("wave_") and channel < _FIRST_TRIGGER:
            columns["channel"][columns["channel"] == channel % _GROUP] = channel
    return columns


def _ask_for_type(other: str) -> None:
    if other:
        raise ValueError(
            f'its samples look like {other}, but the file does not say; give dtype="{other}", '
            'or "uint16" if you are sure that they have that type'
        )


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
    # The time tag's tick depends on the board, so there is no `timestamp` without `tick=`.
    columns = partial(_named_columns, file.path)
    return records.tables(file, columns, left_out, candidate.dtype, **fields)


def has_own_name(path: Path) -> bool:
    """Return whether a file is named as WaveDump names its files."""
    return _channel_in(path) is not None


def _channel_in(path: Path) -> int | None:
    if trigger := _TRIGGER.match(path.name):
        return _FIRST_TRIGGER + int(trigger[1])
    name = FILE_NAME.match(path.name)
    return int(name[1]) if name else None


def _channel_from_name(path: Path) -> Callable[[slice], Columns]:
    """Return a header reader that gives every row the channel in the file's name."""
    if (channel := _channel_in(path)) is None:
        return no_headers
    return lambda span: {"channel": np.full(span.stop - span.start, channel, np.int32)}


def _is_bare_text(candidate: Candidate, first: list[str]) -> bool:
    """Return whether this is WaveDump text without headers.

    One column of numbers could be anything, so the file's name or `format=` must say so too.
    """
    path = candidate.file.path
    as_written = path.suffix.lower() == ".txt" or candidate.length
    if not (candidate.named or (has_own_name(path) and as_written)):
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
    triggers: dict[str, str] = {}
    for count, (header, body) in enumerate(_blocks(text), 1):
        channel = header.get("channel", "").strip(lines.PADDING)
        if trigger := _TRIGGER.fullmatch(channel):
            # WaveDump may name a trigger only in its first record, and give it a number after that.
            group = int(trigger[1])
            triggers[channel] = triggers[str(_GROUP * (group + 1))] = str(_FIRST_TRIGGER + group)
        if channel in triggers:
            header["channel"] = triggers[channel]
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
