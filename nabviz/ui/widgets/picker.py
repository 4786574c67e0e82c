"""The tuner's top row. It chooses a file and a table, and asks for facts that the file lacks."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ipywidgets

from nabviz.errors import InputError, SettingsError
from nabviz.formats import Source, Waveforms
from nabviz.formats.opening import checked, open_quietly, open_readable_files
from nabviz.formats.paths import paths_of
from nabviz.formats.recognition import tables_in
from nabviz.formats.table import with_distinct_names
from nabviz.formats.time_tags import column_for_tick
from nabviz.ui.widgets.folder_menu import FolderMenu
from nabviz.ui.widgets.notice import Notice
from nabviz.ui.widgets.parts import Inputs, entry, on_enter, row, show_only_if, styled

_SAMPLE_TYPES = ("uint16", "int16", "uint8", "int8", "uint32", "int32", "float32", "float64")


class Picker:
    def __init__(
        self,
        notice: Notice,
        on_open: Callable[[Waveforms], None],
        on_fail: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_fail` is called whenever opening fails, which includes an error in `on_open`."""
        self._notice, self._on_open, self._on_fail = notice, on_open, on_fail
        self._inputs = Inputs()
        #: The files to open again when an option changes, and the format that was given for them.
        self._source: Source = None
        self._format: str | None = None
        #: The open waveforms, without the sample period that the user typed.
        self._waves: Waveforms | None = None
        #: The values of the fields for each set of files that was open earlier.
        self._answers: dict[tuple[Path, ...], dict[str, Any]] = {}
        #: The files that could not be opened when several were named, each with the reason.
        self.left_out: dict[Path, str] = {}
        self._menu = FolderMenu(notice, self.open)
        self._path = styled(entry("or type a file, folder or glob, then Enter"), "path", "grow")
        self._table = styled(ipywidgets.Dropdown(tooltip="Table"), "table")
        self._length = _field(entry("samples"), "length", "Record length")
        self._dtype = _field(ipywidgets.Dropdown(), "dtype", "Sample type")
        self._period = _field(entry("such as 4 ns"), "period", "Sample period")
        self._tick = _field(entry("such as 8 ns"), "tick", "Time tag unit")
        self._inputs.on_change(self._path, self._typed)
        on_enter(self._path, lambda: self._typed(self._path.value), only_unchanged=True)
        for widget in self._table, self._length, self._dtype, self._tick:
            self._inputs.on_change(widget, lambda _: self._answered())
        self._inputs.on_change(self._period, self._set_period)
        fields = self._length, self._dtype, self._period, self._tick
        self._questions = styled(row(*fields), "questions")
        files = row(styled(self._menu, width=290), self._path, self._table)
        self.widget = ipywidgets.VBox([files, self._questions])
        self._forget(None)
        self._start(None, {})

    @property
    def files(self) -> list[Path]:
        """All the files that were named, including those that were left out."""
        return [] if self._source is None else paths_of(self._source)

    def open(self, source: Source) -> None:
        """Open any source that `nabviz.open` accepts."""
        with self._attempt():
            self._forget(source)
            if isinstance(source, str | os.PathLike | list | tuple):
                paths = tuple(path.absolute() for path in paths_of(source))
                self._start(source, self._answers.get(paths, {}))
                self._reopen(self._answers.get(paths, {}).get("table"))
            else:
                waves = open_quietly(source)
                files = list(dict.fromkeys(t.file.path for t in waves.tables if t.file))
                self._start(files or None, waves.tables[0].options if files else {})
                self._show(waves)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Try to open files. The plots stay faded until that succeeds, as they show older data."""
        with self._notice.attempt(is_lasting=True):
            self.widget.add_class("nabviz-pending")
            try:
                yield
            except Exception:
                self._on_fail()
                raise
            self.widget.remove_class("nabviz-pending")

    def _typed(self, text: str) -> None:
        if path := text.strip(" \"'"):  # A file manager's "copy as path" adds quotes.
            self.open(path)

    def _answered(self) -> None:
        with self._attempt():
            self._reopen(self._table.value)

    def _set_period(self, text: str) -> None:
        if self._waves is None:
            return self._answered()
        with self._attempt():
            return self._finish(self._waves)

    def _forget(self, wanted: Source) -> None:
        """Hide the fields of the earlier files, so that they are gone even if `wanted` fails."""
        self._source, self._waves, self.left_out = None, None, {}
        with self._inputs.showing():
            self._path.value = str(wanted) if isinstance(wanted, str | os.PathLike) else ""
        show_only_if(self._table, False)
        show_only_if(self._questions, False)

    def _start(self, source: Source, options: Mapping[str, Any]) -> None:
        """Switch to other files, or to none. `options` are arguments of `nabviz.open`."""
        self._source, self._format = source, options.get("format")
        paths = self.files
        dtype = str(options.get("dtype") or "")
        types = dict.fromkeys((*_SAMPLE_TYPES, dtype or _SAMPLE_TYPES[0]))
        with self._inputs.showing():
            if len(paths) == 1 and not self._path.value:
                self._path.value = str(paths[0])
            self._table.options = []
            self._length.value = str(options.get("length") or "")
            self._dtype.options = [("automatic", ""), *((name, name) for name in types)]
            self._dtype.value = dtype
            self._period.value = options.get("sample_period") or ""
            self._tick.value = options.get("tick") or ""
        self._ask()
        if paths:
            with suppress(InputError):  # A file can be readable although its folder is not.
                self._menu.show(paths[0].absolute().parent)

    def _options(self) -> dict[str, Any]:
        """Return the arguments of `nabviz.open` that decide which tables a file has."""
        text = self._length.value.strip()
        if text and not (re.fullmatch("[0-9]{1,18}", text) and int(text)):
            raise SettingsError(f"The record length must be a number of samples, not {text!r}")
        length, dtype = int(text) if text else None, self._dtype.value or None
        return {"format": self._format, "length": length, "dtype": dtype}

    def _reopen(self, table: str | None) -> None:
        self._waves = None
        options, tick = self._options(), self._tick.value.strip() or None
        try:
            waves, self.left_out = open_readable_files(
                self._source, table=table or None, tick=tick, **options
            )
        except InputError as error:
            names = self._list_tables(table, options)
            if table and table not in names:  # The new length or sample type gives other tables.
                return self._reopen(None)
            self._ask(str(error))
            raise
        return self._show(waves)

    def _show(self, waves: Waveforms) -> None:
        self._waves = waves
        has_choice = bool(waves.table or waves.tables[0].event_types)
        self._list_tables(waves.table, self._options(), look=has_choice)
        self._finish(waves)

    def _finish(self, waves: Waveforms) -> None:
        period = self._period.value.strip() or None
        self._ask()
        if period and period != waves.tables[0].options.get("sample_period"):
            waves = open_quietly(waves, sample_period=period)
        if self._source is not None:
            paths = tuple(path.absolute() for path in paths_of(self._source))
            answers = {
                "table": waves.table,
                "sample_period": period,
                "tick": self._tick.value.strip(),
            }
            self._answers[paths] = self._options() | answers
        self._on_open(waves)

    def _list_tables(self, chosen: str | None, options: Any, look: bool = True) -> list[str]:
        labels: dict[str, str] = {}
        if look and self._source is not None:
            labels = _table_labels([p for p in self.files if p not in self.left_out], **options)
        known = chosen in labels
        with self._inputs.showing():
            entries = [(label, name) for name, label in labels.items()]
            self._table.options = entries if known else [("Choose a table", ""), *entries]
            self._table.value = chosen if known else ""
        show_only_if(self._table, len(labels) > 1)
        _mark(self._table, not known)
        return list(labels)

    def _ask(self, error: str = "") -> None:
        """Show the fields that apply to this file, and outline those that `error` asks for."""
        waves, length, dtype, period = self._waves, self._length, self._dtype, self._period
        lacks_length, lacks_type = "length=" in error and "table=" not in error, "dtype=" in error
        # WaveDump's binary files never state their sample type. Files of bare samples are read in
        # the same format.
        untyped = waves is not None and any(
            (table.format, table.reader.storage) == ("wavedump", "records")
            for table in waves.tables
        )
        given = waves is not None and waves.tables[0].options.get("sample_period") == period.value
        has_tags = self._source is not None and waves and column_for_tick(waves.tables[0])
        shown = {
            length: lacks_length or length.value,
            dtype: lacks_type or dtype.value or untyped,
            period: waves is not None and (not waves.sample_period or (period.value and not given)),
            self._tick: self._tick.value or has_tags,
        }
        for widget, is_shown in (shown | {self._questions: any(shown.values())}).items():
            show_only_if(widget, bool(is_shown))
        _mark(length, lacks_length)
        _mark(dtype, lacks_type)


def _field(widget: Any, name: str, label: str) -> Any:
    widget.description, widget.style.description_width = label, "initial"
    return styled(widget, name)


def _mark(widget: Any, is_wanted: bool) -> None:
    (widget.add_class if is_wanted else widget.remove_class)("nabviz-wanted")


def _table_labels(paths: list[Path], **options: Any) -> dict[str, str]:
    """Return the menu's label for each value of `table=`.

    For files of records, the tables of all files are pooled. For other formats, only the first file
    is read.
    """
    tables, is_counted = [], True
    for path in paths:
        with suppress(InputError):
            tables += tables_in(path, **checked(**options))
        if not all(table.tags for table in tables):
            is_counted = len(paths) == 1
            break
    else:
        tables = with_distinct_names(tables)
    members = Counter(table.kind for table in tables if table.kind)
    counts: Counter[str] = Counter()
    for table in tables:
        counts[table.name] += len(table)
    together = {kind: f"{kind} (all {count})" for kind, count in members.items() if count > 1}
    # Counting the records of each event type would take a pass over the files.
    types = {name: name for t in tables if t.event_types for name in t.event_types.names}
    if types and "" in counts:
        types = {"": f"all event types ({counts['']:,})"} | types
    return (
        together
        | types
        | {
            name: f"{name} ({count:,})" if is_counted else name
            for name, count in counts.items()
            if name
        }
    )
