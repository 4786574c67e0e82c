"""Lesson 6's plots: a pulse at each step of the filter, and a GPU's trace over the exact one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.ui.plots.frames import Frame, data, data_by_row, span
from nabviz.ui.plots.style import (
    BLUE,
    GREEN,
    GREY,
    VERMILION,
    blank_figure,
    legend_above,
    source,
    write,
)


def steps_figure(length: int) -> Any:
    axes = "Time (samples)", "Height (ADC)"
    plot = blank_figure("pulse", 300, axes, x_range=(0, length))
    before, after = (source(f"pulse_{when}", "x", "y") for when in ("before", "after"))
    plot.line("x", "y", source=before, color=GREY, alpha=0.6)
    plot.line("x", "y", source=after, color=BLUE, line_width=1.5)
    write(plot, source("pulse_notes", "x", "y", "text"), "left")
    return plot


def steps_frame(traces: list[NDArray[Any]], step: int) -> Frame:
    """Draw the trace of this step over a grey trace of the step before it."""
    samples, before = np.arange(len(traces[step])), traces[max(step - 1, 0)]
    notes = [(len(samples) * 0.7, 1330, "Grey: before this step")]
    if step == 0:
        notes = [(250, 170, "baseline"), (840, 750, "← jump"), (1750, 900, "decay")]
    return {
        "pulse_before": data(x=samples, y=before),
        "pulse_after": data(x=samples, y=traces[step]),
        "pulse_notes": data_by_row(notes, "x", "y", "text"),
        "pulse_y": span(min(traces[step].min() - 100, -150), 1450),
    }


def pulses_figures(length: int) -> list[Any]:
    raw = blank_figure("raw", 150, ("", "Simulated (ADC)"), x_range=(0, length), y_range=(0, 2100))
    raw.line("x", "y", source=source("two_pulses_raw", "x", "y"), color=BLUE)
    plot = blank_figure(
        "two_pulses", 270, ("Time (samples)", "Double trapezoid (ADC)"), x_range=raw.x_range
    )
    exact, dots, found = (source(f"two_pulses_{k}", "x", "y") for k in ("exact", "gpu", "found"))
    diamond = {"marker": "diamond", "size": 9, "color": GREEN}
    plot.line("x", "y", source=exact, color=BLUE, legend_label="float64")
    plot.scatter("x", "y", source=dots, color=VERMILION, size=3, legend_label="GPU")
    plot.scatter("x", "y", source=found, legend_label="Pulses found", **diamond)
    legend_above(plot, plot.legend[0])
    return [raw, plot]


def pulses_frame(
    raw: NDArray[Any], exact: NDArray[Any], values: dict[str, Any], method: str
) -> Frame:
    samples, reach = np.arange(len(raw)), 1.1 * max(float(np.abs(exact).max()), 1000)
    return {
        "two_pulses_raw": data(x=samples, y=raw),
        "two_pulses_exact": data(x=samples, y=exact),
        "two_pulses_gpu": data(x=values["sample"], y=values[method]),
        "two_pulses_found": data(x=values["pulse_time"], y=values["pulse_energy"]),
        "two_pulses_y": span(-reach, reach),
    }
