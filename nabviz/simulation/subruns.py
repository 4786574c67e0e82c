"""The ways in which a DAQ fills a folder: raw files that grow, or HDF5 files that appear."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.formats import nab
from nabviz.formats.nab_daq import WAVE_HEADER
from nabviz.hdf5_files import new_hdf5
from nabviz.saving import whole_file
from nabviz.simulation.decay import TRUTH  # The largest of all kinds.
from nabviz.simulation.replay import Replay
from nabviz.simulation.writing import CHUNK_ROWS, Storage, encode_chunk, write_parameters, write_run

#: The files' names say that they are simulated, since a raw file has no other place to say so.
NAME = re.compile(r"Simulated_[0-9]+((RIO[0-9]+)?\.wave|\.h5|\.end)")
_HEADER_WORDS = WAVE_HEADER.itemsize // 2 - 1
#: A raw record's size is counted in 16 bits.
MAX_RAW_LENGTH = 0xFFFF - _HEADER_WORDS
#: The size after delta-Rice compression as a share of the raw size, rounded up.
_COMPRESSED = 0.35


def bytes_per_waveform(length: int, hdf5: bool, compress: bool) -> float:
    header = nab.HEADER.itemsize + TRUTH.itemsize if hdf5 else WAVE_HEADER.itemsize
    return header + 2 * length * (_COMPRESSED if compress else 1)


def _append(path: Path, records: NDArray[np.uint8]) -> None:
    """Add all of the records or none, so that even on a full disk the last one is whole."""
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(records.data)
    except OSError:
        if size:
            os.truncate(path, size)
        else:
            path.unlink(missing_ok=True)
        raise


class Subruns(ABC):
    """Writes the files of a run's subruns. Each subclass writes one layout."""

    def __init__(self, folder: Path, replay: Replay) -> None:
        self._folder, self._replay = folder, replay
        #: When the run began, in seconds since 1970.
        self._start = time.time()

    @abstractmethod
    def write(self, subrun: int, rows: range) -> list[Path]:
        """Add the next rows to a subrun. Return the files that hold them."""

    def close(self, subrun: int) -> None:  # noqa: B027
        """Finish a subrun, which gets no more rows."""


class RawSubruns(Subruns):
    """Writes one growing `.wave` file for each subrun.

    One thread appends the records in order. Parallel writes would leave holes that a reader sees.
    """

    def __init__(self, folder: Path, replay: Replay) -> None:
        super().__init__(folder, replay)
        length = replay.samples.shape[1]
        self._records = np.empty(len(replay), [("header", WAVE_HEADER), ("samples", "<u2", length)])
        self._records["header"]["size"] = length + _HEADER_WORDS
        self._records["samples"] = replay.samples & ((1 << nab.BITS) - 1)

    def _blocks(self, rows: range) -> Iterator[NDArray[Any]]:
        while rows:
            records = self._records[rows.start % len(self._records) :][: len(rows)]
            headers = self._replay.headers(rows[: len(records)])
            for name in (WAVE_HEADER.names or ())[1:]:
                records["header"][name] = headers[name]
            yield records
            rows = rows[len(records) :]

    def write(self, subrun: int, rows: range) -> list[Path]:
        path = self._folder / f"Simulated_{subrun}.wave"
        for records in self._blocks(rows):
            _append(path, records.view(np.uint8))
        return [path]


class CrateSubruns(RawSubruns):
    """Writes as Nab's DAQ does: a parameter file, a raw file per crate, and last an `.end` file."""

    def __init__(self, folder: Path, replay: Replay, crates: int) -> None:
        super().__init__(folder, replay)
        self._crates, self._begun = crates, -1

    def write(self, subrun: int, rows: range) -> list[Path]:
        name = self._folder / f"Simulated_{subrun}"
        if subrun > self._begun:
            with whole_file(f"{name}.h5", overwrite=False) as draft, new_hdf5(draft) as root:
                write_parameters(root, self._start)
            self._begun = subrun
        paths = {}
        for records in self._blocks(rows):
            crates = records["header"]["bc"].astype(int) * self._crates // 256
            stored = records.view(np.uint8).reshape(len(records), -1)
            for crate in np.unique(crates).tolist():
                paths[crate] = Path(f"{name}RIO{crate}.wave")
                _append(paths[crate], stored[crates == crate])
        return list(paths.values())

    def close(self, subrun: int) -> None:
        (self._folder / f"Simulated_{subrun}.end").touch()


class Hdf5Subruns(Subruns):
    """Writes each subrun as one HDF5 file, which appears only when it is complete."""

    def __init__(self, folder: Path, replay: Replay, storage: Storage) -> None:
        super().__init__(folder, replay)
        self._storage, self._compress = storage, storage == "compressed"
        # Cache compressed chunks, since they repeat, and encoding is slower than writing.
        self._chunk = lru_cache(20 if self._compress else 0)(self._make_chunk)

    def _make_chunk(self, first: int, count: int, chunk_rows: int) -> Any:
        samples = self._replay.samples.take(np.arange(first, first + count), axis=0, mode="wrap")
        return encode_chunk(samples, chunk_rows) if self._compress else samples

    def write(self, subrun: int, rows: range) -> list[Path]:
        path, replay = self._folder / f"Simulated_{subrun}.h5", self._replay
        step, length = min(CHUNK_ROWS, len(rows), len(replay)), replay.samples.shape[1]
        chunks = (
            self._chunk(k % len(replay), min(step, rows.stop - k), step) for k in rows[::step]
        )
        headers, truth = replay.headers(rows), replay.truth(rows)
        with whole_file(path, overwrite=False) as draft, new_hdf5(draft) as root:
            write_run(root, headers, truth, length, chunks, step, self._storage, self._start)
        return [path]
