"""Records that a digitizer wrote as text, perhaps saved again from a spreadsheet since."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, KeysView, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.formats.headers import Columns, rows_of
from nabviz.formats.readers import ArrayReader
from nabviz.formats.records.tables import Part, assemble
from nabviz.formats.stored import Candidate, StoredFile
from nabviz.formats.table import MAX_TABLES, Table

#: What a spreadsheet leaves around a line's cells, and in a blank row.
PADDING = ' \t\r\n";,|'

_NUMBER = re.compile(r"[-+]?([0-9]{1,30}([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([.,\s'][0-9]{3})+")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")


def is_text(start: bytes) -> bool:
    """Return whether bytes are text. Samples may be printable too, but form no lines or numbers."""
    if re.search(rb"[\x00-\x08\x0e-\x19]", start):
        return False
    return bool(re.search(rb"[\r\n]", start) or re.fullmatch(rb"[-+0-9eE.,; \t]+", start))


def first_lines(candidate: Candidate) -> list[str]:
    """Return the lines at the start of the file. The last of them may be cut short."""
    return re.split(r"\r\n?|\n", candidate.start.decode("utf-8-sig", "replace"))


@contextmanager
def opened(file: StoredFile) -> Iterator[io.TextIOWrapper]:
    with file.opened() as stream, io.TextIOWrapper(stream, "utf-8-sig", "replace") as text:
        yield text


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip(PADDING)))


def number(cell: str) -> float:
    """Parse a number that has a decimal point or a decimal comma."""
    if not is_number(cell):
        raise ValueError(f"{cell.strip()[:40]!r} is not a number")
    return float(cell.strip(PADDING).replace(",", "."))


def whole_number(cell: str) -> int:
    """Parse an integer, also in hex or as a spreadsheet writes it: 12,0 or 1.2E+09 or 1,200,000."""
    cell = cell.strip(PADDING)
    if _AMBIGUOUS.fullmatch(cell):
        raise ValueError(f"{cell!r} is ambiguous; save it without thousands separators or decimals")
    if _THOUSANDS.fullmatch(cell):
        cell = re.sub("[^0-9]", "", cell)
    value: float
    if re.fullmatch(r"[0-9]{1,19}|0[xX][0-9a-fA-F]{1,16}", cell):
        value = int(cell, 16 if "x" in cell.lower() else 10)
    else:
        value = number(cell)
    if value % 1 or not 0 <= value < 1 << 63:
        raise ValueError(f"{cell[:40]!r} is not a whole number from 0 to 2^63")
    return int(value)


class Records:
    """Gathers parsed records in memory, by their length."""

    def __init__(self) -> None:
        self._samples: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._fields: defaultdict[int, list[tuple[float, ...]]] = defaultdict(list)
        self._names: tuple[str, ...] = ()
        self._dtype: np.dtype[Any] = np.dtype(np.uint16)

    @property
    def lengths(self) -> KeysView[int]:
        return self._samples.keys()

    def add(self, fields: Mapping[str, float], samples: NDArray[Any]) -> None:
        if not self._samples:
            self._names, self._dtype = tuple(fields), samples.dtype
        if missing := [name for name in self._names if name not in fields]:
            raise ValueError(f"its header has no {missing[0]}")
        self._samples[len(samples)] += samples.tobytes()
        self._fields[len(samples)].append(tuple(fields[name] for name in self._names))
        if len(self._samples) > MAX_TABLES:
            raise ValueError(f"the records have over {MAX_TABLES} different lengths")

    def tables(
        self,
        file: StoredFile,
        columns: Callable[[Columns], Columns],
        left_out: str,
        dtype: np.dtype[Any] | None = None,
        **fields: Any,
    ) -> list[Table]:
        """Make tables as `tables_of` does. `left_out` says which records were skipped, and why."""
        parts = []
        for length, stored in self._samples.items():
            rows = self._fields[length]
            samples = np.frombuffer(stored, self._dtype).reshape(len(rows), length)
            own = dict(zip(self._names, map(np.array, zip(*rows, strict=True)), strict=True))
            parts.append(_part(_narrowed(samples, dtype), columns(own) if own else {}))
        return assemble(file, parts, left_out, **fields)


def _narrowed(samples: NDArray[Any], dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """Convert samples to `dtype`, or to uint16 if that is None, unless a value would change."""
    with np.errstate(invalid="ignore", over="ignore"):
        narrow = samples.astype(np.uint16 if dtype is None else dtype, copy=False)
    return narrow if np.array_equal(narrow, samples) else samples


def _part(samples: NDArray[Any], columns: Columns) -> Part:
    return Part(
        ArrayReader(samples, "text"),
        partial(rows_of, columns) if columns else None,
        lambda rows: _part(samples[rows], rows_of(columns, rows)),
    )
