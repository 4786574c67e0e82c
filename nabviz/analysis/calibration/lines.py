"""Known lines: the built-in sources, and a parser for lists of energies and sources."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from nabviz.errors import SettingsError
from nabviz.units import parse_number

MAX_LINES = 100
_MAX_TEXT = 10_000

#: For each source and kind of radiation: the energies in keV, and the emissions in 100 decays. The
#: first kind is the one that the source is used for. The photons of an electron source are listed
#: too, because they have the same spacing as its electrons. Without them, a germanium spectrum
#: would match the electrons, and every energy would be too low. Auger groups and escape peaks are
#: kinds of their own, since many spectra lack them. Their intensities are rough, and are compared
#: only within the kind.
SOURCES: dict[str, dict[str, dict[float, float]]] = {
    "Bi-207": {
        "electrons": {
            481.694: 1.54, 553.837: 0.44, 565.847: 0.11, 975.651: 7.08, 1047.795: 1.84,
            1059.805: 0.44, 1682.224: 0.024,
        },
        "Auger electrons": {56.03: 1.8, 68.18: 1.0},
        "photons": {569.698: 97.8, 1063.656: 74.5, 1770.228: 6.9},
    },
    "Sn-113": {
        "electrons": {363.758: 28.8, 387.461: 5.6, 390.872: 1.1},
        "photons": {255.134: 2.1, 391.698: 65.0},
    },
    "Cd-109": {
        "electrons": {62.52: 41.8, 84.228: 44.1, 87.316: 9.0, 87.938: 1.41},
        "photons": {22.103: 84.3, 25.0: 17.9, 88.034: 3.7},
    },
    "Ce-139": {
        "electrons": {126.933: 17.78, 159.591: 2.39, 164.496: 0.494, 165.587: 0.1085},
        "photons": {33.297: 63.5, 37.8: 11.6, 165.858: 79.9},
    },
    "Th-228": {
        "photons": {
            238.632: 43.6, 240.986: 4.1, 277.371: 2.4, 300.087: 3.3, 510.77: 8.1, 583.187: 30.5,
            727.33: 6.7, 860.557: 4.5, 1620.5: 1.5, 2614.511: 35.8,
        },
        "escape peaks": {1592.513: 4.0, 2103.512: 4.0},
    },
    "Co-60": {"photons": {1173.228: 99.9, 1332.492: 100.0}},
    "Cs-137": {"photons": {661.657: 85.1}},
}  # fmt: skip
_ELEMENTS = {
    "bismuth": "bi", "tin": "sn", "cadmium": "cd", "thorium": "th", "cobalt": "co",
    "caesium": "cs", "cesium": "cs", "cerium": "ce",
}  # fmt: skip
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹–−‑", "0123456789---")  # noqa: RUF001
_UNITS = {"": 1.0, "kev": 1.0, "mev": 1e3, "ev": 1e-3}
_ENERGY = re.compile(r"(-?[\d.,]*\d\.?(?:e[+-]?\d+)?)(kev|mev|ev|)")


class Line(NamedTuple):
    """One known line, with its energy in keV."""

    energy: float
    #: The source, or "" for an energy that was given as a number.
    source: str = ""
    #: Intensities can be compared among the lines of one source and kind.
    kind: str = ""
    intensity: float = math.nan
    #: The keV that were added to the emitted energy to give `energy`.
    shift: float = 0.0

    @property
    def family(self) -> tuple[str, str]:
        return self.source, self.kind

    @property
    def takes_shift(self) -> bool:
        """Whether this is an electron line. An energy that was given as a number counts as one."""
        return not self.source or self.kind.endswith("electrons")

    @property
    def is_secondary(self) -> bool:
        """Whether this line is of another kind than the one that its source is used for."""
        return bool(self.source) and self.kind != next(iter(SOURCES[self.source]))


def lines_of(wanted: Any) -> list[Line]:
    """Return the lines in `wanted`: an energy in keV, a source, a list, or a text with several."""
    items = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    several = isinstance(items, Iterable) and not isinstance(items, str | bytes)
    lines: list[Line] = []
    for count, item in enumerate(items if several else [items]):
        lines += _in_text(item) if isinstance(item, str) else [_line(item)]
        if max(count, len(set(lines))) > MAX_LINES:
            raise SettingsError(f"A calibration takes at most {MAX_LINES} lines")
    if not lines:
        raise SettingsError(f"Give lines in keV, or sources among {', '.join(SOURCES)}")
    # 583.2 given with "Th-228" is one line. As two lines, they would compete for one peak.
    kept: list[Line] = []
    for line in sorted(set(lines), key=lambda line: (not line.source, line.energy)):
        if line.source or not any(math.isclose(line.energy, k.energy, rel_tol=5e-4) for k in kept):
            kept.append(line)
    return sorted(kept)


def _line(value: Any, unit: str = "") -> Line:
    energy = parse_number("A line's energy", value) * _UNITS[unit]
    if not 1e-6 < energy < 1e12:
        raise SettingsError(f"A line's energy must be a positive number of keV, not {value!r}")
    return Line(energy)


def _in_text(text: str) -> list[Line]:
    if len(text) > _MAX_TEXT:
        raise SettingsError(f"The list of lines is longer than {_MAX_TEXT:,} characters")
    rest, lines = text.translate(_SUPERSCRIPTS).casefold(), list[Line]()
    for element, symbol in _ELEMENTS.items():
        rest = re.sub(rf"(?<![a-z]){element}(?![a-z])", symbol, rest)
    for name, kinds in SOURCES.items():
        symbol, mass = name.lower().split("-")
        spelling = rf"(?<![\w.])({symbol}[-_ ]?{mass}|{mass}[-_ ]?{symbol})(?!\w|\.\d)"
        rest, found = re.subn(spelling, " ", rest)
        if found:
            lines += [Line(e, name, kind, i) for kind in kinds for e, i in kinds[kind].items()]
    rest = re.sub(r"(?<!\s)\s+(?=[km]?ev\b)", "", rest)
    for word in re.split(r"""(?:[\s;+&/\[\]()"'\ufeff]|\band\b|(?<!\d),|,(?!\d))+""", rest):
        # Between digits a comma is a decimal mark, unless the word cannot be one number.
        is_list = word.count(",") > 1 or ("." in word and not re.match(r"\d,\d{3}\.\d+\D*$", word))
        for part in filter(None, word.split(",") if is_list else [word]):
            parts = _ENERGY.fullmatch(part)
            if not parts:
                raise SettingsError(
                    f"{part[:40]!r} is neither an energy in keV nor one of {', '.join(SOURCES)}"
                )
            if re.search(r"^[1-9]\d*,\d{3}", part):
                raise SettingsError(
                    f"{part[:40]!r} could be one energy or two; use a decimal point, "
                    "and put a space after a comma that separates energies"
                )
            lines.append(_line(*parts.groups()))
    return lines
