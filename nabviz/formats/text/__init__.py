"""CSV and other text: a waveform in each row, one in each column, or an oscilloscope's export.

`cells` parses the numbers, `headings` reads the words above them, `labels` finds the columns that
are not samples, `times` measures the columns of times, and `layouts` decides whether waveforms are
rows or columns.
"""

import dataclasses
import re

from nabviz.formats.records import lines
from nabviz.formats.stored import Candidate
from nabviz.formats.table import Table
from nabviz.formats.text.cells import read_sheet
from nabviz.formats.text.headings import sample_unit
from nabviz.formats.text.layouts import tables_of

__all__ = ["tables"]

#: Bytes that no text has.
_CONTROL = re.compile(rb"[\0\x1c-\x1f]")


def tables(candidate: Candidate) -> list[Table]:
    if _CONTROL.search(candidate.start):
        return []
    file = candidate.file.fixed()
    try:
        with lines.opened(file) as stream:
            if (sheet := read_sheet(stream, file.size)) is None:
                return []
        start = candidate.start[:4096].decode("utf-8-sig", "replace")
        found = tables_of(sheet, start, candidate)
    except MemoryError:
        raise ValueError("there is not enough memory for its numbers; split it") from None

    unit = sample_unit(sheet.above, start)

    def finished(table: Table) -> Table:
        cut = "the last line is cut short, and is left out" if sheet.is_cut else ""
        cause = table.caution or cut
        count = "1 waveform is" if len(table) == 1 else f"{len(table):,} waveforms are"
        caution = cause and f"{file.path.name}: {cause}; {count} read"
        return dataclasses.replace(table, file=file, caution=caution, unit=unit)

    return [finished(table) for table in found]
