"""What the words above the numbers say about the columns."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from nabviz.formats.text.cells import SHORTEST, is_number
from nabviz.units import ADC, NANOSECONDS, time_unit, voltage_unit

_TIME = re.compile(r"(?:time|times|t|x|x-axis|zeit|temps)(?:[\s_/(\[]+(?:in )?(.*?)[)\]]?)?")
_INDEX = re.compile(r"|unnamed: ?\d+|index|idx|i|n|no\.?|row|sequence|points?|sample|tick")
_SIGNAL = re.compile(
    r"(ch|chan|channel|c|kanal)[\s_]*(\d+|[a-h]\b)|wave|wf|trace|pulse|amp|volt|adc|signal|value"
    r"|sample|data|math|\d+$|[vy]\d*$|.*[(\[_]m?v\b"
)
_LABEL = re.compile(
    r"(event|evt|waveform|wf|trace|pulse|record|segment|shot|run|board|channel|chan|ch|pixel)"
    r"[\s_]*(id|no\.?|number|index)?"
)
_UNIT = re.compile(r"|-|[(\[].*[)\]]|[pnuμm]?[sv]|seconds?|volts?|value|counts|lsb")
_ALL_THE_REST = re.compile(r"samples?|waveform|trace|data|values?")
_SAMPLE_STEMS = ("s", "sample", "samples", "t", "tick", "bin")
_WAVEFORM_STEMS = ("ch", "chan", "channel", "wf", "wave", "waveform", "trace", "event", "pulse")


class Heading(NamedTuple):
    #: The columns' names in lower case. The list is empty if they have no names.
    names: list[str]
    #: The columns that hold times, those that count rows, and those that describe a row.
    times: list[int]
    indices: list[int]
    others: list[int]
    #: The columns named like "event" or "channel", which may say to which waveform a line belongs.
    labels: list[int]
    #: The unit of the times, or "" if the file does not say.
    unit: str
    #: The unit of each column of times that states its own.
    own_units: dict[int, str]
    #: The sample period in ns, if the file gives that in place of times.
    period: float | None
    #: The number of samples in a segment, if the file says.
    length: int | None
    #: "rows" or "columns", if the names say which the waveforms are.
    layout: str


def read_heading(
    above: list[list[str]], width: int, start: str, empty: Collection[int] = ()
) -> Heading:
    """Interpret the lines above the numbers.

    `above` has the cells of those lines, `width` is the number of columns, and `start` is the first
    text of the file. The columns in `empty` are skipped, and `width` does not count them.
    """
    lines = [[cell.casefold() for cell in cells] for cells in above[-2:] if cells]
    unused = [cell for cells in lines[-1:] for k, cell in enumerate(cells) if k in empty and cell]
    lines = [[cell for k, cell in enumerate(cells) if k not in empty] for cells in lines]
    units: dict[int, str] = {}
    period = None
    if len(lines) == 2 and lines[0][-2:] == ["start", "increment"]:  # Rigol
        period, lines = _period_from(lines[1][-1]), [lines[0][:-2]]
    elif lines and lines[-1] and (step := re.fullmatch(r"tinc *= *(.*?)s?", lines[-1][-1])):
        period, lines = _period_from(step[1]), [lines[-1][:-2]]  # Newer Rigols, after "t0 = …".
    elif len(lines) == 2 and len(lines[0]) >= width and _has_units(lines, width):
        units = {k: time_unit(cell.strip("()[]")) for k, cell in enumerate(lines.pop())}
    names = lines[-1] if lines else []
    if names and len(names) == width - 1:  # An index has no name, which spaces cannot show.
        if all(map(is_number, names)):
            names = ["", *names]
        elif any(_time_unit_in(name) is not None for name in names[1:]):
            names = [*names, ""]
    are_places = all(_LABEL.fullmatch(name) or _INDEX.fullmatch(name) for name in names[:width])
    unused += filter(None, names[width:])
    if width > 1 and names and unused and are_places:
        raise ValueError(
            f"its column {unused[0][:40]!r} is empty, and the others are named as labels; "
            'if one of them holds samples, name it "adc"'
        )
    if width == 1 and unused and _time_unit_in(names[0]) is not None:
        raise ValueError(f"its column {unused[0][:40]!r} is empty, so it has times but no samples")
    if width < min(len(names), SHORTEST) and all(map(_is_scope_name, filter(None, names))):
        names = names[:width]  # The last channels were switched off.

    others, layout = [], ""
    if 1 < len(names) < width and _ALL_THE_REST.fullmatch(names[-1]) and width >= 16:
        others, layout = list(range(len(names) - 1)), "rows"
    elif len(names) != width and not (names[1:] and _time_unit_in(names[0]) is not None):
        names = []  # A title.
    elif numbered := [re.fullmatch(r"(.*?)[\s_\[]*[-+.\d][-+.\de]*\]?", n[:80]) for n in names]:
        stems = [parts and parts[1] for parts in numbered]
        stem, count = Counter(stems).most_common(1)[0]
        if stem is not None and count >= 3:
            if stem in _SAMPLE_STEMS:
                layout = "rows"
            elif stem in _WAVEFORM_STEMS:
                layout = "columns"
            if layout == "rows" or (count >= 16 and not layout):
                others = [k for k in range(len(names)) if stems[k] != stem]
    names, others = names[:width], [k for k in others if k < width]

    in_names = {k: _time_unit_in(name) for k, name in enumerate(names)} if width > 1 else {}
    times = [k for k, unit in in_names.items() if unit is not None or units.get(k)]
    times = [] if layout == "rows" else times
    own_units = {k: own for k in times if (own := in_names[k] or units.get(k))}
    unit = own_units.get(times[0], "") if times else ""
    indices = [k for k, name in enumerate(names) if width > 1 and _INDEX.fullmatch(name)]
    size = re.search(r"segment ?size\W+([1-9]\d{0,9})\b", start, re.IGNORECASE)
    unit, length = unit or _stated_unit(start), int(size[1]) if size else None
    labels = [k for k, name in enumerate(names) if width > 2 and _LABEL.fullmatch(name)]
    return Heading(names, times, indices, others, labels, unit, own_units, period, length, layout)


def _period_from(seconds: str) -> float | None:
    step = float(seconds) * NANOSECONDS["s"] if is_number(seconds) else 0
    return float(f"{step:.9g}") if 0 < step < 1e18 else None


def _is_scope_name(name: str) -> bool:
    return bool(_SIGNAL.match(name)) or _time_unit_in(name) is not None


def _has_units(lines: list[list[str]], width: int) -> bool:
    """Whether the second of two lines is a row of units, as PicoScope and Keysight write."""
    names, below = lines
    if len(names) == width and all(map(_UNIT.fullmatch, below)):
        return True
    is_short = all(len(cell) <= 8 or cell.endswith((")", "]")) for cell in below)
    has_time = any(_time_unit_in(name) is not None for name in names)
    return is_short and has_time and not any(map(_TIME.fullmatch, below))


def _time_unit_in(name: str) -> str | None:
    """Return the unit in a time column's name, "" if it has none, or None for any other column."""
    if len(name) > 1 and (unit := time_unit(name.strip("()[]").removeprefix("in "))):
        return unit  # Rohde & Schwarz writes "in s".
    parts = _TIME.fullmatch(name[:80].rstrip("."))  # A comma after it has become a point.
    return time_unit(parts[1] or "") if parts else None


def _stated_unit(start: str) -> str:
    """The unit of time in an oscilloscope's notes."""
    notes = r"(?:horizontal ?units?|x ?units?|sample interval\W{1,9}[-+.,\de]{1,30})"
    for stated in re.findall(notes + r"[ \t,;:|\"]{1,9}([^\s,;|\"]+)", start, re.IGNORECASE):
        if unit := time_unit(stated):
            return unit
    return "s" if _is_lecroy(start) else ""


def sample_unit(above: list[list[str]], start: str) -> str:
    """Return the one voltage unit that the column names or a scope's notes give, or else ADC."""
    cells = [cell for cells in above[-2:] if len(cells) == len(above[-1]) for cell in cells]
    # As in "CH1 (mV)", "ch1_mV", "CH1V", or a cell such as "Volt". A bare "v" is only a name.
    words = [
        re.split(r"[\s_/(\[]|(?i:^ch\d)", cell.rstrip(")] "))[-1] for cell in cells if cell != "v"
    ]
    words += re.findall(r"(?:vertical|y) ?units?[ \t,;:|\"]{1,9}(\w+)", start, re.IGNORECASE)
    units = set(filter(None, map(voltage_unit, words))) or ({"V"} if _is_lecroy(start) else set())
    return units.pop() if len(units) == 1 else ADC


def _is_lecroy(start: str) -> bool:
    """Return whether a LeCroy scope wrote this. It names no units, and writes seconds and volts."""
    return bool(re.search(r"^\"?lecroy.{0,60}waveform", start, re.I | re.M))


def are_signals(names: list[str]) -> bool:
    """Whether columns are named as waveforms are, and not as those of any other table."""
    stems = {name.rstrip("0123456789") for name in names}
    return len(stems) == 1 < len(names) or all(_SIGNAL.match(x) or is_number(x) for x in names)


def channels_in(names: list[str]) -> list[int]:
    """Return the numbers in names such as "CH1", if every column has one."""
    found = [re.match(r"(?:ch|chan|channel|c)[\s_]*(\d{1,6})(?!\d)", name) for name in names]
    return [int(parts[1]) for parts in found if parts] if all(found) else []
