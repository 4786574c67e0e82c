"""Rows from a delta-Rice dataset: its options, its chunks, and which rows are damaged."""

from functools import cached_property
from io import FileIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats.delta_rice import cpu
from nabviz.formats.readers import Reader, Rows, as_array, groups
from nabviz.formats.stored import StoredFile, fill

FILTER_ID = 32025
#: Where a chunk lies. Bit k of `skipped` is set if the dataset's filter k was not applied to it.
CHUNK = np.dtype([("offset", "i8"), ("size", "i8"), ("skipped", "u4")])
MAX_CHUNK_SAMPLES = 1 << 30
#: M, the segment length (the whole chunk), the number of taps, and the taps.
_DEFAULTS = [8, -1, 2, 1, -1]


class RiceReader(Reader):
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
        """`chunks` is a grid of CHUNK. Raises ValueError for options that make no sense."""
        super().__init__(*shape, dtype, chunk_shape[0])
        self.file, self.chunks, self.checksummed = file, chunks, checksummed
        self.width = chunk_shape[1]
        self.chunk_samples = self.block_rows * self.width
        given: list[int] = np.array(options, np.uint32).view(np.int32).tolist()
        m, segment, tap_count, *taps = given + _DEFAULTS[len(given) :] * (len(given) < 3)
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
                if words is None or (starts := self.frame(words[: -cpu.SPARE_WORDS])) is None:
                    continue
                starts = starts[: max(1, min(64, (1 << 18) // self.segment))]
                (new, new_size), (old, old_size) = (
                    self._try(words, starts, code) for code in (0, 1)
                )
                # The wrong code seldom ends well. When it does, it makes the differences large.
                if new != old:
                    return old < new
                if new < cpu.FAILED * len(starts):
                    return 2 * old_size < new_size
        return False

    def _try(self, words: Any, starts: Integers, legacy: int) -> tuple[int, int]:
        """How badly these segments end under one code, and the sum of their differences' sizes."""
        targets, no_taps = np.arange(len(starts)) * self.segment, np.ones(1, np.int64)
        out = np.zeros(min(len(starts) * self.segment, self.chunk_samples), np.int16)
        endings = cpu.decode(
            words, starts, targets, self.segment, self.bits, no_taps, bool(legacy), out
        )
        return int(endings.sum()), int(np.abs(out, dtype=np.int32).sum())

    @cached_property
    def suits_gpu(self) -> bool:
        """Whether `decode.cu` can take it: whole rows, few taps, and many short segments."""
        plain = self.width == self.length and not (self.chunks["skipped"] & 1).any()
        return (
            plain
            and len(self.taps) <= 3
            and 16 <= self.segment <= 1 << 16
            and self.segments <= 1 << 20
        )

    def has_checksum(self, chunk: Any) -> bool:
        return self.checksummed and not chunk["skipped"] & 2

    def frame(self, words: NDArray[np.uint32]) -> Integers | None:
        """Where each segment of a chunk starts, or None if its framing is broken."""
        if self.segments > len(words):
            return None
        starts = np.empty(self.segments, np.int64)
        return starts if cpu.find_segments(words, self.chunk_samples, starts) else None

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        self.read(range(start, start + len(out)), out, damaged)

    def read(self, rows: Rows, out: NDArray[Any], damaged: Mask) -> None:
        blocks, within = np.divmod(as_array(rows), self.block_rows)
        with self.file.opened() as stream:
            for group in groups(blocks):
                for k, chunk in enumerate(self.chunks[blocks[group.start]]):
                    part = out[group, k * self.width : (k + 1) * self.width].view(np.int16)
                    damaged[group] |= self._read_chunk(stream, chunk, within[group], part)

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
        """A chunk's words and SPARE_WORDS more, or None if it is absent or fails its checksum."""
        stored = int(chunk["size"])
        size = stored - 4 * self.has_checksum(chunk)
        if size <= 0 or size % (2 if chunk["skipped"] & 1 else 4):
            return None
        words = np.empty((size + 3) // 4 + cpu.SPARE_WORDS, np.uint32)
        data = words.view(np.uint8)
        fill(stream, int(chunk["offset"]), data[:stored])
        expected = int.from_bytes(data[size:stored].tobytes(), "little")
        if stored > size and cpu.fletcher32(data[:size].view(np.uint16)) != expected:
            return None
        return words

    def _decode(self, words: Any, starts: Any, targets: Any, out: Any) -> Any:
        return cpu.decode(
            words, starts, targets, self.segment, self.bits, self.taps, self.legacy, out
        )
