"""Formatting lists, counts and quantities for messages and labels."""

import math
from collections.abc import Sequence
from pathlib import Path

_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def some_of(names: Sequence[str], most: int = 3) -> str:
    """Return text such as "a, b, c and 5 more"."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, noun: str) -> str:
    """Return text such as "1 file" or "1,700 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def words(name: str) -> str:
    """Return the name of a field or a flag with spaces in place of underscores."""
    return name.replace("_", " ")


def naming(path: Path, message: object) -> str:
    """Return `message`, with the path in front unless it already names the file."""
    return str(message) if path.name in str(message) else f"{path}: {message}"


def in_channel(channel: int | None) -> str:
    """Return text such as " in channel 3", or "" for None, which means all channels."""
    return "" if channel is None else f" in channel {channel}"


def share_of(count: int, total: int) -> str:
    """Return text such as "all 5,000" or "the first 200 of 5,000"."""
    return f"all {total:,}" if count == total else f"the first {count:,} of {total:,}"


def two_to(power: int) -> str:
    """Return text such as "2²⁰"."""
    return "2" + str(power).translate(_RAISED)


def rounded(value: float, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, or in full if that needs an exponent."""
    text = f"{value:.{digits}g}"
    return f"{value:,.0f}" if "e+" in text else text


def duration(seconds: float) -> str:
    """Format a time to three digits, in s, ms or µs."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g}\u00a0{unit}"


def energy_text(value: float) -> str:
    """Format an energy with a useful number of digits, whether it is in ADC, keV or volts."""
    return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def with_error(value: float, error: float) -> str:
    """Format a value and its error to the error's second digit, as in "238.612 ± 0.041"."""
    error = float(f"{error:.2g}") if error < 10 else error  # 9.97 has the digits of 10.
    digits = max(0, 1 - math.floor(math.log10(error))) if 0 < error < math.inf else 2
    return f"{value:,.{digits}f} ± {error:,.{digits}f}"
