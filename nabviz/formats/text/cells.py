"""Parsing delimited text into numbers, and into the lines of words above the numbers."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, repeat, zip_longest
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.formats.table import MAX_TABLES

MAX_BYTES = 256 << 20
MAX_LINE = 32 << 20
MAX_NUMBERS = 64_000_000
#: A line or column with fewer numbers than this is a waveform only if the user says so.
SHORTEST = 16
_BLOCK = 1 << 20
#: Empty columns and notes beside the samples are looked for in this many lines, if they have no
#: more than this many cells. In wider lines, each line is a waveform.
_TOP_LINES, _MOST_COLUMNS = 300, 200
_COMMENT = re.compile(r"\s*#(\s|$)")
_NOT_AVAILABLE = re.compile(r"#?n/?a|#?[a-z/0]+[!?]", re.IGNORECASE)
_QUOTED_COMMA = re.compile(r'"([-+]?\d+),(\d[^",\n]*)"')


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


class Dialect(NamedTuple):
    #: The separator, or None for any run of spaces.
    separator: str | None
    #: How many cells at the start of a line are not numbers, such as row names or Tektronix notes.
    labels: int = 0

    def lines(self, text: str) -> list[str]:
        """Split text into lines with decimal points, and no quotes, labels or final separators."""
        if self.separator != ",":
            text = text.replace(",", ".")
        elif '"' in text:
            text = _QUOTED_COMMA.sub(r"\1.\2", text)
        text = text.replace('"', "").replace("−", "-").replace("∞", "inf")
        ends = f"{self.separator or ''} \t\x1a"
        lines = [line.rstrip(ends) for line in text.split("\n")]
        if self.labels:
            return ["".join(line.split(self.separator, self.labels)[-1:]) for line in lines]
        return lines

    def cells(self, line: str, most: int | None = None) -> list[str]:
        """Split one of the `lines` into cells. A unit in brackets stays with its name."""
        line = re.sub(r"^ *[#%](?!\d) *| (?=[(\[])", "", line[: most and 100 * most])
        return [cell.strip() for cell in line.split(self.separator)[:most]]


class Sheet(NamedTuple):
    #: The cells of the lines above the numbers.
    above: list[list[str]]
    #: The rows of each width, and the line on which the first of them is.
    rows: dict[int, Floats]
    first_lines: dict[int, int]
    #: Whether the last line was cut short, and is left out.
    is_cut: bool
    #: Whether the numbers are written as integers.
    is_whole: bool
    #: The first cells of the first rows, as written: "0" may be a label where "0.0" is not.
    corner: list[list[str]]
    #: The columns that have no numbers at all, and lie between columns that have.
    empty: list[int]


def read_sheet(stream: TextIO, size: int) -> Sheet | None:
    """Parse a whole text file. Return None if it is not a table of numbers."""
    blocks, head = _blocks(stream), ""
    while head.count("\n") < 4 and (block := next(blocks, "")):
        head += block
    if not (sample := _sample(head)):
        return None
    dialect = _dialect(sample, head)
    cells_per_byte = sum(len(x.split(dialect.separator)) for x in sample) / len("\n".join(sample))
    if size > MAX_BYTES or size * cells_per_byte > MAX_NUMBERS:
        raise ValueError(
            f"it is {size >> 20:,} MB of text, and the limit is {MAX_BYTES >> 20} MB or about "
            f"{MAX_NUMBERS:,} numbers; split it, or save it as .npy or HDF5"
        )
    head, blank, width = _without_notes(head, dialect)
    lines = dialect.lines(head)
    above, start = _heading(dialect, lines)
    filled = (line for line in lines[start:] if line.strip() and not _COMMENT.match(line))
    corner = [dialect.cells(line, SHORTEST) for line in islice(filled, SHORTEST)]
    rows = _Rows(dialect, start, width)
    for block in chain(head.split("\n", start)[start:], blocks):
        whole, newline, rest = block.rpartition("\n")
        if newline:
            rows.add(whole)
        if rest.strip():
            rows.add_unfinished(rest, sample[:-1])
    rows.drop_short_end()
    arrays = {w: np.frombuffer(values).reshape(-1, w) for w, values in rows.values.items()}
    if not arrays:
        return None
    is_whole = not any("." in line for line in dialect.lines("\n".join(sample)))
    grid = arrays[max(arrays)]
    empty = [k for k in blank if k < grid.shape[1] and np.isnan(grid[:, k]).all()]
    return Sheet(above, arrays, rows.first_lines, rows.is_cut, is_whole, corner, empty)


def _blocks(stream: TextIO) -> Iterator[str]:
    """Yield the text in blocks of whole lines, about 1 MB at a time."""
    while block := stream.read(_BLOCK):
        rest = stream.readline(MAX_LINE - _BLOCK)
        if len(rest) == MAX_LINE - _BLOCK:
            raise ValueError(f"a line is longer than the limit of {MAX_LINE >> 20} MB")
        yield block + rest


def _sample(head: str) -> list[str]:
    """Return the starts of some lines of numbers, or none if such lines are rare."""
    lines = [line[:2000] for line in head.split("\n")]
    lines = [line for line in lines if line.strip(' \t,;|"') and not _COMMENT.match(line)][-200:]
    pure, labelled = [], []
    for line in lines:
        words = re.findall(r'[^\s,;|"]+', line.replace("−", "-"))[:100]
        numbers = [is_number(word) for word in words]
        if all(numbers):
            pure.append(line)
        elif sum(numbers) > max(2, len(numbers) / 2) or numbers[:2] == [True, True]:
            labelled.append(line)
    sample = max(pure, labelled, key=len)
    return sample if 3 * len(sample) >= len(lines) else []


def _dialect(sample: list[str], head: str) -> Dialect:
    text = "\n".join(line.strip().rstrip(",;|") for line in sample)
    unquoted = re.sub(r'"[^"\n]*"', "0.0", text)
    separator = next((mark for mark in ";|" if mark in unquoted), None)
    if separator is None and re.search(r"[^,\s] *\t", unquoted):
        separator = "\t"
    elif separator is None and "," in unquoted and not _has_decimal_commas(unquoted, head):
        separator = ","
    if separator is None and re.search(r"\d([;|,] *)+$", sample[-1]):
        separator = sample[-1].rstrip()[-1]
    _check_thousands(text if separator != "," else " ".join(re.findall(r'"([^"\n]*)"', text)))

    dialect = Dialect(separator)
    labels = Counter(
        next((k for k, cell in enumerate(line.split(separator)) if is_number(cell)), 0)
        for line in dialect.lines("\n".join(sample))
    )
    return Dialect(separator, 0 if 0 in labels else labels.most_common(1)[0][0])


def _has_decimal_commas(text: str, head: str) -> bool:
    """Return whether commas are decimal marks, in text with no separator but commas and spaces."""
    lines = text.split("\n")
    if not all(re.fullmatch(r"([-+]?\d+(,\d+)?([eE][-+]?\d*)?(\s+|$))*-?", x) for x in lines[:-1]):
        return False
    if "." in text or re.search(r",[^\d\n]|,\d+,", text):
        return False
    if " " in text or re.search(r",0\d|^-0,|,\d+[eE]", text, re.MULTILINE):
        return True
    # This is either one column of numbers such as 12,5 or two columns of integers.
    firsts = [line.partition(",")[0] for line in lines[:-1]]
    steps = np.diff([float(first) for first in firsts if is_number(first)])
    if re.search(r"^(.*[^\W\d].*,.*\w|,0)", head[:2000], re.MULTILINE) or (steps > 0).all():
        return False
    if sum("," not in line for line in lines) > 1:
        return True
    raise ValueError(
        f"{lines[0]!r} could be one number or two; use decimal points, part the columns with "
        'semicolons, or name both in a first line such as "ch1,ch2"'
    )


def _check_thousands(text: str) -> None:
    """Refuse a mark that always has three digits after it, if it might group thousands."""
    words = re.findall(r"[\d.,eE]+", text) if "," in text else []
    for mark in ",.":
        marked = [word for word in words if mark in word.strip(",")]
        grouped = re.compile(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+([.,]\d*)?")
        # The last may have been cut short.
        if marked and all(map(grouped.fullmatch, marked[:-1] or marked)):
            raise ValueError(
                f"{marked[0]!r} is ambiguous, as its {mark!r} may mark decimals or thousands; "
                "save it with decimal points and no thousands separators"
            )


def _without_notes(head: str, dialect: Dialect) -> tuple[str, list[int], int]:
    """Erase the notes that an oscilloscope writes between its channels, or to their right.

    A note is a word and the value after it, in columns that hold nothing else. Return the text, the
    columns that are empty in its first lines, and the number of columns if the table is narrow and
    tall, or else 0. Columns are counted from the end of the dialect's labels.
    """
    separator, lines = dialect.separator, head.split("\n", _TOP_LINES)
    if separator is None or any(x.count(separator) > _MOST_COLUMNS for x in lines[:_TOP_LINES]):
        return head, [], 0
    # Erasing goes by position, so quotes around a separator must not hide or add a cell.
    split = re.compile(rf'[{separator}]( *"[^"]*" *(?=[{separator}]|$)|[^{separator}]*)')
    written = [split.findall(separator + line) for line in lines[:_TOP_LINES]]
    rows = {}
    for k, cells in enumerate(written):
        kinds = "".join(map(_kind, cells[dialect.labels :])).rstrip(" ")
        if kinds.startswith("0"):
            rows[k] = kinds.replace("a0", "aa")
    columns = ["".join(column) for column in zip_longest(*rows.values(), fillvalue=" ")]
    # Words that go on to the last line are part of the table, and the user must hear of them.
    blank = [k for k, kinds in enumerate(columns) if "0" not in kinds and kinds.endswith(" ")]
    if len(rows) >= SHORTEST:
        for k, kinds in rows.items():
            notes = [c for c in blank if kinds[c : c + 1] == "a"]
            on_the_left = enumerate(written[k][: dialect.labels], -dialect.labels)
            notes += [c for c, cell in on_the_left if separator in cell]
            if notes:
                placed = enumerate(written[k], -dialect.labels)
                lines[k] = separator.join("" if c in notes else cell for c, cell in placed)
    filled = [k for k, kinds in enumerate(columns) if kinds.count("0") >= SHORTEST]
    return "\n".join(lines), blank, filled[-1] + 1 if 0 < len(filled) < SHORTEST else 0


def _kind(cell: str) -> str:
    """Return "0" for a number, "a" for a word, and " " for an empty cell."""
    text = cell.strip(' \t"').replace(",", ".").replace("−", "-").replace("∞", "inf")
    return " " if not text else "0" if is_number(text) else "a"


def _heading(dialect: Dialect, lines: list[str]) -> tuple[list[list[str]], int]:
    """Return the cells of each line above the numbers, and the line at which the numbers start."""
    above: list[list[str]] = []
    filled = [k for k, line in enumerate(lines[:100_000]) if line]
    for k, following in zip(filled, [*filled[1:], None], strict=False):
        cells = dialect.cells(lines[k], 1000)
        below = [] if following is None else dialect.cells(lines[following], 1000)
        is_data = not _COMMENT.match(lines[k]) and not (dialect.labels and len(cells) < 2)
        is_data = is_data and _is_data(cells, below, above[-1] if above else [])
        if is_data and not (below and _is_numbering(cells, below)):
            return above, k
        above.append(dialect.cells(lines[k]))
        if is_data:
            return above, k + 1
    return above, len(lines)


def _is_data(cells: list[str], below: list[str], above: list[str]) -> bool:
    """Return whether a line holds samples.

    A first row with a bad cell counts as samples, so that it is refused and not taken for a title.
    """
    numbers, numbers_below = ([is_number(cell) for cell in each] for each in (cells, below))
    if numbers == [True] and below:
        return any(numbers_below)
    if any(numbers) and all(n or not cell for n, cell in zip(numbers, cells, strict=True)):
        return True
    if len(cells) != len(below) or not all(numbers_below):
        is_nearly_all = sum(numbers) >= 8 * max(1, len(cells) - sum(numbers))
        return is_nearly_all or (numbers[:1] == [True] and numbers == numbers_below)
    is_under_names = len(above) == len(cells) and not any(map(is_number, above))
    return (
        2 * sum(numbers) + any(numbers[:1]) > len(cells)
        or (any(numbers) and is_under_names)
        or any(map(_NOT_AVAILABLE.fullmatch, cells))
    )


def _is_numbering(cells: list[str], below: list[str]) -> bool:
    """Whether a line numbers the columns, as pandas does, or gives each its time."""
    numbers = [cell for cell in cells if is_number(cell)]
    if cells == ["0"]:
        return len(below) == 2
    if cells == ["0", "1"]:
        return below[0] != "1"
    if not cells[0] and below[0] == "0" and all(map(str.isdecimal, cells[1:])):
        return True  # These are some of a DataFrame's columns, beside its index.
    if len(cells) > 2 or not cells[0]:
        for first in 0, 1:
            if numbers == [str(first + k) for k in range(len(numbers))]:
                return True
    with np.errstate(all="ignore"):
        steps = np.diff([float(number) for number in numbers])
        return (
            len(numbers) >= SHORTEST
            and steps[0] > 0
            and bool(np.allclose(steps, steps[0], 1e-3, 0))
        )


class _Rows:
    """Collects the lines of numbers, grouped by their number of cells."""

    def __init__(self, dialect: Dialect, lines_above: int, width: int) -> None:
        """`width` is the number of columns, if empty cells at the end of a line are NaN, or 0."""
        self._width = width
        self._dialect, self._line, self._last_width = dialect, lines_above, 0
        self.values: dict[int, array[float]] = {}
        self.first_lines: dict[int, int] = {}
        self.is_cut = False

    def add(self, text: str) -> None:
        lines, separator = self._dialect.lines(text), self._dialect.separator
        first, self._line = self._line + 1, self._line + len(lines)
        if not any(map(str.strip, lines)):
            return
        if separator:
            lines = self._with_nan(lines, text, separator)
        try:
            block = np.loadtxt(lines, delimiter=separator, comments=None, ndmin=2)
        except ValueError:  # Several widths, a cell of spaces, a comment or a fault.
            for number, line in enumerate(lines, first):
                if line.strip() and not _COMMENT.match(line):
                    self._keep(_numbers(line.split(separator), number), number)
        else:
            self._keep(block, first + next(k for k, line in enumerate(lines) if line))

    def _with_nan(self, lines: list[str], text: str, separator: str) -> list[str]:
        """Write "nan" in the empty cells of `lines`, which were made from `text`."""
        last = self._width - 1
        if last > 0 and sum(map(str.count, lines, repeat(separator))) < last * len(lines):
            for k, written in enumerate(text.split("\n")):
                is_complete = written.count(separator) >= last + self._dialect.labels
                if lines[k] and is_complete and not _COMMENT.match(lines[k]):
                    lines[k] += f"{separator}nan" * (last - lines[k].count(separator))
        gap, filled = 2 * separator, f"{separator}nan{separator}"
        if gap not in text:
            return lines
        return "\n".join(lines).replace(gap, filled).replace(gap, filled).split("\n")

    def _keep(self, block: NDArray[Any], line: int) -> None:
        self._last_width = width = block.shape[-1]
        if width not in self.values:
            if len(self.values) == MAX_TABLES:
                raise ValueError(f"its rows have more than {MAX_TABLES} different lengths")
            self.values[width], self.first_lines[width] = array("d"), line
        self.values[width].frombytes(block.tobytes())

    def add_unfinished(self, text: str, others: list[str]) -> None:
        """Add a last line that has no newline, unless it seems to have been cut short."""
        line = self._dialect.lines(text)[0].strip()
        if not line or _COMMENT.match(line):
            return
        cells = line.split(self._dialect.separator)
        # Where all numbers have one form, such as 1.50e+03, a shorter one has lost its end.
        forms = {len(x) for x in re.findall(r"\d[.,]\d+[eE][-+]\d+", "\n".join(others)[:1900])[:-1]}
        is_fixed = len(forms) == 1 and not re.search(r"[.,]\d+(?![\deE]).", "\n".join(others))
        self.is_cut = bool(self.values) and (
            (len(cells) < self._last_width and len(cells) not in self.values)
            or (not is_number(cells[-1]) and is_number(cells[-1] + "0"))
            or (is_fixed and len(cells[-1].strip(" +-")) < min(forms))
        )
        if not self.is_cut:
            self.add(text)

    def drop_short_end(self) -> None:
        """Drop the last row if it alone is shorter than the rest, even if it ends in a newline."""
        if len(self.values) == 2 and len(self.values[self._last_width]) == self._last_width:
            widest = max(self.values)
            if self._last_width < widest < len(self.values[widest]):
                del self.values[self._last_width]
                self.is_cut = True


def _numbers(cells: list[str], line: int) -> Floats:
    """Convert the cells of one line to numbers. An empty cell is NaN."""
    try:
        return np.array([cell.strip() or "nan" for cell in cells], float)
    except ValueError:
        bad = next(cell for cell in cells if cell.strip() and not is_number(cell.strip()))
        raise ValueError(f"line {line} has {bad.strip()[:40]!r} where a number belongs") from None
