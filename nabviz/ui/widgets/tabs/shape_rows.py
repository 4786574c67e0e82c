"""The Shape tab's row for each measurement: its name, its fields, and a button to remove it."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import ipywidgets

from nabviz.errors import SettingsError
from nabviz.measurements.base import Measurement
from nabviz.measurements.function import Function
from nabviz.measurements.stored import check_name
from nabviz.settings.kinds import Choice, Duration
from nabviz.ui.widgets.parts import button, checkbox, entry, label, line, row, styled
from nabviz.units import NANOSECONDS, split_time


class RowActions(NamedTuple):
    """Each takes the measurement's key first."""

    #: Takes a field's name, and its new value, which may be any text.
    edit: Callable[[str, str, Any], None]
    #: Takes the new key, or None to remove the measurement.
    rename: Callable[[str, str | None], None]
    #: Takes the name of a field that cannot be typed, and measures it on the data again.
    remake: Callable[[str, str], None]


def title_of(kind: type[Measurement]) -> str:
    """Return "Rise time" for the class RiseTime."""
    spaced = "".join(f" {c}" if c.isupper() else c for c in kind.__name__)
    return spaced.strip().capitalize()


def free_name(name: str, taken: set[str], measurement: Measurement) -> str:
    """Return `name`, with a number if that is needed to make it and its columns' names valid."""
    for each in (name, *(f"{name}_{k}" for k in range(2, len(taken) + 4))):
        try:
            for column in each, *(f"{each}_{o.name}" for o in measurement.outputs() if o.name):
                check_name(column, taken)
        except SettingsError:
            continue
        return each
    raise SettingsError(f"There is no free name like {name}")


def time_text(samples: float, period: float | None) -> str | float:
    """Write a number of samples as a time, in a unit that suits it."""
    if not period:
        return round(samples, 9)
    unit = "ns" if abs(samples * period) < 1e4 else "us"
    return f"{samples * period / NANOSECONDS[unit]:.12g} {unit}"


def with_units(
    kind: type[Measurement], values: Mapping[str, Any], period: float | None
) -> dict[str, Any]:
    """Give a unit to those of a measurement's fields that are times in samples."""
    times = {name for name, each in kind.parameters().items() if isinstance(each, Duration)}
    return {
        name: time_text(value, period) if name in times and value is not None else value
        for name, value in values.items()
    }


class MeasurementRow:
    def __init__(self, key: str, measurement: Measurement, actions: RowActions) -> None:
        self._key, self._actions, self.kind = key, actions, type(measurement)
        self._boxes: dict[str, Any] = {}
        #: What each box was last given. A box that reports anything else was changed by the user.
        self._shown: dict[str, Any] = {}
        self._swatch = line("swatch")
        self._name = styled(entry(value=key), f"shape-{key}-name", "name", width=104)
        self._name.observe(lambda change: self._renamed(change.new.strip()), "value")
        self._title = styled(label(""), "unit", "kind")
        own = () if isinstance(measurement, Function) else dataclasses.fields(measurement)
        fields = row(self._title, *map(self._field, own))
        remove = button("Remove", partial(actions.rename, key, None))
        styled(remove, f"shape-{key}-remove", "slim")
        self.widget = styled(row(self._swatch, self._name, styled(fields, "grow"), remove), "entry")

    def _field(self, field: dataclasses.Field[Any]) -> Any:
        name, kind = field.name, self.kind.parameters().get(field.name)
        own = f"shape-{self._key}-{name}"
        if kind is None and not isinstance(field.default, bool):
            remake = partial(self._actions.remake, self._key, name)
            about = "From the waveforms in the box, or from all if there is no box"
            return styled(button(f"Make the {name} again", remake, tooltip=about), own, "slim")
        if kind is None:
            box = checkbox(name.capitalize())
        elif isinstance(kind, Choice):
            options = [(title, key) for key, title in kind.options.items()]
            box = styled(ipywidgets.Dropdown(options=options), width=80)
        else:
            width = 104 if isinstance(kind, Duration) else 74  # It must hold "-0.592784 ns".
            box = styled(entry("none" if field.default is None else ""), "number", width=width)
        self._boxes[name] = styled(box, own)
        box.observe(lambda change: self._edited(name, change.new), "value")
        if kind is None:
            return box
        title = label(kind.label)
        title.tooltip = kind.help
        return styled(row(title, box), "field")

    def _edited(self, name: str, value: Any) -> None:
        if value != self._shown.get(name):
            self._shown[name] = value
            self._actions.edit(self._key, name, value)

    def _renamed(self, name: str) -> None:
        if name != self._key:
            self._actions.rename(self._key, name)

    def show(self, measurement: Measurement, colour: str, period: float | None, note: str) -> None:
        self._swatch.value = f'<span style="background: {colour}"></span>'
        self._name.value = self._key
        is_function = isinstance(measurement, Function)
        title = f"Your function {measurement!r}" if is_function else title_of(self.kind)
        self._title.value = title + note
        for name, box in self._boxes.items():
            value, kind = getattr(measurement, name), self.kind.parameters().get(name)
            if value is None:
                value = ""
            elif isinstance(kind, Duration):
                value = _shown_time(value, period)
            elif kind is not None:
                value = kind.as_text(value)
            self._shown[name] = value
            box.value = value


def _shown_time(time: Any, period: float | None) -> str:
    number, unit = split_time("", time if isinstance(time, str) else time_text(time, period))
    return f"{number:.6g} {unit.replace('us', 'µs')}".strip()


def typed_time(name: str, text: str, before: Any, period: float | None) -> str:
    """Give a bare number the unit that its box was showing. "20 samples" stays in samples."""
    number, unit = split_time(name, text)
    if unit or not period or not text.rstrip(".")[-1:].isdigit():
        return text
    shown = _shown_time(0 if before is None else before, period).split()[-1]
    return f"{number} {shown}"
