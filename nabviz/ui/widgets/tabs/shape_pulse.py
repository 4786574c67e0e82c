"""The Shape tab's trace: one waveform about its pulse, with marks that can be dragged."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from nabviz.arrays import Floats
from nabviz.formats import Waveforms
from nabviz.measurements.base import Measurement
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Drag, Gate, Level, Model, TypicalPulse
from nabviz.ui.plots.frames import span
from nabviz.ui.plots.shape import Drawn, TimeAxis, pulse_figure, pulse_frame
from nabviz.ui.widgets.bokeh_view import BokehView


class _Shown(NamedTuple):
    batch: Batch
    axis: TimeAxis
    lines: dict[str, tuple[Floats, Floats]]
    marks: list[Drawn]
    unit: str


class PulseView:
    def __init__(self, on_drag: Callable[[str, Batch, Drag], None]) -> None:
        """`on_drag` gets the key of the measurement whose mark was dragged."""
        self._on_drag, self._drawing = on_drag, threading.Lock()
        self._shown: _Shown | None = None
        self._window, self._unit = (0.0, 1.0), ""
        #: What the time range was chosen for. A zoom stays until this changes, or until a
        #: measurement is removed.
        self._framed: object = None
        self._count, self.is_dragging = 0, False
        drags = {"pulse_plot": self._dragged}
        self.widget = BokehView(pulse_figure(), "pulse_x", self._zoom, on_drag=drags)

    def show(
        self,
        waves: Waveforms,
        batch: Batch,
        pulse: TypicalPulse | None,
        measurements: Mapping[str, tuple[Measurement, str]],
        average: tuple[Floats, Floats] | None,
    ) -> bool:
        """Draw a batch of one row, and the measurements in their colours.

        The times of `average` are from the pulse. Return whether y is drawn beside x.
        """
        marks = [
            Drawn(key, colour, mark)
            for key, (each, colour) in measurements.items()
            for mark in each.marks(batch)
            if all(np.size(v) and np.isfinite(v).all() for v in mark if not isinstance(v, str))
        ]
        origin = float(batch.time[0])
        origin = origin if math.isfinite(origin) else pulse.time if pulse else 0.0
        samples = np.arange(float(waves.length))
        lines = {"signal": (samples, batch.signal[0])}
        if any(getattr(each.mark, "corrected", False) for each in marks):
            lines["corrected"] = samples, batch.corrected[0]
        if average:
            lines["average"] = average[0] + origin, average[1]
        with self._drawing:
            if len(measurements) < self._count:
                self._framed = None
            self._count = len(measurements)
            self._frame(waves, pulse, marks, origin)
            step = _step(waves.sample_period, self._unit)
            self._shown = _Shown(
                batch, TimeAxis(origin, step, self._unit), lines, marks, waves.unit
            )
            self._draw()
        return "corrected" in lines

    def _frame(
        self, waves: Waveforms, pulse: TypicalPulse | None, marks: list[Drawn], origin: float
    ) -> None:
        """Choose the time range anew for another file, or for a gate that was out of sight."""
        gates = {
            (each.key, k): (round(mark.opens - origin, 3), round(mark.closes - origin, 3))
            for k, each in enumerate(marks)
            if isinstance(mark := each.mark, Gate)
        }
        fits = {
            each.key: (mark.samples[0] - origin, mark.samples[-1] - origin)
            for each in marks
            if isinstance(mark := each.mark, Model)
        }
        before: Any = self._framed
        self._framed = waves, gates, set(fits)
        ends = [end for pair in (*gates.values(), *fits.values()) for end in pair]
        if before and before[0] is waves:
            step = _step(waves.sample_period, self._unit)
            new = [
                end
                for key, pair in gates.items()
                for end in pair
                if end not in before[1].get(key, ())
            ]
            new += [end for key in fits.keys() - before[2] for end in fits[key]]
            if self.is_dragging or all(self._window[0] <= e * step <= self._window[1] for e in new):
                return
        if pulse:
            edge = pulse.peaks - pulse.begins
            ends += [pulse.begins - edge / 2, pulse.peaks + edge if pulse.is_step else pulse.ends]
        else:
            ends += [-origin, waves.length - origin]
        low, high = min(ends), max(ends)
        low, high = low - 0.08 * (high - low), high + 0.15 * (high - low)
        period = waves.sample_period
        self._unit = "samples" if not period else "ns" if (high - low) * period < 1e4 else "µs"
        step = _step(period, self._unit)
        self._window = low * step, high * step
        self.widget.show({"pulse_x": span(*self._window)}, again=True)

    def _draw(self) -> None:
        if shown := self._shown:
            _, axis, lines, marks, unit = shown
            self.widget.show(pulse_frame(axis, self._window, lines, marks, unit))

    def restore_marks(self) -> None:
        """Send the marks again, as the browser has moved one to where it may not have stayed."""
        with self._drawing:
            if shown := self._shown:
                frame = pulse_frame(shown.axis, self._window, shown.lines, shown.marks, shown.unit)
                names = "pulse_gates", "pulse_levels"
                self.widget.show({name: frame[name] for name in names}, again=True)

    def _zoom(self, start: float, end: float) -> None:
        with self._drawing:
            # Before the first trace, the browser reports the range of the empty figure.
            if self._shown:
                self._window = start, end
                self._draw()

    def _dragged(self, number: int, part: Any, to: float, is_final: bool) -> None:
        self.is_dragging = not is_final
        if (shown := self._shown) and number < len(shown.marks):
            key, _, mark = shown.marks[number]
            if isinstance(mark, Level if part == "height" else Gate):
                to = to if part == "height" else shown.axis.sample_at(to)
                self._on_drag(key, shown.batch, Drag(mark, part, to))


def _step(period: float | None, unit: str) -> float:
    return 1.0 if not period else period if unit == "ns" else period / 1e3
