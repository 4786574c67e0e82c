"""Checks on samples that have no headers: what type they seem to be, and whether they are bare.

Any bytes can be read as samples. These checks only decide what nabviz advises and warns of, and
never change how a file is read.
"""

import re
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.formats.stored import Candidate

_UINT16 = np.dtype("<u2")
_EXAMINED_BYTES = 1 << 19
_LONGEST_HEADER = 256
_SHORTEST_RECORD = 32
_MOST_RECORDS = 64
#: Noise does not count up by chance through this many records.
_COUNTED_RECORDS = 12
READ_IT_YOURSELF = (
    "read its samples with its maker's library or with numpy.fromfile, and give that array to "
    "nabviz.open"
)


def are_floats(stored: bytes) -> bool:
    """Return whether nine in ten of the values are 0 or have a plausible exponent as float32."""
    words = np.frombuffer(stored, "<u4", len(stored) // 4)
    exponents = words >> 23 & 0xFF
    is_plausible = (words << 1 == 0) | ((exponents > 87) & (exponents < 160))
    return bool(len(words) and is_plausible.mean() > 0.9)


def other_type(stored: bytes) -> str:
    """Return the type as which the samples look like a waveform, or "" if that may be uint16."""
    raw = np.frombuffer(stored, np.uint8, len(stored) // 4 * 4)
    if len(raw) < 32:
        return ""
    bytewise, usual = (np.abs(np.diff(raw.view(t).astype(int))).mean() for t in ("u1", _UINT16))
    exponents = raw.view("<u4") >> 23 & 0xFF
    if wider := _wider_type(raw):
        return wider
    if usual > 128 * bytewise and np.mean(np.abs(np.diff(raw.astype(int))) < 16) > 0.9:
        return "uint8"
    if usual > 2000 and np.mean((exponents > 110) & (exponents < 145)) > 0.9:
        return "float32"
    if usual > 16 * np.abs(np.diff(raw.view("<i2").astype(int))).mean() and _is_about_0(raw):
        return "int16"
    return ""


def _is_about_0(raw: NDArray[np.uint8]) -> bool:
    """Return whether the samples, as int16, stay near 0 or often cross it in small steps.

    Clipped unsigned samples would do neither.
    """
    values = raw.view("<i2").astype(int)
    crossings = (np.diff(values < 0) != 0) & (np.abs(np.diff(values)) < 64)
    return bool(np.abs(values).max() < 1 << 14 or crossings.mean() > 0.002)


def _wider_type(raw: NDArray[np.uint8]) -> str:
    """Return the 32-bit or 64-bit type that the samples seem to have, or "".

    NumPy's `tofile` often writes such a type. It shows in the top bits of each sample, which hold
    only a sign or a plausible exponent. Flat samples and single spikes are not evidence.
    """
    raw = raw[: len(raw) // 8 * 8]
    for name, bits in ("int64", 31), ("int32", 15):
        values = raw.view(name)
        is_small = ((values >> bits == 0) | (values >> bits == -1) | (values >> 16 == 0)).all()
        if is_small and np.mean(np.abs(values) > 1) > 0.5:
            return name
    words, exponents = raw.view(_UINT16).astype(int), raw.view("<u8") >> 52 & 0x7FF
    is_rough = np.abs(np.diff(words)).mean() > 2000
    return "float64" if is_rough and np.mean((exponents > 990) & (exponents < 1050)) > 0.9 else ""


def is_random(start: bytes) -> bool:
    """Return whether the bytes are as random as compressed data, which no waveform is."""
    return len(start) >= 4096 and len(zlib.compress(start, 1)) >= len(start)


def sign_of_headers(candidate: Candidate) -> str:
    """Say what suggests that a file has headers among its samples, or return "" if nothing does."""
    file, start, length, dtype, _ = candidate
    key = sign_of_headers, length, dtype
    if key in file.notes:
        return str(file.notes[key])
    with file.opened() as stream:
        raw = np.frombuffer(stream.read(min(file.size, _EXAMINED_BYTES)), np.uint8)
    dtype = np.dtype(other_type(start) or _UINT16) if dtype is None else dtype
    sign = "it seems to begin with a header of text" if _begins_with_text(start) else ""
    if size := _record_size(raw, dtype, length):
        sign = f"it seems to have a header every {size:,} bytes"
    if len(raw) == _EXAMINED_BYTES:  # The answer will be the same when the file has grown.
        file.notes[key] = sign
    return sign


def _begins_with_text(start: bytes) -> bool:
    """Return whether words come first. Samples can be printable too, but then most of them are."""
    rest = np.frombuffer(start[len(start) // 2 :], np.uint8)
    is_text = re.match(rb"(?=.{0,20}[A-Za-z]{3})[ -~\t\r\n]{24}", start, re.DOTALL)
    return bool(is_text and np.mean((rest >= 32) & (rest < 127)) < 0.6 and _is_rough(start[:24]))


def _is_rough(stored: bytes) -> bool:
    """Return whether the bytes jump about, both as 8-bit samples and as halves of 16-bit ones."""
    values = np.frombuffer(stored, np.uint8).astype(int)
    return all(np.abs(values[step:] - values[:-step]).mean() > 10 for step in (1, 2))


def _record_size(raw: NDArray[np.uint8], dtype: np.dtype[Any], length: int | None) -> int:
    """Return the bytes from one header to the next, or 0 if no headers are found."""
    for size in _repeat_distances(raw):
        records = _as_records(raw, size, _MOST_RECORDS)
        if _has_counter(records) or _has_fixed_field(records, dtype):
            return size
    for size in _counter_distances(raw):
        if _has_counter(_as_records(raw, size, _MOST_RECORDS)):
            return size
    samples = (length or 0) * dtype.itemsize
    for size in range(samples, samples + _LONGEST_HEADER + 1) if samples else ():
        # The first few records are enough to dismiss nearly every size.
        if _has_counter(_as_records(raw, size, _COUNTED_RECORDS)) and _has_counter(
            _as_records(raw, size, 2 * _COUNTED_RECORDS)
        ):
            return size
    return 0


def _as_records(raw: NDArray[np.uint8], size: int, most: int) -> NDArray[np.uint8]:
    count = min(most, len(raw) // size)
    return raw[: count * size].reshape(count, size)


def _repeat_distances(raw: NDArray[np.uint8]) -> list[int]:
    """Return the few distances at which a pair of bytes most often recurs twice in a row."""
    pairs = raw[:-1].astype(np.uint16) << 8 | raw[1:]
    places = np.argsort(pairs, kind="stable")
    # A header may have the same pair several times, and only the first of those counts.
    places = places[np.abs(np.diff(places, prepend=-_SHORTEST_RECORD)) >= _SHORTEST_RECORD]
    gaps = np.diff(places)
    is_regular = (
        (gaps[2:] == gaps[1:-1]) & (gaps[1:-1] == gaps[:-2]) & (gaps[2:] >= _SHORTEST_RECORD)
    )
    sizes, counts = np.unique(gaps[2:][is_regular], return_counts=True)
    return sorted(sizes[np.argsort(-counts * sizes, kind="stable")[:6]].tolist())


def _counter_distances(raw: NDArray[np.uint8]) -> list[int]:
    """Return a few distances at which one of the file's first bytes goes on counting up."""
    found: list[int] = []
    for place in range(min(_SHORTEST_RECORD, len(raw))):
        sizes = np.arange(_SHORTEST_RECORD, len(raw) // _COUNTED_RECORDS + 1)
        for k in range(1, _COUNTED_RECORDS):
            sizes = sizes[raw[place + k * sizes] == (int(raw[place]) + k) % 256]
        found += sizes[:1].tolist()
    return found


def _has_counter(records: NDArray[np.uint8]) -> bool:
    """Return whether a byte counts the records. In a ramp of samples, many bytes would."""
    if len(records) < _COUNTED_RECORDS:
        return False
    steps = np.diff(records, axis=0)
    if not (steps == 1).all(axis=0).any():
        return False
    is_step_up = (steps > 0) & (steps < 128)
    never_falls = (steps < 128).all(axis=0) & (is_step_up.sum(axis=0) > 1)
    is_rising = never_falls | (is_step_up.mean(axis=0) > 0.9)
    return bool(is_rising.sum() <= min(8, records.shape[1] // 8))


def _has_fixed_field(records: NDArray[np.uint8], dtype: np.dtype[Any]) -> bool:
    """Return whether noisy records all have one value at one place, far from their baseline.

    A clipped pulse has that too, but only at the highest or lowest value. So those two values count
    only if a clock stands near them.
    """
    count, width = len(records), records.shape[1] // dtype.itemsize
    stored = np.ascontiguousarray(records[:, : width * dtype.itemsize])
    with np.errstate(all="ignore"):
        values = np.nan_to_num(stored.view(dtype).astype(float)).clip(-1e100, 1e100)
    is_same = values[1:] == values[:-1]
    if count < 4 or width * is_same.mean() ** ((count - 1) / 2) > 1e-4:
        return False  # With so little noise, samples could be equal by chance.
    distance = np.abs(values - np.median(values))
    is_far = distance[0] > 10 * np.median(distance)
    is_tiny = (values[0] != 0) & (np.abs(values[0]) < 1e-30)  # A small integer, read as a float.
    fixed = np.flatnonzero(is_same.all(axis=0) & (is_far | is_tiny))
    if not np.isin(values[0, fixed], [values.min(), values.max()]).all():
        return True
    if count < _COUNTED_RECORDS or not len(fixed):
        return False
    near = records[:, max(0, fixed[0] * dtype.itemsize - 32) :][:, :96].astype(np.int64)
    words = sum(near[:, k : near.shape[1] - 3 + k] << 8 * k for k in range(4))
    return bool((np.diff(words, axis=0) > 0).all(axis=0).any())
