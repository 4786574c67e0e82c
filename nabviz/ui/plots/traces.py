"""One waveform: its raw, shaped and trigger traces on a shared time axis."""

from typing import Any

import numpy as np
import xarray as xr
from bokeh.layouts import gridplot
from bokeh.models import DataRange1d, Range1d
from numpy.typing import NDArray

from nabviz.analysis.traces import raised_threshold, thinned
from nabviz.ui.plots.frames import Frame, data, labels, span, time_scale
from nabviz.ui.plots.style import (
    BLUE,
    GREEN,
    GREY,
    PURPLE,
    VERMILION,
    annotate,
    blank_figure,
    source,
)
from nabviz.wording import energy_text

_TRACES = {"raw": BLUE, "shaped": VERMILION, "trigger": GREEN}
_TIME_AXIS_HEIGHT = 30
_COLUMNS = 700
_MOST_LABELS = 8


def traces_figure(height: int) -> Any:
    """Make the three plots. `height` is the height of each, in pixels."""
    time, pulses = Range1d(start=0, end=1, name="time"), source("pulses", "x")
    plots = {}
    for name, colour in _TRACES.items():
        plot = plots[name] = blank_figure(
            name,
            height + (_TIME_AXIS_HEIGHT if name == "trigger" else 0),
            ("", f"{name.title()} (ADC)"),
            x_range=time,
            y_range=DataRange1d(range_padding=0.2),
        )
        # The line is one pixel wide, because a browser draws wider lines many times more slowly.
        plot.line("x", "y", source=source(name, "x", "y"), color=colour)
        plot.vspan("x", source=pulses, color=PURPLE, line_dash="dotted")
        plot.xaxis.visible = name == "trigger"
        plot.yaxis.ticker.desired_num_ticks = 4
    pickoff = source("pickoff", "x", "y")
    plots["shaped"].scatter("x", "y", source=pickoff, size=8, color=VERMILION, fill_color="white")
    energies = source("pulse_labels", "x", "y", "text")
    # The labels are on the shaped trace, so that the rise and flat-top sliders do not make the
    # browser repaint the other two plots.
    bold = {"text_align": "right", "text_baseline": "middle", "text_font_style": "bold"}
    annotate(plots["shaped"], energies, PURPLE, x_offset=-5, **bold)
    threshold = source("threshold", "x", "y", "text")
    plots["trigger"].hspan("y", source=threshold, color=GREY, line_dash="dashed")
    plots["trigger"].line("x", "y", source=source("wake", "x", "y"), color=GREY)
    annotate(plots["trigger"], threshold, GREY, x_offset=6, y_offset=-9, text_baseline="middle")
    wake_label = source("wake_label", "x", "y", "text")
    annotate(plots["trigger"], wake_label, GREY, x_offset=4, y_offset=-9, text_baseline="middle")
    grid = gridplot(
        [[plot] for plot in plots.values()], toolbar_location="right", sizing_mode="stretch_width"
    )
    grid.toolbar.logo = None
    return grid


def time_frame(length: int, sample_period: float | None) -> Frame:
    step, unit = time_scale(sample_period, length)
    return {"time": span(0, length * step)} | labels("trigger", x=f"Time ({unit})")


def traces_frame(shaped: xr.Dataset, settings: Any, window: tuple[float, float]) -> Frame:
    """`shaped` is `nabviz.shape` of one waveform. `settings` are for its channel, in samples."""
    step, _ = time_scale(shaped.attrs.get("sample_period"), shaped["raw"].shape[1])
    unit = shaped["energy"].attrs["units"]
    frame: Frame = {}
    for name in _TRACES:
        frame |= labels(name, y=f"{name.title()} ({shaped[name].attrs['units']})")
        trace = shaped[name].values[0]
        kept = thinned(trace, (window[0] / step, window[1] / step), _COLUMNS)
        frame[name] = data(x=kept * step, y=trace[kept])
    times, energies = shaped["pulse_time"].values * step, shaped["pulse_energy"].values
    frame["pulses"] = data(x=times)
    # Label a single pulse with `energy`, as its `pulse_energy` differs in the last digit.
    if len(times) == 1:
        times, energies = shaped["t0"].values * step, shaped["energy"].values

    top, bottom = shaped["shaped"].values.max(), shaped["shaped"].values.min()
    rows = _label_rows(times, energies, (window[1] - window[0]) / 5)
    tallest = list(rows)
    # The first row is above the trace, since an early pulse's label goes to the side of its peak.
    heights = top + (top - bottom) * (0.2 - 0.25 * np.array([rows[k] for k in tallest]))
    texts = [
        f"{energy_text(e)} {unit}" if np.isfinite(e) else "no energy" for e in energies[tallest]
    ]
    frame["pulse_labels"] = data(x=times[tallest], y=heights, text=texts)
    width = len(settings.kernel) if settings.kernel else 2 * settings.rise + settings.flat_top
    read_at = shaped["t0"].values + width / 2
    if settings.pickoff == "max":
        read_at = np.abs(shaped["shaped"].values - shaped["energy"].item()).argmin(axis=1)
    frame["pickoff"] = data(x=read_at * step, y=shaped["energy"].values)
    raised = raised_threshold(shaped, settings)
    corners = np.flatnonzero(np.diff(raised))
    corners = np.column_stack([corners, corners + 1]).ravel()
    frame["wake"] = data(x=corners * step, y=raised[corners])
    # The label stands where the highest part of the wake ends, which is clear of the pulse.
    end = corners[::-1][np.argsort(-raised[corners[::-1]], kind="stable")[:1]]
    frame["wake_label"] = data(x=end * step, y=raised[end], text=["wake"] * len(end))
    level = {"x": np.array([window[0]]), "y": np.array([settings.threshold]), "text": ["threshold"]}
    frame["threshold"] = {"data": level}
    return frame


def _label_rows(times: NDArray[Any], energies: NDArray[Any], room: float) -> dict[int, int]:
    """Give each pulse's label one of three rows, tallest pulse first. Some may get no row."""
    rows: dict[int, int] = {}
    for k in np.argsort(-energies)[:_MOST_LABELS].tolist():
        taken = {row for other, row in rows.items() if abs(times[other] - times[k]) < room}
        if free := {0, 1, 2} - taken:
            rows[k] = min(free)
    return rows


def blank_traces_frame() -> Frame:
    names = (*_TRACES, "pulses", "pulse_labels", "pickoff", "threshold", "wake", "wake_label")
    return {name: data(x=[], y=[], text=[]) for name in names}
