"""A frame: new property values for a figure's models, by their names."""

from collections.abc import Sequence
from typing import Any

Frame = dict[str, dict[str, Any]]


def data(**columns: Any) -> dict[str, Any]:
    """A source's entry."""
    return {"data": columns}


def data_by_row(rows: Sequence[Sequence[Any]], *columns: str) -> dict[str, Any]:
    return data(**{column: [row[k] for row in rows] for k, column in enumerate(columns)})


def span(low: float, high: float) -> dict[str, float]:
    """A range's entry, such that Reset returns to it."""
    low, high = float(low), float(high)
    return {"start": low, "end": high, "reset_start": low, "reset_end": high}


def labels(name: str, **axes: str) -> Frame:
    """For the axes `x` and `y` of the figure `name`."""
    return {f"{name}_{axis}_axis": {"axis_label": text} for axis, text in axes.items()}


def time_scale(sample_period: float | None) -> tuple[float, str]:
    """What one sample is on a time axis, and the axis's unit."""
    return (sample_period / 1e3, "µs") if sample_period else (1.0, "samples")
