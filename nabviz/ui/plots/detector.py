"""Plots of Nab's two detectors: a quantity for each pixel, and the protons' time of flight.

If there is no pixel map, the quantity is drawn as a bar for each channel.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from bokeh.layouts import column, row
from bokeh.models import (
    BasicTickFormatter,
    DataRange1d,
    FactorRange,
    LinearColorMapper,
    NoOverlap,
    NumeralTickFormatter,
)
from bokeh.palettes import Viridis256

from nabviz.analysis.detector.pairs import FlightHistograms
from nabviz.analysis.detector.pixels import LOWER, pixel_layout
from nabviz.ui.plots.density import density_figure, density_frame
from nabviz.ui.plots.frames import Frame, data, labels, span
from nabviz.ui.plots.style import (
    BLUE,
    GREY,
    TEXT,
    VERMILION,
    annotate,
    blank_figure,
    colour_bar,
    diagram,
    hover,
    source,
)

#: The distance from the figure's centre to a detector's centre, in side lengths of a hexagon.
_APART = 10.8


@cache
def _places() -> xr.Dataset:
    layout = pixel_layout()
    return layout.assign(x=layout["x"] + np.where(layout["lower"], _APART, -_APART))


def pixel_at(x: float, y: float) -> int | None:
    places = _places()
    distance = np.hypot(places["x"].values - x, places["y"].values - y)
    return int(places["pixel"][distance.argmin()]) if distance.min() <= 1 else None


def placed(summary: xr.Dataset) -> xr.Dataset:
    """Return the mapped channels, indexed by `pixel`.

    If several share a pixel, keep the busiest.
    """
    busiest = summary.sortby("count", ascending=False).swap_dims(channel="pixel")
    known = busiest.isel(pixel=np.isin(busiest["pixel"], _places()["pixel"]))
    return known.drop_duplicates("pixel")


def map_figure() -> Any:
    ranges: Any = {f"{axis}_range": DataRange1d(range_padding=0.06) for axis in "xy"}
    plot = diagram("detector", 380, match_aspect=True, min_border_left=0, **ranges)
    # Leave room, as Bokeh does not move the colour bar when its labels grow.
    plot.min_border_right = 84
    colours = LinearColorMapper(
        palette=Viridis256, low=0, high=1, nan_color="#88888828", name="detector_colours"
    )
    hexagon = {"radius": 1, "n": 6, "angle": math.pi / 6}
    pixels = source("detector_pixels", "x", "y", "pixel", "value", "number", "ink", "text")
    fill = {"field": "value", "transform": colours}
    edge = {"line_color": GREY, "line_alpha": 0.5}
    drawn = plot.ngon("x", "y", source=pixels, fill_color=fill, **hexagon, **edge)
    centred = {"text_align": "center", "text_baseline": "middle", **TEXT}
    small = centred | {"text_font_size": "9px"}
    plot.text("x", "y", "number", source=pixels, text_color="ink", **small)
    chosen = source("detector_chosen", "x", "y")
    for colour, width in ("white", 6), (VERMILION, 3):
        outline = {"fill_color": None, "line_color": colour, "line_width": width}
        plot.ngon("x", "y", source=chosen, **hexagon, **outline)
    names = ["Upper, pixels 1 to 127", f"Lower, pixels {LOWER + 1} to {LOWER + 127}"]
    plot.text([-_APART, _APART], [12.3, 12.3], names, **centred).glyph.tags = ["ink"]
    hover(plot, "@text", drawn)
    plain = BasicTickFormatter(use_scientific=False)
    colour_bar(
        plot, colours, " ", name="detector_bar", formatter=plain, height=300, location="left"
    )
    return plot


def map_frame(summary: xr.Dataset, quantity: str) -> Frame:
    places, shown = _places(), placed(summary)
    pixels = places["pixel"].values
    values = shown[quantity].astype(float).reindex(pixel=pixels).values
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
    if high - low <= 1e-6 * abs(high):
        low, high = low - 0.05 * abs(low), high + (0.05 * abs(high) or 1)
    words = dict(zip(shown["pixel"].values, _words(shown, quantity), strict=True))
    columns = {
        "x": places["x"].values,
        "y": places["y"].values,
        "pixel": pixels,
        "value": values,
        "number": [str(pixel % LOWER) for pixel in pixels],
        "ink": np.select(
            [np.isnan(values), values > 0.45 * low + 0.55 * high], [GREY, "black"], "white"
        ).tolist(),
        "text": [f"Pixel {pixel}, {words.get(pixel, 'no waveforms')}" for pixel in pixels],
    }
    return {
        "detector_pixels": data(**columns),
        "detector_colours": {"low": low, "high": high},
        "detector_bar": {"title": _title(summary, quantity), "visible": bool(len(known))},
    }


def chosen_frame(summary: xr.Dataset, channel: int | None) -> Frame:
    pixels = summary["pixel"].values[summary["channel"].values == channel]
    place = _places().isel(pixel=np.isin(_places()["pixel"], pixels))
    return {"detector_chosen": data(x=place["x"].values, y=place["y"].values)}


def bars_figure(height: int) -> Any:
    channels = FactorRange(name="channels_x")
    plot = blank_figure("channels", height, ("Channel", " "), zooms=False, x_range=channels)
    plot.xgrid.visible = False
    bars = source("detector_bars", "channel", "value", "colour", "text")
    drawn = plot.vbar("channel", 0.8, "value", source=bars, color="colour")
    hover(plot, "@text", drawn)
    plot.xaxis.major_label_policy = NoOverlap()
    return plot


def bars_frame(summary: xr.Dataset, quantity: str, channel: int | None) -> Frame:
    """The bar of the kth channel is between x = k and k + 1."""
    channels, values = summary["channel"].values, summary[quantity].values.astype(float)
    names = [str(number) for number in channels]
    columns = {
        "channel": names,
        "value": values,
        "colour": np.where(channels == channel, VERMILION, BLUE).tolist(),
        "text": [words[0].upper() + words[1:] for words in _words(summary, quantity)],
    }
    return {
        "channels_x": {"factors": names},
        "detector_bars": data(**columns),
        "channels_y": span(0, 1.08 * float(np.nanmax(values, initial=0)) or 1),
    } | labels("channels", y=_title(summary, quantity))


def _title(summary: xr.Dataset, quantity: str) -> str:
    names = {"count": "Waveforms", "noise": "Raw baseline noise", "resolution": "FWHM"}
    unit = str(summary[quantity].units)
    return names.get(quantity, quantity.capitalize()) + (f" ({unit})" if unit != "1" else "")


def _words(summary: xr.Dataset, quantity: str) -> list[str]:
    unit = "waveforms" if quantity == "count" else summary[quantity].units
    words = []
    for channel, value in zip(summary["channel"].values, summary[quantity].values, strict=True):
        reading = f"{value:,.0f} {unit}" if value >= 1000 else f"{value:.4g} {unit}"
        words.append(f"channel {channel}: {reading if np.isfinite(value) else f'no {quantity}'}")
    return words


_TIME = "Time of flight (µs)"


def flight_figure() -> Any:
    """Make the time-of-flight spectrum, above images of t and of 1/t² against electron energy."""
    plot = blank_figure("flight", 230, (_TIME, "Pairs"))
    bins = source("flight_spectrum", "left", "right", "counts")
    plot.quad("left", "right", "counts", 0, source=bins, color=BLUE, line_width=0.5)
    level = source("flight_level", "x", "y")
    plot.hspan("y", source=level, color=VERMILION, line_width=2, line_dash="dashed")
    words = {"text": {"value": "accidentals"}, "text_align": "right"}
    annotate(plot, level, VERMILION, x_offset=-6, y_offset=-8, **words)
    plot.yaxis.formatter = NumeralTickFormatter(format="0,0.[0]")
    images = [density_figure(name, 290) for name in ("flight_density", "flight_teardrop")]
    images[1].yaxis.formatter = BasicTickFormatter(use_scientific=False)
    return column(plot, row(*images, sizing_mode="stretch_width"), sizing_mode="stretch_width")


def flight_frame(flights: FlightHistograms) -> Frame:
    edges, counts = flights.edges, flights.counts
    times, known = (float(edges[0]), float(edges[-1])), int(np.isfinite(flights.level))
    axes = f"Electron energy ({flights.unit})", _TIME
    frame: Frame = {
        "flight_spectrum": data(left=edges[:-1], right=edges[1:], counts=counts),
        "flight_level": data(x=np.full(known, times[1]), y=np.full(known, flights.level)),
        "flight_x": span(*times),
        "flight_y": span(0, 1.1 * float(np.fmax(counts.max(initial=1), flights.level))),
    }
    frame |= density_frame("flight_density", flights.density, flights.energies, times, axes)
    limits, axes = flights.inverse_squares, (axes[0], "1/t² (1/µs²)")
    return frame | density_frame(
        "flight_teardrop", flights.teardrop, flights.energies, limits, axes
    )
