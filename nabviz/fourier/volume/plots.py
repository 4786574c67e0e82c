"""Plots of the 3-D FFT's slabs, their exchange and its timeline. Each worker has a colour."""

from typing import Any

from bokeh.models import BoxZoomTool, Range1d, ResetTool
from rich import filesize

from nabviz.fourier.volume.layout import split
from nabviz.fourier.volume.trials import Trial
from nabviz.ui.plots.frames import Frame, data_by_row, span
from nabviz.ui.plots.style import (
    BLUE,
    GREEN,
    LANE_FILL,
    PURPLE,
    TEXT,
    VERMILION,
    diagram,
    hover,
    lanes_figure,
    source,
    write,
)
from nabviz.wording import words

_COLOURS = (BLUE, VERMILION, GREEN, PURPLE)
_LANES = ("upload", "FFT", "exchange", "download")
_MOST_LINES = 40
#: The front of a box is a unit square. Its back is _DEEP to the right and _HIGH above. Boxes are
#: _APART from each other, and blocks have a margin of _GAP.
_DEEP, _HIGH, _APART, _GAP = 0.2, 0.16, 1.75, 0.012
_FACES = ("xs", "ys", "colour", "alpha", "tip")


def slabs_figure() -> Any:
    """Make the figure of three boxes. Axis 0 runs down, axis 1 across, and axis 2 into the page."""
    ranges: Any = {"x_range": (-0.25, 2 * _APART + 1.3), "y_range": (-0.17, 1.38)}
    plot = diagram("slabs", 230, max_width=900, min_border_left=40, **ranges)
    faces = plot.patches(
        "xs", "ys", fill_color="colour", fill_alpha="alpha", line_color=None,
        source=source("slab_faces", *_FACES),
    )  # fmt: skip
    hover(plot, "@tip", faces)
    lines = source("slab_chunks", "xs", "ys")
    plot.multi_line("xs", "ys", color="white", alpha=0.45, source=lines)
    centred: dict[str, Any] = TEXT | {"text_align": "center", "text_baseline": "middle"}
    plot.text(
        "x", "y", "text", color="white", source=source("slab_names", "x", "y", "text"), **centred
    )
    notes = source("slab_notes", "x", "y", "text", "angle")
    write(plot, notes, "center", angle="angle")
    return plot


def slabs_frame(trial: Trial) -> Frame:
    shape, (rows, columns) = trial.layout.shape, map(trial.layout.slabs, (0, 1))
    workers, names = range(trial.layout.workers), []
    faces: list[Any] = []

    def block(box: int, down: range, across: range, owner: int, name: str, tip: str) -> None:
        left = box * _APART + across.start / shape[1] + _GAP
        right = box * _APART + across.stop / shape[1] - _GAP
        top, bottom = 1 - down.start / shape[0] - _GAP, 1 - down.stop / shape[0] + _GAP
        seen = [([left, right, right, left], [top, top, bottom, bottom], 1.0)]
        if down.start == 0:
            xs = [left, right, right + _DEEP, left + _DEEP]
            seen.append((xs, [top, top, top + _HIGH, top + _HIGH], 0.5))
        if across.stop == shape[1]:
            xs = [right, right + _DEEP, right + _DEEP, right]
            seen.append((xs, [top, top + _HIGH, bottom + _HIGH, bottom], 0.7))
        faces.extend((xs, ys, _COLOURS[owner], alpha, tip) for xs, ys, alpha in seen)
        names.append(((left + right) / 2, (top + bottom) / 2, name))

    for k in workers:
        for box, axis, down, across in (
            (0, 0, rows[k], range(shape[1])),
            (2, 1, range(shape[0]), columns[k]),
        ):
            size = " × ".join(map(str, trial.layout.slab_shape(k, axis)))
            block(box, down, across, k, str(k), f"Worker {k} has {size}")
        for to in workers:
            size = filesize.decimal(trial.bytes_sent(k, to))
            tip = f"{size} from worker {k} to {to}" if k != to else f"{size} stay with worker {k}"
            block(1, rows[k], columns[to], k, f"{k}→{to}" if k != to else "stays", tip)
    cuts = [1 - part.start / shape[0] for slab in rows for part in split(slab, trial.chunks)[1:]]
    lines = [([_GAP, 1 - _GAP], [y, y]) for y in cuts if len(cuts) < _MOST_LINES]
    middle = "Exchange, by way of the host" if trial.in_turn else "Exchange"
    titles = "2-D FFTs, a chunk at a time", middle, "1-D FFTs along axis 0"
    if trial.is_undivided:
        titles = "One 3-D FFT", "No exchange", "The spectrum"
    notes = [(box * _APART + 0.6, 1.28, title, 0.0) for box, title in enumerate(titles)]
    notes += [(box * _APART + 1.46, 0.55, "→", 0.0) for box in (0, 1)]
    notes += [
        (-0.08, 0.5, f"Axis 0 ({shape[0]})", 1.5708),
        (0.5, -0.08, f"Axis 1 ({shape[1]})", 0.0),
    ]
    return {
        "slab_faces": data_by_row(faces, *_FACES),
        "slab_chunks": data_by_row(lines, "xs", "ys"),
        "slab_names": data_by_row(names, "x", "y", "text"),
        "slab_notes": data_by_row(notes, "x", "y", "text", "angle"),
    }


_BARS = ("start", "end", "top", "bottom", "colour", "alpha", "tip")


def timeline_figures() -> list[Any]:
    """Make the timelines without overlap and with overlap, which share one time axis."""
    time, plots = Range1d(start=0, end=1, name="stages_x"), []
    for overlap in False, True:
        name, height = ("overlap", 175) if overlap else ("no_overlap", 135)
        axes = "Time (ms). Every other chunk is fainter", words(name).capitalize()
        plot = lanes_figure(name, height, axes, _LANES, zooms=overlap, x_range=time)
        plot.tools = [each for each in plot.tools if isinstance(each, BoxZoomTool | ResetTool)]
        plot.xaxis.visible, plot.min_border_right = overlap, 35
        bars = plot.quad(
            "start", "end", "top", "bottom", color="colour", alpha="alpha", line_width=0.4,
            source=source(f"stages_{'on' if overlap else 'off'}", *_BARS),
        )  # fmt: skip
        hover(plot, "@tip", bars)
        plots.append(plot)
    return plots


def timeline_frame(trial: Trial) -> Frame:
    frame: Frame = {"stages_x": span(0, 1010 * max(map(trial.seconds, (False, True))))}
    height = LANE_FILL / trial.layout.workers
    for overlap, timeline in trial.timelines.items():
        bars = []
        for worker, stage, chunk, start, end in timeline:
            top = _LANES.index(stage.split()[-1]) - LANE_FILL / 2 + worker * height
            tip = f"Worker {worker}, chunk {chunk}, {stage}: {1e3 * (end - start):.2f} ms"
            place = 1e3 * start, 1e3 * end, top, top + 0.9 * height
            bars.append((*place, _COLOURS[worker], 0.55 if chunk % 2 else 1, tip))
        frame[f"stages_{'on' if overlap else 'off'}"] = data_by_row(bars, *_BARS)
    return frame
