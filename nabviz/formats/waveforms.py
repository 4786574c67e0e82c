"""A lazy selection of records from one or more tables."""

import dataclasses
import html
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.columns import header_column
from nabviz.errors import InputError, NabvizWarning
from nabviz.formats.headers import Columns, joined, rows_of
from nabviz.formats.readers import ArrayReader, Rows, as_array, groups, pick
from nabviz.formats.stored import ByteRanges
from nabviz.formats.table import Table
from nabviz.settings import Settings
from nabviz.wording import some_of

if TYPE_CHECKING:
    import xarray as xr


class Waveforms:
    """Records of equal length, whose samples are read only when they are needed.

    `nabviz.open`, `nabviz.sample` and `nabviz.simulate` make one. `len(waves)` is the number of
    waveforms. Indexing with a slice, a mask, a list of indices or one index gives another
    `Waveforms`, and reads nothing.

    Attributes
    ----------
    samples : numpy.ndarray
        All the samples, with shape (waveform, sample).
    headers : xarray.Dataset
        The header values of each waveform, such as its channel and timestamp.
    length : int
        The number of samples in a record.
    dtype : numpy.dtype
        The type of the samples.
    sample_period : float or None
        The time between samples in ns, or None if it is unknown.
    unit : str
        The unit of the samples.
    settings : Settings or None
        The settings saved with an excerpt, or None for any other file.

    Examples
    --------
    >>> import nabviz
    >>> waves = nabviz.simulate("beta", 10, length=2000)
    >>> len(waves)
    10
    >>> waves[2:5].samples.shape
    (3, 2000)
    """

    def __init__(self, tables: Sequence[Table], index: range | Integers | None = None):
        """`index` counts through the rows of all the tables' readers, end to end."""
        self.tables = tuple(tables)
        self._starts = np.cumsum([0, *(table.reader.count for table in tables)])
        if index is None and any(table.rows is not None for table in tables):
            index = np.concatenate(
                [
                    start + (np.arange(len(table)) if table.rows is None else table.rows)
                    for start, table in zip(self._starts, tables, strict=False)
                ]
            )
        self.index = range(self._starts[-1]) if index is None else index
        self._model = next((table for table in tables if len(table)), tables[0])
        #: The columns from which `headers` was made. A selection takes its headers from these,
        #: and not from `headers`, which the user may change.
        self._read_columns: Columns | None = None
        self._inherited: Callable[[], Columns] | None = None

    @property
    def length(self) -> int:
        """The number of samples in a record.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 10, length=2000)
        >>> waves.length
        2000
        """
        return self._model.reader.length

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the samples.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 10, length=2000)
        >>> waves.dtype
        dtype('int16')
        """
        return self._model.dtype

    @property
    def sample_period(self) -> float | None:
        """The time between samples in ns, or None if it is unknown.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 10, length=2000)
        >>> waves.sample_period
        4.0
        """
        return self._model.sample_period

    @property
    def unit(self) -> str:
        """The unit of the samples: "ADC", or "V", "mV" or "µV" if the file says so.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 10, length=2000)
        >>> waves.unit
        'ADC'
        """
        return self._model.unit

    @property
    def full_scale(self) -> tuple[float, float]:
        """The lowest and highest values that a sample can have, in `unit`."""
        return self._model.full_scale

    @property
    def table(self) -> str:
        """The value of `table=` that opens these waveforms again, or "" if there are no tables."""
        several = len({table.name for table in self.tables}) > 1
        return self._model.kind if several and self._model.kind else self._model.name

    @property
    def simulated(self) -> bool:
        """Whether any of the waveforms come from the simulator."""
        return any(table.simulated for table in self.tables)

    @property
    def settings(self) -> Settings | None:
        """The settings saved with an excerpt, or None for any other file.

        If several excerpts are open together, this is None unless all have the same settings.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 10, length=2000)
        >>> nabviz.save_waveforms(waves, "tuned.h5", nabviz.Settings(rise=100))
        >>> nabviz.open("tuned.h5").settings.rise
        100
        """
        saved = {table.settings for table in self.tables}
        return saved.pop() if len(saved) == 1 else None

    @property
    def saved_calibration(self) -> str:
        """The text of an excerpt's calibration, or "". Several files must all have the same one."""
        saved = {table.calibration for table in self.tables}
        return saved.pop() if len(saved) == 1 else ""

    @property
    def cautions(self) -> list[str]:
        """The warnings about the files, such as what was left out and why."""
        said = [text for table in self.tables for text in (table.caution, *table.header_cautions())]
        kinds = [table.event_types for table in self.tables if table.event_types]
        if len({name for each in kinds for name in each.seen()}) > 1:
            said.append(
                "The records are of several event types, and all of them are included; "
                f"choose with table= from {', '.join(kinds[0].names)}"
            )
        return list(dict.fromkeys(filter(None, said)))

    @cached_property
    def inputs(self) -> dict[str, int]:
        """Each input's name and size in bytes, in the order that the `file` header counts."""
        return {
            t.source: t.file.size if t.file else len(t) * t.reader.length * t.dtype.itemsize
            for t in self.tables
        }

    @property
    def samples(self) -> NDArray[Any]:
        """All the samples, as a NumPy array with shape (waveform, sample).

        Each use reads them again, so select from a large file first. Damaged rows are zero, and a
        warning names them.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 10, length=2000)
        >>> waves[:3].samples.shape
        (3, 2000)
        """
        out = np.empty((len(self), self.length), self.dtype)
        damaged = np.flatnonzero(self.read_into(out))
        if damaged.size:
            message = f"{self.name_rows(damaged)} cannot be decoded, and read as zero"
            warnings.warn(message, NabvizWarning, stacklevel=2)
        return out

    @cached_property
    def headers(self) -> "xr.Dataset":
        """The header values of each waveform, as an xarray Dataset.

        `file` and `row` say where each waveform came from. The other columns depend on the format.
        They include `channel`, `pixel`, `timestamp` in ns and `wall_time` in UTC.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("beta", 10, length=2000)
        >>> waves[2:5].headers.row.values.tolist()
        [2, 3, 4]
        """
        import xarray as xr

        self._read_columns = columns = self.columns()
        return xr.Dataset(
            {
                name: ("waveform", values.copy(), header_column(name).attributes())
                for name, values in columns.items()
            }
        )

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, key: Any) -> "Waveforms":
        if isinstance(key, slice):
            try:
                chosen = self.index[key]
            except (TypeError, ValueError):
                raise SelectionError(f"Cannot select waveforms with {key}") from None
            keep = not isinstance(chosen, range) or chosen.step == 1
            return Waveforms(self.tables, chosen if keep else as_array(chosen))
        picks = np.atleast_1d(np.asarray(key))
        if (
            picks.ndim > 1
            or isinstance(key, tuple)
            or (picks.size and picks.dtype.kind not in "biu")
        ):
            raise SelectionError("Select waveforms with a slice, a mask or a list of indices")
        if picks.dtype.kind == "b":
            if len(picks) != len(self):
                raise SelectionError(f"A mask of {len(picks)} does not fit {len(self)} waveforms")
            picks = np.flatnonzero(picks)
        outside = picks[(picks < -len(self)) | (picks >= len(self))]
        if outside.size:
            raise SelectionError(f"There is no waveform {outside[0]} among {len(self)}")
        picks = picks.astype(np.int64) % max(len(self), 1)
        selection = Waveforms(self.tables, pick(self.index, picks))
        if self._read_columns is not None:
            selection._inherited = partial(rows_of, self._read_columns, picks)
        return selection

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.asarray(self.samples, dtype)

    def __repr__(self) -> str:
        return f"<Waveforms: {self.describe()}>"

    def _repr_html_(self) -> str:
        return f"<b>Waveforms</b>: {html.escape(self.describe())}"

    def describe_records(self) -> str:
        """Return the number, length, type and sample period of the records, as text."""
        period = f"{self.sample_period:g} ns" if self.sample_period else "sample period unknown"
        return f"{len(self):,} × {self.length} {self.dtype}, {period}"

    @property
    def origin(self) -> str:
        """A few words that say where the waveforms are from."""
        names = list(self.inputs)
        where = some_of([Path(name).name for name in names] if self._model.file else names, 1)
        where += f", {self.table}" if self.table else ""
        where += " (simulated)" if self.simulated and "simulated" not in where else ""
        return where

    def describe(self) -> str:
        """Return one line that describes the records and says where they are from."""
        return f"{self.describe_records()}, from {self.origin}"

    def as_python(self) -> str | None:
        """Return a Python expression that opens these waveforms again, or None if none is short."""
        whole, source = Waveforms(self.tables), self._model.recipe
        if self._model.file:
            names = [table.source for table in self.tables]
            names = list(self.inputs) if self._model.kind else names
            given = self._model.options
            options = {
                "table": self.table,
                "format": given.get("format") or ("hdf5" if self._model.format == "hdf5" else ""),
                "length": self.length if "length" in given or self._model.format == "npy" else None,
                "dtype": "dtype" in given and str(given["dtype"]),
                "sample_period": self.sample_period and f"{self.sample_period:.13g} ns",
                "tick": given.get("tick"),
            }
            arguments = "".join(f", {key}={value!r}" for key, value in options.items() if value)
            source = f"nabviz.open({names if len(names) > 1 else names[0]!r}{arguments})"
        if not source:
            return None
        if isinstance(self.index, range) and isinstance(whole.index, range):
            is_all = self.index == whole.index
            return source if is_all else f"{source}[{self.index.start}:{self.index.stop}]"
        return source if np.array_equal(as_array(self.index), as_array(whole.index)) else None

    def in_memory(self) -> "Waveforms":
        """Return a copy in memory, for work that reads a few waveforms many times.

        Damaged rows are NaN in the copy.
        """
        samples, columns = np.empty((len(self), self.length), self.dtype), self.columns()
        damaged = self.read_into(samples)
        if damaged.any():
            samples = np.where(damaged[:, None], np.nan, samples)
        reader, headers = ArrayReader(samples), partial(rows_of, columns)
        held = dataclasses.replace(self._model, reader=reader, rows=None, headers=headers)
        return Waveforms([held])

    @cached_property
    def is_in_order(self) -> bool:
        """Whether each waveform lies after the one before it, as in any selection by a mask."""
        return isinstance(self.index, range) or bool((self.index[1:] > self.index[:-1]).all())

    @cached_property
    def stored_rows(self) -> int:
        """About how many rows must be read to get these, since a chunk is read whole."""
        if isinstance(self.index, range) or not self.is_in_order:
            return len(self)
        return sum(
            int(_block_numbers(table, rows)[-1] + 1) * table.reader.block_rows
            for table, rows, _ in self.pieces()
        )

    def pieces(
        self, start: int = 0, stop: int | None = None
    ) -> Iterator[tuple[Table, Rows, slice | Integers]]:
        """Split waveforms `start` to `stop` by table.

        Yield each table, the rows to read from it, and their positions counted from `start`.
        """
        index = self.index[start:stop]
        if not len(index):
            return
        if isinstance(index, range):
            first, last = self._starts.searchsorted([index[0], index[-1]], "right") - 1
            for k in range(first, last + 1):
                offset, end = self._starts[k : k + 2].tolist()
                low, high = max(index.start, offset), min(index.stop, end)
                if low < high:
                    rows = range(low - offset, high - offset)
                    yield self.tables[k], rows, slice(low - index.start, high - index.start)
            return
        order = None if (index[1:] >= index[:-1]).all() else np.argsort(index, kind="stable")
        ordered = index if order is None else index[order]
        owners = self._starts.searchsorted(ordered, "right") - 1
        for group in groups(owners):
            k = owners[group.start]
            where = group if order is None else order[group]
            yield self.tables[k], ordered[group] - self._starts[k], where

    def view(self, start: int, stop: int) -> NDArray[Any] | None:
        """Return one of the `spans` without a copy, or None unless it is an array in memory."""
        table, rows, _ = next(self.pieces(start, stop))
        if isinstance(table.reader, ArrayReader) and isinstance(rows, range):
            return None if table.spare_bits else table.reader.view(rows)
        return None

    def byte_ranges(self, start: int, stop: int) -> ByteRanges | None:
        """Return where the bytes of one of the `spans` lie, or None if they need decoding."""
        table, rows, _ = next(self.pieces(start, stop))
        return table.reader.byte_ranges(rows) if self.is_in_order and not table.spare_bits else None

    def read_into(self, out: NDArray[Any], start: int = 0) -> Mask:
        """Fill `out` with the waveforms from `start` on. Return a mask of the damaged ones."""
        damaged = np.zeros(len(out), bool)
        for table, rows, where in self.pieces(start, start + len(out)):
            part, bad = out[where], damaged[where]
            table.read(rows, part, bad)
            if not isinstance(where, slice):
                out[where], damaged[where] = part, bad
        if np.count_nonzero(damaged):
            out[damaged] = 0
        return damaged

    def spans(self, size: int) -> list[tuple[int, int]]:
        """Return the (start, stop) of batches of at most `size` waveforms.

        If the rows are in order, a batch comes from one table, and touches about `size` stored
        rows.
        """
        if not self.is_in_order:
            return [(k, min(k + size, len(self))) for k in range(0, len(self), size)]
        spans = []
        for table, rows, where in self.pieces():
            assert isinstance(where, slice)
            if isinstance(rows, range):
                grid = range(where.start - rows.start % size, where.stop, size)
                spans += [(max(k, where.start), min(k + size, where.stop)) for k in grid]
                continue
            blocks = max(1, size // table.reader.block_rows)
            for group in groups(_block_numbers(table, rows) // blocks):
                first, end = where.start + group.start, where.start + group.stop
                spans += [(k, min(k + size, end)) for k in range(first, end, size)]
        return spans

    def columns(self, from_files: bool = True, give_up: Callable[[], bool] = bool) -> Columns:
        """Return the headers as plain arrays.

        If `from_files` is False, only `file` and `row` are returned. `give_up` is called between
        files, and if it returns True the result is empty.
        """
        if self._inherited and from_files:
            return self._inherited()
        numbers = {name: k for k, name in enumerate(self.inputs)}
        pieces = list(self.pieces()) or [(self._model, range(0), slice(0, 0))]

        def read(piece: int) -> Columns:
            table, rows, _ = pieces[piece]
            if give_up():
                return {}
            span = slice(int(rows[0]), int(rows[-1]) + 1) if len(rows) else slice(0, 0)
            part = table.headers(span) if from_files else {}
            if not isinstance(rows, range):
                part = rows_of(part, rows - span.start)
            file = np.full(len(rows), numbers[table.source], np.int32)
            return part | {"file": file, "row": as_array(rows)}

        places = [where for _, _, where in pieces]
        if len(places) == 1 and isinstance(places[0], slice):
            return read(0)
        return joined(read, places, len(self))

    def name_rows(self, positions: Integers) -> str:
        """Return text such as "Rows 0 to 999 of run.h5" for some of these waveforms."""
        named = []
        for table, rows, _ in self[positions].pieces():
            numbers = np.unique(as_array(rows))
            for run in groups(numbers - np.arange(len(numbers))):
                first, last = numbers[run][[0, -1]]
                span = f"{first} to {last}" if last > first else f"{first}"
                named.append(f"{span} of {Path(table.source).name}")
        return f"Rows {some_of(named, 5)} ({len(positions):,} in all)"


def _block_numbers(table: Table, rows: Rows) -> Integers:
    """Return for each of the ordered `rows` its stored block, counting only the blocks touched."""
    is_first = np.diff(as_array(rows) // table.reader.block_rows, prepend=-1) != 0
    return np.asarray(is_first.cumsum() - 1)


class SelectionError(InputError, IndexError):
    """An index does not fit the waveforms. As an IndexError, this also ends a `for` loop."""
