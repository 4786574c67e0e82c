"""The kinds of setting. A kind says how a value is checked, converted to samples and shown.

Each field of `Settings` is declared with one of these classes. This module and `fields.py` import
NumPy only when they need it, because `nabviz --help` reads the declarations and must start quickly.
"""

import dataclasses
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from nabviz.errors import SettingsError, one_of
from nabviz.units import ADC, parse_number, plain, split_time, to_samples
from nabviz.wording import counted, words

#: The value that turns a correction off, so that `suggest` does not measure it.
OFF = "off"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting(ABC):
    """The declaration of one field of `Settings`."""

    #: The short title of the setting's control in the tuner.
    label: str
    #: Whole sentences for `nabviz run --help`, the docstring of `Settings` and the tuner's tooltip.
    help: str
    #: A setting at its default is not stored. So the default must give the results that nabviz gave
    #: before it had the setting, and it must never change.
    default: Any = None
    #: Store the setting even at its default. Only the first release's settings may do so, since
    #: the stored settings decide whether a folder of results can be resumed.
    always_stored: bool = False
    #: Whether `suggest` measures the setting from the data when it is None.
    measured: bool = False
    #: Whether the setting is a correction that only some data need. `suggest` measures it along
    #: with the other settings, and leaves it off if they are all given. It may be `OFF`.
    is_correction: bool = False
    #: Whether a calibration that was made at another value of the setting may give wrong keV.
    changes_gain: bool = False
    #: Whether a channel may have a value of its own.
    per_channel: bool = True
    #: Whether the kernels get the setting, as a member of the FILTER record with the same name.
    in_record: bool = True
    #: The unit of a bare number. `ADC` stands for the unit of the samples, which may be volts.
    unit: str = ""
    #: The name of the field. It is filled in when `Settings` is defined.
    name: str = ""

    #: The NumPy type of the member of the FILTER record.
    record_type: ClassVar[str] = "f8"
    #: The type as the docstring of `Settings` gives it.
    type_name: ClassVar[str] = "float"

    @property
    def metavar(self) -> str:
        """The word that stands for the value in `nabviz run --help`."""
        return self.unit.upper() or "NUMBER"

    @property
    def description(self) -> str:
        """`help`, followed by what the rest of the declaration tells a user."""
        if self.measured:
            return f"{self.help} By default it is measured from the data."
        if self.is_correction:
            return f"{self.help} By default it is measured with the other settings. It may be off."
        return self.help if self.default is None else f"{self.help} The default is {self.default}."

    def parsed(self, value: Any) -> Any:
        """Return a user's value in its standard spelling, or raise a SettingsError."""
        is_off = self.is_correction and isinstance(value, str) and value.strip().lower() == OFF
        return OFF if is_off else self.checked(value)

    @abstractmethod
    def checked(self, value: Any) -> Any:
        """Do what `parsed` does, for a value that is not `OFF`."""

    def in_samples(self, value: Any, sample_period: float | None) -> Any:
        """Convert a checked value to samples, if it is a time. `sample_period` is in ns."""
        return value

    def record_value(self, value: Any) -> Any:
        """Return the number that the kernels get. It is NaN for None."""
        return math.nan if value in (None, OFF) else float(value)

    def as_text(self, value: Any) -> str:
        """Return a value as a user would type it."""
        return value if isinstance(value, str) else f"{value:.8g}"

    def shown(self, value: Any, sample_unit: str = ADC) -> str:
        """Return a value, already converted to samples, as text with its unit."""
        unit = sample_unit if self.unit == ADC else self.unit
        return OFF if value == OFF else f"{self.as_text(value)} {unit}".rstrip()

    def _check_finite(self, number: float, value: Any) -> None:
        if math.isinf(number):
            raise SettingsError(f"{self.name} must be finite, not {value!r}")

    def _check_positive(self, number: float, value: Any, advice: str = "") -> None:
        if number <= 0:
            raise SettingsError(f"{self.name} must be above zero, not {value!r}{advice}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Number(Setting):
    """A finite number from `least` to `most`. If `positive`, it must also be above zero."""

    positive: bool = False
    least: float = -math.inf
    most: float = math.inf

    def checked(self, value: Any) -> int | float:
        number = parse_number(self.name, value)
        if self.positive:
            self._check_positive(number, value)
        self._check_finite(number, value)
        if number < self.least:
            raise SettingsError(f"{self.name} must be at least {self.least:g}, not {value!r}")
        if number > self.most:
            raise SettingsError(f"{self.name} must be at most {self.most:g}, not {value!r}")
        return plain(number)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Duration(Setting):
    """A number of samples, or text with a unit such as "5 us"."""

    unit: str = "samples"
    type_name: ClassVar[str] = "float or str"

    def __post_init__(self) -> None:
        # Once converted to samples, a default with a unit would no longer equal itself.
        if isinstance(self.default, str):
            raise TypeError(f"The default of {self.label!r} must be None or a number of samples")

    @property
    def metavar(self) -> str:
        return "TIME"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Length(Duration):
    """A time that is rounded to a whole number of samples, which must be `least` or more."""

    least: int = 1
    record_type: ClassVar[str] = "i4"

    def checked(self, value: Any) -> int | float | str:
        number, unit = split_time(self.name, value)
        if self.least > 0:
            self._check_positive(number, value)
        elif number < 0:
            raise SettingsError(f"{self.name} cannot be negative, and is {value!r}")
        self._check_finite(number, value)
        return _time(number, unit)

    def in_samples(self, value: Any, sample_period: float | None) -> int:
        samples = math.floor(min(to_samples(self.name, value, sample_period), 2.0**53) + 0.5)
        if samples < self.least:
            least = "one sample" if self.least == 1 else counted(self.least, "sample")
            raise SettingsError(
                f"{self.name} must be at least {least}, and {value!r} rounds to {samples or 'none'}"
            )
        return samples

    def record_value(self, value: Any) -> int:
        """Return the number of samples, or −1 for None."""
        return -1 if value is None else int(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Offset(Duration):
    """A finite time that is not rounded. It may be negative, unless it is declared `positive`."""

    positive: bool = False

    def checked(self, value: Any) -> int | float | str:
        number, unit = split_time(self.name, value)
        if self.positive:
            self._check_positive(number, value)
        self._check_finite(number, value)
        return _time(number, unit)

    def in_samples(self, value: Any, sample_period: float | None) -> float:
        return to_samples(self.name, value, sample_period)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TimeConstant(Duration):
    """A time above zero that is not rounded. The value inf turns `correction` off."""

    correction: str

    def checked(self, value: Any) -> int | float | str:
        number, unit = split_time(self.name, value)
        self._check_positive(number, value, f"; inf turns {self.correction} off")
        return number if math.isinf(number) else _time(number, unit)

    def in_samples(self, value: Any, sample_period: float | None) -> float:
        samples = to_samples(self.name, value, sample_period)
        if samples < 0.5:
            raise SettingsError(
                f'{self.name} {value!r} is under half a sample; give a unit, as in "5 us"'
            )
        return samples

    def shown(self, value: Any, sample_unit: str = ADC) -> str:
        return "no correction" if math.isinf(value) else super().shown(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Choice(Setting):
    """One of a few words. `options` maps each word to its title in the tuner's menu."""

    options: Mapping[str, str]
    record_type: ClassVar[str] = "i4"
    type_name: ClassVar[str] = "str"

    @property
    def metavar(self) -> str:
        return "NAME"

    @property
    def description(self) -> str:
        return f"{super().description} The choices are {', '.join(self.options)}."

    def checked(self, value: Any) -> str:
        return one_of(self.name, value, self.options)

    def record_value(self, value: Any) -> int:
        """Return the index of the word in `options`, or −1 for None."""
        return -1 if value is None else list(self.options).index(value)

    def shown(self, value: Any, sample_unit: str = ADC) -> str:
        return words(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shares(Setting):
    """One number that is zero or more, or a few of them. The kernels get `MOST`, padded with 0."""

    MOST: ClassVar[int] = 16
    record_type: ClassVar[str] = f"{MOST}f4"
    type_name: ClassVar[str] = "float or sequence of float"

    @property
    def metavar(self) -> str:
        return "SHARES"

    def checked(self, value: Any) -> tuple[int | float, ...]:
        if isinstance(value, str):
            # In "0,2" and "0,2; 0,1" the comma is a decimal comma.
            separator = r"[\s;,]+" if "." in value else r",?[\s;]+"
            value = re.split(separator, value.strip("[]() ,;"))
        is_many = isinstance(value, Iterable) and getattr(value, "shape", None) != ()
        shares = [parse_number(self.name, each) for each in (value if is_many else [value])]
        if not 1 <= len(shares) <= self.MOST or not all(0 <= each <= 100 for each in shares):
            raise SettingsError(
                f"{self.name} must be 1 to {self.MOST} numbers from 0 to 100, such as 0.2, 0.1"
            )
        return tuple(map(plain, shares))

    def record_value(self, value: Any) -> list[float]:
        shares = [] if value in (None, OFF) else list(value)
        return shares + [0.0] * (self.MOST - len(shares))

    def as_text(self, value: Any) -> str:
        return OFF if value == OFF else ", ".join(f"{each:.4g}" for each in value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Taps(Setting):
    """The coefficients of a filter. The command and the tuner read them from a file."""

    per_channel: bool = False
    in_record: bool = False
    type_name: ClassVar[str] = "sequence of float"

    @property
    def metavar(self) -> str:
        return "FILE"

    def checked(self, value: Any) -> tuple[float, ...]:
        import numpy as np

        try:
            taps = np.asarray(value).astype(float, casting="same_kind")
        except (TypeError, ValueError):
            taps = np.empty(0)
        if taps.ndim != 1 or not taps.size or not np.isfinite(taps).all():
            raise SettingsError(
                f"{self.name} must be a flat, non-empty sequence of finite real numbers"
            )
        return tuple(taps.tolist())

    def shown(self, value: Any, sample_unit: str = ADC) -> str:
        return f"{len(value):,} taps"


def declare(setting: Setting) -> Any:
    """Return the dataclass field that carries a declaration."""
    return dataclasses.field(default=setting.default, metadata={"setting": setting})


def _time(number: float, unit: str) -> int | float | str:
    return f"{plain(number)} {unit}" if unit else plain(number)
