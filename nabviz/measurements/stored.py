"""Checking the `measurements` of a `Settings`, whether the user made them or a file held them."""

import keyword
from collections.abc import Iterable, Mapping
from typing import Any

import xarray as xr

from nabviz import measurements
from nabviz.columns import DIMENSIONS, HEADERS
from nabviz.errors import SettingsError, first_line, one_of
from nabviz.filters.columns import COLUMNS
from nabviz.measurements.base import Measurement
from nabviz.measurements.function import Function
from nabviz.settings import DECLARED

#: The headers of every file, what `shape` and a calibration add, and the attributes of a result.
_TAKEN = {
    *COLUMNS, *HEADERS, *DIMENSIONS, *DECLARED,
    "channel", "event", "file", "row",
    "raw", "shaped", "trigger", "sample", "time",
    "channels", "measurements", "inputs", "input_sizes", "input_stamp", "table", "simulated",
    "device", "engine", "nabviz_version", "format_version", "complete", "sample_period", "recipe",
    "comment", "calibration",
}  # fmt: skip


def built_ins() -> dict[str, type[Measurement]]:
    return {name: getattr(measurements, name) for name in measurements.__all__}


def column_name(key: str, output: str) -> str:
    return f"{key}_{output}" if output else key


def check_name(name: str, headers: Iterable[str] = ()) -> None:
    """Refuse a column's name unless `result.<name>` would give that column."""
    if not isinstance(name, str) or not (name.isascii() and name.isidentifier()):
        raise SettingsError(
            f"A measurement's name must be letters, digits and _, and {name!r:.60} is not"
        )
    what = ""
    if name in _TAKEN or name in headers:
        what = "a column or an attribute of the result"
    elif hasattr(xr.Dataset, name) or keyword.iskeyword(name) or name.startswith("_"):
        what = "a name that Python or an xarray Dataset uses"
    if what:
        raise SettingsError(
            f"A measurement cannot be called {name!r}, which is {what}; choose another name, "
            f"such as {'my_' + name.lstrip('_')!r}"
        )


def checked(given: Mapping[str, Any]) -> dict[str, Measurement]:
    """Return each value as a Measurement. It may be one, or a function, or a stored table."""
    found, names = {}, set[str]()
    for key, value in given.items():
        check_name(key)
        try:
            found[key] = _as_measurement(value)
        except SettingsError as error:
            raise SettingsError(f"Measurement {key}: {error}") from None
        for name in [column_name(key, each.name) for each in found[key].outputs()] or [key]:
            check_name(name, names)
            names.add(name)
    return found


def _as_measurement(value: Any) -> Measurement:
    if isinstance(value, Measurement):
        return value
    if isinstance(value, type) and issubclass(value, Measurement):
        raise SettingsError(f"write {value.__name__}(...), with its brackets")
    if callable(value):
        return Function.of(value)
    if not isinstance(value, Mapping):
        raise SettingsError(
            f"it must be a function, or a built-in such as nabviz.measurements.Height(), and not "
            f"{value!r:.60}"
        )
    fields = {
        str(k).strip().lower().replace(" ", "_").replace("-", "_"): v for k, v in value.items()
    }
    kinds = {name.lower(): kind for name, kind in built_ins().items()} | {"function": Function}
    typed = "".join(filter(str.isalnum, str(fields.pop("kind", ""))))
    kind = kinds[one_of("kind", typed, kinds)]
    try:
        return kind(**fields, **({"function": None} if kind is Function else {}))
    except TypeError as error:
        raise SettingsError(first_line(error).replace(".__init__()", "")) from None
