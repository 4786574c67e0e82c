"""Parsing numbers, times and units as people type them. The engine has every time in samples."""

import math
import re
from numbers import Real
from string import ascii_lowercase
from typing import Any

from nabviz.errors import SettingsError

Time = int | float | str
"""A number of samples, or text with a unit such as "5 us"."""

NANOSECONDS = {"ps": 1e-3, "ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}
#: The unit of samples, and so of energies, unless a file says that they are in one of `VOLTS`.
ADC = "ADC"
VOLTS = ("V", "mV", "µV")
_PREFIXES = {"pico": "p", "nano": "n", "micro": "u", "milli": "m"}


def _shown(value: object) -> str:
    return repr(value).splitlines()[0][:80]


def parse_number(name: str, value: Any) -> float:
    """Parse a number, or text with a decimal point or comma. Infinity is allowed; NaN is not."""
    number = math.nan
    if hasattr(value, "dtype"):  # A NumPy scalar, or a 0-D array such as `energy.mean()`.
        is_number = value.shape == () and value.dtype.kind in "iuf"
        number = float(value) if is_number else math.nan
    elif isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
    elif isinstance(value, str):
        if re.fullmatch(r"\s*[+-]?[1-9]\d{0,2},\d{3}\s*", value):
            raise SettingsError(f"{name} {value!r} is ambiguous; write it without the comma")
        try:
            number = float(value.replace(",", ".").replace("−", "-"))
        except ValueError:
            number = math.nan
    if math.isnan(number):
        raise SettingsError(f"{name} must be a number, not {_shown(value)}")
    return number


def whole(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Check that `value` is a whole number from `least` to `most`. It may be written as 1e6."""
    if type(value) is not int and getattr(value, "shape", None) == ():
        value = value.item()  # A NumPy scalar, or a 0-D array such as `pulse_count.sum()`.
    is_number = type(value) is int or (isinstance(value, Real) and not isinstance(value, bool))
    if not (is_number and least <= value <= most and value < math.inf and value == int(value)):
        end = "up" if most == math.inf else f"to {most:,}"
        raise SettingsError(
            f"{name} must be a whole number from {least} {end}, not {_shown(value)}"
        )
    return int(value)


def positive(name: str, value: Any) -> float:
    """Check that `value` is a finite number above zero, and return it."""
    number = value if type(value) is float else parse_number(name, value)
    if not 0 < number < math.inf:
        raise SettingsError(f"{name} must be a positive number, not {_shown(value)}")
    return number


def time_unit(word: str) -> str:
    """Return the key of NANOSECONDS that "µs", "USEC" or "microseconds" stands for, or else ""."""
    # Case folding turns the micro sign into Greek mu.
    word = word.strip().casefold().replace("μ", "u")
    parts = re.fullmatch(r"(pico|nano|micro|milli|[pnum]?)(?:s|secs?|seconds?)", word)
    return _PREFIXES.get(parts[1], parts[1]) + "s" if parts else ""


def voltage_unit(word: str) -> str:
    """Return the unit in VOLTS that "v", "mV" or "Volts" stands for, or else ""."""
    word = word.strip().casefold().replace("μ", "u")
    parts = re.fullmatch(r"(milli|micro|[mu]?)(?:v|volts?)", word)
    return _PREFIXES.get(parts[1], parts[1]).replace("u", "µ") + "V" if parts else ""


def split_time(name: str, value: object) -> tuple[float, str]:
    """Split a time into its number and its unit. The unit is "" for samples."""
    number, unit = value, ""
    if isinstance(value, str):
        text = value.strip().casefold()
        digits = text.rstrip(ascii_lowercase + "μ")
        word = text[len(digits) :]
        unit = time_unit(word)
        if unit or word in ("sample", "samples"):
            number = digits.strip()
    try:
        return parse_number(name, number), unit
    except SettingsError as error:
        if "ambiguous" in str(error):
            raise
        raise SettingsError(
            f'{name} must be a number of samples or a time such as "5 us", not {_shown(value)}'
        ) from None


def plain(number: float) -> int | float:
    """Return `number` as an int if it is whole, so that it prints without ".0"."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def to_samples(name: str, time: Time, sample_period: float | None) -> float:
    """Convert `time` to samples, without rounding. `sample_period` is in ns."""
    number, unit = split_time(name, time)
    if not unit or math.isinf(number):
        return number
    if sample_period is None:
        raise SettingsError(
            f"{name} is {time!r}, but the sample period is unknown; "
            'give it in samples, or open the data with its period, such as sample_period="4 ns"'
        )
    # Drop the last bits, so that "5e-6 s" and "5 us" are the same number of samples.
    return float(f"{number * NANOSECONDS[unit] / sample_period:.13g}")


def parse_period(value: object, name: str = "sample_period") -> float:
    """Parse text with a unit into a period in ns. `name` is the option that was given it."""
    number, unit = split_time(name, value)
    if not unit or not 0 < number < math.inf:
        raise SettingsError(
            f'{name} must be a positive time with a unit, such as "4 ns", not {value!r}'
        )
    return float(f"{number * NANOSECONDS[unit]:.13g}")
