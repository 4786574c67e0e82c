"""What CoMPASS's binary and CSV files share: the run's `settings.xml`, and their columns."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Floats
from nabviz.errors import first_line
from nabviz.formats.headers import Columns, nanoseconds, with_channel

#: Where a run's folder keeps its data, the most complete first.
DATA_FOLDERS = ("RAW", "UNFILTERED", "FILTERED")
LIST_MODE = "CoMPASS saved it in list mode, with energies and times but no waveforms"


class Boards(NamedTuple):
    #: In ns, by board number.
    periods: tuple[float, ...] = ()
    caution: str = ""

    @property
    def period(self) -> Any:
        """The one period of all boards, None if unknown, or else a function of the columns."""
        return self._periods_of if len(set(self.periods)) > 1 else next(iter(self.periods), None)

    def _periods_of(self, columns: Columns) -> Floats:
        boards = columns.get("daq_board", np.full_like(columns["daq_timetag"], len(self.periods)))
        return np.array([*self.periods, 0.0]).take(boards, mode="clip")


def boards_beside(path: Path) -> Boards:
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


def header_columns(own: Mapping[str, NDArray[Any]]) -> Columns:
    """From the columns as the CSV names them, in lower case. The time tag is in ps."""
    return {"timestamp": nanoseconds(own["timetag"], 1e-3)} | with_channel(own)
