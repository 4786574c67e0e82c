"""Checking the `measurements` of a `Settings`, whether the user made them or a file held them."""

import inspect
import keyword
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

from nabviz import measurements
from nabviz.columns import DIMENSIONS, HEADERS
from nabviz.errors import SettingsError, first_line, one_of
from nabviz.filters.columns import COLUMNS
from nabviz.measurements.base import Measurement, measurements_of
from nabviz.measurements.function import Function
from nabviz.settings import DECLARED, Settings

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
    fields = [(str(k), v) for k, v in value.items() if _squeezed(k) != "kind"]
    kinds = [v for k, v in value.items() if _squeezed(k) == "kind"]
    if len(kinds) != 1:
        raise SettingsError(f'it needs one line such as kind = "Charge"; {_choices()}')
    if _squeezed(kinds[0]) != "function":
        return made(built_in(kinds[0]), (), fields)
    stored = dict(fields)
    if stored.keys() != {"name", "source_hash"}:
        raise SettingsError(
            "a file cannot load a function; give it in Python, or in a command with --measure"
        )
    return Function(str(stored["name"]), str(stored["source_hash"]))


def _squeezed(name: object) -> str:
    """Return a name without the letter case and the separators in which its spellings differ."""
    return "".join(filter(str.isalnum, str(name))).lower()


def _choices() -> str:
    return f"choose from {', '.join(built_ins())}"


def built_in(name: object) -> type[Measurement]:
    """Return the built-in measurement that has this name, in any spelling."""
    kinds = {known.lower(): kind for known, kind in built_ins().items()}
    return kinds[one_of("kind", _squeezed(name), kinds)]


def made(
    kind: type[Measurement], values: Sequence[Any], named: Iterable[tuple[str, Any]]
) -> Measurement:
    """Call `kind` with these arguments, whose names may be in any spelling."""
    known = {_squeezed(name): name for name in inspect.signature(kind).parameters}
    fields: dict[str, Any] = {}
    for typed, value in named:
        if not known:
            raise SettingsError(f"{kind.__name__} takes no values, but was given {typed}")
        name = known.get(_squeezed(typed)) or one_of("field", typed, known.values())
        if name in fields:
            raise SettingsError(f"{name} is given twice")
        fields[name] = value
    try:
        inspect.signature(kind).bind(*values, **fields)
    except TypeError as error:
        takes = ", ".join(known.values()) or "no values"
        raise SettingsError(f"{first_line(error)}; {kind.__name__} takes {takes}") from None
    return kind(*values, **fields)


def definition(measurement: Measurement | None) -> str:
    """Return one short line that says what a measurement is."""
    if isinstance(measurement, Function):
        return f"the function {measurement.name} with the hash {measurement.source_hash}"
    text = " ".join(repr(measurement).replace(", at=None", "").split())
    return "unset" if measurement is None else text if len(text) <= 100 else f"{text[:99]}…"


def difference(there: Settings, here: Settings) -> str:
    """Describe the first measurement in which two settings differ, or return "" if none does."""
    old, new = (
        {(key, channel): each for channel, row in rows.items() for key, each in row.items()}
        for rows in map(measurements_of, (there, here))
    )
    for place in old | new:
        before, now = old.get(place), new.get(place)
        if before != now:
            name = place[0] if place[1] is None else f"{place[0]} of channel {place[1]}"
            if isinstance(before, Function) and repr(before) == repr(now):
                return f"the measurement {name}: {now}, or something that it reads, has changed"
            if definition(before) == definition(now):
                return f"the measurement {name} has changed"
            return (
                f"the measurement {name} is {definition(before)} there, and {definition(now)} here"
            )
    return ""
