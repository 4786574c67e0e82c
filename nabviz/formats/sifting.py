"""Opening the good files of a run that has some bad ones."""

from pathlib import Path
from typing import Any

from nabviz.errors import InputError
from nabviz.formats.choosing import choose
from nabviz.formats.opening import Source, checked, open_quietly
from nabviz.formats.paths import paths_of
from nabviz.formats.recognition import tables_in
from nabviz.formats.waveforms import Waveforms
from nabviz.wording import naming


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


def _fault(path: Path, table: str | None = None, **options: Any) -> str:
    try:
        tables = tables_in(path, **checked(**options))
        try:
            chosen, _ = choose([tables], table)
        except InputError:  # Which table is meant is a question, and no fault of the file's.
            return ""
        for each in chosen:
            each.check()
    except InputError as error:
        return naming(path, error)
    return ""
