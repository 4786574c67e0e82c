"""What a format finds in a file: tables of equal-length records, and what their samples mean."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.errors import InputError
from nabviz.formats.headers import Columns, no_headers
from nabviz.formats.readers import Reader, Rows, holds_samples
from nabviz.formats.stored import StoredFile
from nabviz.settings import Settings
from nabviz.units import ADC

MAX_LENGTH = 1 << 24
#: The most record lengths, or sample periods, that one run of records may have.
MAX_TABLES = 256


class NoRecordsError(InputError):
    """A file holds no whole waveform, perhaps because the digitizer has only just made it."""


class Tags(NamedTuple):
    """The words that identify a table of records. `table=` takes any of them, joined by "@"."""

    name: str
    length: str
    period: str


class EventTypes(ABC):
    """The event types that are mixed in one table. `table=` can pick any one of them."""

    names: tuple[str, ...]

    @abstractmethod
    def table(self, name: str) -> "Table":
        """Return a table, perhaps empty, of the records of one type. This reads every header."""

    @abstractmethod
    def seen(self) -> set[str]:
        """Return the types in the headers that have been read, and in a sample of the others."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """Records of one length and one sample period, from one file or array."""

    name: str
    format: str
    reader: Reader
    #: None for an array, which `label` then describes.
    file: StoredFile | None = None
    label: str = ""
    #: A Python expression that makes an array's table again, or "" if none is known.
    recipe: str = ""
    #: The time between samples in ns, or None if it is unknown.
    sample_period: float | None = None
    #: The unit of the samples.
    unit: str = ADC
    #: Reads the header columns of a span of rows.
    headers: Callable[[slice], Columns] = no_headers
    #: The reader's rows that belong to this table, if not all do.
    rows: Integers | None = None
    #: The number of bits of a signed digitizer whose samples do not fill their type.
    signed_bits: int | None = None
    #: Tables with the same kind are the channels of one measurement, and open together.
    kind: str = ""
    #: Set only for a file of records, whose tables are chosen together with other files' tables.
    tags: Tags | None = None
    is_default: bool = False
    simulated: bool = False
    #: The settings that were saved with the waveforms.
    settings: Settings | None = None
    #: The text of the calibration that was saved with them.
    calibration: str = ""
    #: Why this table cannot be opened, if it cannot.
    problem: str = ""
    #: What `open` warns of, such as a last record that is cut short.
    caution: str = ""
    #: A fact about the format that `nabviz info` prints, and that needs no warning.
    note: str = ""
    #: Further cautions, which can be found only by reading headers.
    header_cautions: Callable[[], list[str]] = list
    event_types: EventTypes | None = None
    #: The options that `open` was given.
    options: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.reader.count if self.rows is None else len(self.rows)

    @property
    def source(self) -> str:
        return str(self.file.path) if self.file else self.label

    @property
    def spare_bits(self) -> int:
        """The top bits of each stored sample that must be filled with its sign."""
        return 16 - self.signed_bits if self.signed_bits and self.reader.dtype == np.uint16 else 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int16) if self.spare_bits else self.reader.dtype

    @property
    def full_scale(self) -> tuple[float, float]:
        if self.dtype.kind == "f":
            return -math.inf, math.inf
        if self.signed_bits:
            return -(2 ** (self.signed_bits - 1)), 2 ** (self.signed_bits - 1) - 1
        if self.format == "wavedump" and self.dtype == np.uint16:
            return 0, 2**14 - 1  # WaveDump reads no digitizer that has more bits.
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def check(self) -> None:
        """Raise InputError unless the table can be read."""
        length, problem = self.reader.length, self.problem
        if not holds_samples(self.dtype):
            problem = f"samples must be integers or real numbers, not {self.dtype}"
        elif length > MAX_LENGTH:
            problem = f"its records have {length:,} samples, and the limit is {MAX_LENGTH:,}"
        elif not length and len(self) and not problem:
            problem = "its records have no samples"
        if problem:
            table = f", table {self.name}" if self.name else ""
            raise InputError(f"Cannot open {self.source}{table}: {problem}")

    def read(self, rows: Rows, out: NDArray[Any], damaged: Mask) -> None:
        self.reader.read(rows, out.view(self.reader.dtype), damaged)
        if self.spare_bits:
            out <<= self.spare_bits
            out >>= self.spare_bits


def with_distinct_names(tables: list[Table]) -> list[Table]:
    """Rename tables of records that share a name, by adding the length or period that differs."""
    kinds = {table.tags for table in tables if table.tags and len(table)}

    def name_of(own: Tags) -> str:
        alike = [tags for tags in kinds if tags.name == own.name]
        differs = len({tags.length for tags in alike}) > 1, len({tags.period for tags in alike}) > 1
        words = own.name, own.length if differs[0] else "", own.period if differs[1] else ""
        return "@".join(filter(None, words))

    names = {tags: name_of(tags) for tags in kinds}
    return [dataclasses.replace(t, name=names[t.tags]) if t.tags in names else t for t in tables]
