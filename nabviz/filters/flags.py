"""The flags, which say why an energy may not be trusted."""

from enum import IntFlag

import numpy as np

#: The type that holds flags in the kernels' records and in results. It has room for 16 flags.
FlagBits = np.uint16


class Flag(IntFlag):
    """The bits of a result's `flags` column.

    A waveform can have several flags. The `pulse_flags` column uses only SATURATED, PILE_UP and
    CUT_OFF.

    Attributes
    ----------
    BAD_SAMPLES
        The samples are damaged or not finite. All measured values of the waveform are NaN.
    SATURATED
        The waveform is clipped.
    PILE_UP
        The waveform has more than one pulse, or lies on the tail of a pulse before the record.
    CUT_OFF
        A pulse is too close to an end of the waveform to be measured in full.
    WRONG_POLARITY
        The largest step goes against the `polarity` setting.
    NO_PULSE
        The trigger found no pulse.
    TILTED_BASELINE
        The means of the two halves of the baseline window differ by more than the threshold.
    PULSES_DROPPED
        The waveform has more pulses than a result keeps for one waveform.
    UNTRUSTED
        The first five flags together. Any of them keeps a waveform out of a spectrum.

    Examples
    --------
    >>> import nabviz
    >>> result = nabviz.process(nabviz.simulate("beta", 20, length=2500), device="cpu")
    >>> trusted = result.isel(waveform=result.flags & nabviz.Flag.UNTRUSTED == 0)
    >>> nabviz.Flag(6)
    <Flag.SATURATED|PILE_UP: 6>
    """

    BAD_SAMPLES = 1
    SATURATED = 2
    PILE_UP = 4
    CUT_OFF = 8
    WRONG_POLARITY = 16
    NO_PULSE = 32
    TILTED_BASELINE = 64
    PULSES_DROPPED = 128

    # This must stay within eight bits, because users' programs apply it to files of format
    # version 1, whose flags have only eight.
    UNTRUSTED = 31


ALL_FLAGS = Flag(sum(Flag))
PULSE_FLAGS = Flag.SATURATED | Flag.PILE_UP | Flag.CUT_OFF


def flags_by_name(flags: int) -> dict[str, Flag]:
    """Return the bits that are set in `flags`, by the names that `flag_meanings` gives them."""
    return {str(flag.name).lower(): flag for flag in Flag if flag & int(flags)}


def flag_names(flags: int) -> list[str]:
    """Return the names of the bits that are set in `flags`."""
    return list(flags_by_name(flags))
