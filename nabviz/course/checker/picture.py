"""The picture in a verdict: which thread wrote which element, drawn as in lesson 1."""

from html import escape

import numpy as np

from nabviz.course.checker.cpu.running import Outcome
from nabviz.course.checker.guards import Trial, agrees

#: Lesson 1's colours for blocks. Vermilion is reserved for what is wrong.
_COLOURS = ("#2B8CCE", "#E69F00", "#009E73", "#CC79A7", "#999933")
_WRONG, _GREY = "#D55E00", "#888888"
_ACROSS, _DOWN = 20, 8
_CELL = (
    "display: inline-block; box-sizing: border-box; flex: none; width: 42px; height: 22px; "
    "line-height: 18px; margin: 1px; font-size: 11px; text-align: center; white-space: nowrap"
)


def picture(trial: Trial, outcome: Outcome) -> str:
    """Return HTML for the part of each output around its first wrong or written element."""
    return "".join(_Output(name, trial, outcome).html() for name in outcome.writers)


class _Output:
    def __init__(self, name: str, trial: Trial, outcome: Outcome) -> None:
        self._name, self._launch, self._array = name, trial.launch, trial.arrays[name]
        self._writers, self._several = outcome.writers[name], outcome.several[name]
        self._expected = np.ravel(trial.launch.expected[name]).astype(self._array.dtype)
        self._found = outcome.wholes[name][self._array.inside].view(self._array.dtype)
        self._right = agrees(self._found, self._expected)

    def html(self) -> str:
        size, shape = len(self._found), self._array.shape
        is_matrix = len(shape) == 2
        width = shape[1] if is_matrix else _ACROSS
        notable = self._writers[self._array.inside] >= 0 if self._right.all() else ~self._right
        row, column = divmod(int(np.argmax(notable)), width)
        rows, columns = _around(row, -(-size // width), _DOWN), _around(column, width, _ACROSS)
        title = f"{self._name}, {' × '.join(map(str, shape))} element{'s' if size > 1 else ''}"
        if is_matrix and (len(rows), len(columns)) != shape:
            title += f", of which this shows columns {columns[0]} to {columns[-1]}"
            title += f" of rows {rows[0]} to {rows[-1]}"
        elif len(rows) * width < size:
            last = min(rows.stop * width, size) - 1
            title += f", of which this shows {rows[0] * width} to {last}"
        key = "Colour: the block. Number: the thread that wrote it"
        if self._several.any():
            key += ", with + if others did too"
        if not self._right.all():
            key += ". ✗: wrong"
        parts = [_note(f"{title}. {key}. Point at a cell to see its value.")]
        for row in rows:
            elements = [row * width + k for k in columns if row * width + k < size]
            parts.append(self._row(f"row {row}" if is_matrix else str(row * width), elements))
        written = np.flatnonzero(self._writers >= 0) - self._array.margin
        sides = {"Before the start": written[written < 0], "Past the end": written[written >= size]}
        for side, outside in sides.items():
            if len(outside):
                text = f"{side} of {self._name}: memory that is not ours"
                if len(outside) > _ACROSS:
                    text += f". This shows {_ACROSS} of the {len(outside)} places that were seen"
                parts.append(_note(text))
                parts.append(self._row(str(outside[0]), list(outside[:_ACROSS])))
        return f'<div class="nabviz-writers" style="overflow-x: auto">{"".join(parts)}</div>'

    def _row(self, label: str, elements: list[int]) -> str:
        look = f"{_CELL}; width: 48px; line-height: 22px; text-align: right; padding-right: 4px"
        cells = "".join(map(self._cell, elements))
        return f'<div style="display: flex"><span style="{look}">{label}</span>{cells}</div>'

    def _cell(self, element: int) -> str:
        writer = int(self._writers[element + self._array.margin])
        is_inside = 0 <= element < len(self._found)
        is_right = is_inside and self._right[element]
        text, fill, tip = "", "transparent", "not written"
        if writer >= 0:
            block, thread = divmod(writer, int(np.prod(self._launch.threads)))
            index = np.unravel_index(thread, np.atleast_1d(self._launch.threads), order="F")
            text = ",".join(map(str, index))
            tip = f"written by {self._launch.thread_name(writer)}"
            fill = (_COLOURS[block % len(_COLOURS)] if is_inside else _WRONG) + "80"
            if self._several[element + self._array.margin]:
                text, tip = f"{text}+", f"{tip} and others"
            if is_inside:
                tip += f"; it is {self._found[element]!s}"
        edge = "transparent" if writer >= 0 else _GREY + "80"
        if not is_right:
            text, edge = f"✗{text}", _WRONG
            tip += f"; expected {self._expected[element]!s}" if is_inside else "; out of bounds"
        look = f"{_CELL}; background: {fill}; border: 2px solid {edge}"
        tip = escape(f"{self._name}[{element}]: {tip}")
        return f'<span title="{tip}" style="{look}">{text}</span>'


def _around(at: int, size: int, most: int) -> range:
    start = 0 if at < most else min(at - most // 2, size - most)
    return range(start, min(start + most, size))


def _note(text: str) -> str:
    return f'<div style="margin: 6px 0 2px; font-size: 12px">{escape(text)}</div>'
