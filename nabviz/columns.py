"""What a column of a result is, and the header columns that have a unit or a description.

`filters/columns.py` declares the columns that the filters measure. Code that collects, stores,
joins or exports results takes a column's dimension, type and unit from its declaration, or from
the Dataset's variable that was made from the declaration.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import DTypeLike

Dimension = Literal["waveform", "pulse"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)
#: Stands for the unit of the samples, which is ADC unless the input file names another unit.
SAMPLE_UNIT = "<the unit of the samples>"
#: The attribute that names the measurement which made a column.
MEASUREMENT = "measurement"
#: Marks a column that holds a duration, such as a rise time. It is never used as a pulse's time.
DURATION = {"timing": "duration"}


@dataclass(frozen=True, eq=False)
class Column:
    """The declaration of one variable of a result."""

    name: str
    dimension: Dimension
    #: None for a header whose type the input file decides.
    dtype: DTypeLike | None = None
    unit: str = ""
    description: str = ""
    #: The field of the kernels' record that the values come from, or "" if they come from none.
    source: str = ""
    #: For a column of flags, the value of each bit by its name.
    flags: Mapping[str, int] = field(default_factory=dict)
    #: For a header that only some of the inputs have, the value that the other inputs get.
    missing: Any = None
    #: Further attributes of the variable.
    more: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_measured_float(self) -> bool:
        """Whether this is a measured number, which is NaN wherever it could not be measured."""
        return bool(self.source) and np.dtype(self.dtype).kind == "f"

    def attributes(self, sample_unit: str = "") -> dict[str, Any]:
        """Return the attributes of the column's variable, named as the CF conventions name them."""
        unit = self.unit.replace(SAMPLE_UNIT, sample_unit)
        texts = {"units": unit, "long_name": self.description}
        attributes: dict[str, Any] = {key: text for key, text in texts.items() if text}
        if self.flags:
            attributes["flag_masks"] = np.array(list(self.flags.values()), self.dtype)
            attributes["flag_meanings"] = " ".join(self.flags)
        return attributes | dict(self.more)


def record_type(columns: Sequence[Column]) -> np.dtype[Any]:
    """Return the type of the record in which a kernel writes one row of these columns.

    The widest fields come first, so that the record needs the least padding.
    """
    fields = [(column.source, np.dtype(column.dtype)) for column in columns if column.source]
    return np.dtype(sorted(fields, key=lambda each: -each[1].itemsize), align=True)


_HEADERS = (
    Column("timestamp", "waveform", unit="ns"),
    Column("wall_time", "waveform", description="UTC", missing=np.datetime64("NaT", "ns")),
    Column("pixel", "waveform", missing=np.int32(-1)),
    # The simulator's truth.
    Column("true_energy", "waveform", unit="keV"),
    Column("true_gain", "waveform", unit="keV/ADC"),
    Column("true_height", "waveform", unit="ADC"),
    Column("true_second_height", "waveform", unit="ADC"),
    Column("true_time", "waveform", unit="samples"),
    Column("true_second_time", "waveform", unit="samples"),
    Column("true_rise", "waveform", unit="samples", more=DURATION),
    Column("true_decay", "waveform", unit="samples", more=DURATION),
    Column("true_onset", "waveform", unit="samples"),
    Column("true_photoelectrons", "waveform", unit="1"),
    Column("true_particle", "waveform", description="the particle's PDG code"),
    Column("true_drift", "waveform", unit="samples", more=DURATION),
    Column("true_electron_energy", "waveform", unit="keV"),
    Column("true_electron_hits", "waveform", unit="1"),
    Column("true_proton_momentum", "waveform", unit="keV/c"),
    Column("true_time_of_flight", "waveform", unit="us"),
)
HEADERS = {column.name: column for column in _HEADERS}


def header_column(name: str) -> Column:
    """Return a header's declaration. A header that is not declared has no unit."""
    return HEADERS.get(name) or Column(name, "waveform")


def value_names(attributes: Mapping[Any, Any]) -> dict[float, str]:
    """Return the name of each code, for a variable with `flag_values`. Others give no names."""
    if "flag_values" not in attributes:
        return {}
    codes = np.ravel(attributes["flag_values"]).tolist()
    return dict(zip(codes, str(attributes.get("flag_meanings", "")).split(), strict=False))


def measured_names(result: Mapping[Any, Any]) -> list[str]:
    """Return the names of the columns of a result that its measurements have made."""
    return [
        str(name)
        for name, each in result.items()
        if MEASUREMENT in each.attrs and each.dims == ("waveform",)
    ]


def column_title(name: str, attributes: Mapping[Any, Any]) -> str:
    """Return the title of an axis: the column's name with its unit, or with its codes' names."""
    codes = ", ".join(f"{code:g} {word}" for code, word in value_names(attributes).items())
    unit = codes or attributes.get("units", "1")
    # Bokeh would read text between dollar signs as maths.
    return (name if unit == "1" else f"{name} ({unit})").replace("$", "")
