"""The reasons not to trust an energy."""

from enum import IntFlag


class Flag(IntFlag):
    """The bits of a result's `flags`. `pulse_flags` uses SATURATED, PILE_UP and CUT_OFF."""

    BAD_SAMPLES = 1
    SATURATED = 2
    PILE_UP = 4
    CUT_OFF = 8
    WRONG_POLARITY = 16
    NO_PULSE = 32
    TILTED_BASELINE = 64
    PULSES_DROPPED = 128

    #: The flags that keep a waveform out of a spectrum.
    UNTRUSTED = 31


PULSE_FLAGS = Flag.SATURATED | Flag.PILE_UP | Flag.CUT_OFF


def flag_names(flags: int) -> list[str]:
    """The names of the bits set in `flags`, as a result's `flag_meanings` spells them."""
    return [str(flag.name).lower() for flag in Flag if flag & int(flags)]
