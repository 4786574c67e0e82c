"""Reading settings files and kernel files, which may have been typed by hand."""

import re
import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from nabviz.errors import SettingsError
from nabviz.units import parse_number, time_unit

MAX_FILE_BYTES = 16 << 20

_ASSIGNMENT = re.compile(r"\s*([A-Za-z][\w -]{0,40})[=:]([^#]*)(#.*)?")
_NAME_AND_NUMBER = re.compile(r"[a-z_ -]+(:?)\s*-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?\s*([^\W\d]*)[,;]?")
_STRAIGHT_QUOTES = str.maketrans("“”„‘’\xa0", '"""\'\' ')  # noqa: RUF001


def _check_size(file: Path) -> None:
    if (not file.is_file() and file.exists()) or file.stat().st_size > MAX_FILE_BYTES:
        raise SettingsError(f"it must be a file of at most {MAX_FILE_BYTES >> 20} MB")


def _lines(file: Path) -> list[str]:
    _check_size(file)
    text = file.read_text("utf-8-sig", "replace")
    if "\0" in text:
        raise SettingsError("it is binary or UTF-16; save it as UTF-8 text")
    return text.translate(_STRAIGHT_QUOTES).split("\n")


def read_toml(file: Path, names: Sequence[str]) -> dict[str, Any]:
    """Read a TOML file whose keys resemble `names`.

    Unlike strict TOML, the file may have a title, and lines such as `flat top: 2,5 us`.
    """
    lines = _lines(file)
    for k, line in enumerate(lines[:20]):
        if _is_setting(line.partition("#")[0], names):
            lines[:k] = [""] * k  # The title becomes blank lines, to keep the line numbers.
            break
    try:
        return tomllib.loads("".join(f"{_as_toml(line)}\n" for line in lines))
    except RecursionError:
        raise SettingsError("its brackets nest too deeply") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+), column \d+\)$", str(error))
        if not place:
            raise
        is_twice = str(error).startswith(("Cannot overwrite", "Cannot declare"))
        fault = "is given twice" if is_twice else 'is not a setting such as rise = "5 us"'
        text = lines[int(place[1]) - 1].strip()[:60]
        raise SettingsError(f"line {place[1]}, {text!r}, {fault}") from None


def _is_setting(line: str, names: Sequence[str]) -> bool:
    """Whether a line may be meant as a setting, even a mistyped one, and so is not a title."""
    if re.search(r"^\s*\[|\w[\s\"']*=", line[:200]):
        return True
    # Any name with a value counts, as in "tau: 1250" and "shaping 5 us", but "Run 12" does not.
    valued = _NAME_AND_NUMBER.fullmatch(line[:200].strip().lower())
    if valued and (time_unit(valued[2]) or (valued[1] and valued[2] in ("", "samples"))):
        return True
    parts = re.match(
        r"\W*([a-z_ -]+?)(\s*[:;,\t]|\W*\d|\s+(?!settings)\w+\W*$)", line[:200].lower()
    )
    return bool(parts and get_close_matches(parts[1], names, cutoff=0.7))


def _as_toml(line: str) -> str:
    """Make a line valid TOML, by quoting its key and any value that TOML cannot read bare."""
    parts = _ASSIGNMENT.fullmatch(line)
    if not parts:
        return line
    key, value = parts[1].strip(), parts[2].strip().rstrip(",;")
    if not value or re.search(r"[\"'\[{]", value):
        return f'"{key}" = {line[parts.start(2) :]}'
    try:
        tomllib.loads(f"key = {value}")
    except tomllib.TOMLDecodeError:
        value = f"'{value}'"
    return f'"{key}" = {value}'


def read_taps(file: Path) -> Any:
    """Read the values in a `.npy` file, or one row or column of text that may have a title."""
    if file.suffix.lower() == ".npy":
        import numpy as np  # Not at the top, so that `nabviz --help` starts quickly.

        _check_size(file)
        return np.array(np.lib.format.open_memmap(file, mode="r"))
    lines = [re.sub(r"#(?![A-Z/0]+[!?]|N/A).*", "", line).strip() for line in _lines(file)]
    rows = enumerate((line.rstrip(",;| \t") for line in lines), 1)
    cells = [(k, line) for k, line in rows if line]
    # A title begins with a letter. A bad first value, such as "nan" or "n/a", is not a title.
    is_title = re.compile(r'"?(?!(nan|inf|n/?a)\b|.*\d[.,]\d+"?$)[^\W\d]', re.IGNORECASE).match
    first = next((k for k, (_, line) in enumerate(cells) if not is_title(line)), 0)
    if first and all("," in line for _, line in cells[first - 1 :]) and len(cells) > first + 1:
        raise SettingsError("it has two columns, or decimal commas; keep one, with decimal points")
    cells = cells[first:]
    _check_unlabelled([line for _, line in cells])
    if len(cells) == 1:
        number, line = cells[0]
        cells = [(number, cell) for cell in re.split(_separator(line), line)]
    return [parse_number(f"the value on line {k}", cell.strip('" ')) for k, cell in cells]


def _check_unlabelled(lines: list[str]) -> None:
    """Refuse the column name 0 and the row numbers that pandas writes, which look like taps."""
    rows = lines[1:] if lines[:1] == [",0"] else lines
    if len(rows) > 2 and all(line.startswith(f"{k},") for k, line in enumerate(rows)):
        raise SettingsError("its lines are numbered; keep only the taps, with decimal points")
    if len(lines) > 2 and lines[0] == "0" and all(re.search("[.,eE]", x) for x in lines[1:]):
        raise SettingsError("its first 0 may be a column's name; remove it, or write it as 0.0")


def _separator(line: str) -> str:
    """Return the pattern that separates the values. It is a comma if there is no other sign."""
    if line.startswith('"'):
        return r'"[,;|\s]+"'
    if mark := re.search(r"[;|\t]", line):
        return re.escape(mark[0])
    return r",?\s+" if " " in line and "." not in line else r"\s*,\s*|\s+"
