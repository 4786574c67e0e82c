"""A waveform above its shaped trace, with a GPU's samples laid over the exact curve."""

from typing import Any

import numpy as np
from bokeh.layouts import column
from bokeh.models import Range1d
from numpy.typing import NDArray

from nabviz.plots.style import BLUE, FONT, GREEN, VERMILION, Frame, blank_figure, source, span


def pulses_figure(length: int) -> Any:
    samples = Range1d(start=0, end=length)
    raw = blank_figure(
        150, "Simulated (ADC)", x_range=samples, y_range=Range1d(start=0, end=2100), name="raw_plot"
    )
    raw.line("x", "y", source=source("two_pulses_raw", "x", "y"), color=BLUE)
    shaped = blank_figure(
        270,
        "Double trapezoid (ADC)",
        x_axis_label="Sample",
        x_range=samples,
        y_range=Range1d(start=-1, end=1, name="two_pulses_y"),
        min_border_top=26,
        name="two_pulses_plot",
    )
    exact, dots, found = (source(f"two_pulses_{k}", "x", "y") for k in ("exact", "gpu", "found"))
    shaped.line("x", "y", source=exact, color=BLUE, legend_label="float64")
    shaped.scatter("x", "y", source=dots, color=VERMILION, size=3, legend_label="GPU")
    look = {"color": GREEN, "size": 9, "marker": "diamond"}
    shaped.scatter("x", "y", source=found, legend_label="Pulses that nabviz found", **look)
    legend = shaped.legend[0]
    legend.update(orientation="horizontal", location="left", border_line_color=None, spacing=10)
    legend.update(label_text_font=FONT, label_text_font_size="12px", padding=0, margin=2)
    shaped.add_layout(legend, "above")
    return column(raw, shaped, sizing_mode="stretch_width")


def pulses_frame(
    raw: NDArray[Any], exact: NDArray[Any], values: dict[str, Any], method: str
) -> Frame:
    samples, reach = np.arange(len(raw)), 1.1 * max(float(np.abs(exact).max()), 1000)
    return {
        "two_pulses_raw": {"data": {"x": samples, "y": raw}},
        "two_pulses_exact": {"data": {"x": samples, "y": exact}},
        "two_pulses_gpu": {"data": {"x": values["sample"], "y": values[method]}},
        "two_pulses_found": {"data": {"x": values["pulse_time"], "y": values["pulse_energy"]}},
        "two_pulses_y": span(-reach, reach),
    }
