"""The Inspect tab's views of many waveforms: persistence, and rate and energy against time."""

from typing import Any

import numpy as np
import xarray as xr

from nabviz.ui.plots.density import density_figure, density_frame
from nabviz.ui.plots.frames import Frame, data, labels, span
from nabviz.ui.plots.style import GREEN, GREY, blank_figure, source


def overlay_figure(name: str, height: int) -> Any:
    plot = density_figure(name, height)
    plot.right[0].title = "Waveforms"
    return plot


def overlay_frame(name: str, image: xr.DataArray, trace: str) -> Frame:
    """`image` is from `persistence`. The caller sets the time range, since it follows the zoom."""
    time, amplitude = image["time"].attrs, image["amplitude"].attrs
    unit = "unit height" if amplitude["units"] == "1" else amplitude["units"]
    what = "Shaped" if trace == "shaped" else "Raw − baseline"
    axes = f"Time ({time['units'].replace('us', 'µs')})", f"{what} ({unit})"
    frame = density_frame(name, image.values, time["limits"], amplitude["limits"], axes)
    del frame[f"{name}_x"]
    return frame


def rate_history_figure(name: str, height: int) -> Any:
    plot = blank_figure(name, height, ("Time (s)", "Rate (Hz)"))
    plot.hspan("y", source=source(f"{name}_mean", "y"), color=GREY, line_dash="dashed")
    points = source(name, "x", "y", "low", "high")
    plot.segment("x", "low", "x", "high", source=points, color=GREEN)
    plot.scatter("x", "y", source=points, color=GREEN, size=5)
    return plot


def rate_history_frame(name: str, history: xr.Dataset) -> Frame:
    """`history` is from `rate_history`."""
    live = history.dropna("time")
    time, rate, error = (live[column].values for column in ("time", "rate", "rate_error"))
    # A bin at a file's edge can have little live time and a huge error. It must not set the scale.
    fuller = live["live_time"].values >= live["live_time"].values.max() / 4
    return {
        name: data(x=time, y=rate, low=rate - error, high=rate + error),
        f"{name}_mean": data(y=np.array([history.attrs["mean_rate"]])),
        f"{name}_x": span(*history["time"].attrs["limits"]),
        f"{name}_y": span(0, 1.15 * float((rate + error)[fuller].max())),
    } | labels(name, x=_time_label(history))


def energy_history_frame(name: str, image: xr.DataArray) -> Frame:
    """Return the frame of a `density_figure`. `image` is from `energy_history`."""
    energy, along = (image[dimension].attrs for dimension in image.dims)
    across = _time_label(image) if "time" in image.dims else "Waveform number"
    axes = across, f"Energy ({energy['units']})"
    return density_frame(name, image.values, along["limits"], energy["limits"], axes)


def _time_label(history: xr.Dataset | xr.DataArray) -> str:
    return "Time, with restarts end to end (s)" if history.attrs["restarts"] else "Time in run (s)"
