"""Lesson 6's widgets."""

from typing import Any

from nabviz.course.convolution import FILTER_COST, FUSED, ON_CPU, ON_GPU, TWO_PULSES, cpu
from nabviz.course.convolution.plots import pulses_figures, pulses_frame, steps_figure, steps_frame
from nabviz.course.demo import Demo, Drawn, Values
from nabviz.course.listings import listing
from nabviz.ui.plots.curves import curves_figure, curves_frame
from nabviz.ui.widgets.explorer import At, Control, Explorer
from nabviz.ui.widgets.parts import marked

_METHOD = Control("method", "Method", "direct", ON_GPU)


def _source(method: str) -> str:
    if method == "FFT":
        return listing("course/convolution/cuda.py", "by_fft")
    if method == "nabviz":
        file = "filters/sums/sums.cuh"
        return f"// The fused kernel's look-ups, from {file}\n\n{listing(file, 'look-ups')}"
    return listing("course/convolution/filters.cu", method.replace(" ", "_"))


#: For each position of the pulse widget's Step control, the caption.
_STEPS = {
    "Waveform": (
        "The waveform rests at its baseline, jumps up by {height} ADC when the particle arrives, "
        "and then decays. The height of the jump measures the particle's energy."
    ),
    "1 Baseline": "The baseline, {baseline:.0f} ADC, is subtracted from every sample.",
    "2 Decay": "The decay is undone, so the pulse is a flat step. The noise is still there.",
    "3 Trapezoid": (
        "Each point is the mean of the last {rise} samples, minus the mean of {rise} earlier "
        "samples. The means remove most of the noise, and the top is {top:.0f} ADC high."
    ),
    "4 Double trapezoid": (
        "The trapezoid minus a delayed copy of itself has a positive lobe, {top:.0f} ADC high, and "
        "then a negative lobe."
    ),
}


class Pulse(Explorer):
    """One simulated pulse after each step of the filter. It needs no GPU and no recording."""

    name = "pulse"
    controls = (
        Control("step", "Step", "Waveform", tuple(_STEPS)),
        Control("rise", "Rise (samples)", 400, TWO_PULSES.knobs["rise"]),
    )

    def __init__(self, device: str) -> None:
        super().__init__(measures=False)

    def figures(self) -> list[Any]:
        return [steps_figure(cpu.LENGTH)]

    def _show(self, at: At) -> None:
        traces, k = cpu.steps_of_the_filter(at.rise), list(_STEPS).index(at.step)
        baseline = traces[0][: cpu.BASELINE_LENGTH].mean()
        self._draw(steps_frame(traces, k))
        figures = {"height": cpu.HEIGHTS[0], "baseline": baseline, "top": traces[k].max()}
        self._finding.value = marked(_STEPS[at.step].format(rise=at.rise, **figures))
        self._rest("Simulated, and filtered just now with NumPy")


class _ByMethod(Demo):
    @classmethod
    def source(cls, at: At) -> str:
        return _source(at.method)

    def is_wide(self, at: At) -> bool:
        return bool(at.method == "nabviz")


class TwoPulses(_ByMethod):
    experiment = TWO_PULSES
    controls = (
        Control("rise", "Rise (samples)", 100),
        Control("separation", "Separation (samples)", 800),
        _METHOD,
    )

    def figures(self) -> list[Any]:
        return pulses_figures(cpu.LENGTH)

    def draw(self, values: Values, at: At) -> Drawn:
        raw, method = cpu.pair(at.separation), at.method
        exact = cpu.exact(raw, at.rise, cpu.FLAT_TOP)
        heights = " and ".join(f"{energy:.0f}" for energy in values["pulse_energy"])
        return pulses_frame(raw[0], exact[0], values, method), (
            f"The GPU's trace ({method}) is within {values[f'{method} error']:.2g} ADC of float64 "
            f"at every sample. The pulses are {cpu.HEIGHTS[0]} and {cpu.HEIGHTS[1]} ADC high, "
            f"and nabviz reads {heights} ADC."
        )


class FilterCost(_ByMethod):
    experiment = FILTER_COST
    controls = (_METHOD,)
    _CURVES = (*(f"GPU {each}" for each in ON_GPU), *(f"CPU {each}" for each in ON_CPU))

    def figures(self) -> list[Any]:
        axes = ("Filter length (taps)", f"Time for a waveform of {cpu.LENGTH} samples (µs)")
        dashed = self._CURVES[len(ON_GPU) :]
        ticks = [8, 32, 128, 512, 2048]
        return [curves_figure("cost", self._CURVES, axes, ticks=ticks, dashed=dashed, height=420)]

    def draw(self, values: Values, at: At) -> Drawn:
        taps, method = values["taps"], at.method
        curves = {text: (taps, values[text] * 1e6) for text in self._CURVES}
        frame = curves_frame("cost", curves)
        ends = [
            f"{text} takes {times[0]:.3g} µs at {taps[0]} taps and {times[-1]:.3g} µs "
            f"at {taps[-1]} taps."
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
        "The grid has one block for each waveform, and here a block has {threads} threads "
        "(lesson 1). Each block takes {block_kb:.0f} kB of shared memory, so a multiprocessor "
        "holds at most {resident} blocks. The kernel filters {rate:,.0f} GB/s of samples. For "
        "comparison, a plain copy moves {memory_rate:,.0f} GB/s."
    ),
    "1 Load": (
        "The waveform is the tile (lessons 3 and 4). Neighbouring threads fetch neighbouring "
        "bytes into shared memory. The samples in device memory are read again only if the pulse "
        "seems to be clipped, which means cut off at the end of the digitizer's range."
    ),
    "2 Scan": (
        "Each thread adds up its own {stretch} samples. A warp scan then joins the totals of 32 "
        "threads, and the warps' totals meet in shared memory (lesson 5). The raw samples are "
        "called w. The kernel scans w[k] and k × w[k] together, which does the work of the two "
        "scans in running_sums."
    ),
    "3 Sum": (
        "After the scan, a thread knows the running sum Y at the start of its own samples. It "
        "computes the rest of them alone, and removes the baseline and the decay as it goes. "
        "You can skip the lines after the barrier. They store the filtered waveform if a plot "
        "needs it, and give up on a damaged waveform."
    ),
    "4 Trigger": (
        "The trigger is the search for pulses. A short double trapezoid takes six values of Y at "
        "each sample. The kernel compares it with the threshold, and does not store it."
    ),
    "5 Read": (
        "Different warps may take different branches at no cost (lesson 1), so one warp reads the "
        "energy at the trapezoid's peak while another measures the pulses. (A FIXED pick-off is "
        "timed from the pulse, so it comes afterwards.) Later kernels pack the pulses of all "
        "waveforms together with a scan (lesson 5), and only a few dozen bytes of each waveform "
        "are downloaded."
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


DEMOS = (Pulse, TwoPulses, FilterCost, Fused)
