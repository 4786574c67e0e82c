"""Rows from a delta-Rice dataset: its options, its chunks, and which rows are damaged."""

from functools import cached_property
from io import FileIO
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats.chunks.cpu import CHECKSUM_BYTES, is_intact
from nabviz.formats.chunks.reader import ChunkReader
from nabviz.formats.delta_rice import cpu
from nabviz.formats.stored import StoredFile, fill

if TYPE_CHECKING:
    from nabviz.formats.cuda import Uploader

FILTER_ID = 32025
MAX_CHUNK_SAMPLES = 1 << 30
#: The default options: M, the segment length (−1 is the whole chunk), the tap count and the taps.
_DEFAULTS = [8, -1, 2, 1, -1]


class RiceReader(ChunkReader):
    storage = "delta-Rice"

    def __init__(
        self,
        file: StoredFile,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        chunk_shape: tuple[int, int],
        chunks: NDArray[Any],
        options: tuple[int, ...],
        checksummed: bool,
    ) -> None:
        """Raises ValueError for options that make no sense."""
        super().__init__(file, shape, dtype, chunk_shape, chunks, checksummed)
        given: list[int] = np.array(options, np.uint32).view(np.int32).tolist()
        m, segment, tap_count, *taps = given + _DEFAULTS[len(given) :] if len(given) < 3 else given
        if dtype.str not in ("<i2", "<u2"):
            raise ValueError(f"delta-Rice holds little-endian 16-bit integers, not {dtype}")
        if self.chunk_samples > MAX_CHUNK_SAMPLES:
            raise ValueError(f"a chunk is over the limit of {MAX_CHUNK_SAMPLES:,} samples")
        is_power = 0 < m <= 1 << 15 and m.bit_count() == 1
        if not (is_power and (segment > 0 or segment == -1)) or not (
            0 < tap_count <= len(taps) and taps[0] == 1
        ):
            raise ValueError(f"its delta-Rice options are not valid: {options}")
        self.bits, self.taps = m.bit_length() - 1, np.array(taps[:tap_count], np.int64)
        self.segment = self.chunk_samples if segment == -1 else min(segment, self.chunk_samples)
        self.segments = -(-self.chunk_samples // self.segment)

    @cached_property
    def legacy(self) -> bool:
        """Whether the older sign-bit code was used. Nothing in the file says, so both are tried."""
        stored = self.chunks[(self.chunks["size"] > 0) & (self.chunks["skipped"] & 1 == 0)]
        with self.file.opened() as stream:
            for chunk in stored:
                words = self._load(stream, chunk)
                starts = None if words is None else self.frame(words[: -cpu.SPARE_WORDS])
                if starts is None:
                    continue
                starts = starts[: max(1, min(64, (1 << 18) // self.segment))]
                (new, new_size), (old, old_size) = (
                    self._try(words, starts, code) for code in (0, 1)
                )
                # The wrong code seldom decodes cleanly. If it does, the differences are large.
                if new != old:
                    return old < new
                if new < cpu.FAILED * len(starts):
                    return 2 * old_size < new_size
        return False

    def _try(self, words: Any, starts: Integers, legacy: int) -> tuple[int, int]:
        """Decode segments with one code. Return a failure score, and the sum of |differences|."""
        targets, no_taps = np.arange(len(starts)) * self.segment, np.ones(1, np.int64)
        out = np.zeros(min(len(starts) * self.segment, self.chunk_samples), np.int16)
        endings = cpu.decode(
            words, starts, targets, self.segment, self.bits, no_taps, bool(legacy), out
        )
        return int(endings.sum()), int(np.abs(out, dtype=np.int32).sum())

    def uploader(self) -> "type[Uploader] | None":
        """Return the GPU's uploader if chunks hold whole rows, with few taps and short segments."""
        from nabviz.formats.delta_rice.cuda import RiceUploader

        plain = self.width == self.length and not (self.chunks["skipped"] & 1).any()
        short = 16 <= self.segment <= 1 << 16 and self.segments <= 1 << 20
        return RiceUploader if plain and short and len(self.taps) <= 3 else None

    def usable(self, chunks: NDArray[Any]) -> tuple[Integers, Mask]:
        sizes = np.where(chunks["size"] % 4, 0, chunks["size"])
        return sizes, self._has_checksum(chunks) & (sizes > 0)

    def _has_checksum(self, chunks: Any) -> Any:
        return (chunks["skipped"] & 2 == 0) & self.checksummed

    def frame(self, words: NDArray[np.uint32]) -> Integers | None:
        """Return the word at which each segment starts, or None if the chunk is broken."""
        if self.segments > len(words):
            return None
        starts = np.empty(self.segments, np.int64)
        return starts if cpu.find_segments(words, self.chunk_samples, starts) else None

    def _read_band(
        self, stream: FileIO, band: NDArray[Any], rows: Integers, out: NDArray[Any]
    ) -> Mask:
        damaged = np.zeros(len(rows), bool)
        for k, chunk in enumerate(band):
            part = out[:, k * self.width : (k + 1) * self.width].view(np.int16)
            damaged |= self._read_chunk(stream, chunk, rows, part)
        return damaged

    def _read_chunk(
        self, stream: FileIO, chunk: Any, rows: Integers, out: NDArray[np.int16]
    ) -> Mask | bool:
        """Decode only the segments that `rows` need. Returns which rows are damaged."""
        if (words := self._load(stream, chunk)) is None:
            return True
        if chunk["skipped"] & 1:
            if len(words) - cpu.SPARE_WORDS != (self.chunk_samples + 1) // 2:
                return True
            whole = words.view(np.int16)[: self.chunk_samples]
            out[:] = whole.reshape(-1, self.width)[rows, : out.shape[1]]
            return False
        if (starts := self.frame(words[: -cpu.SPARE_WORDS])) is None:
            return True
        if self.segment == self.width == self.length:
            targets = np.arange(len(rows)) * self.length
            endings = self._decode(words, starts[rows], targets, out.reshape(-1))
            return np.asarray(endings == cpu.FAILED)
        first = rows * self.width // self.segment
        last = ((rows + 1) * self.width - 1) // self.segment
        needed = np.arange(first[0], last[-1] + 1)
        whole = np.empty(self.chunk_samples, np.int16)
        endings = self._decode(words, starts[needed], needed * self.segment, whole)
        out[:] = whole.reshape(-1, self.width)[rows, : out.shape[1]]
        failures = np.cumsum([0, *(endings == cpu.FAILED)])
        return np.asarray(failures[last + 1 - first[0]] > failures[first - first[0]])

    def _load(self, stream: FileIO, chunk: Any) -> NDArray[np.uint32] | None:
        """Read a chunk's words, plus SPARE_WORDS. Return None if it is absent or fails its
        checksum.
        """
        stored = int(chunk["size"])
        size = stored - CHECKSUM_BYTES * bool(self._has_checksum(chunk))
        if size <= 0 or size % (2 if chunk["skipped"] & 1 else 4):
            return None
        words = np.empty((size + 3) // 4 + cpu.SPARE_WORDS, np.uint32)
        data = words.view(np.uint8)
        fill(stream, int(chunk["offset"]), data[:stored])
        return None if stored > size and not is_intact(data[:stored]) else words

    def _decode(self, words: Any, starts: Any, targets: Any, out: Any) -> Any:
        return cpu.decode(
            words, starts, targets, self.segment, self.bits, self.taps, self.legacy, out
        )
