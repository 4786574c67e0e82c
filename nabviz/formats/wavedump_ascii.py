"""CAEN WaveDump text: a sample a line, and perhaps lines of `name: value` before each record."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile, groupby, islice
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.formats.headers import Columns, no_headers, with_channel
from nabviz.formats.records import lines
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table
from nabviz.wording import some_of

#: WaveDump writes each channel to a file of its own.
FILE_NAME = re.compile(r"wave_?([0-9]{1,3})\b.*", re.IGNORECASE)
NEEDS_LENGTH = "it has no record headers, so give length= for the samples in a record"

_LENGTH = "recordlength"
_NAMES = {
    "boardid": "board", "channel": "channel", "eventnumber": "event", "pattern": "pattern",
    "triggertimestamp": "time_tag", "dcoffsetdac": "dc_offset", "startindexcell": "start_cell",
}  # fmt: skip
_BLOCK_LINES = 1 << 16


def tables(candidate: Candidate) -> list[Table]:
    file, first = candidate.file, lines.first_lines(candidate)
    fields: dict[str, Any] = {"format": "wavedump"}
    records = lines.Records()
    if {_LENGTH, "eventnumber"} <= {_field(line)[0] for line in first[:100] if ":" in line}:
        with lines.opened(file) as text:
            left_out = _read_records(text, records)
    elif _is_bare(candidate, first):
        if candidate.length is None:
            raise ValueError(NEEDS_LENGTH)
        with lines.opened(file) as text:
            left_out = _read_bare(text, records, candidate.length)
        fields["headers"] = channel_from_name(file.path)
    else:
        return []
    # The time tag's tick depends on the board, so there is no `timestamp`.
    return records.tables(file, with_channel, left_out, candidate.dtype, **fields)


def channel_from_name(path: Path) -> Callable[[slice], Columns]:
    if not (name := FILE_NAME.match(path.name)):
        return no_headers
    return lambda span: {"channel": np.full(span.stop - span.start, int(name[1]), np.int32)}


def _is_bare(candidate: Candidate, first: list[str]) -> bool:
    """One column of numbers could be anything, so it takes the name or `format=` too."""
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
    """Each record's header, and the lines up to the next header."""
    header: dict[str, str] = {}
    body: list[str] = []
    for is_header, group in groupby(text, methodcaller("__contains__", ":")):
        if not is_header:
            body += group
            continue
        for name, value in map(_field, group):
            if name == _LENGTH:
                if _LENGTH in header:
                    yield header, body
                header, body = {}, []
            header[name] = value
    yield header, body


def _read_records(text: Iterable[str], records: lines.Records) -> str:
    """Returns what was left out."""
    left_out: list[str] = []
    for count, (header, body) in enumerate(_blocks(text), 1):
        try:
            cut = _drop_if_cut(body)
            samples = _numbers(body)
            length = lines.whole_number(header[_LENGTH]) if len(samples) else None
            if len(samples) == length:
                fields = {_NAMES[n]: lines.whole_number(header[n]) for n in _NAMES if n in header}
                records.add(fields, samples)
                left_out += [f"record {count + 1:,} is cut short"] * cut
            else:
                of = "" if length is None else f" of its {length:,}"
                left_out.append(f"record {count:,} has {len(samples):,}{of} samples")
        except ValueError as error:
            raise ValueError(f"record {count:,}: {error}") from None
    return some_of(left_out)


def _read_bare(text: Iterable[str], records: lines.Records, length: int) -> str:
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
    """Editors may leave off the last line's end, so that alone does not show it."""
    if not body or body[-1].endswith("\n") or not body[-1].strip(lines.PADDING):
        return False
    before, last = (len(line.strip(lines.PADDING)) for line in ["", *body[-2:]][-2:])
    if cut := last < before or not lines.is_number(body[-1]):
        body.pop()
    return cut


def _numbers(body: list[str]) -> NDArray[np.float32]:
    if not any(line.strip(lines.PADDING).strip() for line in body):
        return np.zeros(0, np.float32)
    try:
        return np.loadtxt(body, np.float32, None, ndmin=2).squeeze(axis=1)
    except ValueError:
        return np.array([lines.number(x) for x in body if x.strip(lines.PADDING)], np.float32)
