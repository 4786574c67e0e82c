"""A waveform above its shaped trace, with a GPU's samples laid over the exact curve."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.ui.plots.frames import Frame, data, span
from nabviz.ui.plots.style import BLUE, GREEN, VERMILION, blank_figure, legend_above, source


def pulses_figures(length: int) -> list[Any]:
    raw = blank_figure("raw", 150, ("", "Simulated (ADC)"), x_range=(0, length), y_range=(0, 2100))
    raw.line("x", "y", source=source("two_pulses_raw", "x", "y"), color=BLUE)
    plot = blank_figure(
        "two_pulses", 270, ("Sample", "Double trapezoid (ADC)"), x_range=raw.x_range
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
