"""The two ways in which a DAQ fills a folder: raw files that grow, or HDF5 files that appear."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from nabviz.formats import nab
from nabviz.formats.nab_binary import WAVE_HEADER
from nabviz.hdf5_files import new_hdf5
from nabviz.saving import whole_file
from nabviz.simulation.events import TRUTH
from nabviz.simulation.replay import Replay
from nabviz.simulation.writing import CHUNK_ROWS, encode_chunk, write_run

#: A raw file has no other place to say that it is simulated.
NAME = re.compile(r"Simulated_[0-9]+\.(wave|h5)")
_HEADER_WORDS = WAVE_HEADER.itemsize // 2 - 1
#: A raw record's size is counted in 16 bits.
MAX_RAW_LENGTH = 0xFFFF - _HEADER_WORDS
#: A little more than delta-Rice leaves of these samples.
_COMPRESSED = 0.35


def bytes_per_waveform(length: int, hdf5: bool, compress: bool) -> float:
    header = nab.HEADER.itemsize + TRUTH.itemsize if hdf5 else WAVE_HEADER.itemsize
    return header + 2 * length * (_COMPRESSED if compress else 1)


class RawSubruns:
    """One thread appends in order: writes at offsets would leave holes for a reader to find."""

    def __init__(self, folder: Path, replay: Replay) -> None:
        self._folder, self._replay = folder, replay
        length = replay.samples.shape[1]
        self._records = np.empty(len(replay), [("header", WAVE_HEADER), ("samples", "<u2", length)])
        self._records["header"]["size"] = length + _HEADER_WORDS
        self._records["samples"] = replay.samples & ((1 << nab.BITS) - 1)

    def write(self, subrun: int, rows: range) -> Path:
        path = self._folder / f"Simulated_{subrun}.wave"
        with path.open("ab") as file:
            while rows:
                records = self._records[rows.start % len(self._records) :][: len(rows)]
                headers = self._replay.headers(rows[: len(records)])
                for name in (WAVE_HEADER.names or ())[1:]:
                    records["header"][name] = headers[name]
                file.write(records.view(np.uint8).data)
                rows = rows[len(records) :]
        return path


class Hdf5Subruns:
    def __init__(self, folder: Path, replay: Replay, compress: bool) -> None:
        self._folder, self._replay, self._compress = folder, replay, compress
        # The same chunks come round again, and encoding is slower than writing.
        self._chunk = lru_cache(20 * compress)(self._make_chunk)

    def _make_chunk(self, first: int, count: int, chunk_rows: int) -> Any:
        samples = self._replay.samples.take(np.arange(first, first + count), axis=0, mode="wrap")
        return encode_chunk(samples, chunk_rows) if self._compress else samples

    def write(self, subrun: int, rows: range) -> Path:
        path, replay = self._folder / f"Simulated_{subrun}.h5", self._replay
        step, length = min(CHUNK_ROWS, len(rows), len(replay)), replay.samples.shape[1]
        chunks = (
            self._chunk(k % len(replay), min(step, rows.stop - k), step) for k in rows[::step]
        )
        headers, truth = replay.headers(rows), replay.truth(rows)
        with whole_file(path, overwrite=False) as draft, new_hdf5(draft) as root:
            write_run(root, headers, truth, length, chunks, step, self._compress)
        return path
