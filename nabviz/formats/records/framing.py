"""Where a file's records begin, and how long each is."""

import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.formats.readers import Rows
from nabviz.formats.stored import StoredFile
from nabviz.formats.table import MAX_LENGTH, MAX_TABLES

#: If so many records, spread over a file, all have the first one's size, it is not walked.
_PROBES = 64
_LEAST_LENGTH = 8


class SizeField(NamedTuple):
    """The header field from which a record has `value * scale - less` bytes of samples."""

    name: str
    scale: int
    less: int = 0


class Layout(NamedTuple):
    #: Packed and little-endian. `np.dtype([])` for records that have none.
    header: np.dtype[Any]
    #: Of the samples, little-endian.
    dtype: np.dtype[Any]
    #: Or the samples in every record, where the header does not tell.
    size: SizeField | int
    #: The byte at which the first record begins.
    first: int = 0


class _Walker:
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
        """What the header there claims: −1 for nonsense, and None if the file ends first."""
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
        """Whether a record of `length` there is followed by the file's end, or by likely ones."""
        if not self.fits(start, length):
            return False
        after = start + self.stride(length)
        if (second := self.length_at(after)) is None or second not in (length, usual):
            return after == self._size
        third = self.length_at(after + self.stride(second))
        return third is None or third in (length, usual)

    def walk(self) -> Iterator[tuple[int, int]]:
        """Each whole record's start and length."""
        start, last = self._layout.first, None
        while (length := self.length_at(start)) is not None:
            if last is not None and length != last:
                spoilt = self._leads_on(start, last, last)
                if spoilt and not self._leads_on(start, length, last):
                    length = last  # Only its size field is wrong, and the reader will flag it.
            if not self.fits(start, length):
                return
            yield start, length
            start, last = start + self.stride(length), length

    def uniform(self) -> dict[int, Rows] | None:
        """The records, if all seem to have one length. The reader checks each as it is read."""
        first = self._layout.first
        if (length := self.length_at(first)) is None or not self.fits(first, length):
            return None
        stride = self.stride(length)
        count = (self._size - first) // stride
        # The last probe is at what is left over, which may be a whole but shorter record.
        probes = {count * k // _PROBES for k in range(_PROBES + 1)} | {count - 1}
        if any(self.length_at(first + k * stride) not in (length, None) for k in probes):
            return None
        return {length: range(first, first + count * stride, stride)}

    def reason(self, end: int) -> str:
        length = self.length_at(end)
        if length is not None and length < 0:
            return f"the header at byte {end:,} gives no valid size"
        if length is not None and length > MAX_LENGTH:
            claim = f"{length:,} samples, and the limit is {MAX_LENGTH:,}"
            return f"the header at byte {end:,} claims {claim}"
        needs = "" if length is None else f" of its {self.stride(length):,}"
        return f"the record at byte {end:,} is cut short, with {self._size - end:,}{needs} bytes"


def frame(file: StoredFile, layout: Layout) -> tuple[dict[int, Rows], str]:
    """By length in samples, the bytes at which records begin; and why any rest is no record."""
    with file.opened() as stream:
        walker = _Walker(stream.fileno(), file.size, layout)
        if (starts := walker.uniform()) is None:
            found: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))
            for start, length in walker.walk():
                found[length].append(start)
                if len(found) > MAX_TABLES:
                    raise ValueError(f"its records have over {MAX_TABLES} different lengths")
            starts = {length: np.frombuffer(each, np.int64) for length, each in found.items()}
        ends = (int(each[-1]) + walker.stride(length) for length, each in starts.items())
        end = max(ends, default=layout.first)
        return starts, walker.reason(end) if end < file.size else ""


def peek(file: StoredFile, layout: Layout, most: int = 8) -> tuple[NDArray[Any], Integers]:
    """The first headers, also of a record that is not whole, and the lengths that they claim."""
    with file.opened() as stream:
        walker = _Walker(stream.fileno(), file.size, layout)
        found = list(islice(walker.walk(), most))
        end = found[-1][0] + walker.stride(found[-1][1]) if found else layout.first
        if len(found) < most and (length := walker.length_at(end)) is not None:
            found.append((end, length))
        stored = [os.pread(stream.fileno(), layout.header.itemsize, start) for start, _ in found]
    lengths = np.array([min(length, MAX_LENGTH * 8) for _, length in found], np.int64)
    return np.frombuffer(b"".join(stored), layout.header), lengths


def resembles(file: StoredFile, layout: Layout, likely: Callable[[NDArray[Any]], Mask]) -> bool:
    """Whether the file begins with such records. `likely` tests the headers' other fields.

    Small samples pass for headers all too well, so the records must also end where the file does,
    or their lengths recur, or the file be too young to have a second header.
    """
    headers, lengths = peek(file, layout)
    good = lengths[likely(headers) & (lengths > 0) & (lengths <= MAX_LENGTH)]
    if not len(good) or 2 * len(good) < len(headers):
        return False
    stored = len(headers) * layout.header.itemsize + lengths.sum() * layout.dtype.itemsize
    if (left := file.size - layout.first - int(stored)) == 0 or len(headers) == 1:
        return left >= 0
    counts = np.unique(good[good >= _LEAST_LENGTH], return_counts=True)[1]
    return bool(2 * counts[counts > 1].sum() > len(headers))
