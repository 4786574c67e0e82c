"""Checking chunks, and putting tiles together, on the CPU."""

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.compiled import compiled, memmove

CHECKSUM_BYTES = 4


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
        data = np.append(data, np.zeros(1, np.uint8))
    return fletcher32(data.view(np.uint16)) == expected


@compiled
def assemble(
    tiles: NDArray[np.uint8],
    sizes: Integers,
    data_bytes: int,
    width_bytes: int,
    rows: Integers,
    out: NDArray[np.uint8],
    first_byte: int,
) -> bool:
    """Copy `rows` of neighbouring tiles to the rows of `out`, from byte `first_byte` of each.

    The tiles lie end to end in `tiles`. One whose size is over `data_bytes` ends in a checksum.
    Returns False, and copies nothing, if a checksum is wrong.
    """
    starts = np.cumsum(sizes) - sizes
    for k in range(len(sizes)):
        if sizes[k] > data_bytes and not is_intact(tiles[starts[k] : starts[k] + sizes[k]]):
            return False
    source, target = np.int64(tiles.ctypes.data), np.int64(out.ctypes.data)
    for n in range(len(rows)):
        for k in range(len(sizes)):
            at = first_byte + k * width_bytes
            memmove(
                target + n * out.strides[0] + at,
                source + starts[k] + rows[n] * width_bytes,
                min(width_bytes, out.shape[1] - at),  # The last tile may pass the row's end.
            )
    return True
