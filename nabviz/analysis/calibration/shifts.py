"""The shift of electron lines: the keV that electrons gain or lose in a bias voltage."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nabviz.analysis.calibration.lines import Line
from nabviz.analysis.detector.pixels import LOWER, pixel_layout
from nabviz.arrays import Integers
from nabviz.errors import InputError, SettingsError
from nabviz.units import parse_number
from nabviz.wording import some_of

DETECTORS = ("upper", "lower")
#: A shift in keV: one number for all channels, or a dict by channel or by detector name.
Shift = float | Mapping[Any, float]

#: What a message says to do about a missing shift. The command and the tuner reword it.
PASS_SHIFT = "pass shift= with that value"
#: The same for a saved calibration, which may have been made in any of those three places.
ANYWHERE = (
    "calibrate again with that value (shift= in Python, --shift in a shell, Shift in the tuner)"
)


def parse_shift(shift: Any, lines: Sequence[Line] = ()) -> Shift:
    """Check a shift that the user gave. Refuse a shift that would move none of `lines`."""
    parsed: Shift
    if hasattr(shift, "items"):
        parsed = {_key(key): _kev(value) for key, value in shift.items()}
        if len({type(key) for key in parsed}) != 1 or len(parsed) < len(shift):
            raise SettingsError("The shift must name either channels or detectors, each only once")
    elif isinstance(shift, str) or not np.iterable(shift):
        parsed = _kev(shift)
    else:
        raise SettingsError(
            "shift must be one number of keV or a dict, as in {12: -31.6, 13: -3.3} for channels "
            'or {"upper": -31.6, "lower": -3.3} for detectors'
        )
    for kev in parsed.values() if isinstance(parsed, Mapping) else [parsed]:
        shifted(lines, kev)
    return parsed


def shifted(lines: Sequence[Line], kev: float) -> list[Line]:
    """Shift the electron lines by `kev`, and drop those whose electrons would be stopped."""
    if not kev or not lines:
        return list(lines)
    electrons = [line for line in lines if line.takes_shift]
    if not electrons:
        sources = " or ".join(sorted({line.source for line in lines}))
        raise SettingsError(
            f"A shift moves only electron lines, and there are none in {sources}; leave it out"
        )
    top = max(line.energy for line in electrons)
    if top + kev <= 0:
        raise SettingsError(
            f"A shift of {kev:g} keV stops every electron line, of which the highest is "
            f"{top:.6g} keV; give the shift in keV, as in -31.6"
        )
    moved = [k._replace(energy=k.energy + kev, shift=kev) if k.takes_shift else k for k in lines]
    return sorted(line for line in moved if line.energy > 0)


def shifts_by_channel(shift: Shift, channel: Integers, pixel: Any) -> dict[int, float | None]:
    """Return each channel's shift in keV, or None where it depends on an unknown detector.

    `channel` and `pixel` have a value for each energy. `pixel` is None without a pixel map.
    """
    names: list[int] = np.unique(channel).tolist()
    if not isinstance(shift, Mapping):
        return dict.fromkeys(names, shift)
    if not set(shift) & set(DETECTORS):
        if missing := [str(name) for name in names if name not in shift]:
            raise SettingsError(
                f"The shift has no value for these channels: {some_of(missing, 8)}; "
                "give one for every channel, with 0 where there is no shift"
            )
        return {name: shift[name] for name in names}
    if len(shift) == len(DETECTORS) and shift["upper"] == shift["lower"]:
        return dict.fromkeys(names, shift["upper"])

    on = {name: set(channel[rows].tolist()) for name, rows in detector_rows(pixel).items()}
    if not on:
        raise InputError(
            "A shift for each detector needs a result with Nab's pixel numbers, and there are "
            "none; give one shift for all channels, or one for each channel"
        )
    if lacking := on.keys() - shift.keys():
        raise SettingsError(
            f"The shift has no value for the {lacking.pop()} detector, which has data; "
            "give one for both detectors, with 0 where there is no shift"
        )
    found = {name: [detector for detector in on if name in on[detector]] for name in names}
    return {name: shift[own[0]] if len(own) == 1 else None for name, own in found.items()}


def detector_rows(pixel: Any) -> dict[str, Any]:
    """Return a mask over `pixel` for each of Nab's detectors that has data. `pixel` may be None."""
    numbers = np.asarray([] if pixel is None else pixel)
    known = np.isin(numbers, pixel_layout()["pixel"].to_numpy())
    masks = known & (numbers < LOWER), known & (numbers > LOWER)
    return {name: mask for name, mask in zip(DETECTORS, masks, strict=True) if mask.any()}


def _key(key: Any) -> int | str:
    word = str(key).strip().lower()
    if word in DETECTORS:
        return word
    try:
        return int(word.removesuffix(".0"))
    except ValueError:
        raise SettingsError(
            f"A shift belongs to a channel's number, to upper or to lower, not to {word[:40]!r}"
        ) from None


def _kev(value: Any) -> float:
    number = value.strip().lower().removesuffix("kev") if isinstance(value, str) else value
    try:
        kev = parse_number("The shift", number)
    except SettingsError:
        kev = math.nan
    if not abs(kev) < 1e12:
        raise SettingsError(f"The shift must be a number of keV, as in -31.6, not {value!r:.60}")
    return kev
