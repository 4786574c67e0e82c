"""A persistence image: how many waveforms pass through each point."""

from typing import Any

import xarray as xr

from nabviz.plots.density import density_figure, density_frame
from nabviz.plots.style import Frame


def overlay_figure(name: str, height: int) -> Any:
    plot = density_figure(name, height)
    plot.right[0].title = "Waveforms"
    return plot


def overlay_frame(name: str, image: xr.DataArray, trace: str) -> Frame:
    """`image` is from `persistence`. The time range is left to whoever follows the zoom."""
    time, amplitude = image["time"].attrs, image["amplitude"].attrs
    unit = "unit height" if amplitude["units"] == "1" else amplitude["units"]
    what = "Shaped" if trace == "shaped" else "Raw − baseline"
    labels = f"Time ({time['units'].replace('us', 'µs')})", f"{what} ({unit})"
    frame = density_frame(name, image.values, time["limits"], amplitude["limits"], labels)
    del frame[f"{name}_x"]
    return frame
