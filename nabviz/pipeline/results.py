"""Collecting batches into columns, and labelling the columns as a Dataset."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Integers, Mask
from nabviz.columns import DIMENSIONS, Column, header_column
from nabviz.compiled import compiled, inlined
from nabviz.errors import AnalysisError
from nabviz.filters.columns import COLUMNS, PULSE_COLUMNS, PULSE_OWNER, WAVEFORM_COLUMNS
from nabviz.filters.flags import Flag, FlagBits
from nabviz.filters.plan import PULSE, WAVEFORM
from nabviz.formats.headers import Columns
from nabviz.pipeline.job import Batch, Job
from nabviz.settings import as_attributes
from nabviz.version import __version__

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 2

_BAD_SAMPLES = int(Flag.BAD_SAMPLES)
#: For each field of a record, in the record's order, the array of its column.
_Targets = tuple[NDArray[Any], ...]


class Variable(NamedTuple):
    """One column of a `Result`. The fields have the names that they have in xarray."""

    dims: tuple[str]
    values: NDArray[Any]
    attrs: dict[str, Any]


@dataclass(frozen=True)
class Result:
    """A result as plain arrays, which can be written to a file without xarray.

    Importing xarray takes longer than a GPU needs for 20 GB. So a run makes a Dataset only when
    it is asked for one, and nothing that `nabviz run` needs imports xarray at its top.
    """

    variables: dict[str, Variable]
    attrs: dict[str, Any]

    @property
    def sizes(self) -> dict[str, int]:
        found = {each.dims[0]: len(each.values) for each in self.variables.values()}
        return {name: found[name] for name in DIMENSIONS}


AnyResult: TypeAlias = "Result | xr.Dataset"


def as_dataset(result: AnyResult) -> "xr.Dataset":
    """Return a result as a Dataset, which shares its arrays."""
    if not isinstance(result, Result):
        return result
    import pandas as pd
    import xarray as xr

    # Without `fastpath`, xarray imports Dask to see whether the arrays are Dask's.
    variables = {name: xr.Variable(*each, fastpath=True) for name, each in result.variables.items()}
    rows = pd.RangeIndex(result.sizes["waveform"])
    return xr.Dataset(variables, {"waveform": rows}, result.attrs)


def _record_copier(fields: Sequence[str]) -> Callable[[Any, _Targets, int], None]:
    """Return a function for compiled loops that copies a record's fields to one row of columns.

    numba must know a field's name when it compiles, so a loop over the names is not possible.
    Instead each function copies one field, and calls the function for the fields before it.
    """

    def copy_nothing(record: Any, targets: _Targets, row: int) -> None:
        pass

    if not fields:
        return inlined(copy_nothing)
    copy_earlier, index, name = _record_copier(fields[:-1]), len(fields) - 1, fields[-1]

    def copy(record: Any, targets: _Targets, row: int) -> None:
        copy_earlier(record, targets, row)
        targets[index][row] = record[name]

    return inlined(copy)


_copy_waveform = _record_copier(WAVEFORM.names or ())
_copy_pulse = _record_copier(PULSE.names or ())


@compiled
def _append(
    waveforms: NDArray[Any],
    waveform_targets: _Targets,
    first_waveform: int,
    pulses: NDArray[Any],
    pulse_targets: _Targets,
    first_pulse: int,
    owners: Integers,
) -> int:
    """Copy a batch's records into the columns, and return the union of its waveforms' flags.

    This is one compiled call, because each NumPy call would have to wait for the interpreter lock.
    It reads the records only once, because it limits the rate when the samples are on the GPU.
    """
    at, flags = first_pulse, 0
    for k in range(len(waveforms)):
        waveform, row = waveforms[k], first_waveform + k
        _copy_waveform(waveform, waveform_targets, row)
        flags |= waveform.flags
        for _ in range(waveform.pulse_count):
            _copy_pulse(pulses[at - first_pulse], pulse_targets, at)
            owners[at] = row
            at += 1
    return flags


class _Arrays:
    """The arrays of the columns of one dimension, with room for `size` rows."""

    def __init__(self, columns: Sequence[Column], record: np.dtype[Any], size: int) -> None:
        self._columns, self._record, self.size = columns, record, size
        self.values = {column.name: np.empty(size, column.dtype) for column in columns}
        by_field = {column.source: self.values[column.name] for column in columns}
        self.targets: _Targets = tuple(by_field[field] for field in record.names or ())

    def enlarged(self, size: int, used: int) -> "_Arrays":
        """Return larger arrays, which start with the first `used` rows of these."""
        larger = _Arrays(self._columns, self._record, size)
        for name, values in self.values.items():
            larger.values[name][:used] = values[:used]
        return larger


class Collector:
    """A result that grows. One thread adds batches in order, and any thread may read it."""

    def __init__(self, job: Job) -> None:
        self._job, total = job, len(job.waves)
        self._waveforms = _Arrays(WAVEFORM_COLUMNS, WAVEFORM, total)
        # Memory that is never written costs nothing, so start with room to spare.
        self._pulses = _Arrays(PULSE_COLUMNS, PULSE, 2 * total)
        #: The columns of the measurements, with their values.
        self._measured = {
            name: (column, np.empty(total, column.dtype))
            for name, column in (job.stage.when_empty if job.stage else {}).items()
        }
        #: The counts of waveforms and of pulses so far. They are one tuple, to change together.
        self._filled = (0, 0)

    @property
    def done(self) -> int:
        return self._filled[0]

    def add(self, batch: Batch) -> None:
        waveforms, pulses, _, measured = batch.features
        start, first = self._filled
        if measured:
            self._add_measured(start, measured)
        stop, last = start + len(waveforms), first + len(pulses)
        if last > self._pulses.size:
            self._pulses = self._pulses.enlarged(2 * last, first)
        flags = _append(
            waveforms, self._waveforms.targets, start,
            pulses, self._pulses.targets, first, self._pulses.values[PULSE_OWNER.name],
        )  # fmt: skip
        if flags & _BAD_SAMPLES:
            self._blank(start + np.flatnonzero(waveforms["flags"] & _BAD_SAMPLES))
        self._filled = (stop, last)

    def _add_measured(self, start: int, measured: Mapping[str, NDArray[Any]]) -> None:
        stage, known = self._job.stage, self._measured
        if stage and not start:  # The first batch shows which columns a user's function gives.
            columns = [stage.columns.get(k) or stage.column_for(k, v) for k, v in measured.items()]
            known = {
                each.name: (each, np.empty(self._waveforms.size, each.dtype)) for each in columns
            }
        for name in known.keys() ^ measured.keys():
            raise AnalysisError(
                f"A function must give the column {name} for every batch or for none"
            )
        for name, values in measured.items():
            # Unlike NumPy's own copy, this one does not give up the interpreter lock.
            target = known[name][1][start : start + len(values)]
            target.data[:] = np.ascontiguousarray(values, target.dtype).data
        self._measured = known

    def _blank(self, damaged: Integers) -> None:
        """Make every measured float NaN in these rows. The kernels only flag a damaged row."""
        for column in WAVEFORM_COLUMNS:
            if column.is_measured_float:
                self._waveforms.values[column.name][damaged] = np.nan
        for _, values in self._measured.values():
            values[damaged] = np.nan

    def energies(self) -> tuple[NDArray[np.float32], NDArray[FlagBits]]:
        """Return the energies and the flags so far, without copying them."""
        done, values = self.done, self._waveforms.values
        return values["energy"][:done], values["flags"][:done]

    def dataset(self, headers: Callable[[int], Columns]) -> "xr.Dataset":
        return as_dataset(self.result(headers))

    def result(self, headers: Callable[[int], Columns]) -> Result:
        """Return the finished rows. `headers(n)` gives the headers of at least n waveforms."""
        job, (done, found) = self._job, self._filled
        sizes = {"waveform": done, "pulse": found}
        measured = self._waveforms.values | self._pulses.values
        columns = [(COLUMNS[name], values) for name, values in measured.items()]
        columns += self._measured.values()
        columns += [(header_column(name), values) for name, values in headers(done).items()]
        variables = {
            each.name: Variable(
                (each.dimension,),
                values[: sizes[each.dimension]],
                each.attributes(job.waves.unit),
            )
            for each, values in columns
        }
        attributes = as_attributes(job.plan.settings) | {
            "inputs": [os.fsencode(name).decode(errors="replace") for name in job.waves.inputs],
            "input_sizes": list(job.waves.inputs.values()),
            "table": job.waves.table,
            "simulated": int(job.waves.simulated),
            "device": ", ".join(dict.fromkeys(map(str, job.devices))),
            "engine": job.plan.engine,
            "nabviz_version": __version__,
            "format_version": FORMAT_VERSION,
            "complete": int(done == len(job.waves)),
        }
        if job.waves.sample_period:
            attributes["sample_period"] = job.waves.sample_period
        return Result(variables, attributes)


def header(name: str, values: NDArray[Any]) -> Variable:
    """Return a header as a variable of a result."""
    column = header_column(name)
    return Variable((column.dimension,), values, column.attributes())


def with_same_measurements(parts: "Sequence[xr.Dataset]") -> "list[xr.Dataset]":
    """Give each part the measured float columns that only other parts have, filled with NaN.

    This lets results of an earlier release join results that have a newer column.
    """
    models = {
        name: part.variables[name]
        for name, column in COLUMNS.items()
        for part in parts
        if column.is_measured_float and name in part.variables
    }

    def filled(part: "xr.Dataset") -> "xr.Dataset":
        absent = {
            name: (model.dims, np.full(part.sizes[model.dims[0]], np.nan, model.dtype), model.attrs)
            for name, model in models.items()
            if name not in part.variables and model.dims[0] in part.sizes
        }
        return part.assign(absent) if absent else part

    return [filled(part) for part in parts]


def rows_of(result: "xr.Dataset", mask: Mask) -> "xr.Dataset":
    """Return the waveforms that `mask` selects, with only their own pulses."""
    kept = result.isel(waveform=np.flatnonzero(mask))
    if "pulse_waveform" not in result:
        return kept
    return kept.isel(
        pulse=np.isin(result["pulse_waveform"].to_numpy(), kept["waveform"].to_numpy())
    )
