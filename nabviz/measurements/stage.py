"""The stage of the pipeline that makes all of a job's measurements for one batch."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Integers
from nabviz.columns import MEASUREMENT, Column, value_names
from nabviz.errors import AnalysisError, SettingsError
from nabviz.measurements.base import Measurement, Output, measurements_of
from nabviz.measurements.batch import Batch
from nabviz.measurements.function import Function, check_loaded
from nabviz.measurements.stored import check_name, column_name
from nabviz.settings import Settings


class Stage:
    """Any number of threads may share one. `settings` must be complete, and in samples."""

    def __init__(self, settings: Settings, headers: Collection[str]) -> None:
        check_loaded(settings)
        self._headers = set(headers)
        #: The key of the measurement that gives each column.
        self._keys: dict[str, str] = {}
        #: For each key: each different measurement, with the channels that have it as their own.
        self._variants: dict[str, dict[Measurement, list[int]]] = {}
        self._shared = settings.measurements
        #: The columns of the built-in measurements. Those of a function show in its first batch.
        self.columns: dict[str, Column] = {}
        for channel, measurements in measurements_of(settings).items():
            for key, measurement in measurements.items():
                if isinstance(measurement, Function):
                    self._keys.setdefault(key, key)
                owners = self._variants.setdefault(key, {}).setdefault(measurement, [])
                owners += [] if channel is None else [channel]
                for output in measurement.outputs():
                    column = _column(key, column_name(key, output.name), output)
                    check_name(column.name, headers)
                    first = self.columns.setdefault(column.name, column)
                    if _meaning(first) != _meaning(column):
                        raise SettingsError(
                            f"Channel {channel}: the measurement {key} must have the same unit, "
                            "and the same named values if it has any, in every channel"
                        )
        #: The columns of a result with no rows. It takes each function to give a single column.
        self.when_empty = self.columns | {
            key: _column(key, key, Output())
            for key in self._keys
            if key not in self.columns and key not in self._headers
        }

    def column_for(self, name: str, values: NDArray[Any]) -> Column:
        """Declare a column that a user's function has returned."""
        try:
            check_name(name, self._headers)
        except SettingsError as error:  # It would be the same for any other file of the run.
            raise AnalysisError(str(error)) from None
        return _column(self._keys[name], name, Output(dtype=values.dtype.str))

    def __call__(self, batch: Batch) -> dict[str, NDArray[Any]]:
        """Return each column's values, on the host."""
        found: dict[str, Array] = {}
        for key, variants in self._variants.items():
            try:
                own = self._by_channel(key, variants, batch)
                for name in own.keys() & found.keys():
                    raise AnalysisError(f"its column {name} is also another measurement's")
            except (AnalysisError, SettingsError) as error:
                raise AnalysisError(f"Measurement {key}: {error}") from error.__cause__
            found |= own
            self._keys |= dict.fromkeys(own, key)
        types = [self._type_of(name, values) for name, values in found.items()]
        if batch.xp is np:
            return {name: found[name].astype(kind) for name, kind in zip(found, types, strict=True)}
        from nabviz.measurements.cuda import downloaded

        return dict(zip(found, downloaded(batch, list(found.values()), types), strict=True))

    def _type_of(self, name: str, values: Array) -> np.dtype[Any]:
        declared = self.columns[name].dtype if name in self.columns else values.dtype
        return np.dtype("f4" if np.dtype(declared) == "f4" else "f8")

    def _by_channel(
        self, key: str, variants: Mapping[Measurement, list[int]], batch: Batch
    ) -> dict[str, Array]:
        shared = self._shared.get(key)
        found = {} if shared is None else _measured(key, shared, batch)
        own = {each: channels for each, channels in variants.items() if each != shared}
        if own:
            found = {name: values.astype(float) for name, values in found.items()}
            channels = batch.read_channels()
        for measurement, numbers in own.items():
            rows: Integers = np.flatnonzero(np.isin(channels, numbers))
            # With no such row, one other row is measured to learn the names of the columns.
            part = _measured(key, measurement, batch[rows if len(rows) else slice(1)])
            places = batch.xp.asarray(rows)
            for name in found.keys() - part.keys():
                found[name][places] = np.nan
            for name, values in part.items():
                if name not in found:
                    found[name] = batch.xp.full(len(batch), np.nan)
                found[name][places] = values[: len(rows)]
        return found


def _measured(key: str, measurement: Measurement, batch: Batch) -> dict[str, Array]:
    values = measurement.measure(batch)
    named = values if isinstance(values, Mapping) else {"": values}
    return {column_name(key, name): each for name, each in named.items()}


def _meaning(column: Column) -> tuple[str, dict[float, str]]:
    return column.unit, value_names(column.more)


def _column(key: str, name: str, output: Output) -> Column:
    unit, about, _, dtype, attributes = output
    more = {**attributes, MEASUREMENT: key}
    return Column(name, "waveform", dtype, unit, about, source=name, more=more)
