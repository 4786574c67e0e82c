"""What every measurement is: a few fields that can be stored, its columns, and how it is made."""

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from nabviz.arrays import Array
from nabviz.measurements.batch import Batch
from nabviz.measurements.marks import Drag, Mark, TypicalPulse
from nabviz.settings import Settings, kinds


class Output(NamedTuple):
    """One column of a measurement. It is named `<key>_<name>`, or `<key>` if `name` is ""."""

    unit: str = ""
    description: str = ""
    name: str = ""
    dtype: str = "f4"
    #: Further attributes of the column.
    attributes: Mapping[str, Any] = {}


def parameter(kind: kinds.Setting, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field of a measurement, as `settings.fields` declares a setting."""
    return dataclasses.field(default=default, metadata={"setting": kind})


@dataclasses.dataclass(frozen=True)
class Measurement(ABC):
    """A subclass is a frozen dataclass, whose fields are declared with `parameter`."""

    def __post_init__(self) -> None:
        for name, kind in self.parameters().items():
            value = getattr(self, name)
            if value is not None or self.__dataclass_fields__[name].default is not None:
                object.__setattr__(self, name, kind.parsed(value))

    @classmethod
    def parameters(cls) -> dict[str, kinds.Setting]:
        """Return the declaration of each field by its name."""
        return {
            field.name: dataclasses.replace(field.metadata["setting"], name=field.name)
            for field in dataclasses.fields(cls)
            if "setting" in field.metadata
        }

    def plain(self) -> dict[str, Any]:
        """Return the fields in types that TOML and JSON can hold. They make the same again."""
        values = {name: getattr(self, name) for name in self.parameters()}
        return {name: value for name, value in values.items() if value is not None}

    def in_samples(self, length: int, sample_period: float | None) -> Self:
        """Convert every time to samples. Raise a SettingsError if `length` samples are too few."""
        converted = {
            name: kind.in_samples(value, sample_period)
            for name, kind in self.parameters().items()
            if (value := getattr(self, name)) is not None
        }
        same = dataclasses.replace(self, **converted)
        same.check_fit(length)
        return same

    def check_fit(self, length: int) -> None:  # noqa: B027 - most fit in any record
        """Raise a SettingsError if this, in samples, can never be measured in such records."""

    def completed(self, first: Callable[[], Batch]) -> Self:
        """Fill in what must be measured once for a whole run. `first()` is its first waveforms."""
        return self

    @abstractmethod
    def outputs(self) -> tuple[Output, ...]:
        """Declare the columns."""

    @abstractmethod
    def measure(self, batch: Batch) -> Array | Mapping[str, Array]:
        """Return a value for each row, or several by their outputs' names. Times are in samples."""

    # The rest serves the tuner's Shape tab. Times are in samples, and a batch has one row.

    @classmethod
    def starting_name(cls, earlier: int) -> str:
        """Propose a name for a new one. The settings have `earlier` others of this class."""
        return re.sub("(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def starting_values(cls, pulse: TypicalPulse, earlier: int) -> dict[str, Any]:
        """Choose the fields of a new one. Those that are left out get their defaults."""
        values: dict[str, Any] = {}
        for name, kind in cls.parameters().items():
            if cls.__dataclass_fields__[name].default is not dataclasses.MISSING:
                continue
            if isinstance(kind, kinds.Choice):
                values[name] = next(iter(kind.options))
            elif isinstance(kind, kinds.Number):
                values[name] = min(max(0.5, kind.least), kind.most)
            else:
                values[name] = max(pulse.peaks - pulse.begins, 1)
        return values

    def marks(self, batch: Batch) -> Sequence[Mark]:
        """Say what to draw on the trace. A mark that has a NaN is not drawn."""
        return ()

    def dragged(self, batch: Batch, drag: Drag) -> dict[str, Any]:
        """Return the fields that change when the user drags one of the marks."""
        return {}


def measurements_of(settings: Settings) -> dict[int | None, Mapping[str, Measurement]]:
    """Return the shared measurements under None, and the channels' own under their numbers."""
    own: dict[int | None, Mapping[str, Measurement]] = {
        k: row["measurements"] for k, row in settings.channels.items() if "measurements" in row
    }
    return dict([(None, settings.measurements), *own.items()])
