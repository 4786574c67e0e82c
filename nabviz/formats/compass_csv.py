"""CAEN CoMPASS CSV: named columns, of which SAMPLES takes all the remaining cells."""

import csv
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.formats.compass_run import LIST_MODE, boards_beside, header_columns
from nabviz.formats.records import lines
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table

_HEADER = re.compile(r"(?=.*\b(board|channel|flags|samples)\b).*\btime[ _]?tag\b", re.IGNORECASE)
#: A blank row, a comment, or words in one cell.
_REMARK = re.compile(r"|# .*|[^0-9;,\t|][^;,\t|]*")
_WHOLE = {"board", "channel", "timetag", "energy", "energyshort", "flags", "probe_code"}


def tables(candidate: Candidate) -> list[Table]:
    header = next(filter(_names_in, lines.first_lines(candidate)), None)
    if header is None:
        return []
    names, separator = _names_in(header), _separator_of(header)
    if "samples" not in names:
        raise ValueError(LIST_MODE)
    names = names[: names.index("samples")]
    records, begun, cut = lines.Records(), False, ""
    with lines.opened(candidate.file) as text:
        for number, line in enumerate(text, 1):
            if line.strip(lines.PADDING) == header.strip(lines.PADDING):
                begun = True  # Files that were joined have it several times.
            elif begun and not _REMARK.fullmatch(line.strip(lines.PADDING)):
                try:
                    fields, samples = _parse(line, names, separator)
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
        header_columns,
        cut,
        format="compass",
        sample_period=boards.period,
        caution=boards.caution,
    )


def _separator_of(header: str) -> str:
    return max(";,\t|", key=header.count) if re.search(r"[;,\t|]", header) else " "


def _names_in(line: str) -> list[str]:
    """The columns, if this is the header."""
    if len(line) > 1 << 16 or not _HEADER.match(line):
        return []
    names = [cell.strip(lines.PADDING).lower() for cell in line.split(_separator_of(line))]
    spelt = {re.sub("_", "", name): name for name in _WHOLE}
    names = [spelt.get(re.sub("[ _]", "", name), name) for name in names]
    own = names[: names.index("samples")] if "samples" in names else names
    return names if "timetag" in own else []


def _parse(line: str, names: list[str], separator: str) -> tuple[dict[str, float], NDArray[Any]]:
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
    if (outside := samples[samples >> 16 != 0]).size:
        raise ValueError(f"{outside[0]} is not a 16-bit sample")
    return fields, samples.astype(np.uint16)


def _value(name: str, cell: str) -> float:
    if name in _WHOLE:
        return lines.whole_number(cell)
    return lines.number(cell) if lines.is_number(cell) else math.nan


def _is_cut(samples: NDArray[Any], earlier: lines.Records) -> bool:
    """Editors may leave off the last line's end, so that alone does not show it."""
    if len(samples) < 2 or (earlier.lengths and len(samples) not in earlier.lengths):
        return True
    return len(str(samples[-1])) < len(str(samples[-2]))
