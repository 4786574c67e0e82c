"""What a measurement shows on a trace in the tuner, and the pulse from which it takes its start.

Times are in samples from the record's start. Heights are on x, or on y if `corrected` is True.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from nabviz.arrays import Floats, Integers
from nabviz.settings import Settings


class Gate(NamedTuple):
    """A span of time. The user can drag either end, or both together."""

    opens: float
    closes: float


class Level(NamedTuple):
    """A height. The user can drag it if it names the `field` that sets it."""

    height: float
    field: str = ""
    corrected: bool = False


class Point(NamedTuple):
    time: float
    height: float
    corrected: bool = False


class Model(NamedTuple):
    """A model of x at some sample numbers. It is drawn with its residual."""

    samples: Integers
    heights: Floats


Mark = Gate | Level | Point | Model


class Drag(NamedTuple):
    """The user has moved one `part` of `mark`. For "both", `to` is where the gate opens now."""

    mark: Gate | Level
    part: Literal["opens", "closes", "both", "height"]
    to: float


class TypicalPulse(NamedTuple):
    """The shape of the data's larger pulses. Its times are in samples from the pulse's time."""

    #: Where x leaves the baseline, where it peaks, where it has fallen to a tenth, and where it
    #: ends. They all lie within most records, so a slow pulse may seem to end early.
    begins: float
    peaks: float
    fallen: float
    ends: float
    #: Whether y is a step that stays, as after a charge preamplifier.
    is_step: bool
    #: The pulse's time in the record.
    time: float
    #: The complete settings, in samples.
    settings: Settings
    #: Makes `average_pulse` of the data.
    average: Callable[[], Any]
