"""The report's spectra: one of all channels that can be zoomed, and an image of each channel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from bokeh.layouts import column
from bokeh.models import BoxZoomTool, FixedTicker
from numpy.typing import NDArray

from nabviz.analysis.calibration.calibration import unit_of
from nabviz.analysis.detector.channels import by_channel
from nabviz.analysis.inputs import Window
from nabviz.analysis.spectra import natural_limits
from nabviz.filters.flags import FlagBits
from nabviz.ui.plots.density import density_figure, density_frame
from nabviz.ui.plots.frames import Frame, data, labels, span
from nabviz.ui.plots.spectrum import spectrum_figure
from nabviz.ui.report.facts import MOST_ROWS
from nabviz.ui.report.figures import drawing
from nabviz.wording import counted, energy_text

#: The spectrum has between half this many bins and this many. That puts 15 or more bins across a
#: line of Th-228 in a germanium detector.
_FINE_BINS = 1 << 16


def spectra(
    result: xr.Dataset, energy: NDArray[Any], unit: str, windows: Sequence[Window]
) -> dict[str, Any]:
    """`energy` is in `unit`, and NaN where it is left out. The axis takes in the `windows`."""
    limits = natural_limits(energy, np.zeros(len(energy), FlagBits))
    low, high = min(limits + sum(windows, ())), max(limits + sum(windows, ()))
    # The width is a power of two, so that whole ADC counts fall evenly into bins of every size.
    width = 2.0 ** math.ceil(math.log2((high - low) / _FINE_BINS))
    low = math.floor(low / width) * width
    bins = math.ceil((high - low) / width)
    high = low + bins * width
    counts = np.histogram(energy.astype(float, copy=False), bins, (low, high))[0]
    notes = ["The bins get finer as you zoom."]
    if outside := np.count_nonzero(np.isfinite(energy)) - counts.sum():
        notes.append(f"The axis leaves out {counted(outside, 'stray waveform')}.")

    ends = np.reshape(windows, (-1, 2))
    frame: Frame = {
        "spectrum_x": span(low, high),
        **labels("spectrum", x=f"Energy ({unit})"),
        "spectrum_band": data(low=ends[:, 0], high=ends[:, 1]),
    }
    rows: list[list[str]] = []
    names = np.unique(result["channel"]) if "channel" in result else np.zeros(0)
    if len(names) > MOST_ROWS:
        notes.append(f"Only the first {MOST_ROWS} of {len(names):,} channels are shown apart.")
    if len(names) > 1:
        names = names[:MOST_ROWS]
        owner = names.searchsorted(result["channel"].to_numpy())
        frame |= _channel_frame(owner, names, energy, (low, high), unit)
        rows = _channel_rows(result, np.bincount(owner, np.isfinite(energy))[: len(names)])
    return {
        "figure": drawing(frame, _figure, len(rows)),
        "fine": {"low": low, "width": width, "unit": unit, "counts": counts.tolist()},
        "notes": notes,
        "heads": ["Channel", *(["Pixel"] if "pixel" in result else []), "Waveforms",
                  "In the spectrum", f"Median noise ({unit_of(result)})"],
        "channels": rows,
    }  # fmt: skip


def _figure(channels: int) -> Any:
    """Make the spectrum.

    Below it, and zooming with it, goes an image with a row for each channel.
    """
    above = spectrum_figure("spectrum", 340)
    above.yaxis.ticker = FixedTicker(ticks=[10**k for k in range(10)])
    above.select_one(BoxZoomTool).dimensions = "width"
    if not channels:
        return above
    below = density_figure("channels", int(np.clip(70 + 18 * channels, 190, 400)))
    below.x_range, below.ygrid.visible = above.x_range, False
    below.yaxis.ticker = FixedTicker(ticks=list(range(0, channels, math.ceil(channels / 16))))
    below.min_border_right = above.min_border_right = 110
    return column([above, below], sizing_mode="stretch_width")


def _channel_frame(
    owner: NDArray[Any], names: NDArray[Any], energy: NDArray[Any], limits: Window, unit: str
) -> Frame:
    count = len(names)
    columns = int(np.clip(20 * math.sqrt(len(energy) / count), 200, 800))
    rows = (-0.5, count - 0.5)
    kept = np.isfinite(energy)
    image = np.histogram2d(owner[kept], energy[kept], (count, columns), (rows, limits))[0]
    frame = density_frame("channels", image, limits, rows, (f"Energy ({unit})", "Channel"))
    del frame["channels_x"]
    numbers = {k: str(int(name)) for k, name in enumerate(names)}
    frame["channels_y_axis"]["major_label_overrides"] = numbers
    return frame


def _channel_rows(result: xr.Dataset, kept: NDArray[Any]) -> list[list[str]]:
    """Make the table of channels. `kept` counts each channel's waveforms in the spectrum."""
    summary = by_channel(result.drop_vars("timestamp", errors="ignore"))
    columns = (summary[name].values for name in ("channel", "pixel", "count", "noise"))
    rows = []
    for channel, pixel, count, noise, in_spectrum in zip(*columns, kept, strict=False):
        cells = [str(channel)]
        if "pixel" in result:
            cells.append(str(pixel) if pixel > 0 else "none")
        noise_text = energy_text(noise) if np.isfinite(noise) else ""
        rows.append([*cells, f"{count:,}", f"{in_spectrum:,.0f}", noise_text])
    return rows
