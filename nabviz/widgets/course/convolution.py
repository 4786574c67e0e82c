"""Lesson 6's widgets."""

import re
from pathlib import Path
from textwrap import dedent
from typing import Any, ClassVar

import ipywidgets

from nabviz.filters import sums
from nabviz.lessons.convolution import FILTER_COST, FUSED, ON_CPU, ON_GPU, TWO_PULSES, cpu
from nabviz.lessons.listings import listing
from nabviz.plots.course.convolution import pulses_figure, pulses_frame
from nabviz.plots.course.curves import curves_figure, curves_frame
from nabviz.plots.course.streams import count_along_x
from nabviz.widgets.bokeh_view import BokehView
from nabviz.widgets.course.demo import Demo, code_html

_LESSON, _SUMS = Path(cpu.__file__).parent, Path(sums.__file__).parent


def _source(method: str) -> str:
    if method == "FFT":
        text = (_LESSON / "methods.py").read_text(encoding="utf-8")
        return text[text.index("def by_fft(") :].partition("\n\n\n")[0]
    if method == "nabviz":
        text = listing(_SUMS / "sums.cuh")
        look_ups = text[text.index("  // The sum of the") : text.index("\n\n  // The mean over")]
        return f"// The fused kernel's look-ups, from filters/sums/sums.cuh\n\n{dedent(look_ups)}"
    return listing(_LESSON / "filters.cu", method.replace(" ", "_"))


class TwoPulses(Demo):
    name, experiment = "two_pulses", TWO_PULSES
    controls: ClassVar = {
        "rise": ("Rise", 100),
        "separation": ("Separation", 800),
        "method": ("Method", "direct", ON_GPU),
    }

    def build(self) -> list[BokehView]:
        self._view = BokehView(pulses_figure(cpu.LENGTH))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        raw, method = cpu.pair(positions["separation"]), positions["method"]
        exact = cpu.exact(raw, positions["rise"], cpu.FLAT_TOP)
        self._view.show(pulses_frame(raw[0], exact[0], values, method))
        heights = " and ".join(f"{energy:.0f}" for energy in values["pulse_energy"])
        return (
            f"The GPU's trace ({method}) is within {values[f'{method} error']:.2g} ADC of float64 "
            f"at every sample. The pulses are {cpu.HEIGHTS[0]} and {cpu.HEIGHTS[1]} ADC high, "
            f"and nabviz reads {heights}."
        )

    def source(self, **positions: Any) -> str:
        return _source(positions["method"])


class FilterCost(Demo):
    name, experiment = "filter_cost", FILTER_COST
    controls: ClassVar = {"method": ("Method", "direct", ON_GPU)}
    _CURVES = (*(f"GPU {each}" for each in ON_GPU), *(f"CPU {each}" for each in ON_CPU))

    def build(self) -> list[BokehView]:
        axes = ("Filter length (taps)", f"µs for a waveform of {cpu.LENGTH} samples")
        dashed = self._CURVES[len(ON_GPU) :]
        plot = curves_figure("cost", self._CURVES, axes, dashed=dashed, height=420)
        plot.min_border_top = 56
        self._view = BokehView(count_along_x(plot, tuple(2**k for k in range(3, 12))))
        return [self._view]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        taps, method = values["taps"], positions["method"]
        curves = {text: (taps, values[text] * 1e6) for text in self._CURVES}
        self._view.show(curves_frame("cost", curves))
        ends = [
            f"{text} takes {times[0]:.3g} µs at {taps[0]} taps and {times[-1]:.3g} at {taps[-1]}."
            for text, (_, times) in curves.items()
            if text.endswith(method)
        ]
        return " ".join([*ends, f"The GPU has {values['rows']:,} waveforms at once."])

    def source(self, **positions: Any) -> str:
        return _source(positions["method"])


#: A note for the kernel's opening, and for each of its numbered steps.
_NOTES = {
    "Layout": (
        "Lesson 1. The grid has a block for each waveform, here of {threads} threads. Lesson 3: "
        "each block takes {block_kb:.0f} kB of shared memory, so a multiprocessor holds at most "
        "{resident} of them. The kernel gets through {rate:,.0f} GB/s of samples, where a plain "
        "copy moves {memory_rate:,.0f} GB/s."
    ),
    "1 Load": (
        "Lessons 3 and 4. The waveform is the tile. Neighbouring threads fetch neighbouring bytes "
        "into shared memory, and the samples in device memory are never read again."
    ),
    "2 Scan": (
        "Lesson 5. Each thread adds up its own {stretch} samples, warp_scan joins the 32 threads "
        "of a warp, and the warps' totals meet in shared memory. Scanning Σ k w[k] beside Σ w[k] "
        "does the work of running_sums' two scans in one round."
    ),
    "3 Sum": (
        "Lesson 5's last step. A thread now knows Y at the start of its stretch, and fills in the "
        "rest alone. The baseline and the decay are taken out on the way."
    ),
    "4 Trigger": (
        "This lesson. A short double trapezoid is six look-ups at each sample. It is compared with "
        "the threshold and thrown away, unless the tuner has asked for traces."
    ),
    "5 Read": (
        "Lesson 1: warps may take different branches for free, so one reads the energy while "
        "another follows the pulses. Lesson 5's scan then packs all waveforms' pulses together, "
        "and lesson 2's download is a few dozen bytes."
    ),
}


class Fused(Demo):
    name, experiment = "fused", FUSED
    controls: ClassVar = {"step": ("Step", "Layout", tuple(_NOTES))}

    def build(self) -> list[Any]:
        self._step = ipywidgets.HTML().add_class("nabviz-fused-code")
        return [self._step]

    def draw(self, values: dict[str, Any], **positions: Any) -> str:
        head, *steps = re.split(r"\n(?=  // \d\. )", listing(_SUMS / "fused.cu", "analyse"))
        opening = listing(_SUMS / "fused.cu").partition("\n\n")[0]
        parts = dict(zip(_NOTES, [f"{opening}\n\n{head}", *steps], strict=True))
        self._step.value = code_html(parts[positions["step"]].rstrip())
        figures = values | {
            "block_kb": values["block_bytes"] / 1e3,
            "resident": values["shared_bytes"] // values["block_bytes"],
            **{key: values[key] / 1e9 for key in ("rate", "memory_rate")},
        }
        return _NOTES[positions["step"]].format(**figures)


DEMOS = [TwoPulses, FilterCost, Fused]
