"""The tables that a file of records makes: one for each length and sample period."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats, Integers
from nabviz.formats.headers import Columns, no_headers
from nabviz.formats.readers import Reader
from nabviz.formats.records.framing import Layout, frame
from nabviz.formats.records.reader import RecordReader
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import NoRecordsError, Table, Tags, with_distinct_names
from nabviz.wording import counted

#: A sample period in ns, or a function that gives each row's period from its headers (0: unknown).
Period = float | Callable[[Columns], Floats] | None


class Part(NamedTuple):
    """A file's records of one length."""

    reader: Reader
    headers: Callable[[slice], Columns] | None
    #: Makes a `Part` of only some of the rows.
    select: Callable[[Integers], "Part"]


def tables_of(
    file: StoredFile,
    layout: Layout,
    columns: Callable[[NDArray[Any]], Columns] | None,
    **fields: Any,
) -> list[Table]:
    """Return a table for each record length, named like "name@2500" if there are several.

    `columns` turns some records' headers into columns. `fields` are further fields of each `Table`.
    """

    def part(reader: RecordReader) -> Part:
        def headers(span: slice) -> Columns:
            found = columns(reader.headers(span)) if columns else {}
            return {name: values.copy() for name, values in found.items()}

        return Part(reader, headers if columns else None, lambda rows: part(reader.select(rows)))

    found, reason = frame(file, layout)
    parts = [part(RecordReader(file, layout, records)) for records in found]
    return assemble(file, parts, reason, **fields)


def assemble(
    file: StoredFile,
    parts: list[Part],
    left_out: str,
    *,
    name: str = "",
    sample_period: Period = None,
    caution: str = "",
    headers: Callable[[slice], Columns] = no_headers,
    **fields: Any,
) -> list[Table]:
    """Make tables of the `parts`. `left_out` says what in the file is in no part, and why."""
    listed = sum(part.reader.count for part in parts if not part.reader.length)
    parts = [part for part in parts if part.reader.length]
    if listed and not parts:
        raise NoRecordsError("it was saved in list mode: its records have no samples")
    if not parts:
        raise NoRecordsError(left_out or "it is empty but for its header")
    if listed:
        left_out = f"{listed:,} have no samples; {left_out}".rstrip("; ")
    if left_out:
        count = sum(part.reader.count for part in parts)
        whole = f"{file.path.name} has {counted(count, 'whole record')}"
        caution = f"{whole}, and the rest is left out: {left_out}. {caution}".rstrip(". ")
    return with_distinct_names(
        [
            Table(
                name=name,
                tags=Tags(name, str(each.reader.length), f"{period:g}ns" if period else "unknown"),
                file=file,
                reader=each.reader,
                sample_period=period,
                caution=caution,
                headers=each.headers or headers,
                **fields,
            )
            for part in parts
            for period, each in _by_period(part, sample_period)
        ]
    )


def _by_period(part: Part, period: Period) -> Iterator[tuple[float | None, Part]]:
    if not callable(period):
        yield period, part
        return
    assert part.headers
    periods = period(part.headers(slice(0, part.reader.count)))
    values = np.unique(periods).tolist()
    for value in values:
        rows = np.flatnonzero(periods == value)
        yield value or None, part.select(rows) if len(values) > 1 else part
