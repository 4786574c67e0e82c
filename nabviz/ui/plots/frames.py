"""Helpers that make frames. A frame maps the names of a figure's models to new property values."""

from collections.abc import Sequence
from typing import Any

Frame = dict[str, dict[str, Any]]


def data(**columns: Any) -> dict[str, Any]:
    """Return a frame's entry for a data source."""
    return {"data": columns}


def data_by_row(rows: Sequence[Sequence[Any]], *columns: str) -> dict[str, Any]:
    return data(**{column: [row[k] for row in rows] for k, column in enumerate(columns)})


def span(low: float, high: float) -> dict[str, float]:
    """Return a frame's entry for an axis range. The Reset tool returns to this range."""
    low, high = float(low), float(high)
    return {"start": low, "end": high, "reset_start": low, "reset_end": high}


def labels(name: str, **axes: str) -> Frame:
    """Return a frame that sets the labels of the axes `x` and `y` of the figure `name`."""
    return {f"{name}_{axis}_axis": {"axis_label": text} for axis, text in axes.items()}


def time_scale(sample_period: float | None, length: int | None = None) -> tuple[float, str]:
    """Return the length of one sample on a time axis, and the unit of that axis.

    An axis that is known to span `length` samples is in ns if they last under 2 µs.
    """
    if sample_period and length and sample_period * length < 2000:
        return sample_period, "ns"
    return (sample_period / 1e3, "µs") if sample_period else (1.0, "samples")
