"""LH5's two codecs. No input can make these loops read or write out of bounds.

Each fills `out` from the bytes of one row, and says whether they held exactly that many samples.
"""

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.compiled import compiled

Bytes = NDArray[np.uint8]

#: The difference of two 32-bit values takes at most five groups of seven bits.
LONGEST_VARINT = 5
#: This is added to a radware block's width field if the block holds differences.
_DIFFERENCES = 32


@compiled
def uleb128_zigzag_diff(data: Bytes, out: NDArray[np.int32]) -> bool:
    """Decode differences that are stored as zigzag varints.

    Each byte holds seven bits, the lowest first. Its top bit is set if another byte follows.
    """
    n, shift, z, value = 0, 0, np.int64(0), np.int64(0)
    for byte in data:
        if n == len(out) or shift == 7 * LONGEST_VARINT:
            return False
        z |= np.int64(byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            value += (z >> 1) ^ -(z & 1)
            if not -(1 << 31) <= value < 1 << 31:
                return False
            out[n] = value
            n, shift, z = n + 1, 0, np.int64(0)
    return n == len(out)


@compiled
def _word(data: Bytes, k: int) -> int:
    return int(np.int64(data[2 * k]) << 8 | np.int64(data[2 * k + 1]))


@compiled
def radware_sigcompress(data: Bytes, out: NDArray[np.uint16]) -> bool:
    """Decode blocks of values or differences, stored above their minimum. Sums wrap at 16 bits."""
    words = len(data) // 2
    if not words or len(data) % 2 or _word(data, 0) != len(out):
        return False
    n, at = 0, 1
    while n < len(out):
        if at + 3 > words:
            return False
        count, width = _word(data, at), _word(data, at + 1)
        summed = int(width >= _DIFFERENCES)
        width -= summed * _DIFFERENCES
        at += 3 + summed
        end = at + ((count - summed) * width + 15) // 16
        if not 0 < count <= len(out) - n or width > 16 or end > words:
            return False
        minimum, value = _word(data, at - 1), _word(data, at - 2)
        if summed:
            out[n] = value
        held = pending = 0
        for k in range(n + summed, n + count):
            if pending < width:
                held, pending, at = (held & 0xFFFF) << 16 | _word(data, at), pending + 16, at + 1
            pending -= width
            value = (summed * value + minimum + (held >> pending & (1 << width) - 1)) & 0xFFFF
            out[k] = value
        n += count
    return words - at <= 1  # A row may be padded to a multiple of four bytes.


@compiled
def decode_varints(data: Bytes, starts: Integers, ends: Integers, out: NDArray[np.int32]) -> Mask:
    """Decode `data[starts[k]:ends[k]]` to `out[k]`. Return a mask of the damaged rows."""
    damaged = np.empty(len(out), np.bool_)
    for k in range(len(out)):
        damaged[k] = not uleb128_zigzag_diff(data[starts[k] : ends[k]], out[k])
    return damaged


@compiled
def decode_blocks(data: Bytes, starts: Integers, ends: Integers, out: NDArray[np.uint16]) -> Mask:
    """Do what `decode_varints` does, for the radware codec."""
    damaged = np.empty(len(out), np.bool_)
    for k in range(len(out)):
        damaged[k] = not radware_sigcompress(data[starts[k] : ends[k]], out[k])
    return damaged
