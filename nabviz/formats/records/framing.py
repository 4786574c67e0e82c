"""Where a file's records begin, and how long each is."""

import os
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.compiled import compiled, pread
from nabviz.formats.readers import Rows, as_array
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import MAX_LENGTH, MAX_TABLES

#: If this many records, spread over a file, all have the first one's size, the rest are assumed to.
_PROBES = 64
_LEAST_LENGTH = 8
#: This many records are walked in Python, which for a short file is quicker than starting numba.
_WALKED_IN_PYTHON = 256
#: When a file has grown, this many of its last records are framed again.
_REDONE = 4


class SizeField(NamedTuple):
    """The header field from which a record has `value * scale - less` bytes of samples."""

    name: str
    scale: int
    less: int = 0


class Layout(NamedTuple):
    """How the records of a format are laid out in a file."""

    #: A record's header, packed and little-endian. It is `np.dtype([])` if records have no header.
    header: np.dtype[Any]
    #: The type of the samples, little-endian.
    dtype: np.dtype[Any]
    #: The field that gives a record's size or, if there is none, the samples in every record.
    size: SizeField | int
    #: The byte at which the first record begins.
    first: int = 0


class Records(NamedTuple):
    """A file's records of one length, with the headers that have been read so far."""

    length: int
    #: The byte at which each record begins.
    starts: Rows
    headers: NDArray[np.uint8]
    is_read: Mask


class _Walker:
    """Steps from one record to the next by the size fields of their headers."""

    def __init__(self, descriptor: int, size: int, layout: Layout) -> None:
        self._descriptor, self._size, self._layout = descriptor, size, layout
        self._header, self._sample = layout.header.itemsize, layout.dtype.itemsize
        if isinstance(layout.size, SizeField):
            assert layout.header.fields
            field, self._place = layout.header.fields[layout.size.name][:2]
            self._width, self._signed = field.itemsize, field.kind == "i"

    def stride(self, length: int) -> int:
        return self._header + length * self._sample

    def length_at(self, start: int) -> int | None:
        """Return the number of samples that the header at byte `start` claims.

        The result is −1 if the size is invalid, and None if the file ends before the header does.
        """
        size = self._layout.size
        if start + max(self._header, 1) > self._size:
            return None
        if not isinstance(size, SizeField):
            return size
        stored = os.pread(self._descriptor, self._width, start + self._place)
        value = int.from_bytes(stored, "little", signed=self._signed)
        length, odd = divmod(value * size.scale - size.less, self._sample)
        return -1 if odd or length < 0 else length

    def fits(self, start: int, length: int) -> bool:
        return 0 <= length <= MAX_LENGTH and start + self.stride(length) <= self._size

    def _leads_on(self, start: int, length: int, usual: int) -> bool:
        """Return whether valid records or the file's end follow one of `length` at `start`."""
        if not self.fits(start, length):
            return False
        after = start + self.stride(length)
        if (second := self.length_at(after)) is None or second not in (length, usual):
            return after == self._size
        third = self.length_at(after + self.stride(second))
        return third is None or third in (length, usual)

    def walk(self, start: int, last: int | None = None) -> Iterator[tuple[range, int]]:
        """Yield runs of whole records from byte `start` on, as their offsets and their length.

        `last` is the length of the record before `start`.
        """
        walked = 0
        while (length := self.length_at(start)) is not None:
            if last is not None and length != last:
                spoilt = self._leads_on(start, last, last)
                if spoilt and not self._leads_on(start, length, last):
                    length = last  # Only its size field is wrong, and the reader will flag it.
            if not self.fits(start, length):
                return
            stride, size, count = self.stride(length), self._layout.size, 1
            if walked > _WALKED_IN_PYTHON and isinstance(size, SizeField):
                claim = (length * self._sample + size.less) // size.scale
                field = np.frombuffer(claim.to_bytes(self._width, "little"), np.uint8)
                more = (self._size - start) // stride - 1
                at = start + stride + self._place
                count += _count_alike(self._descriptor, at, stride, more, field)
            yield range(start, start + count * stride, stride), length
            start, last, walked = start + count * stride, length, walked + count

    def uniform(self) -> dict[int, Rows] | None:
        """Return the records' offsets if all seem to have one length, and otherwise None.

        Only a few records are probed here. The reader checks each record when it reads it.
        """
        first = self._layout.first
        length = self.length_at(first)
        if length is None or not self.fits(first, length):
            return None
        stride = self.stride(length)
        count = (self._size - first) // stride
        # The last probe is at what is left over, which may be a whole but shorter record.
        probes = {count * k // _PROBES for k in range(_PROBES + 1)} | {count - 1}
        if any(self.length_at(first + k * stride) not in (length, None) for k in probes):
            return None
        return {length: range(first, first + count * stride, stride)}

    def reason(self, end: int) -> str:
        """Say why the bytes from `end` on are not a whole record."""
        length = self.length_at(end)
        if length is not None and length < 0:
            return f"the header at byte {end:,} gives no valid size"
        if length is not None and length > MAX_LENGTH:
            claim = f"{length:,} samples, and the limit is {MAX_LENGTH:,}"
            return f"the header at byte {end:,} claims {claim}"
        needs = "" if length is None else f" of its {self.stride(length):,}"
        return f"the record at byte {end:,} is cut short, with {self._size - end:,}{needs} bytes"


@compiled
def _count_alike(descriptor: int, at: int, stride: int, most: int, field: NDArray[np.uint8]) -> int:
    """Count the consecutive offsets `at`, `at + stride` and so on that hold the bytes `field`."""
    found = np.empty(len(field), np.uint8)
    for k in range(most):
        got = pread(np.int32(descriptor), np.int64(found.ctypes.data), len(field), at + k * stride)
        if got != len(field) or not np.array_equal(found, field):
            return k
    return most


def frame(file: StoredFile, layout: Layout) -> tuple[list[Records], str]:
    """Find the file's records, grouped by length. Also say why any bytes at the end are left out.

    If the file was framed before and has grown since, it is read only from near its earlier end.
    """
    earlier: dict[int, Records] = file.notes.get(layout, {})
    with file.opened() as stream:
        walker = _Walker(stream.fileno(), file.size, layout)
        if (starts := walker.uniform()) is None:
            starts = _walked(walker, layout, earlier)
        ends = (int(each[-1]) + walker.stride(length) for length, each in starts.items())
        end = max(ends, default=layout.first)
        reason = walker.reason(end) if end < file.size else ""
    found = {n: _records(n, each, layout, earlier.get(n)) for n, each in starts.items()}
    file.notes[layout] = found
    return list(found.values()), reason


def forget_frames(file: StoredFile) -> None:
    """Free the offsets and headers that `frame` has cached for this file."""
    file.notes = {key: note for key, note in file.notes.items() if not isinstance(key, Layout)}


def _walked(walker: _Walker, layout: Layout, earlier: dict[int, Records]) -> dict[int, Rows]:
    # The last records' lengths were judged by where the file ended then, so they are framed again.
    ends = sorted(
        (int(start), length) for length, each in earlier.items() for start in each.starts[-_REDONE:]
    )
    start, last = ends[-_REDONE] if len(ends) > _REDONE else (layout.first, None)
    found: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
    for length, each in earlier.items():
        if count := bisect_left(each.starts, start):
            found[length].frombytes(as_array(each.starts[:count]).tobytes())
    for run, length in walker.walk(start, last):
        found[length].frombytes(as_array(run).tobytes())
        if len(found) > MAX_TABLES:
            raise ValueError(f"its records have over {MAX_TABLES} different lengths")
    return {length: np.frombuffer(each, np.int64) for length, each in found.items()}


def no_records(layout: Layout) -> Records:
    return _records(0, range(0), layout, None)


def unread_records(length: int, starts: Rows, header_bytes: int) -> Records:
    headers = np.zeros((len(starts), header_bytes), np.uint8)
    return Records(length, starts, headers, np.zeros(len(starts), bool))


def _records(length: int, starts: Rows, layout: Layout, earlier: Records | None) -> Records:
    records = unread_records(length, starts, layout.header.itemsize)
    count = min(len(starts), len(earlier.starts) - _REDONE) if earlier else 0
    if earlier and count > 0 and starts[count - 1] == earlier.starts[count - 1]:
        records.is_read[:count] = earlier.is_read[:count]
        records.headers[:count] = earlier.headers[:count]
    return records


def peek(file: StoredFile, layout: Layout, most: int = 8) -> tuple[NDArray[Any], Integers]:
    """Return the first headers and the lengths that they claim. The last record may be cut."""
    with file.opened() as stream:
        walker = _Walker(stream.fileno(), file.size, layout)
        runs = walker.walk(layout.first)
        found = list(islice(((start, length) for run, length in runs for start in run), most))
        end = found[-1][0] + walker.stride(found[-1][1]) if found else layout.first
        if len(found) < most and (length := walker.length_at(end)) is not None:
            found.append((end, length))
        stored = [os.pread(stream.fileno(), layout.header.itemsize, start) for start, _ in found]
    lengths = np.array([min(length, MAX_LENGTH * 8) for _, length in found], np.int64)
    return np.frombuffer(b"".join(stored), layout.header), lengths


def resembles(file: StoredFile, layout: Layout, likely: Callable[[NDArray[Any]], Mask]) -> bool:
    """Return whether the file begins with such records. `likely` tests the headers' other fields.

    Small samples easily pass for headers, so one of three things must also hold: the records end
    where the file does, their lengths repeat, or the file is too short to have a second header.
    """
    headers, lengths = peek(file, layout)
    good = lengths[likely(headers) & (lengths > 0) & (lengths <= MAX_LENGTH)]
    if not len(good) or 2 * len(good) < len(headers):
        return False
    stored = len(headers) * layout.header.itemsize + lengths.sum() * layout.dtype.itemsize
    left = file.size - layout.first - int(stored)
    if left == 0 or len(headers) == 1:
        return left >= 0
    counts = np.unique(good[good >= _LEAST_LENGTH], return_counts=True)[1]
    return bool(2 * counts[counts > 1].sum() > len(headers))
