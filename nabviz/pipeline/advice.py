"""Saying why most waveforms give no trusted energy, and which setting to try."""

import numpy as np
from numpy.typing import NDArray

from nabviz.filters.flags import Flag, FlagBits, flag_names
from nabviz.settings import Settings

_ADVICE = {
    Flag.SATURATED: "If their pulses are not clipped, check saturation= and polarity=",
    Flag.PILE_UP: "If each holds only one pulse, try a larger wake= or threshold=. If they do hold "
    "several, use pulse_energy",
    Flag.CUT_OFF: "Their pulses are too close to an end of the record; try a shorter rise= or "
    "flat_top=",
    Flag.NO_PULSE: "If they hold pulses, try a lower threshold=, another trigger_rise= or the "
    "other polarity=",
}
_ON_TAILS = (
    "Their baselines are not level, as on the tail of an earlier pulse; check pedestal=, or try a "
    "larger max_tilt="
)
#: A larger result is judged by about this many of its waveforms.
_MOST_JUDGED = 200_000


def why_flagged(
    flags: NDArray[FlagBits], settings: Settings, ignored: int = 0, is_sample: bool = False
) -> str:
    """Return a warning if most waveforms are untrusted or have no pulse, and otherwise "".

    The flags in `ignored` are those that the user has been told of already. `is_sample` says
    that `flags` are of only some of the waveforms.
    """
    wrong = np.count_nonzero(flags & int(Flag.WRONG_POLARITY))
    if wrong > len(flags) / 2:
        other = "negative" if settings.polarity == "positive" else "positive"
        many = "Most" if is_sample else f"{wrong:,} of {len(flags):,}"
        return f'{many} waveforms step the wrong way; try polarity="{other}"'
    flags = flags[:: len(flags) // _MOST_JUDGED + 1]
    flags = flags[flags & int(Flag.BAD_SAMPLES) == 0]
    judged = int(Flag.UNTRUSTED | Flag.NO_PULSE) & ~int(ignored)
    if not len(flags):
        return ""
    shares = {flag: float(np.mean(flags & int(flag) & judged != 0)) for flag in _ADVICE}
    flag = max(shares, key=shares.__getitem__)
    if shares[flag] <= 1 / 2 and np.mean(flags & judged != 0) <= 2 / 3:
        return ""
    advice, on_tail = _ADVICE[flag], int(Flag.PILE_UP | Flag.TILTED_BASELINE)
    is_tilted = np.mean(flags & on_tail == on_tail) > 0.9 * shares[flag]
    if flag == Flag.PILE_UP and settings.max_tilt is not None and is_tilted:
        advice = _ON_TAILS
    # There is no exact share, so that the warnings about many files are alike and can be joined.
    many = "Most" if shares[flag] > 1 / 2 else "Many"
    effect = "" if flag == Flag.NO_PULSE else ", and spectra leave them out"
    return f"{many} waveforms are flagged {flag_names(flag)[0]}{effect}. {advice}"
