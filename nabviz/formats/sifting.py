"""Opening the good files of a run that has some bad ones."""

from pathlib import Path
from typing import Any

import numpy as np

from nabviz.errors import InputError, naming
from nabviz.formats.choosing import choose
from nabviz.formats.opening import Source, open_quietly
from nabviz.formats.paths import paths_of
from nabviz.formats.recognition import tables_in
from nabviz.formats.waveforms import Waveforms


def open_sifted(source: Source, **options: Any) -> tuple[Waveforms, dict[Path, str]]:
    """As `open_quietly`, without the files that cannot be read, and what is wrong with each."""
    try:
        return open_quietly(source, **options), {}
    except InputError:
        paths = paths_of(source)
        bad = {p: why for p in paths if len(paths) > 1 and (why := _fault(p, **options))}
        if not (bad and (good := [path for path in paths if path not in bad])):
            raise
    return open_quietly(good, **options), bad


def _fault(
    path: Path, table: str | None, format: str | None, length: int | None, dtype: Any
) -> str:
    try:
        tables = tables_in(path, format, length, dtype and np.dtype(dtype))
        try:
            chosen, _ = choose([tables], table)
        except InputError:  # Which table is meant is a question, and no fault of the file's.
            return ""
        for each in chosen:
            each.check()
    except InputError as error:
        return naming(path, error)
    return ""
