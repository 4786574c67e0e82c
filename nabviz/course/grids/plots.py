"""Lesson 1's figures. Each draws multiprocessors, array elements or a warp's threads as cells."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import (
    BLUE,
    GREEN,
    GREY,
    PURPLE,
    VERMILION,
    diagram,
    hover,
    source,
    write,
)

#: The colours that blocks take in turn. Vermilion is reserved for writes out of bounds.
_COLOURS = np.array([BLUE, "#E69F00", GREEN, PURPLE, "#999933"])
_LOOK = ("x", "y", "fill", "alpha", "edge", "text", "tip")


def cells_figure(name: str, height: int) -> Any:
    """Make a figure of square cells from the source `<name>_cells`, with notes. y points down."""
    plot, cells = (
        diagram(name, height, min_border=2, frame_align=False),
        source(f"{name}_cells", *_LOOK),
    )
    look = {"fill_color": "fill", "fill_alpha": "alpha", "line_color": "edge"}
    boxes = plot.rect("x", "y", 0.86, 0.86, source=cells, **look)
    hover(plot, "@tip", boxes)
    write(plot, cells, "center", text_font_size="11px")
    write(plot, source(f"{name}_notes", "x", "y", "text"), "left")
    return plot


def card_frame(blocks_run: NDArray[Any]) -> Frame:
    """Draw a cell for each multiprocessor, with the number of blocks that it ran."""
    y, x = np.divmod(np.arange(len(blocks_run)), math.ceil(math.sqrt(2 * len(blocks_run))))
    cells = {
        "blocks": blocks_run,
        "fill": BLUE,
        "alpha": np.where(blocks_run > 0, 0.1 + 0.6 * blocks_run / blocks_run.max(), 0),
        "edge": np.where(blocks_run > 0, BLUE, GREY),
        "text": [str(count or "") for count in blocks_run],
        "tip": [f"Multiprocessor {k}; blocks run: {count}" for k, count in enumerate(blocks_run)],
    }
    title = "A cell is a multiprocessor, with the number of blocks it ran"
    return _frame("card", x, y, cells, [(-0.45, -1, title)])


def addition_frame(n: int, block: NDArray[Any], thread: NDArray[Any], across: int = 20) -> Frame:
    """Draw the array in rows, and under it the memory that follows. −1 means not written."""
    element = np.arange(len(block))
    written, outside = block >= 0, element >= n
    y, x = np.divmod(element, across)
    y = y + 1.3 * outside
    by = [f"written by block {b}, thread {t}" for b, t in zip(block, thread, strict=True)]
    cells = {
        "block": block,
        "thread": thread,
        "fill": np.where(outside, np.where(written, VERMILION, GREY), _coloured(block)),
        "alpha": np.where(written, 0.65, 0.12 * outside),
        "edge": np.where(written | outside, "transparent", GREY),
        "text": np.where(written, thread.astype(str), ""),
        "tip": [f"c[{i}]: {by[i] if written[i] else 'untouched'}" for i in element],
    }
    notes = [(-2.0, y[i], str(i)) for i in element[::across]]
    notes += [
        (-0.45, -1, f"c, {n} elements. Colour: the block. Number: the thread"),
        (-0.45, y[n] - 1, "Past the end of c: memory that is not ours"),
    ]
    return _frame("addition", x, y, cells, notes)


def warps_frame(side: NDArray[Any], together: NDArray[Any]) -> Frame:
    """Draw a row for each group of a warp's threads that ran together, from the active masks."""
    warps = np.arange(len(side)) // 32
    passes = list(dict.fromkeys(zip(warps.tolist(), together.tolist(), strict=True)))
    row, lane = np.divmod(np.arange(32 * len(passes)), 32)
    warp, mask = np.array(passes, np.int64)[row].T
    active, thread = (mask >> lane) % 2 == 1, 32 * warp + lane
    doing = np.where(active, np.where(side[thread], "runs the else", "runs the if"), "waits")
    cells = {
        "thread": thread,
        "active": active.astype(int),
        "fill": np.where(active, _coloured(side[thread]), GREY),
        "alpha": np.where(active, 0.85, 0.15),
        "edge": "transparent",
        "text": "",
        "tip": [f"Thread {t} {what}" for t, what in zip(thread, doing, strict=True)],
    }
    y = row + 0.4 * warp
    notes = [(-5.0, y[warp == each].mean(), f"Warp {each}") for each in np.unique(warp)]
    notes += [(-5.0, -1.4, "A row is one pass. Blue: the if. Orange: the else. Grey: waits")]
    frame = _frame("warps", lane, y, cells, notes)
    # Always leave room for two passes of each warp, so that half the work fills half the height.
    return frame | {"warps_y": span(2.4 * (warps[-1] + 1) - 0.5, -2.2)}


def dimensions_frame(block: NDArray[Any], thread: NDArray[Any], across: int = 3) -> Frame:
    """Draw arrays that are indexed by (z, y, x), with the slices of a volume side by side."""
    depth, height, width = block.shape
    z, y, x = np.indices(block.shape).reshape(3, -1)
    block, thread = block.ravel(), thread.ravel()
    places = zip(x, y, z, strict=True)
    where = [f"x {i}, y {j}" + (f", z {k}" if depth > 1 else "") for i, j, k in places]
    cells = {
        "block": block,
        "thread": thread,
        "fill": _coloured(block),
        "alpha": np.where(thread // 32 % 2, 0.35, 0.8),
        "edge": "transparent",
        "text": np.where(thread == 0, block.astype(str), ""),
        "tip": [
            f"{at}: block {b}, thread {t}, warp {t // 32}"
            for at, b, t in zip(where, block, thread, strict=True)
        ],
    }
    down, along = np.divmod(np.arange(depth), across)
    left, top = along * (width + 1), down * (height + 2)
    notes = [(left[k] - 0.45, top[k] - 1.1, f"z = {k}") for k in range(depth) if depth > 1]
    title = "A colour is a block, with its number. Its second warp is fainter"
    notes += [(-0.45, -2.4 if depth > 1 else -1.1, title)]
    return _frame("dimensions", x + left[z], y + top[z], cells, notes)


def _coloured(numbers: NDArray[Any]) -> Any:
    return _COLOURS[numbers % len(_COLOURS)]


def _frame(
    name: str, x: Any, y: Any, cells: dict[str, Any], notes: Sequence[tuple[float, float, str]]
) -> Frame:
    columns = {key: np.broadcast_to(v, x.shape) for key, v in (cells | {"x": x, "y": y}).items()}
    left, top, text = zip(*notes, strict=True)
    return {
        f"{name}_cells": data(
            **{key: v.tolist() if v.dtype.kind == "U" else v for key, v in columns.items()}
        ),
        f"{name}_notes": data(x=np.array(left), y=np.array(top), text=list(text)),
        f"{name}_x": span(min(left) - 0.1, float(x.max()) + 0.6),
        f"{name}_y": span(float(y.max()) + 0.6, float(min(top)) - 0.6),
    }
