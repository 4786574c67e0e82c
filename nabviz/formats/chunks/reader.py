"""Rows from a grid of chunks. A band is one row of that grid, and holds whole waveforms."""

from abc import abstractmethod
from functools import cached_property
from io import FileIO
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats.chunks import cpu
from nabviz.formats.readers import Reader, Rows, as_array, groups
from nabviz.formats.stored import StoredFile, fill

if TYPE_CHECKING:
    from nabviz.formats.cuda import Uploader

#: Where a chunk lies. Bit k of `skipped` is set if the dataset's filter k was not applied to it.
CHUNK = np.dtype([("offset", "i8"), ("size", "i8"), ("skipped", "u4")])
#: Larger bands are assembled on the CPU, as each reading thread needs a whole band's GPU memory.
_MOST_GPU_BAND_BYTES = 1 << 29


class ChunkReader(Reader):
    """A dataset whose chunks nabviz reads itself."""

    def __init__(
        self,
        file: StoredFile,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        chunk_shape: tuple[int, int],
        chunks: NDArray[Any],
        checksummed: bool,
    ) -> None:
        """`chunks` is a grid of CHUNK, in which a chunk that is not in the file has size 0."""
        super().__init__(*shape, dtype, chunk_shape[0])
        self.file, self.chunks, self.checksummed = file, chunks, checksummed
        self.width = chunk_shape[1]
        self.chunk_samples = self.block_rows * self.width

    @cached_property
    def places(self) -> tuple[Integers, Integers, Mask]:
        """Three grids: the chunks' offsets, their usable sizes, and whether each has a checksum."""
        return self.chunks["offset"].copy(), *self.usable(self.chunks)

    @cached_property
    def largest_band(self) -> int:
        """The size of the largest band in bytes, with each chunk padded to whole 32-bit words."""
        return int(((self.places[1] + 3) // 4 * 4).sum(axis=1).max())

    def read_span(self, start: int, out: NDArray[Any], damaged: Mask) -> None:
        self.read(range(start, start + len(out)), out, damaged)

    def read(self, rows: Rows, out: NDArray[Any], damaged: Mask) -> None:
        bands, within = np.divmod(as_array(rows), self.block_rows)
        with self.file.opened() as stream:
            for group in groups(bands):
                band = self.chunks[bands[group.start]]
                damaged[group] |= self._read_band(stream, band, within[group], out[group])

    @abstractmethod
    def _read_band(
        self, stream: FileIO, band: NDArray[Any], rows: Integers, out: NDArray[Any]
    ) -> Mask | bool:
        """Fill `out` with some rows of one band of chunks. Returns which rows are damaged."""

    @abstractmethod
    def usable(self, chunks: NDArray[Any]) -> tuple[Integers, Mask]:
        """Return each chunk's size in bytes, or 0 if that is invalid, and if it has a checksum."""


class TileReader(ChunkReader):
    """Reads tiles: uncompressed chunks of any shape, each of which holds parts of several rows."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tile_bytes = self.chunk_samples * self.dtype.itemsize
        self.storage = f"tiled ({self.block_rows} × {self.width})"
        if self.checksummed:
            self.storage += " with checksums"

    def usable(self, chunks: NDArray[Any]) -> tuple[Integers, Mask]:
        # HDF5 may leave the checksum off single chunks, so each one's size has to tell.
        checked = (chunks["size"] == self.tile_bytes + cpu.CHECKSUM_BYTES) & self.checksummed
        return np.where(checked | (chunks["size"] == self.tile_bytes), chunks["size"], 0), checked

    def uploader(self) -> "type[Uploader] | None":
        from nabviz.formats.chunks.cuda import TileUploader

        fits = self.chunks.shape[1] * self.tile_bytes <= _MOST_GPU_BAND_BYTES
        return TileUploader if fits else None

    def _read_band(
        self, stream: FileIO, band: NDArray[Any], rows: Integers, out: NDArray[Any]
    ) -> bool:
        (sizes, checked), offsets = self.usable(band), band["offset"].copy()
        if not sizes.all():
            return True
        data_bytes, width_bytes = self.tile_bytes, self.width * self.dtype.itemsize
        if not checked.any():  # Only a checksum needs the rows that were not asked for.
            offsets, rows = offsets + rows[0] * width_bytes, rows - rows[0]
            sizes[:] = data_bytes = int(rows[-1] + 1) * width_bytes
        is_intact, unread = cpu.read_band(
            stream.fileno(), offsets, sizes, data_bytes, width_bytes, rows, out.view(np.uint8)
        )
        if unread >= 0:  # Reading it again raises the system's own error.
            fill(stream, offsets[unread], np.empty(sizes[unread], np.uint8))
        return not is_intact
