"""Delta-Rice on the CPU. No input can make these loops read out of bounds."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy.typing import NDArray

from nabviz.arrays import Integers
from nabviz.compiled import compiled

Words = NDArray[np.uint32]

#: A run of this many zeros announces a plain 16-bit value.
ESCAPE = 8
_LONGEST_CODE = ESCAPE + 17
#: Words past a segment's end that the decoder may look at.
SPARE_WORDS = 3
#: How decoding a segment ended. CLEAN: in its last word, followed by zero bits. UNPADDED: in its
#: last word, followed by other bits. FAILED: anywhere else.
CLEAN, UNPADDED, FAILED = 0, 1, 2


@compiled
def find_segments(words: Words, samples: int, starts: Integers) -> bool:
    """Set `starts` to where each segment's word count is. False if the framing is broken."""
    if len(words) == 0 or words[0] != samples:
        return False
    at = 1
    for k in range(len(starts)):
        if at >= len(words):
            return False
        starts[k] = at
        at += 1 + int(words[at])
    return at == len(words)


@compiled
def _decode_segment(
    words: Words, size: int, bits: int, legacy: bool, summed: bool, out: NDArray[np.int16]
) -> int:
    """Decode `size` words to differences, or if `summed` to their running sum."""
    n, at, value = 0, np.int64(0), np.int64(0)
    keep = -1 if summed else 0
    while n < len(out):
        if at > 32 * size:
            return FAILED
        k, shift = np.uint64(at >> 5), np.uint64(at & 31)
        high = np.uint64(words[k]) << np.uint64(32) | np.uint64(words[k + np.uint64(1)])
        window = high << shift | np.uint64(words[k + np.uint64(2)]) << shift >> np.uint64(32)
        last_start = at + 64 - _LONGEST_CODE
        for _ in range(6):  # Six codes nearly always fit in the window, so the branch is predicted.
            zeros = np.int64(leading_zeros(window))
            if zeros < ESCAPE:
                used = zeros + 1 + bits + legacy
                code = np.int64(window >> np.uint64(64 - used))  # The 1, then the low bits.
                z = code + ((zeros - 1) << bits)
                step = (z >> 1) ^ -(z & 1)
                if legacy:
                    step = zeros << bits | code & ((1 << bits) - 1)
                    step = -step if code >> bits & 1 else step
            elif zeros == ESCAPE:
                used = np.int64(_LONGEST_CODE)
                z = np.int64(window >> np.uint64(64 - _LONGEST_CODE)) & 0xFFFF
                step = z - 32768 if legacy else (z >> 1) ^ -(z & 1)
            else:
                return FAILED
            value = (value & keep) + step
            out[np.uint64(n)] = value
            n, at, window = n + 1, at + used, window << np.uint64(used)
            if n == len(out) or at > last_start:
                break
    if (at + 31) // 32 != size:
        return FAILED
    return UNPADDED if at % 32 and int(words[size - 1]) << at % 32 & 0xFFFFFFFF else CLEAN


@compiled
def decode(
    words: Words,
    starts: Integers,
    targets: Integers,
    segment: int,
    bits: int,
    taps: Integers,
    legacy: bool,
    out: NDArray[np.int16],
) -> Integers:
    """Decode the segment at `starts[k]` to `out[targets[k]:]`. Returns how each ended.

    `words` must have SPARE_WORDS after its last segment. M is 2 ** `bits`.
    """
    endings = np.empty(len(starts), np.int64)
    summed = len(taps) == 2 and taps[1] == -1
    for k in range(len(starts)):
        x = out[targets[k] : targets[k] + segment]
        size = int(words[starts[k]])
        coded = words[starts[k] + 1 :]
        if bits == 3 and summed and not legacy:  # Nab's options, as constants for the compiler.
            endings[k] = _decode_segment(coded, size, 3, False, True, x)
        else:
            endings[k] = _decode_segment(coded, size, bits, legacy, summed, x)
        if not summed:
            for n in range(len(x)):
                for j in range(1, min(len(taps), n + 1)):
                    x[n] -= taps[j] * x[n - j]
    return endings


@compiled
def encode(samples: NDArray[np.int16], bits: int, segment: int) -> Words:
    """Encode one chunk, with first differences and M = 2 ** `bits`."""
    words = np.empty(len(samples) + 2 * (len(samples) // segment) + 3, np.uint32)
    words[0], at = len(samples), 1
    for start in range(0, len(samples), segment):
        count_at, at = at, at + 1
        held = pending = previous = 0
        for value in samples[start : start + segment]:
            step = int(np.int16(value - previous))
            previous, z = int(value), (step << 1) ^ (step >> 63)
            if z >> bits < ESCAPE:
                size, code = (z >> bits) + 1 + bits, 1 << bits | z & ((1 << bits) - 1)
            else:
                size, code = _LONGEST_CODE, 1 << 16 | z
            held, pending = held << size | code, pending + size
            # Always write the next word, and step past it once it is full.
            words[at] = held >> (pending & 31)
            at, pending = at + (pending >> 5), pending & 31
        if pending:
            words[at], at = held << (32 - pending), at + 1
        words[count_at] = at - count_at - 1
    return words[:at]
