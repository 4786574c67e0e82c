"""Lesson 2's widgets."""

import math
from typing import Any, ClassVar

from nabviz.course.demo import Demo, Drawn, Values
from nabviz.course.listings import listing
from nabviz.course.streams import ENGINES, READERS, STREAMS, TIMELINE
from nabviz.course.streams.plots import Bars, limit, timeline_figure, timeline_frame
from nabviz.ui.plots.curves import curves_figure, curves_frame, ring
from nabviz.ui.plots.frames import data, span
from nabviz.ui.widgets.explorer import At, Control

_RATE, _LIMIT = "Measured", "Limit worked out from the slowest stage"


def _quoted(file: str, *regions: str) -> str:
    """Return regions of a Python file under the file's name, with "..." for the lines between."""
    return f"# {file}\n" + "\n...\n".join(listing(file, region) for region in regions)


class Timeline(Demo):
    experiment = TIMELINE
    controls = (
        Control("streams", "Streams", 1, STREAMS),
        Control("batch", "Batch (MB)", 192),
        Control("memory", "Memory", "pinned"),
        Control("engine", "Filter", "FFT"),
        Control("code", "Show source of", "None", ("None", "nabviz")),
    )

    def figures(self) -> list[Any]:
        labels, axes = [_RATE, _LIMIT], ("Streams", "Rate (GB/s)")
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
        # The time axis is the same for every number of streams, so a faster run looks shorter.
        longest = max(Bars.of(values, count).end.max(initial=1) for count in STREAMS)
        frame |= timeline_frame(Bars.of(values, streams), streams, longest)
        rate, (stage, most) = rates[streams - 1], limits[streams - 1]
        if math.isnan(rate):
            return frame, "These batches do not fit in the card's free memory. Try smaller ones."
        gain = ""
        if streams > 1:
            gain = f", {rate / rates[streams - 2]:.2f} times the rate with {streams - 1}"
            gain += " stream" if streams == 2 else " streams"
        return frame, (
            f"{rate:.1f} GB/s of simulated waveforms{gain}. The slowest stage, "
            f"{stage}, is busy {rate * 1e9 / most:.0%} of the time, which sets a limit of "
            f"{most / 1e9:.1f} GB/s."
        )

    def is_wide(self, at: At) -> bool:
        return True

    @classmethod
    def source(cls, at: At) -> str:
        if at.code == "None":
            return ""
        if at.memory == "staged":
            upload = _quoted("gpu/staging.py", "fill", "send")
        else:
            upload = _quoted("course/streams/workers.py", "copy")
        return upload + "\n\n" + _quoted("pipeline/cuda.py", "stages")


class Readers(Demo):
    experiment = READERS
    _BUS = "From pinned memory, with no reading"
    _CURVES: ClassVar = {
        f"{engine}, {words}": f"{engine} {streams}"
        for engine in ENGINES
        for streams, words in ((1, "one stream"), (4, "up to four streams"))
    }

    def figures(self) -> list[Any]:
        labels, axes = [*self._CURVES, self._BUS], ("Host threads that read", "Rate (GB/s)")
        ticks = 1, 2, 4, 8, 16
        return [curves_figure("readers", labels, axes, ticks=ticks, dashed=[self._BUS], log="x")]

    def draw(self, values: Values, at: At) -> Drawn:
        threads, bus = values["threads"], values["bus"] / 1e9
        curves = {text: (threads, values[key] / 1e9) for text, key in self._CURVES.items()}
        frame = curves_frame("readers", curves | {self._BUS: (threads, bus)}, "x")
        fused = values["fused 4"] / 1e9
        return frame, (
            f"With the fused kernel, one thread brings {fused[0]:.1f} GB/s of simulated waveforms "
            f"and {threads[-1]} bring {fused[-1]:.1f} GB/s. From pinned memory the rate is "
            f"{bus:.1f} GB/s."
        )


DEMOS = (Timeline, Readers)
