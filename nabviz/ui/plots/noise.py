"""The power spectrum of baselines with its pickup lines, and a filter's noise against its rise."""

from typing import Any

import numpy as np
import xarray as xr
from bokeh.models import PrintfTickFormatter
from numpy.typing import NDArray

from nabviz.ui.plots.frames import Frame, data, labels, span, time_scale
from nabviz.ui.plots.style import BLUE, VERMILION, annotate, blank_figure, hover, log_ticker, source
from nabviz.wording import rounded

_MOST_DECADES = 12


def _log_figure(name: str, height: int) -> Any:
    plot = blank_figure(name, height, (" ", " "), log="xy")
    plot.axis.formatter, plot.axis.ticker = PrintfTickFormatter(format="%g"), log_ticker()
    plot.line("x", "y", source=source(name, "x", "y"), color=BLUE, line_width=1.5)
    return plot


def _log_frame(name: str, x: NDArray[Any], y: NDArray[Any], axes: tuple[str, str]) -> Frame:
    return {name: data(x=x, y=np.where(y > 0, y, np.nan))} | labels(name, x=axes[0], y=axes[1])


def _around(values: NDArray[Any], below: float, above: float) -> dict[str, float]:
    """Return a log range that extends beyond `values` by the factors `below` and `above`."""
    shown = values[values > 0] if (values > 0).any() else np.ones(1)
    top = float(shown.max())
    return span(max(float(shown.min()), top / 10**_MOST_DECADES) / below, top * above)


def power_figure() -> Any:
    plot = _log_figure("noise_power", 280)
    lines = source("noise_lines", "x", "y", "label", "text")
    marks = plot.scatter(
        "x", "y", source=lines, marker="inverted_triangle", size=9, color=VERMILION
    )
    annotate(plot, lines, VERMILION, "label", text_align="center", y_offset=-6)
    hover(plot, "@text", marks)
    return plot


def power_frame(spectrum: xr.Dataset) -> Frame:
    """`spectrum` is a single power spectrum, with no `channel` dimension."""
    x, y = spectrum["frequency"].values[1:], spectrum["power"].values[1:]
    in_mhz = spectrum["frequency"].units == "MHz"
    squared = f"{spectrum['rms'].units}²"
    axes = ("Frequency (MHz)", f"Power ({squared}/MHz)")
    if not in_mhz:
        axes = ("Frequency (cycles per sample)", f"Power ({squared} × samples)")
    strongest = spectrum.sortby("line_amplitude", ascending=False)
    places = strongest["line_frequency"].values
    lines = {
        "x": places,
        "y": 2 * spectrum["power"].sel(frequency=places, method="nearest").values,
        "label": [rounded(place) for place in places.tolist()],
        "text": line_words(strongest),
    }
    return _log_frame("noise_power", x, y, axes) | {
        "noise_lines": {"data": lines},
        "noise_power_x": _around(x, 1, 1.15),
        "noise_power_y": _around(y, 2, 20 if len(places) else 2),
    }


def line_words(spectrum: xr.Dataset) -> list[str]:
    """Describe each pickup line in words, such as "6.1 MHz (26 ADC)"."""
    unit = " MHz" if spectrum["frequency"].units == "MHz" else "/sample"
    height = spectrum["line_amplitude"].units
    lines = zip(spectrum["line_frequency"].values, spectrum["line_amplitude"].values, strict=True)
    return [
        f"{rounded(frequency)}{unit} ({rounded(amplitude)} {height})"
        for frequency, amplitude in lines
    ]


def curve_figure() -> Any:
    plot = _log_figure("noise_curve", 220)
    now = source("noise_now", "x", "y")
    plot.vspan("x", source=now, color=VERMILION, line_dash="dashed")
    plot.scatter("x", "y", source=now, color=VERMILION, size=9)
    return plot


def curve_frame(curve: xr.Dataset, rise: int, now: float, gain: float, unit: str) -> Frame:
    """`now` is the noise at the slider's `rise` in samples. `gain` converts ADC to `unit`."""
    step, time = time_scale(curve.attrs.get("sample_period"))
    x, y = step * curve["rise"].values, gain * curve["noise"].values
    return _log_frame("noise_curve", x, y, (f"Rise ({time})", f"Noise σ ({unit})")) | {
        "noise_now": data(x=np.array([step * rise]), y=np.array([gain * now])),
        "noise_curve_x": _around(np.append(x, step * rise), 1.1, 1.3),
        "noise_curve_y": _around(y, 1.4, 1.3),
    }
