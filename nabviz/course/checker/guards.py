"""Finding a kernel's faults from what it did to its arrays.

Each array lies between two guard zones, which are filled with "poison": bit patterns that no
correct result has. A changed guard zone shows a write out of bounds. Poison in an output shows an
element that was never written, or a read out of bounds.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.course.checker.compiling import Declaration
from nabviz.course.lessons import Launch

#: The poison for each element size in bytes. As a float it is a signalling NaN, which any
#: arithmetic changes. As an integer it is huge.
_POISON = {1: 0x40, 2: 0x7C80, 4: 0x7F900000, 8: 0x7FF1 << 48}
#: The error allowed in floats, as a fraction of the largest expected value.
TOLERANCE = 1e-5


class Guarded:
    """One array, viewed as unsigned integers, with a guard zone before it and another after it."""

    def __init__(self, array: NDArray[Any], reach: int, rng: np.random.Generator) -> None:
        self.dtype, self.shape = array.dtype, array.shape
        # A multiple of 256 elements keeps the array aligned as cudaMalloc would.
        self.margin = 256 * math.ceil(min(max(4096, array.size, reach), 2**18) / 256)
        self.inside = slice(self.margin, self.margin + array.size)
        # The poison's low bits vary, so that poison copied from one place to another is noticed.
        bits, size = np.dtype(f"u{array.itemsize}"), array.size + 2 * self.margin
        varied = rng.integers(0, 64 if array.itemsize < 4 else 2**16, size, bits)
        self.poison = varied | bits.type(_POISON[array.itemsize])
        self.before = self.poison.copy()
        self.before[self.inside] = array.ravel().view(bits)


class Trial:
    """One launch, with its arrays placed between guard zones."""

    def __init__(self, launch: Launch, answer: Declaration) -> None:
        self.launch, rng = launch, np.random.default_rng(0)
        self.threads = int(np.prod(launch.blocks) * np.prod(launch.threads))
        self.arrays = {
            name: Guarded(value, self.threads, rng)
            for name, value in launch.arguments.items()
            if isinstance(value, np.ndarray)
        }
        # An output that the answer also reads, such as a counter, must keep its first values.
        declared = dict(zip(launch.arguments, answer.names, strict=True))
        #: The size of an element that is a vector, such as a float4, in elements of its array.
        self.widths = {name: answer.vector_width(declared[name]) for name in self.arrays}
        self.poisoned = [name for name in launch.expected if answer.only_assigns(declared[name])]
        for name in self.poisoned:
            array, given = self.arrays[name], launch.arguments[name].ravel()
            # An element also keeps a first value other than zero, if the kernel must not change it.
            written = (given == 0) | (given != np.ravel(launch.expected[name]))
            np.copyto(array.before[array.inside], array.poison[array.inside], where=written)

    @property
    def arguments(self) -> list[Any]:
        """The kernel's arguments, in the form that `cuda.run` takes."""
        guarded = {name: (array.before, array.margin) for name, array in self.arrays.items()}
        return [guarded.get(name, value) for name, value in self.launch.arguments.items()]

    def fault(self, wholes: list[NDArray[Any]], *, reads_were_checked: bool = False) -> str | None:
        """Describe the most serious fault in the arrays that `cuda.run` returned, if any.

        With `reads_were_checked`, a strange value is not blamed on a read out of bounds.
        """
        after = dict(zip(self.arrays, wholes, strict=True))
        wrong_output = partial(self._wrong_output, reads_were_checked=reads_were_checked)
        checks = self._overrun, self._changed_input, wrong_output
        return next(
            (f for check in checks for name in after for f in check(name, after[name])), None
        )

    def _overrun(self, name: str, after: NDArray[Any]) -> Iterator[str]:
        array = self.arrays[name]
        size = math.prod(array.shape)
        changed = np.flatnonzero(after != array.before) - array.margin
        past, ahead = changed[changed >= size], changed[changed < 0]
        if len(past):
            far = int(past[-1]) - size + 1
            if self.threads > size and past[-1] == self.threads - 1:
                cause = (
                    f"The launch has {self.threads} threads for {size} elements. The spare "
                    "threads must do nothing: is a bounds check missing?"
                )
            elif far == 1:
                cause = f"The last valid index is {size - 1}. Is there a <= where < belongs?"
            else:
                cause = "Does every index have its own bounds check, against the right size?"
            at_least = "at least " if far == array.margin else ""
            yield (
                f"It wrote out of bounds, {at_least}{far} past the end "
                f"of {name}: {_places(name, past)}, and {name} has {size} elements.\n{cause}"
            )
        if len(ahead):
            yield (
                f"It wrote out of bounds, {-ahead[0]} before the start of {name}: "
                f"{_places(name, ahead)}.\nAn index went negative. What do the first threads do?"
            )

    def _changed_input(self, name: str, after: NDArray[Any]) -> Iterator[str]:
        array = self.arrays[name]
        was, now = array.before[array.inside], after[array.inside]
        changed = np.flatnonzero(was != now)
        if name not in self.launch.expected and len(changed):
            old, new = (each.view(array.dtype)[changed[0]] for each in (was, now))
            yield (
                f"It changed its input: {_element(name, changed[0], array.shape)} was {old!s} and "
                f"is now {new!s}.\nWrite only to {' and '.join(self.launch.expected)}."
            )

    def _is_kept(self, name: str, index: int) -> bool:
        array = self.arrays[name]
        return bool(array.before[array.margin + index] != array.poison[array.margin + index])

    def _wrong_output(
        self, name: str, after: NDArray[Any], reads_were_checked: bool
    ) -> Iterator[str]:
        if name not in self.launch.expected:
            return
        array, expected = self.arrays[name], np.ravel(self.launch.expected[name])
        found = after[array.inside].view(array.dtype)
        untouched = after[array.inside] == array.before[array.inside]
        right = agrees(found, expected)
        if right.all():
            return
        mistakes = self.launch.mistakes.items()
        known = next((why for why, result in mistakes if agrees(found, result).all()), "")
        first = int(np.argmin(right))
        element, wanted = _element(name, first, array.shape), expected.astype(array.dtype)[first]
        if untouched[first]:
            what = "was never written" if name in self.poisoned else f"is still {found[first]!s}"
            count = f"{(untouched & ~right).sum()} of {len(found)} elements were left untouched"
            cause = "Which thread should own it, and does a condition keep that thread out?"
            if first == self.threads and not untouched[:first].any():
                cause = f"The launch has only {first} threads, so each must do several elements."
            yield f"{element} {what}; expected {wanted!s}. {count}.\n{known or cause}"
            return
        cause = known and f"\n{known}"
        if not known and name in self.poisoned and self._is_kept(name, first):
            known = (
                f"This element is not the kernel's to write: it held {wanted!s} before the launch. "
                "Check the index and its limits."
            )
            cause = f"\n{known}"
        is_strange = not known and _looks_poisoned(found[first], expected)
        if reads_were_checked and (is_strange or (not known and abs(float(found[first])) > 1e30)):
            cause = (
                "\nSuch a value comes from a variable that was never given a value, as in "
                '"float sum;" without "= 0", or from a division by zero. An array that the threads '
                "fill together must be declared __shared__."
            )
        elif is_strange:
            unwritten = f", or read {name} before writing it" if name in self.poisoned else ""
            cause = (
                "\nThe guard zones around the arrays hold such values. Did it read outside an "
                f"array{unwritten}?"
            )
        yield (
            f"{element} is wrong: expected {wanted!s}, found {found[first]!s}. "
            f"{(~right).sum()} of {len(found)} elements differ.{cause}"
        )


def agrees(found: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which elements of a flat array have their expected values."""
    expected = np.ravel(expected)
    if found.dtype.kind != "f":
        return np.asarray(found == expected)
    limit = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    with np.errstate(all="ignore"):
        return np.asarray(np.isclose(found, expected, rtol=0, atol=limit, equal_nan=True))


def _looks_poisoned(value: Any, expected: NDArray[Any]) -> bool:
    if value.dtype.kind == "f":
        return bool(np.isnan(value))
    return abs(int(value)) > max(2**14, 100 * float(np.abs(expected).max()))


def _places(name: str, indices: NDArray[Any]) -> str:
    first, last = (f"{name}[{index}]" for index in indices[[0, -1]])
    return first if first == last else f"{len(indices)} elements from {first} to {last}"


def _element(name: str, index: Any, shape: tuple[int, ...]) -> str:
    at = np.unravel_index(index, shape or (1,))
    return f"{name}[{index}]" + (" (row {}, column {})".format(*at) if len(at) == 2 else "")
