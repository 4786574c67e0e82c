"""CAEN CoMPASS files, binary and CSV, and the `settings.xml` that gives their sample period.

A binary file of version 2 begins with a word that lists the fields of its headers. Version 1 has no
such word, so its fields are inferred. A CSV file names its columns, and the last column, SAMPLES,
takes all the remaining cells of a line.
"""

import csv
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats, Mask
from nabviz.errors import first_line
from nabviz.formats.headers import Columns, nanoseconds, with_channel
from nabviz.formats.records import Layout, SizeField, lines, peek, resembles, tables_of
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table

_MAGIC = 0xCAE
_ENERGY, _CALIBRATED, _SHORT, _WAVEFORM = 1, 2, 4, 8
_OPTIONAL = {
    _ENERGY: ("energy", "<u2"),
    _CALIBRATED: ("calib_energy", "<f8"),
    _SHORT: ("energyshort", "<u2"),
}
#: The sets of fields that are tried for version 1. `_CALIBRATED | _SHORT` is not among them,
#: because its header has the same size as that of `_ENERGY | _CALIBRATED`.
_GUESSES = (
    _ENERGY | _SHORT, _ENERGY, _ENERGY | _CALIBRATED | _SHORT, _ENERGY | _CALIBRATED, _CALIBRATED
)  # fmt: skip
_CSV_HEADER = re.compile(
    r"(?=.*\b(board|channel|flags|samples)\b).*\btime[ _]?tag\b", re.IGNORECASE
)
#: A CSV line that is skipped: a blank row, a comment, or words in a single cell.
_REMARK = re.compile(r"|# .*|[^0-9;,\t|][^;,\t|]*")
_INTEGER_COLUMNS = {"board", "channel", "timetag", "energy", "energyshort", "flags", "probe_code"}
#: Where a run's folder keeps its data, the most complete first.
DATA_FOLDERS = ("RAW", "UNFILTERED", "FILTERED")
_LIST_MODE = "CoMPASS saved it in list mode, with energies and times but no waveforms"


def tables(candidate: Candidate) -> list[Table]:
    """Return the tables of a CoMPASS file, binary or CSV, or none for any other file."""
    magic, present = divmod(int.from_bytes(candidate.start[:2], "little"), 16)
    if candidate.is_bare:
        return []
    if magic == _MAGIC and not present & _WAVEFORM:
        raise ValueError(_LIST_MODE)
    layout = _layout(present, 2) if magic == _MAGIC else _version_1(candidate)
    if layout is None:
        return _csv_tables(candidate)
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
    header.append(("flags", "<u4"))
    if version == 2:
        header.append(("probe_code", "u1"))
    header.append(("size", "<u4"))
    return Layout(np.dtype(header), np.dtype("<u2"), SizeField("size", 2), 2 if version == 2 else 0)


def _version_1(candidate: Candidate) -> Layout | None:
    """Find the layout that fits a file of version 1, or return None if none fits."""
    layouts = [_layout(present, 1) for present in _GUESSES]
    for layout in layouts:
        if resembles(candidate.file, layout, _likely):
            return layout
    for layout in layouts if candidate.length is None else ():
        headers, lengths = peek(candidate.file, layout)
        timed = len(np.unique(headers["timetag"])) == len(headers) > 1
        if timed and _likely(headers[1:]).all() and not lengths.any():
            raise ValueError(_LIST_MODE)
    return None


def _likely(headers: NDArray[Any]) -> Mask:
    """Return which of these headers have plausible values."""
    # Small samples could pass for a board and a channel. Every second byte of the "time tag" is
    # then zero, which is unlikely in a real one.
    is_time = headers["timetag"] & 0xFF00_FF00_FF00 != 0
    return np.asarray((headers["board"] < 32) & (headers["channel"] < 128) & is_time)


def _columns(headers: NDArray[Any]) -> Columns:
    return _header_columns({n: headers[n] for n in headers.dtype.names or () if n != "size"})


def _csv_tables(candidate: Candidate) -> list[Table]:
    header = next(filter(_names_in, lines.first_lines(candidate)), None)
    if header is None:
        return []
    names, separator = _names_in(header), _separator_of(header)
    if "samples" not in names:
        raise ValueError(_LIST_MODE)
    names = names[: names.index("samples")]
    records, begun, cut = lines.Records(), False, ""
    with lines.opened(candidate.file) as text:
        for number, line in enumerate(text, 1):
            if line.strip(lines.PADDING) == header.strip(lines.PADDING):
                begun = True  # Files that were joined repeat the header.
            elif begun and not _REMARK.fullmatch(line.strip(lines.PADDING)):
                try:
                    fields, samples = _parse_line(line, names, separator)
                    if not line.endswith("\n") and _is_cut(samples, records):
                        raise ValueError
                except (ValueError, csv.Error) as error:
                    if line.endswith("\n"):
                        raise ValueError(f"line {number:,}: {error}") from None
                    cut = f"line {number:,} is cut short"
                else:
                    records.add(fields, samples)
    boards = boards_beside(candidate.file.path)
    return records.tables(
        candidate.file,
        _header_columns,
        cut,
        format="compass",
        sample_period=boards.period,
        caution=boards.caution,
    )


def _separator_of(header: str) -> str:
    return max(";,\t|", key=header.count) if re.search(r"[;,\t|]", header) else " "


def _names_in(line: str) -> list[str]:
    """Return the column names if this line is the CSV header, and otherwise an empty list."""
    if len(line) > 1 << 16 or not _CSV_HEADER.match(line):
        return []
    names = [cell.strip(lines.PADDING).lower() for cell in line.split(_separator_of(line))]
    spelt = {re.sub("_", "", name): name for name in _INTEGER_COLUMNS}
    names = [spelt.get(re.sub("[ _]", "", name), name) for name in names]
    own = names[: names.index("samples")] if "samples" in names else names
    return names if "timetag" in own else []


def _parse_line(
    line: str, names: list[str], separator: str
) -> tuple[dict[str, float], NDArray[Any]]:
    line = line.rstrip(separator + " \n")
    if '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        line, separator = "\t".join(cells).rstrip(), "\t"
    cells = line.split(separator, len(names))
    if len(cells) < len(names):
        raise ValueError(f"it has {len(cells)} cells, and the header {len(names)} before SAMPLES")
    fields = {name: _value(name, cell) for name, cell in zip(names, cells, strict=False) if name}
    if len(cells) == len(names):
        return fields, np.zeros(0, np.uint16)
    try:
        samples = np.loadtxt(cells[-1:], np.int64, None, separator, ndmin=1)
    except ValueError:
        samples = np.array([lines.whole_number(cell) for cell in cells[-1].split(separator)])
    outside = samples[samples >> 16 != 0]
    if outside.size:
        raise ValueError(f"{outside[0]} is not a 16-bit sample")
    return fields, samples.astype(np.uint16)


def _value(name: str, cell: str) -> float:
    if name in _INTEGER_COLUMNS:
        return lines.whole_number(cell)
    return lines.number(cell) if lines.is_number(cell) else math.nan


def _is_cut(samples: NDArray[Any], earlier: lines.Records) -> bool:
    """Return whether a last line without a newline was cut short.

    A missing newline alone does not show that, because editors may leave it off.
    """
    if len(samples) < 2 or (earlier.lengths and len(samples) not in earlier.lengths):
        return True
    return len(str(samples[-1])) < len(str(samples[-2]))


class Boards(NamedTuple):
    """The sample periods of a run's digitizer boards, and a warning if they cannot be read."""

    #: The sample period of each board in ns, indexed by the board's number.
    periods: tuple[float, ...] = ()
    caution: str = ""

    @property
    def period(self) -> Any:
        """The period in ns that all boards share, or None if it is unknown.

        If the boards differ, this is a function that gives each row's period from its headers.
        """
        return self._periods_of if len(set(self.periods)) > 1 else next(iter(self.periods), None)

    def _periods_of(self, columns: Columns) -> Floats:
        boards = columns.get("daq_board", np.full_like(columns["daq_timetag"], len(self.periods)))
        return np.array([*self.periods, 0.0]).take(boards, mode="clip")


def boards_beside(path: Path) -> Boards:
    """Read the `settings.xml` of the run to which the data file `path` belongs."""
    folder = path.parent
    folders = [folder, folder.parent] if folder.name.upper() in DATA_FOLDERS else [folder]
    settings = next(filter(Path.is_file, (each / "settings.xml" for each in folders)), None)
    if settings is None:
        return Boards()
    try:
        boards = ElementTree.parse(settings).findall("board")
        periods = tuple(float(board.findtext("sampleTime") or 0) / 1000 for board in boards)
        if not periods or not all(0 < period < math.inf for period in periods):
            raise ValueError("it does not give each board's sampleTime")
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        return Boards((), f"The sample period is not taken from {settings}: {first_line(error)}")
    return Boards(periods)


def _header_columns(own: Mapping[str, NDArray[Any]]) -> Columns:
    """Make header columns of CoMPASS's fields, named as in the CSV file but in lower case.

    The time tag is in ps.
    """
    return {"timestamp": nanoseconds(own["timetag"], 1e-3)} | with_channel(own)
