"""Lesson 6's widgets."""

from typing import Any

from nabviz.course.convolution import FILTER_COST, FUSED, ON_CPU, ON_GPU, TWO_PULSES, cpu
from nabviz.course.convolution.plots import pulses_figures, pulses_frame
from nabviz.course.demo import Demo, Drawn, Values
from nabviz.course.listings import listing
from nabviz.ui.plots.curves import curves_figure, curves_frame
from nabviz.ui.widgets.explorer import At, Control

_METHOD = Control("method", "Method", "direct", ON_GPU)


def _source(method: str) -> str:
    if method == "FFT":
        return listing("course/convolution/cuda.py", "by_fft")
    if method == "nabviz":
        file = "filters/sums/sums.cuh"
        return f"// The fused kernel's look-ups, from {file}\n\n{listing(file, 'look-ups')}"
    return listing("course/convolution/filters.cu", method.replace(" ", "_"))


class _ByMethod(Demo):
    @classmethod
    def source(cls, at: At) -> str:
        return _source(at.method)

    def is_wide(self, at: At) -> bool:
        return bool(at.method == "nabviz")


class TwoPulses(_ByMethod):
    experiment = TWO_PULSES
    controls = (Control("rise", "Rise", 100), Control("separation", "Separation", 800), _METHOD)

    def figures(self) -> list[Any]:
        return pulses_figures(cpu.LENGTH)

    def draw(self, values: Values, at: At) -> Drawn:
        raw, method = cpu.pair(at.separation), at.method
        exact = cpu.exact(raw, at.rise, cpu.FLAT_TOP)
        heights = " and ".join(f"{energy:.0f}" for energy in values["pulse_energy"])
        return pulses_frame(raw[0], exact[0], values, method), (
            f"The GPU's trace ({method}) is within {values[f'{method} error']:.2g} ADC of float64 "
            f"at every sample. The pulses are {cpu.HEIGHTS[0]} and {cpu.HEIGHTS[1]} ADC high, "
            f"and nabviz reads {heights}."
        )


class FilterCost(_ByMethod):
    experiment = FILTER_COST
    controls = (_METHOD,)
    _CURVES = (*(f"GPU {each}" for each in ON_GPU), *(f"CPU {each}" for each in ON_CPU))

    def figures(self) -> list[Any]:
        axes = ("Filter length (taps)", f"µs for a waveform of {cpu.LENGTH} samples")
        dashed = self._CURVES[len(ON_GPU) :]
        ticks = [8, 32, 128, 512, 2048]
        return [curves_figure("cost", self._CURVES, axes, ticks=ticks, dashed=dashed, height=420)]

    def draw(self, values: Values, at: At) -> Drawn:
        taps, method = values["taps"], at.method
        curves = {text: (taps, values[text] * 1e6) for text in self._CURVES}
        frame = curves_frame("cost", curves)
        ends = [
            f"{text} takes {times[0]:.3g} µs at {taps[0]} taps and {times[-1]:.3g} at {taps[-1]}."
            for text, (_, times) in curves.items()
            if text.endswith(method)
        ]
        return frame, " ".join([*ends, f"The GPU has {values['rows']:,} waveforms at once."])


#: For each position of the Step control, the regions of fused.cu to show.
_REGIONS = {
    "Layout": ("overview", "signature"),
    "1 Load": ("load",),
    "2 Scan": ("scan",),
    "3 Sum": ("sum",),
    "4 Trigger": ("trigger",),
    "5 Read": ("read",),
}
#: For each position of the Step control, the note that stands beside the source.
_NOTES = {
    "Layout": (
        "The grid has a block for each waveform, here of {threads} threads (lesson 1). "
        "Each block takes {block_kb:.0f} kB of shared memory, so a multiprocessor holds at most "
        "{resident} of them. The kernel gets through {rate:,.0f} GB/s of samples, where a plain "
        "copy moves {memory_rate:,.0f} GB/s."
    ),
    "1 Load": (
        "The waveform is the tile (lessons 3 and 4). Neighbouring threads fetch neighbouring "
        "bytes into shared memory, and the samples in device memory are never read again."
    ),
    "2 Scan": (
        "Each thread adds up its own {stretch} samples, warp_scan joins the 32 threads of a warp, "
        "and the warps' totals meet in shared memory (lesson 5). Scanning Σ k w[k] beside Σ w[k] "
        "does the work of running_sums' two scans in one round."
    ),
    "3 Sum": (
        "As at the end of any scan, a thread knows Y at the start of its samples, and fills in the "
        "rest alone. The baseline and the decay are taken out on the way."
    ),
    "4 Trigger": (
        "A short double trapezoid is six look-ups at each sample. It is compared with "
        "the threshold and thrown away, unless the tuner has asked for traces."
    ),
    "5 Read": (
        "Warps may take different branches for free (lesson 1), so one reads the energy while "
        "another follows the pulses. Lesson 5's scan then packs all waveforms' pulses together, "
        "and lesson 2's download is a few dozen bytes."
    ),
}


class Fused(Demo):
    experiment = FUSED
    controls = (Control("step", "Step", "Layout", tuple(_NOTES)),)

    def is_wide(self, at: At) -> bool:
        return True

    @classmethod
    def source(cls, at: At) -> str:
        return listing("filters/sums/fused.cu", *_REGIONS[at.step])

    def draw(self, values: Values, at: At) -> Drawn:
        figures = values | {
            "block_kb": values["block_bytes"] / 1e3,
            "resident": values["shared_bytes"] // values["block_bytes"],
            **{key: values[key] / 1e9 for key in ("rate", "memory_rate")},
        }
        return {}, _NOTES[at.step].format(**figures)


DEMOS = (TwoPulses, FilterCost, Fused)
