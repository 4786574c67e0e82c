"""`Settings`, with the one declaration of each setting.

The flags of `nabviz run`, the tuner's controls, the report's rows and the kernels' FILTER record
are all derived from `DECLARED`. docs/architecture.md shows how to add a setting.
"""

# ruff: noqa: RUF009 - `declare` returns a `dataclasses.field`

import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import tomli_w

from nabviz.errors import SettingsError, first_line, one_of
from nabviz.saving import PathLike, user_path, whole_file
from nabviz.settings.files import read_taps, read_toml
from nabviz.settings.kinds import (
    OFF,
    Choice,
    Duration,
    Length,
    Number,
    Setting,
    Shares,
    Taps,
    TimeConstant,
    declare,
)
from nabviz.units import ADC, Time, parse_number

if TYPE_CHECKING:
    import xarray as xr

#: Version 2 added the wake, min_step, max_tilt, the value "off" and measurements.
FORMAT_VERSION = 2


class _Frozen(Mapping[Any, Any]):
    """A read-only dict. Unlike `MappingProxyType`, it can be hashed and pickled."""

    def __init__(self, items: Mapping[Any, Any], keep_order: bool = False) -> None:
        self._items = dict(items.items() if keep_order else sorted(items.items()))

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """The settings that say how waveforms are filtered. They cannot be changed once made.

    A time is a number of samples, or text with a unit such as "5 us". A value that is not valid
    raises a `SettingsError` at once.

    Parameters
    ----------
    {settings}
    measurements : dict
        Further columns of the result, by their names. Each is a built-in from
        `nabviz.measurements`, or a function of your own.
    channels : dict
        The values that single channels have in place of the shared ones, by channel number, as in
        `{12: {"decay": 1300}}`.

    Examples
    --------
    >>> import nabviz
    >>> nabviz.Settings(rise="5us", flat_top=50, channels={12: {"decay": 1300}})
    Settings(rise='5 us', flat_top=50, channels={12: {'decay': 1300}})
    """

    rise: Time | None = declare(
        Length(
            label="Rise",
            help="The rise time of the energy filter.",
            measured=True,
            changes_gain=True,
        )
    )
    flat_top: Time | None = declare(
        Length(
            label="Flat top",
            help="The length of the energy filter's flat top.",
            least=0,
            measured=True,
            changes_gain=True,
        )
    )
    decay: Time | None = declare(
        TimeConstant(
            label="Decay",
            help="The preamplifier's decay time. The value inf turns pole-zero correction off.",
            correction="pole-zero correction",
            measured=True,
            changes_gain=True,
            in_record=False,  # The kernels get `pole_zero`.
        )
    )
    polarity: str | None = declare(
        Choice(
            label="Polarity",
            help="The direction of the pulses.",
            options={"positive": "Positive", "negative": "Negative"},
            measured=True,
            in_record=False,  # The kernels get `sign`.
        )
    )
    trigger_rise: Time | None = declare(
        Length(
            label="Trigger rise",
            help="The rise time of the trigger filter, which finds the pulses.",
            measured=True,
        )
    )
    trigger_flat_top: Time | None = declare(
        Length(
            label="Trigger top",
            help="The length of the trigger filter's flat top.",
            least=0,
            measured=True,
        )
    )
    threshold: float | None = declare(
        Number(
            label="Threshold",
            help="The height in ADC that the trigger filter must reach to find a pulse.",
            unit=ADC,
            positive=True,
            measured=True,
        )
    )
    filter: str = declare(
        Choice(
            label="Filter",
            help="The shape of the energy filter. The fir filter needs a kernel.",
            options={
                "trapezoid": "Trapezoid",
                "double_trapezoid": "Double trapezoid",
                "cusp": "Cusp",
                "fir": "FIR kernel from a file",
            },
            default="trapezoid",
            always_stored=True,
            changes_gain=True,
            per_channel=False,
            in_record=False,  # The kernels get `doubled`.
        )
    )
    kernel: Sequence[float] | None = declare(
        Taps(label="FIR kernel", help="The taps of the fir filter.", changes_gain=True)
    )
    baseline_length: Time | None = declare(
        Length(
            label="Baseline",
            help="The length of the window at the start of a record in which the baseline is "
            "measured. By default it is a tenth of the record.",
        )
    )
    pedestal: float | str | None = declare(
        Number(
            label="Pedestal",
            help="A fixed level in ADC that is subtracted in place of the baseline's mean.",
            unit=ADC,
            is_correction=True,
            changes_gain=True,
        )
    )
    pickoff: str = declare(
        Choice(
            label="Pick-off",
            help="Where on the shaped pulse the energy is read.",
            options={"midpoint": "Midpoint", "max": "Max", "fixed": "Fixed"},
            default="midpoint",
            always_stored=True,
            changes_gain=True,
        )
    )
    saturation: float | str | None = declare(
        Number(
            label="Saturation",
            help="The raw level in ADC at which a record is flagged as saturated.",
            unit=ADC,
            is_correction=True,
        )
    )
    wake: float | Sequence[float] | str | None = declare(
        Shares(
            label="Wake",
            help="After a pulse, the threshold is raised by this share of the pulse's height, so "
            "that a ragged or ringing tail is not a further pulse. Several shares apply one after "
            "another, each for an equal part of the wake's length.",
            is_correction=True,
        )
    )
    wake_length: Time | None = declare(
        Length(
            label="Wake length",
            help="How long the wake lasts. By default it is measured with the wake. If you give "
            "the wake, it is the record's length.",
            in_record=False,  # The kernels get `wake_step`.
        )
    )
    min_step: float | str | None = declare(
        Number(
            label="Min. step",
            help="A trigger counts only if it leaves a step of at least this share of its height. "
            "Glitches and pickup leave none.",
            least=0,
            most=1,
            is_correction=True,
        )
    )
    max_tilt: float | str | None = declare(
        Number(
            label="Max. tilt",
            help="A record counts as pile-up if the halves of its baseline window differ by more "
            "than this many ADC after pole-zero correction, as they do on an earlier pulse's tail.",
            unit=ADC,
            positive=True,
            is_correction=True,
        )
    )
    measurements: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    channels: Mapping[int, Mapping[str, Any]] = dataclasses.field(default_factory=dict)

    def __new__(cls, **fields: Any) -> Self:
        for name in fields.keys() - _FIELDS:
            raise SettingsError(f"Write the setting {name!r} as {one_of('setting', name, _FIELDS)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, setting in DECLARED.items():
            value = getattr(self, name)
            checked = setting.default if value is None else setting.parsed(value)
            object.__setattr__(self, name, checked)
        object.__setattr__(self, "measurements", _checked_measurements(self.measurements))
        channels = {} if self.channels is None else self.channels
        object.__setattr__(self, "channels", _checked_channels(channels))
        if (self.filter == "fir") != (self.kernel is not None):
            raise SettingsError('filter="fir" and a kernel go together; give both or neither')

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{k}={v!r}' for k, v in self._chosen().items())})"

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed.

        Parameters
        ----------
        **changes
            The new values, by the names of their fields. None restores a field's default.

        Returns
        -------
        Settings
            The changed copy.

        Examples
        --------
        >>> import nabviz
        >>> nabviz.Settings(rise=300, flat_top=50).replace(rise="5 us")
        Settings(rise='5 us', flat_top=50)
        """
        return dataclasses.replace(self, **changes)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a TOML file that `Settings.load` and `nabviz run --settings` can read.

        Parameters
        ----------
        path : str or path
            The file to write.
        overwrite : bool
            If True, replace the file if it already exists.

        Examples
        --------
        >>> import nabviz
        >>> nabviz.Settings(rise="5 us").save("settings.toml")
        """
        text = tomli_w.dumps({"format_version": FORMAT_VERSION, **self._plain()})
        with whole_file(path, overwrite) as draft:
            draft.write_text(text, encoding="utf-8")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a settings file.

        Parameters
        ----------
        path : str or path
            A TOML file, written by `save` or by hand.

        Returns
        -------
        Settings
            The settings in the file. Those that it does not name have their defaults.

        Examples
        --------
        >>> import nabviz
        >>> nabviz.Settings(rise="5 us").save("saved.toml")
        >>> nabviz.Settings.load("saved.toml")
        Settings(rise='5 us')
        """
        file = user_path(path)
        try:
            names = (*_FIELDS, "format_version")
            fields = _by_field(read_toml(file, names), names)
            if not fields:
                raise SettingsError("the file is empty")
            version = fields.pop("format_version", FORMAT_VERSION)
            if parse_number("format_version", version) not in range(1, FORMAT_VERSION + 1):
                raise SettingsError(f"format_version {version!r} needs a newer nabviz")
            return cls(**fields)
        except (OSError, ValueError) as error:
            raise SettingsError(f"Cannot load settings from {file}: {first_line(error)}") from error

    @classmethod
    def from_result(cls, result: "xr.Dataset") -> Self:
        """Return the settings with which a result was made.

        Parameters
        ----------
        result : xarray.Dataset
            A result from `process` or `load`.

        Returns
        -------
        Settings
            The complete settings, with every time in samples.

        Examples
        --------
        >>> import nabviz
        >>> waves = nabviz.simulate("source", 20, length=2000)
        >>> result = nabviz.process(waves, nabviz.Settings(rise="1 us"), device="cpu")
        >>> nabviz.Settings.from_result(result).rise
        250
        """
        fields = {name: result.attrs[name] for name in _FIELDS if name in result.attrs}
        if not fields:
            raise SettingsError("This Dataset holds no settings; it is not a nabviz result")
        for name in fields.keys() & _AS_JSON:
            fields[name] = json.loads(fields[name])
        return cls(**fields)

    def _chosen(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        default = Settings()
        return {n: getattr(self, n) for n in _FIELDS if getattr(self, n) != getattr(default, n)}

    def _plain(self) -> dict[str, Any]:
        """Return the fields that are stored, in types that TOML and JSON can hold.

        A setting at its default is left out. So a new setting changes nothing in results, files
        and the manifests of folders until someone uses it, and old folders still resume.
        """
        fields = {
            name: getattr(self, name)
            for name, setting in DECLARED.items()
            if setting.always_stored or getattr(self, name) != setting.default
        }
        if self.measurements:
            fields["measurements"] = _plain_measurements(self.measurements)
        if self.channels:
            fields["channels"] = {str(key): dict(row) for key, row in self.channels.items()}
            for row in fields["channels"].values():
                if "measurements" in row:
                    row["measurements"] = _plain_measurements(row["measurements"])
        return fields


_FIELDS = tuple(field.name for field in dataclasses.fields(Settings))
#: The declaration of each setting by its name, in the order of the fields. Two fields have none.
DECLARED: dict[str, Setting] = {
    field.name: dataclasses.replace(field.metadata["setting"], name=field.name)
    for field in dataclasses.fields(Settings)
    if field.name not in ("measurements", "channels")
}
#: The words that each `Choice` allows.
CHOICES = {name: tuple(each.options) for name, each in DECLARED.items() if isinstance(each, Choice)}
#: The settings that are times.
TIMES = tuple(name for name, each in DECLARED.items() if isinstance(each, Duration))
#: The times that are whole numbers of samples, and the least number that each may be.
LENGTHS = {name: each.least for name, each in DECLARED.items() if isinstance(each, Length)}
#: The settings that `suggest` fills in when they are None.
MEASURED = tuple(name for name, each in DECLARED.items() if each.measured)
#: The settings that `suggest` measures along with those, and sets only if the data need them.
CORRECTIONS = (*(name for name, each in DECLARED.items() if each.is_correction), "wake_length")
#: The fields that must stay the same for a calibration to hold.
GAIN_FIELDS = (*(name for name, each in DECLARED.items() if each.changes_gain), "channels")
#: The fields that an attribute of a result holds as JSON text.
_AS_JSON = (
    *(name for name, each in DECLARED.items() if isinstance(each, Taps | Shares)),
    "measurements",
    "channels",
)


def _docstring_entry(setting: Setting) -> str:
    text = textwrap.indent(textwrap.fill(setting.description, 88), "    ")
    return f"{setting.name} : {setting.type_name}\n{text}"


Settings.__doc__ = inspect.cleandoc(Settings.__doc__ or "").replace(
    "{settings}", "\n".join(map(_docstring_entry, DECLARED.values()))
)


def load_kernel(path: PathLike) -> tuple[float, ...]:
    """Read a FIR kernel from a `.npy` file, or from text with one row or one column of values."""
    file = user_path(path)
    try:
        return tuple(DECLARED["kernel"].checked(read_taps(file)))
    except (OSError, ValueError, EOFError) as error:
        raise SettingsError(f"Cannot load a kernel from {file}: {first_line(error)}") from error


def as_attributes(settings: Settings) -> dict[str, Any]:
    """Return `settings` as NetCDF attributes, which `Settings.from_result` reads."""
    return {
        name: json.dumps(value) if name in _AS_JSON else value
        for name, value in settings._plain().items()
    }


def as_python(settings: Settings) -> str:
    """Return Python source code that makes `settings`, with one field on each line."""
    lines = "".join(f"    {name}={value!r},\n" for name, value in settings._chosen().items())
    lines = re.sub(r"(?<=': )(?=[A-Z]\w+\()", "nabviz.measurements.", lines)
    return re.sub(r"\binf\b", "'inf'", f"nabviz.Settings(\n{lines})")


def for_channel(settings: Settings, channel: int | None) -> Settings:
    """Return `settings` with one channel's overrides in place of the shared values."""
    own = settings.channels.get(channel, {})  # type: ignore[arg-type]
    changes = {name: None if v == OFF else v for name, v in own.items()}
    changes["measurements"] = {**settings.measurements, **own.get("measurements", {})}
    return settings.replace(**changes)


def with_measurements(settings: Settings, change: Callable[[str, Any], Any]) -> Settings:
    """Replace each measurement, shared or a channel's, by `change(key, it)`. None removes it."""

    def changed(measurements: Mapping[str, Any]) -> dict[str, Any]:
        new = {key: change(key, each) for key, each in measurements.items()}
        return {key: each for key, each in new.items() if each is not None}

    channels = dict(settings.channels)
    owners = [channel for channel, row in channels.items() if "measurements" in row]
    if not (owners or settings.measurements):
        return settings
    for channel in owners:
        row = channels.pop(channel)
        row = {**row, "measurements": changed(row["measurements"]) or None}
        if any(value is not None for value in row.values()):
            channels[channel] = row
    return settings.replace(measurements=changed(settings.measurements), channels=channels)


def without_measurements(settings: Settings) -> Settings:
    """Return the settings for work that needs only the filters."""
    return with_measurements(settings, lambda key, each: None)


def with_own(settings: Settings, changes: Mapping[str, Any], channel: int) -> Settings:
    """Add `changes` to one channel's overrides. A value of None removes an override."""
    own = {**settings.channels.get(channel, {}), **changes}
    return settings.replace(channels={**settings.channels, channel: own})


def with_measurements_from(settings: Settings, source: Settings) -> Settings:
    """Give `settings` the measurements of `source`, including those of single channels."""
    settings = settings.replace(measurements=source.measurements)
    for channel, row in source.channels.items():
        if "measurements" in row:
            settings = with_own(settings, {"measurements": row["measurements"]}, channel)
    return settings


def with_shared(
    settings: Settings, changes: Mapping[str, Any], channels: Iterable[int]
) -> Settings:
    """Make `changes` to the shared values, and remove their overrides from `channels`."""
    rows = dict(settings.channels)
    for channel in rows.keys() & channels:
        rows[channel] = {name: v for name, v in rows[channel].items() if name not in changes}
    return settings.replace(**changes, channels={k: row for k, row in rows.items() if row})


def _checked_measurements(value: Any) -> _Frozen:
    if isinstance(value, _Frozen):
        return value
    if not isinstance(value, Mapping | None):
        raise SettingsError('measurements must look like {"height": nabviz.measurements.Height()}')
    if not value:
        return _Frozen({})
    # The measurements need the settings, so this import cannot stand at the top.
    from nabviz.measurements.stored import checked

    return _Frozen(checked(value), keep_order=True)


def _plain_measurements(measurements: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: {"kind": type(each).__name__, **each.plain()} for key, each in measurements.items()
    }


def _checked_channels(value: Any) -> _Frozen:
    if not isinstance(value, Mapping) or not all(isinstance(v, Mapping) for v in value.values()):
        raise SettingsError('channels must look like {12: {"decay": 1300}}')
    channels = {}
    for key, overrides in value.items():
        if not str(key).removeprefix("-").isdecimal() or int(key) in channels:
            raise SettingsError(f"channels needs distinct whole numbers as keys, not {key!r}")
        try:
            fields = _by_field(overrides, _FIELDS)
            measurements = _checked_measurements(fields.pop("measurements", None))
            for name in fields:
                if name == "channels" or not DECLARED[name].per_channel:
                    raise SettingsError(f"{name} cannot differ between channels")
            row = {name: DECLARED[name].parsed(v) for name, v in fields.items() if v is not None}
            channels[int(key)] = _Frozen(
                row | ({"measurements": measurements} if measurements else {})
            )
        except SettingsError as error:
            raise SettingsError(f"Channel {key}: {error}") from None
    return _Frozen(channels)


def _by_field(table: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return `table` with each key spelled as in `names`, however the user typed it."""
    fields: dict[str, Any] = {}
    run_together = {name.replace("_", ""): name for name in names}
    for key, value in table.items():
        name = run_together.get(str(key).lower()) or one_of("setting", key, names)
        if name in fields:
            raise SettingsError(f"{name} is given twice")
        fields[name] = value
    return fields
