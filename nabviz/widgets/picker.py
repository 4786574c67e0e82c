"""Choosing a file and a table in it. The files are those of the kernel's machine."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets

from nabviz import formats
from nabviz.errors import InputError
from nabviz.formats import Waveforms
from nabviz.formats.paths import files_in, natural_order, paths_of
from nabviz.formats.recognition import tables_in
from nabviz.simulation import KINDS, sample
from nabviz.widgets.parts import Inputs, Notice, entry, row, show_only_if, styled

_MOST_ENTRIES = 2000


class Picker:
    def __init__(self, notice: Notice, on_open: Callable[[Waveforms], None]) -> None:
        self._notice, self._on_open, self._inputs = notice, on_open, Inputs()
        self._source: Any = None
        self._waves: Waveforms | None = None
        self._browse = styled(ipywidgets.Dropdown(), "browse", width=290)
        self._path = styled(entry("or type a file, folder or glob, then Enter"), "path", "grow")
        self._table = styled(ipywidgets.Dropdown(tooltip="Table"), "table", width=230)
        self._period = styled(entry("sample period, as 4 ns"), "period", width=160)
        self._inputs.on_change(self._browse, self._pick)
        self._inputs.on_change(self._path, self._typed)
        self._inputs.on_change(self._table, self._choose_table)
        self._inputs.on_change(self._period, self._set_period)
        self.widget = row(self._browse, self._path, self._table, self._period)
        self._show_folder(Path.cwd())
        for widget in self._table, self._period:
            show_only_if(widget, False)

    def open(self, source: Any, table: str | None = None, period: str | None = None) -> None:
        """Open whatever `nabviz.open` takes."""
        with self._notice.attempt():
            try:
                waves = formats.open(source, table=table, sample_period=period)
            except InputError:
                if isinstance(source, str | Path | list) and table is None:
                    with self._inputs.showing():
                        self._waves, self._period.value = None, ""
                    show_only_if(self._period, False)
                    self._show_files(source, paths_of(source), None)  # A table may be the answer.
                raise
            paths = list(dict.fromkeys(t.file.path for t in waves.tables if t.file))
            self._show_files(source if isinstance(source, str) else paths, paths, waves.table)
            with self._inputs.showing():
                self._period.value = period or ""
            show_only_if(self._period, bool(period) or waves.sample_period is None)
            self._waves = waves
            self._on_open(waves)

    def _choose_table(self, name: str) -> None:
        """A period that the user gave holds for the file's other tables."""
        waves, period = self._waves, self._period.value
        if waves is not None and waves.tables[0].format == "hdf5" and waves.sample_period:
            period = period or f"{waves.sample_period:.13g} ns"
        self.open(self._source, name or None, period or None)

    def _typed(self, text: str) -> None:
        if path := text.strip(" \"'"):  # A file manager's "copy as path" adds quotes.
            self.open(path)

    def _set_period(self, text: str) -> None:
        with self._notice.attempt():
            self._on_open(formats.open(self._waves, sample_period=text or None))

    def _pick(self, choice: Path | str) -> None:
        if isinstance(choice, Path) and _is_folder(choice):
            with self._notice.attempt():
                self._show_folder(choice)
        elif choice:
            self.open(sample(choice) if isinstance(choice, str) else choice)
        with self._inputs.showing():
            self._browse.index = 0

    def _show_files(self, source: Any, paths: list[Path], table: str | None) -> None:
        tables = tables_in(paths[0]) if paths else []
        kinds = [t.kind for t in tables if t.kind]
        together = [
            (f"{kind} (all)", kind) for kind in dict.fromkeys(kinds) if kinds.count(kind) > 1
        ]
        options = together + [(f"{t.name} ({len(t):,})", t.name) for t in tables if t.name]
        known = table in [name for _, name in options]
        self._source = source
        with self._inputs.showing():
            self._table.options = options if known else [("Choose a table", ""), *options]
            self._table.value = table if known else ""
            if isinstance(source, str) or len(paths) < 2:
                self._path.value = source if isinstance(source, str) else str(*paths)
        show_only_if(self._table, bool(options))
        if paths:
            self._show_folder(paths[0].absolute().parent)

    def _show_folder(self, folder: Path) -> None:
        """The menu lists one folder, and always shows its first entry, which names that folder."""
        with self._inputs.showing():
            files = files_in(folder)
            inner = sorted(filter(_is_folder, folder.glob("[!.]*")), key=natural_order)
            self._browse.options = [
                (f"Open from {folder.name}/ …", ""),
                *[("↑ parent folder", folder.parent)] * (folder.parent != folder),
                *[(f"{path.name}/", path) for path in inner[:_MOST_ENTRIES]],
                *[(path.name, path) for path in files[:_MOST_ENTRIES]],
                *[(f"Simulated: {kind}", kind) for kind in KINDS],
            ]
            self._browse.index = 0


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path's raises where permission is lacking
