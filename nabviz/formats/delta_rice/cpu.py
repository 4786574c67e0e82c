"""Delta-Rice and Fletcher32 on the CPU. No input can make these loops read out of bounds."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy.typing import NDArray

from nabviz.compiled import compiled

Words = NDArray[np.uint32]
Integers = NDArray[np.int64]

#: A run of this many zeros announces a plain 16-bit value.
ESCAPE = 8
#: Words past a segment's end that the decoder may look at.
SPARE_WORDS = 3
#: How a segment ended: in its last word with zeros after it, there with other bits, or elsewhere.
CLEAN, UNPADDED, FAILED = 0, 1, 2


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
def _next(window: np.uint64, bits: int, legacy: bool) -> tuple[int, int, int]:
    """The difference coded at the top of `window`, its length in bits, and its leading zeros."""
    zeros = int(leading_zeros(window | np.uint64(1 << 48)))
    rest = window << np.uint64(zeros + 1)
    if zeros >= ESCAPE:
        z = int(rest >> np.uint64(48))
        return z - 32768 if legacy else (z >> 1) ^ -(z & 1), zeros + 17, zeros
    if legacy:
        code = int(rest >> np.uint64(63 - bits))
        size = (zeros << bits) | (code & ((1 << bits) - 1))
        return -size if code >> bits else size, zeros + 2 + bits, zeros
    z = (zeros << bits) | int((rest >> np.uint64(1)) >> np.uint64(63 - bits))
    return (z >> 1) ^ -(z & 1), zeros + 1 + bits, zeros


@compiled
def _decode_segment(
    words: Words, size: int, bits: int, legacy: bool, summed: bool, out: NDArray[np.int16]
) -> int:
    """Decode `size` words to differences, or if `summed` to their running sum."""
    at = value = longest = 0
    keep = -1 if summed else 0
    # A window of 64 bits always holds two codes.
    for pair in range((len(out) + 1) // 2):
        if at > 32 * size:
            return FAILED
        k, shift = np.uint64(at >> 5), np.uint64(at & 31)
        high = np.uint64(words[k]) << np.uint64(32) | np.uint64(words[k + np.uint64(1)])
        window = high << shift | np.uint64(words[k + np.uint64(2)]) << shift >> np.uint64(32)
        step, used, zeros = _next(window, bits, legacy)
        value = (value & keep) + step
        out[2 * pair], at, longest = value, at + used, max(longest, zeros)
        if 2 * pair + 1 < len(out):
            step, used, zeros = _next(window << np.uint64(used), bits, legacy)
            value = (value & keep) + step
            out[2 * pair + 1], at, longest = value, at + used, max(longest, zeros)
    if longest > ESCAPE or (at + 31) // 32 != size:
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
        endings[k] = _decode_segment(words[starts[k] + 1 :], size, bits, legacy, summed, x)
        if not summed:
            for n in range(len(x)):
                for j in range(1, min(len(taps), n + 1)):
                    x[n] -= taps[j] * x[n - j]
    return endings


@compiled
def encode(samples: NDArray[np.int16], bits: int, segment: int) -> Words:
    """One chunk, with first differences and M = 2 ** `bits`."""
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
                size, code = ESCAPE + 17, 1 << 16 | z
            held, pending = held << size | code, pending + size
            # Always write the next word, and step past it once it is full.
            words[at] = held >> (pending & 31)
            at, pending = at + (pending >> 5), pending & 31
        if pending:
            words[at], at = held << (32 - pending), at + 1
        words[count_at] = at - count_at - 1
    return words[:at]
