"""Checking chunks, and putting tiles together, on the CPU."""

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.compiled import compiled, memmove, pread

CHECKSUM_BYTES = 4
#: This many bytes of tiles are read at a time, so that they stay in a core's cache.
_CACHED_BYTES = 1 << 20


@compiled
def fletcher32(halves: NDArray[np.uint16]) -> int:
    """HDF5's checksum, which reads 16-bit words as big-endian."""
    # Swapping a word's bytes multiplies it by 256 modulo 65535, so that can wait until the end.
    total = running = 0
    for start in range(0, len(halves), 256):
        block = halves[start : start + 256]
        plain = weighted = np.uint32(0)
        for k in range(len(block)):
            plain = np.uint32(plain + block[k])
            weighted = np.uint32(weighted + np.uint32(block[k]) * np.uint32(k))
        total += int(plain)
        running = (running + len(block) * total - int(weighted)) % 65535
    if total == 0:
        return 0
    return (running * 256 % 65535 or 65535) << 16 | (total * 256 % 65535 or 65535)


@compiled
def is_intact(chunk: NDArray[np.uint8]) -> bool:
    """Whether a chunk's last four bytes are the checksum of the others."""
    size, expected = len(chunk) - CHECKSUM_BYTES, 0
    for k in range(CHECKSUM_BYTES):
        expected |= int(chunk[size + k]) << 8 * k
    data = chunk[:size]
    if size % 2:  # HDF5 completes an odd last byte with a zero.
        data = np.empty(size + 1, np.uint8)
        memmove(np.int64(data.ctypes.data), np.int64(chunk.ctypes.data), size)
        data[size] = 0
    return fletcher32(data.view(np.uint16)) == expected


@compiled
def read_band(
    descriptor: int,
    offsets: Integers,
    sizes: Integers,
    data_bytes: int,
    width_bytes: int,
    rows: Integers,
    out: NDArray[np.uint8],
) -> tuple[bool, int]:
    """Read a band of tiles from an open file, and copy their `rows` to the rows of `out`.

    A tile whose size is over `data_bytes` ends in a checksum. Returns whether all checksums were
    right, and the number of a tile that could not be read, or −1.
    """
    step = min(len(sizes), max(1, _CACHED_BYTES // data_bytes))
    tiles = np.empty((step, (max(sizes) + 63) // 64 * 64), np.uint8)
    source, target = np.int64(tiles.ctypes.data), np.int64(out.ctypes.data)
    for first in range(0, len(sizes), step):
        count = min(step, len(sizes) - first)
        for k in range(count):
            size, done = sizes[first + k], 0
            while done < size:
                place = source + k * tiles.strides[0] + done
                got = pread(np.int32(descriptor), place, size - done, offsets[first + k] + done)
                if got <= 0:
                    return False, first + k
                done += got
            if size > data_bytes and not is_intact(tiles[k, :size]):
                return False, -1
        for n in range(len(rows)):
            for k in range(count):
                at = (first + k) * width_bytes
                memmove(
                    target + n * out.strides[0] + at,
                    source + k * tiles.strides[0] + rows[n] * width_bytes,
                    min(width_bytes, out.shape[1] - at),  # The last tile may pass the row's end.
                )
    return True, -1
