"""Lesson 2's widgets."""

import math
import textwrap
from pathlib import Path
from typing import Any, ClassVar

import nabviz
from nabviz.course.demo import Demo, Drawn, Values
from nabviz.course.streams import ENGINES, READERS, STREAMS, TIMELINE
from nabviz.course.streams.bars import Bars, limit
from nabviz.course.streams.plots import timeline_figure, timeline_frame
from nabviz.ui.plots.curves import curves_figure, curves_frame, ring
from nabviz.ui.plots.frames import data, span
from nabviz.ui.widgets.explorer import At, Control

_RATE, _LIMIT = "Measured", "Limit worked out from the slowest stage"


def _excerpt(file: str, first: str, last: str) -> str:
    """Whole lines of nabviz's own Python. Read as text, as importing it would need a GPU."""
    text = (Path(nabviz.__file__).parent / file).read_text(encoding="utf-8")
    start = text.rindex("\n", 0, text.index(first)) + 1
    end = text.index("\n", text.index(last, start))
    return f"# {file}\n{textwrap.dedent(text[start:end])}"


class Timeline(Demo):
    experiment = TIMELINE
    controls = (
        Control("streams", "Streams", 1, STREAMS),
        Control("batch", "Batch (MB)", 192),
        Control("memory", "Memory", "pinned"),
        Control("engine", "Filter", "FFT"),
    )

    def figures(self) -> list[Any]:
        labels, axes = [_RATE, _LIMIT], ("Streams", "GB/s")
        rates = curves_figure(
            "rate", labels, axes, ticks=STREAMS, dashed=[_LIMIT], log="", height=180
        )
        ring(rates, "rate")
        return [timeline_figure(), rates]

    def draw(self, values: Values, at: At) -> Drawn:
        streams, rates = at.streams, values["rate"] / 1e9
        limits = [limit(values, count) for count in STREAMS]
        curves = {_RATE: (STREAMS, rates), _LIMIT: (STREAMS, [most / 1e9 for _, most in limits])}
        frame = curves_frame("rate", curves, "") | {"rate_x": span(0.8, STREAMS[-1] + 0.2)}
        frame["rate_chosen"] = data(x=[streams], y=rates[[streams - 1]])
        # One scale for every number of streams, so that a faster run is a shorter picture.
        longest = max(Bars.of(values, count).end.max(initial=1) for count in STREAMS)
        frame |= timeline_frame(Bars.of(values, streams), streams, longest)
        rate, (stage, most) = rates[streams - 1], limits[streams - 1]
        if math.isnan(rate):
            return frame, "These batches do not fit in the card's free memory. Try smaller ones."
        gain = f", {rate / rates[streams - 2]:.2f} times the rate with {streams - 1}"
        return frame, (
            f"{rate:.1f} GB/s of simulated waveforms{gain * (streams > 1)}. The slowest stage, "
            f"{stage}, is busy {rate * 1e9 / most:.0%} of the time, which sets a limit of "
            f"{most / 1e9:.1f} GB/s."
        )

    def is_wide(self, at: At) -> bool:
        return True

    def source(self, at: At) -> str:
        upload = _excerpt("course/streams/rig.py", "# From pinned memory", "self.sent.record()")
        if at.memory == "staged":
            upload = _excerpt("gpu/staging.py", "if file < 0:", "memmove(") + "\n...\n"
            upload += _excerpt("gpu/staging.py", "if filled:", "turn = 1 - turn").partition("\n")[2]
        stages = _excerpt("pipeline/cuda.py", "with lane.turn:", "lane.analyser.collect(")
        return f"{upload}\n\n{stages}"


class Readers(Demo):
    experiment = READERS
    _BUS = "From pinned memory, with no reading"
    _CURVES: ClassVar = {
        f"{engine}, {words}": f"{engine} {streams}"
        for engine in ENGINES
        for streams, words in ((1, "one stream"), (4, "up to four streams"))
    }

    def figures(self) -> list[Any]:
        labels, axes = [*self._CURVES, self._BUS], ("Threads that read", "GB/s")
        ticks = 1, 2, 4, 8, 16
        return [curves_figure("readers", labels, axes, ticks=ticks, dashed=[self._BUS], log="x")]

    def draw(self, values: Values, at: At) -> Drawn:
        threads, bus = values["threads"], values["bus"] / 1e9
        curves = {text: (threads, values[key] / 1e9) for text, key in self._CURVES.items()}
        frame = curves_frame("readers", curves | {self._BUS: (threads, bus)}, "x")
        fused = values["fused 4"] / 1e9
        return frame, (
            f"With the fused kernel, one thread brings {fused[0]:.1f} GB/s of simulated waveforms "
            f"and {threads[-1]} bring {fused[-1]:.1f}. From pinned memory the rate is {bus:.1f}."
        )


DEMOS = (Timeline, Readers)
