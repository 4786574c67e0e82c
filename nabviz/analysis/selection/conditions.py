"""Cuts on any column of a result, as `select(where=...)` takes them."""

import datetime
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from nabviz.arrays import Mask
from nabviz.columns import value_names
from nabviz.errors import SettingsError, one_of
from nabviz.units import NANOSECONDS, parse_number, split_time, time_unit, to_samples

Where = Mapping[str, Any] | None
#: A Python int holds every 64-bit timestamp exactly, and a float does not.
_Number = int | float


def column_of(result: xr.Dataset, key: str) -> xr.Variable:
    """Return a per-waveform column, or the float64 ratio of two that are written "short/long".

    A ratio is NaN where its denominator is zero.
    """
    names = [name.strip() for name in key.split("/")] if isinstance(key, str) else []
    if len(names) not in (1, 2):
        raise SettingsError(f'Name a column, or a ratio such as "short/long", not {key!r:.60}')
    columns = [_named(result, name) for name in names]
    if len(columns) == 1:
        return columns[0]
    if any(column.dtype.kind not in "biuf" for column in columns):
        raise SettingsError(f"The ratio {key} needs two columns of numbers")
    above, below = (column.values for column in columns)
    with np.errstate(all="ignore"):
        ratio = np.divide(above, below, dtype=float)
    ratio[below == 0] = np.nan
    return xr.Variable("waveform", ratio)


def _named(result: xr.Dataset, name: str) -> xr.Variable:
    known = [str(k) for k, each in result.variables.items() if each.dims == ("waveform",)]
    if name in known:
        return result.variables[name]
    if name in result.variables:
        raise SettingsError(f"{name} does not have one value for each waveform, so it cannot cut")
    near = get_close_matches(name.lower(), known, n=1)
    advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
    raise SettingsError(f"This result has no column {name!r:.60}; {advice}")


def passing(result: xr.Dataset, key: str, wanted: Any) -> Mask:
    """Return which waveforms have a value of the column `key` that is `wanted`."""
    column = column_of(result, key)
    values, names = column.values, value_names(column.attrs)
    if isinstance(wanted, xr.DataArray | np.ndarray | pd.Series | pd.Index):
        array = np.asarray(wanted)
        wanted = list(array.ravel()) if array.ndim else array[()]
    is_many = isinstance(wanted, tuple | list | set | frozenset | range)
    listed = list(wanted) if is_many else [wanted]
    if values.dtype.kind in "OSUT":
        return np.isin(values.astype(str), [str(each) for each in listed])
    known = ~np.isnat(values) if values.dtype.kind == "M" else True
    number = _parser(key, column, result.attrs.get("sample_period"))
    if values.dtype.kind in "Mb":
        values = (values.astype("M8[ns]") if values.dtype.kind == "M" else values).astype("i8")
    if isinstance(wanted, tuple) and not (names and any(isinstance(v, str) for v in listed)):
        return _between(key, values, wanted, number) & known
    is_continuous = column.dtype.kind in "fM" and not names
    if is_many and any(each is None for each in listed):
        raise SettingsError(f"Write the range of {key} in round brackets, as (low, high)")
    if isinstance(wanted, list) and len(listed) == 2 and is_continuous:
        raise SettingsError(
            f"A list of two values of {key} is ambiguous; write (low, high) for a range, or "
            "{first, second} for exactly these two values"
        )
    return _among(values, [number(each) for each in listed]) & known


def _between(
    key: str, values: np.ndarray[Any, Any], ends: tuple[Any, ...], number: Callable[[Any], _Number]
) -> Mask:
    if len(ends) != 2:
        raise SettingsError(
            f"The range of {key} must be (low, high); for several values, give a list"
        )
    low, high = (
        far if end is None or (isinstance(end, str) and not end.strip()) else number(end)
        for end, far in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if low > high:
        raise SettingsError(f"The low end of {key}, {ends[0]}, is above its high end, {ends[1]}")
    if values.dtype.kind == "f":
        # The limits must be float64, or NumPy would round them to the column's float32.
        return np.asarray((values >= np.float64(low)) & (values <= np.float64(high)))
    span = np.iinfo(values.dtype)
    if low > span.max or high < span.min:
        return np.zeros(len(values), bool)
    first, last = math.ceil(max(low, span.min)), math.floor(min(high, span.max))
    return np.asarray((values >= first) & (values <= last))


def _among(values: np.ndarray[Any, Any], numbers: list[_Number]) -> Mask:
    if values.dtype.kind != "f":
        span = np.iinfo(values.dtype)
        numbers = [int(n) for n in numbers if span.min <= n <= span.max and n == int(n)]
    return np.isin(values, np.array(numbers, values.dtype))


def _parser(key: str, column: xr.Variable, period: float | None) -> Callable[[Any], _Number]:
    """Return a function that converts what the user wrote to a number in the column's unit."""
    label, unit = f"A value of {key}", column.attrs.get("units", "")
    codes = {name.lower(): code for code, name in value_names(column.attrs).items()}

    def number(value: Any) -> _Number:
        if getattr(value, "shape", None) == ():
            value = np.asarray(value)[()]
        if column.dtype.kind == "M":
            return _nanoseconds(label, value)
        if isinstance(value, int | np.integer | np.bool_):
            return int(value)
        if isinstance(value, str):
            if codes:
                exact = value.strip().lower()
                return codes[exact if exact in codes else one_of(key, value, codes)]
            with suppress(ValueError):
                return int(value)
            if unit == "samples":
                return to_samples(label, value, period)
            if unit in NANOSECONDS and time_unit(value.rstrip().lstrip("+-−.,0123456789eE ")):
                size, own = split_time(label, value)
                exact_size = Fraction(repr(size)) * Fraction(repr(NANOSECONDS[own]))
                ratio = exact_size / Fraction(repr(NANOSECONDS[unit]))
                return int(ratio) if ratio.denominator == 1 else float(ratio)
        return parse_number(label, value)

    return number


def _nanoseconds(label: str, value: Any) -> int:
    """Return a date and time as ns since 1970. One with no time zone is in UTC."""
    if isinstance(value, str | datetime.date | np.datetime64):
        with suppress(ValueError, OverflowError):
            moment = pd.Timestamp(value)
            if not pd.isna(moment):
                return int(moment.as_unit("ns").value)
    raise SettingsError(f'{label} must be a date such as "2025-06-01 14:30", not {value!r:.60}')
