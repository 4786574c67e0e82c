"""Arrays in memory, and what an array's dimensions and times say about its waveforms."""

import dataclasses
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import is_device_array
from nabviz.errors import InputError
from nabviz.formats.entries import SHORTEST_WAVEFORM
from nabviz.formats.headers import CHANNEL_NAME, Beside, headers_beside
from nabviz.formats.readers import ArrayReader
from nabviz.formats.table import Table
from nabviz.units import NANOSECONDS, time_unit

_ALONG_A_RECORD = re.compile(r"(n_?)?(sample|tick)s?(_.*)?", re.IGNORECASE)
TIME_NAME = re.compile(r"t|times?(_.*)?", re.IGNORECASE)
_ACROSS_RECORDS = re.compile(r"(n_?)?(waveform|wf|trace|event|record|segment)s?", re.IGNORECASE)


def is_transposed(first: str, second: str) -> bool:
    """Return whether two dimensions' names mean (sample, waveform).

    A name such as "time" could belong to either dimension, so it is considered last.
    """
    for pattern, transposed in (_ALONG_A_RECORD, True), (_ACROSS_RECORDS, False), (TIME_NAME, True):
        if bool(pattern.fullmatch(first)) != bool(pattern.fullmatch(second)):
            return bool(pattern.fullmatch(first)) == transposed
    return False


def axes_of(names: Sequence[str]) -> tuple[int, ...]:
    """Return the order in which named dimensions are ([event,] channel or waveform, sample)."""
    if len(names) != 3:
        return (1, 0) if len(names) == 2 and is_transposed(*names) else tuple(range(len(names)))
    axes = [0, 1, 2]
    channel = next((k for k in axes if CHANNEL_NAME.fullmatch(names[k])), None)
    if channel is None:
        sample = next((k for k in axes if _ALONG_A_RECORD.fullmatch(names[k])), 2)
        return (*(k for k in axes if k != sample), sample)
    first, last = (k for k in axes if k != channel)
    is_swapped = is_transposed(names[first], names[last])
    return (last, channel, first) if is_swapped else (first, channel, last)


def with_default(tables: list[Table], shapes: Mapping[str, tuple[int, ...]]) -> list[Table]:
    """Mark the obvious table of a file that has both 2-D arrays and arrays of events.

    `shapes` has the shape of each table by its name. A 2-D array with a value for each waveform of
    another table, or with its times, is not obvious. The file's only other 2-D array is.
    """
    plain = [table for table in tables if len(table) and len(shapes.get(table.name, ())) == 2]
    events = [table for table in tables if len(table) and len(shapes.get(table.name, ())) != 2]
    if not events or any(table.is_default for table in tables):
        return tables
    rows = {shapes.get(table.name, ())[:2] for table in events}

    def could_be_waveforms(table: Table) -> bool:
        is_time = TIME_NAME.fullmatch(table.name.rpartition("/")[2])
        shape = shapes.get(table.name, ())
        is_header = len(shape) == 2 and bool({shape, shape[::-1]} & rows)
        return table.reader.length >= SHORTEST_WAVEFORM and not is_time and not is_header

    chosen = list(filter(could_be_waveforms, plain)) or list(filter(could_be_waveforms, events))
    if len(chosen) != 1:
        return tables
    return [dataclasses.replace(table, is_default=table is chosen[0]) for table in tables]


def is_array(value: object) -> bool:
    xarray = sys.modules.get("xarray")
    labelled = xarray is not None and isinstance(value, xarray.DataArray)
    return labelled or isinstance(value, np.ndarray) or is_device_array(value)


def array_table(array: Any, length: int | None) -> Table:
    """Make a table of a NumPy, CuPy or xarray array, without copying the array."""
    period, beside = None, {}
    if hasattr(array, "dims"):
        array = array.transpose(*(array.dims[k] for k in axes_of(list(map(str, array.dims)))))
        period, beside = _period_of(array), _coordinates(array)
        array = array.data if is_device_array(array.data) else array.to_numpy()
    if np.ma.is_masked(array):
        array = array.astype(float).filled(np.nan)
    try:
        shape = records_shape(array.shape, length)
    except ValueError as error:
        raise InputError(f"Cannot open the array: {error}") from None
    reader = ArrayReader(array if array.ndim == 2 else array.reshape(shape))
    return Table(
        name="",
        format="array",
        label="an array",
        reader=reader,
        sample_period=period,
        headers=headers_beside(array.shape if array.ndim == 3 else shape, beside),
    )


def _coordinates(array: Any) -> dict[str, Beside]:
    """Return the coordinates of a DataArray that could be headers."""
    found, across = {}, array.dims[:-1]
    for name, each in array.coords.items():
        is_channels = each.dims == across[1:] and CHANNEL_NAME.fullmatch(str(name))
        each = each.transpose() if each.dims == across[::-1] else each
        if each.ndim and (each.dims in (across[:1], across) or is_channels):
            found[str(name)] = Beside(each.shape, each.to_numpy().__getitem__)
    return found


def _period_of(array: Any) -> float | None:
    """Return the sample period in ns, from an evenly spaced `time` coordinate with units."""
    time = array.coords.get("time")
    if time is None or time.dims != array.dims[-1:] or time.size < 2:
        return None
    if time.dtype.kind in "mM":
        return period_of((time.values - time.values[0]) / np.timedelta64(1, "ns"), "ns")
    return period_of(time.values, str(time.attrs.get("units")))


def period_of(times: NDArray[Any], unit: str) -> float | None:
    """Return the step of `times` in ns.

    The result is None unless `unit` is a unit of time and the times rise evenly, to within a tenth
    of a step.
    """
    unit = time_unit(unit)
    if not unit or len(times) < 2 or times.dtype.kind not in "iuf":
        return None
    with np.errstate(all="ignore"):
        since = (times - times[0]).astype(float) * NANOSECONDS[unit]
        step = since[-1] / (len(times) - 1)
        stray = np.abs(since - step * np.arange(len(times))).max()
    if not (times[-1] > times[0] and stray < step / 10):
        return None
    # Stored times are rounded, so take the roundest period that they allow.
    tolerance = 2 * stray / (len(times) - 1) + step * 1e-9
    rounded = (float(f"{step:.{digits}g}") for digits in range(1, 18))
    return next(period for period in rounded if abs(period - step) <= tolerance)


def records_shape(shape: tuple[int, ...], length: int | None) -> tuple[int, int]:
    """Return the shape as (waveform, sample). A 1-D array is one record, or cut by `length`."""
    if len(shape) == 2:
        return shape[0], shape[1]
    if len(shape) == 3:
        return shape[0] * shape[1], shape[2]
    if len(shape) != 1:
        raise ValueError(
            "waveforms are 2-D (waveform, sample) or 3-D (event, channel, sample), "
            f"and this array has the shape {shape}"
        )
    if length and shape[0] % length:
        raise ValueError(f"length={length} does not cut {shape[0]} samples into whole records")
    return (shape[0] // length, length) if length else (1, shape[0])
