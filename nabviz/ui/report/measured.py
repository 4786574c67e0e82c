"""The report's histogram of each column that a measurement has made."""

from typing import Any

import numpy as np
import xarray as xr

from nabviz.analysis.spectra import column_bins, histogram
from nabviz.columns import column_title, measured_names, value_names
from nabviz.ui.plots.frames import labels, span
from nabviz.ui.plots.spectrum import spectrum_figure, spectrum_frame
from nabviz.ui.report.figures import drawing


def cards(result: xr.Dataset) -> list[dict[str, Any]]:
    flags = result["flags"].to_numpy()
    return [_card(name, result.variables[name], flags) for name in measured_names(result)]


def _card(name: str, column: xr.Variable, flags: Any) -> dict[str, Any]:
    values, names = column.to_numpy(), value_names(column.attrs)
    limits, bins = column_bins(values, flags, names)
    counted = histogram(values, flags, limits, bins)
    facts = [str(column.attrs.get("long_name", ""))]
    for code, word in names.items():
        facts.append(f"{word}: {counted.counts[np.searchsorted(counted.edges, code) - 1]:,}")
    shown = int(counted.counts.sum())
    facts.append(f"{shown:,} shown")
    if counted.left_out:
        facts.append(f"{counted.left_out:,} flagged or not measured")
    if outside := counted.total - counted.left_out - shown:
        facts.append(f"{outside:,} beyond the axis")
    frame = spectrum_frame(counted, "column") | {"column_x": span(*limits)}
    frame |= labels("column", x=column_title(name, column.attrs))
    figure = drawing(frame, spectrum_figure, "column", 200)
    return {"title": name, "caption": " · ".join(filter(None, facts)), "figure": figure}
