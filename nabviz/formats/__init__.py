"""Reading files as `Waveforms`: one module for each format, and the readers that they share.

Start with `opening`. It finds the files (`paths`) and the format of each (`recognition`). The
format's module returns a `Table` for each set of equal-length records, and each table has a
`Reader` for its samples. `Waveforms` is a selection of rows from one or more tables.
"""

from nabviz.formats.opening import Source, open, save_waveforms
from nabviz.formats.table import MAX_LENGTH
from nabviz.formats.waveforms import Waveforms

__all__ = ["MAX_LENGTH", "Source", "Waveforms", "open", "save_waveforms"]
