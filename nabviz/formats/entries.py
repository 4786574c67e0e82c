"""Waveforms that a library reads entry by entry, as in a ROOT tree or a dataset of HDF5 rows.

An entry is an event. It holds one waveform or several, and their lengths may differ.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats.headers import Columns
from nabviz.formats.readers import NoReader, Reader, groups
from nabviz.formats.table import MAX_TABLES, Table

#: Entries are read about this many samples at a time.
SAMPLES_PER_READ = 1 << 22
#: An array shorter than this is more likely a list of values than a waveform.
SHORTEST_WAVEFORM = 16


class UndecodableError(Exception):
    """Some entries are damaged. Other entries of the file may still be readable."""


class Entries(NamedTuple):
    dtype: np.dtype[Any]
    storage: str
    #: The number of waveforms in each entry, and the number of samples in each waveform.
    counts: Integers
    lengths: Integers
    #: The entries at which the blocks begin that are stored, and so damaged, together.
    blocks: Integers
    #: Returns all the samples of a span of entries, end to end, or raises UndecodableError.
    read: Callable[[slice], NDArray[Any]]
    #: Returns the headers of all the waveforms of a span of entries.
    headers: Callable[[slice], Columns]


class _Rows(NamedTuple):
    """The waveforms of one length."""

    entries: Entries
    #: Each waveform's number among those of all lengths, and its entry.
    numbers: Integers
    owners: Integers
    #: The number of each entry's first waveform, and of each waveform's first sample.
    first_waveforms: Integers
    first_samples: Integers


def tables_by_length(model: Table, entries: Entries) -> list[Table]:
    """Return a copy of `model` for each length, named like "name@2500" if there are several."""
    lengths = np.unique(entries.lengths[entries.lengths > 0]).tolist()
    if len(lengths) > MAX_TABLES:
        raise ValueError(f"its records have over {MAX_TABLES} different lengths")
    if not lengths:
        return [dataclasses.replace(model, reader=NoReader(0, 0, entries.dtype))]
    owners = np.repeat(np.arange(len(entries.counts)), entries.counts)
    firsts = [np.append(0, sizes.cumsum()) for sizes in (entries.counts, entries.lengths)]
    caution = model.caution
    if empty := np.count_nonzero(entries.lengths == 0):
        caution = f"{model.name} has no samples in {empty:,} of its records, which are left out"
    tables = []
    for length in lengths:
        numbers = np.flatnonzero(entries.lengths == length)
        rows = _Rows(entries, numbers, owners[numbers], *firsts)
        table = dataclasses.replace(
            model,
            name=f"{model.name}@{length}" if len(lengths) > 1 else model.name,
            reader=_EntryReader(rows, length),
            headers=partial(_headers, rows),
            caution=caution,
        )
        tables.append(table)
    return tables


def _headers(rows: _Rows, span: slice) -> Columns:
    owners = rows.owners[span]
    first, stop = (int(owners[0]), int(owners[-1]) + 1) if len(owners) else (0, 0)
    chosen = rows.numbers[span] - rows.first_waveforms[first]
    return {k: values[chosen] for k, values in rows.entries.headers(slice(first, stop)).items()}


class _EntryReader(Reader):
    def __init__(self, rows: _Rows, length: int) -> None:
        count = len(rows.numbers)
        block_rows = min(count // len(rows.entries.blocks), SAMPLES_PER_READ // length)
        super().__init__(count, length, rows.entries.dtype, max(1, block_rows))
        self._rows, self.storage = rows, rows.entries.storage

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        rows = self._rows
        places = rows.first_samples[rows.numbers[start : start + len(out)]]
        for part in groups(places // SAMPLES_PER_READ):
            try:
                self._fill(start + part.start, out[part])
            except UndecodableError:
                self._fill_by_block(start + part.start, out[part], damaged[part])

    def _fill_by_block(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        owners = self._rows.owners[start : start + len(out)]
        for block in groups(self._rows.entries.blocks.searchsorted(owners, "right")):
            try:
                self._fill(start + block.start, out[block])
            except UndecodableError:
                damaged[block] = True

    def _fill(self, start: int, out: NDArray[Any]) -> None:
        rows = self._rows
        first, stop = int(rows.owners[start]), int(rows.owners[start + len(out) - 1]) + 1
        low, high = rows.first_samples[rows.first_waveforms[[first, stop]]]
        samples = rows.entries.read(slice(first, stop))
        if len(samples) != high - low:
            raise UndecodableError
        places = rows.first_samples[rows.numbers[start : start + len(out)]] - low
        out[:] = np.lib.stride_tricks.sliding_window_view(samples, self.length)[places]
