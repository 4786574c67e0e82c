"""What the user chose, checked when it is made."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import tomli_w

from nabviz.errors import SettingsError, first_line, one_of
from nabviz.saving import PathLike, user_path, whole_file
from nabviz.settings.files import read_taps, read_toml
from nabviz.units import Time, parse_number, plain, split_time

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1

CHOICES = {
    "polarity": ("positive", "negative"),
    "filter": ("trapezoid", "double_trapezoid", "cusp", "fir"),
    "pickoff": ("midpoint", "max", "fixed"),
}
#: Fields that are whole numbers of samples, and the least that each may be.
LENGTHS = {"rise": 1, "flat_top": 0, "trigger_rise": 1, "trigger_flat_top": 0, "baseline_length": 1}
#: Fields that `suggest` fills when they are unset.
MEASURED = (
    "rise", "flat_top", "decay", "polarity", "trigger_rise", "trigger_flat_top", "threshold",
)  # fmt: skip
_SHARED_BY_CHANNELS = ("filter", "kernel", "channels")


class _Frozen(Mapping[Any, Any]):
    """A dict that cannot change, and so can be hashed and still pickled."""

    def __init__(self, items: Mapping[Any, Any]) -> None:
        self._items = dict(sorted(items.items()))

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(tuple(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """How waveforms are filtered. A time is a number of samples, or text such as "5 us".

    Fields left as None among the first seven are measured from the data, as by `suggest`.

    rise, flat_top: the energy filter's flanks and top.
    decay: the preamplifier's time constant; `inf` turns pole-zero correction off.
    polarity: "positive" or "negative".
    trigger_rise, trigger_flat_top: the same for the filter that finds pulses.
    threshold: the height in ADC at which the trigger arms.
    filter: "trapezoid", "double_trapezoid", "cusp", or "fir" with a `kernel`.
    baseline_length: the window at the record's start; a tenth of the record if unset.
    pedestal: a fixed ADC level to subtract in place of the baseline's mean.
    pickoff: where the energy is read: "midpoint", "max" or "fixed".
    saturation: the raw ADC level at which a record counts as clipped.
    channels: overrides by channel, as in `{12: {"decay": 1300}}`.
    """

    rise: Time | None = None
    flat_top: Time | None = None
    decay: Time | None = None
    polarity: str | None = None
    trigger_rise: Time | None = None
    trigger_flat_top: Time | None = None
    threshold: float | None = None
    filter: str = "trapezoid"
    kernel: Sequence[float] | None = None
    baseline_length: Time | None = None
    pedestal: float | None = None
    pickoff: str = "midpoint"
    saturation: float | None = None
    channels: Mapping[int, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    def __new__(cls, **fields: Any) -> Self:
        for name in fields.keys() - _FIELDS:
            raise SettingsError(f"Write the setting {name!r} as {one_of('setting', name, _FIELDS)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name in _FIELDS:
            object.__setattr__(self, name, _checked(name, getattr(self, name)))
        if (self.filter == "fir") != (self.kernel is not None):
            raise SettingsError('filter="fir" and a kernel go together; give both or neither')

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{k}={v!r}' for k, v in self._chosen().items())})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a TOML file that `Settings.load` and `nabviz run --settings` read."""
        text = tomli_w.dumps({"format_version": FORMAT_VERSION, **self._plain()})
        with whole_file(path, overwrite) as draft:
            draft.write_text(text, encoding="utf-8")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a TOML settings file."""
        file = user_path(path)
        try:
            names = (*_FIELDS, "format_version")
            fields = _by_field(read_toml(file, names), names)
            if not fields:
                raise SettingsError("the file is empty")
            version = fields.pop("format_version", FORMAT_VERSION)
            if parse_number("format_version", version) != FORMAT_VERSION:
                raise SettingsError(f"format_version {version!r} needs a newer nabviz")
            return cls(**fields)
        except (OSError, ValueError) as error:
            raise SettingsError(f"Cannot load settings from {file}: {first_line(error)}") from error

    @classmethod
    def from_result(cls, result: "xr.Dataset") -> Self:
        """The settings that made `result`, in samples."""
        fields = {name: result.attrs[name] for name in _FIELDS if name in result.attrs}
        if not fields:
            raise SettingsError("This Dataset holds no settings; it is not a nabviz result")
        for name in fields.keys() & {"channels", "kernel"}:
            fields[name] = json.loads(fields[name])
        return cls(**fields)

    def _chosen(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        default = Settings()
        return {n: getattr(self, n) for n in _FIELDS if getattr(self, n) != getattr(default, n)}

    def _plain(self) -> dict[str, Any]:
        """The fields that are set, in types that TOML and JSON hold."""
        fields = {name: getattr(self, name) for name in _FIELDS}
        fields["channels"] = {str(key): dict(row) for key, row in self.channels.items()} or None
        return {name: value for name, value in fields.items() if value is not None}


_FIELDS = tuple(field.name for field in dataclasses.fields(Settings))


def load_kernel(path: PathLike) -> tuple[float, ...]:
    """A FIR kernel from `.npy`, or from text with its values on one line or one to a line."""
    file = user_path(path)
    try:
        return _checked_kernel(read_taps(file))
    except (OSError, ValueError, EOFError) as error:
        raise SettingsError(f"Cannot load a kernel from {file}: {first_line(error)}") from error


def as_attributes(settings: Settings) -> dict[str, Any]:
    """`settings` as NetCDF attributes, which `Settings.from_result` reads."""
    return {
        name: json.dumps(value) if name in ("channels", "kernel") else value
        for name, value in settings._plain().items()
    }


def as_python(settings: Settings) -> str:
    """Python source that makes `settings`, a field to a line."""
    lines = "".join(f"    {name}={value!r},\n" for name, value in settings._chosen().items())
    return re.sub(r"\binf\b", "'inf'", f"nabviz.Settings(\n{lines})")


def _checked(name: str, value: Any) -> Any:
    """One field's value in its standard spelling."""
    if name == "channels":
        return _checked_channels({} if value is None else value)
    if value is None and name not in ("filter", "pickoff"):
        return None
    if name in CHOICES:
        return one_of(name, value, CHOICES[name])
    if name == "kernel":
        return _checked_kernel(value)
    is_time = name in LENGTHS or name == "decay"
    number, unit = split_time(name, value) if is_time else (parse_number(name, value), "")
    if name in ("decay", "threshold") or LENGTHS.get(name):
        if number <= 0:
            off = "; inf turns pole-zero correction off" if name == "decay" else ""
            raise SettingsError(f"{name} must be above zero, not {value!r}{off}")
    elif is_time and number < 0:
        raise SettingsError(f"{name} cannot be negative, and is {value!r}")
    if math.isinf(number):
        if name != "decay":
            raise SettingsError(f"{name} must be finite, not {value!r}")
        return number
    return f"{plain(number)} {unit}" if unit else plain(number)


def _checked_kernel(value: Any) -> tuple[float, ...]:
    try:
        taps = np.asarray(value).astype(float, casting="same_kind")
    except (TypeError, ValueError):
        taps = np.empty(0)
    if taps.ndim != 1 or not taps.size or not np.isfinite(taps).all():
        raise SettingsError("kernel must be a flat, non-empty sequence of finite real numbers")
    return tuple(taps.tolist())


def _checked_channels(value: Any) -> _Frozen:
    if not isinstance(value, Mapping) or not all(isinstance(v, Mapping) for v in value.values()):
        raise SettingsError('channels must look like {12: {"decay": 1300}}')
    channels = {}
    for key, overrides in value.items():
        if not str(key).removeprefix("-").isdecimal() or int(key) in channels:
            raise SettingsError(f"channels needs distinct whole numbers as keys, not {key!r}")
        try:
            fields = _by_field(overrides, _FIELDS)
            for name in fields.keys() & _SHARED_BY_CHANNELS:
                raise SettingsError(f"{name} cannot differ between channels")
            channels[int(key)] = _Frozen(
                {name: _checked(name, v) for name, v in fields.items() if v is not None}
            )
        except SettingsError as error:
            raise SettingsError(f"Channel {key}: {error}") from None
    return _Frozen(channels)


def _by_field(table: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    run_together = {name.replace("_", ""): name for name in names}
    for key, value in table.items():
        name = run_together.get(str(key).lower()) or one_of("setting", key, names)
        if name in fields:
            raise SettingsError(f"{name} is given twice")
        fields[name] = value
    return fields
