"""Lesson 2's widgets."""

import math
import textwrap
from pathlib import Path
from typing import Any, ClassVar

import nabviz
from nabviz.lessons.streams import ENGINES, READERS, STREAMS, TIMELINE
from nabviz.lessons.streams.bars import Bars, limit
from nabviz.plots.course.curves import curves_figure, curves_frame
from nabviz.plots.course.streams import count_along_x, timeline_figure, timeline_frame
from nabviz.plots.style import span
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.course.demo import Demo

_RATE, _LIMIT = "Measured", "Limit worked out from the slowest stage"


def _excerpt(file: str, first: str, last: str) -> str:
    """Whole lines of nabviz's own Python. Read as text, as importing it would need a GPU."""
    text = (Path(nabviz.__file__).parent / file).read_text(encoding="utf-8")
    start = text.rindex("\n", 0, text.index(first)) + 1
    end = text.index("\n", text.index(last, start))
    return f"# {file}\n{textwrap.dedent(text[start:end])}"


class Timeline(Demo):
    name, experiment = "timeline", TIMELINE
    controls: ClassVar = {
        "streams": ("Streams", 1, STREAMS),
        "batch": ("Batch (MB)", 192),
        "memory": ("Memory", "pinned"),
        "engine": ("Filter", "FFT"),
    }

    def build(self) -> list[BokehView]:
        axes = ("Streams", "GB/s")
        rates = curves_figure("rate", [_RATE, _LIMIT], axes, dashed=[_LIMIT], log="", height=180)
        rates.min_border_top = 22
        self._bars = BokehView(timeline_figure())
        self._rates = BokehView(count_along_x(rates, STREAMS))
        return [self._bars, self._rates]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        streams, rates = positions["streams"], values["rate"] / 1e9
        limits = [limit(values, count) for count in STREAMS]
        curves = {_RATE: (STREAMS, rates), _LIMIT: (STREAMS, [most / 1e9 for _, most in limits])}
        self._rates.show(
            curves_frame("rate", curves, "") | {"rate_x": span(0.8, STREAMS[-1] + 0.2)}
        )
        # One scale for every number of streams, so that a faster run is a shorter picture.
        longest = max(Bars.of(values, count).end.max(initial=1) for count in STREAMS)
        self._bars.show(timeline_frame(Bars.of(values, streams), streams, longest))
        rate, (stage, most) = rates[streams - 1], limits[streams - 1]
        if math.isnan(rate):
            return "These batches do not fit in the card's free memory. Try smaller ones."
        gain = f", {rate / rates[streams - 2]:.2f} times the rate with {streams - 1}"
        return (
            f"{rate:.1f} GB/s of simulated waveforms{gain * (streams > 1)}. The slowest stage, "
            f"{stage}, is busy {rate * 1e9 / most:.0%} of the time, which sets a limit of "
            f"{most / 1e9:.1f} GB/s."
        )

    def source(self, **positions: Any) -> str:
        upload = _excerpt("lessons/streams/rig.py", "# From pinned memory", "self.sent.record()")
        if positions["memory"] == "staged":
            upload = _excerpt("gpu/staging.py", "if file < 0:", "_memmove(") + "\n...\n"
            upload += _excerpt("gpu/staging.py", "if filled:", "turn = 1 - turn").partition("\n")[2]
        stages = _excerpt("pipeline/cuda.py", "with lane.turn:", "lane.analyser.collect(")
        return f"{upload}\n\n{stages}"


class Readers(Demo):
    name, experiment = "readers", READERS
    _BUS = "From pinned memory, with no reading"
    _CURVES: ClassVar = {
        f"{engine}, {words}": f"{engine} {streams}"
        for engine in ENGINES
        for streams, words in ((1, "one stream"), (4, "up to four streams"))
    }

    def build(self) -> list[BokehView]:
        labels, axes = [*self._CURVES, self._BUS], ("Threads that read", "GB/s")
        plot = curves_figure("readers", labels, axes, dashed=[self._BUS], log="x", height=320)
        plot.min_border_top = 40
        self._view = BokehView(count_along_x(plot, (1, 2, 4, 8, 16)))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        threads, bus = values["threads"], values["bus"] / 1e9
        curves = {text: (threads, values[key] / 1e9) for text, key in self._CURVES.items()}
        frame = curves_frame("readers", curves | {self._BUS: (threads, [bus] * len(threads))}, "x")
        self._view.show(frame)
        fused = values["fused 4"] / 1e9
        return (
            f"With the fused kernel, one thread brings {fused[0]:.1f} GB/s of simulated waveforms "
            f"and {threads[-1]} bring {fused[-1]:.1f}. From pinned memory the rate is {bus:.1f}."
        )


DEMOS = [Timeline, Readers]
