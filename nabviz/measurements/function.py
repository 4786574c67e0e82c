"""A user's own function as a measurement."""

import dataclasses
import functools
import pickle
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from nabviz.arrays import Array
from nabviz.errors import AnalysisError, SettingsError, first_line
from nabviz.measurements.base import Measurement, Output, measurements_of
from nabviz.measurements.batch import Batch
from nabviz.measurements.fingerprint import Fingerprint
from nabviz.settings import Settings, with_measurements

#: A function gets at most so many samples at once, as it may make several float copies of them.
_SAMPLES_ON_A_CPU, _SAMPLES_ON_A_GPU = 1 << 21, 1 << 27
#: cloudpickle has one list of modules for all threads.
_PACKING = threading.Lock()


@dataclasses.dataclass(frozen=True, repr=False)
class Function(Measurement):
    """Only the name and the hash are stored. So a loaded one has no `function`, and cannot run."""

    name: str
    source_hash: str
    function: Callable[[Batch], Any] | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def of(cls, function: Callable[[Batch], Any]) -> "Function":
        named = function.func if isinstance(function, functools.partial) else function
        return cls(
            getattr(named, "__name__", type(named).__name__), Fingerprint(function).digest, function
        )

    def __repr__(self) -> str:
        return self.name

    def __call__(self, batch: Batch) -> Any:
        """Call the user's function, so that `settings.measurements[key]` stands in for it."""
        assert self.function is not None
        return self.function(batch)

    def plain(self) -> dict[str, Any]:
        return {"name": self.name, "source_hash": self.source_hash}

    def outputs(self) -> tuple[Output, ...]:
        return ()  # They are known only when the function has returned.

    def measure(self, batch: Batch) -> Mapping[str, Array]:
        most = _SAMPLES_ON_A_CPU if batch.xp is np else _samples_on_a_gpu(batch.xp.cuda.Device().id)
        step = max(1, most // batch.plan.length)
        # Each call gets a new Batch, so a function that changes its arrays harms no other.
        parts = [self._checked(batch[start : start + step]) for start in range(0, len(batch), step)]
        if any(part.keys() != parts[0].keys() for part in parts):
            raise AnalysisError("it must return the same columns for every batch")
        if len(parts) == 1:
            return parts[0]
        return {name: batch.xp.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _checked(self, batch: Batch) -> dict[str, Array]:
        try:
            with np.errstate(all="ignore"):  # Rows with no pulse are NaN, and that is no fault.
                returned = self(batch)
        except (Exception, SystemExit) as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if f[0] != __file__]
            where = f" at `{frames[0].line}`" if frames and frames[0].line else ""
            what = f"{type(error).__name__}{where}: {first_line(error)}"
            raise AnalysisError(f"the function {self.name} raised {what}") from error
        named = dict(returned) if isinstance(returned, Mapping) else {"": returned}
        if not named:
            raise AnalysisError(f"the function {self.name} returned no column")
        for name, values in named.items():
            if not isinstance(name, str) or not f"a{name}".isidentifier():
                raise AnalysisError(f"the function {self.name} returned the bad name {name!r:.40}")
            shape = getattr(values, "shape", None)
            dtype = getattr(values, "dtype", None)
            if shape != (len(batch),) or getattr(dtype, "kind", "O") not in "biuf":
                got = type(values).__name__ if dtype is None else f"{dtype} of shape {shape}"
                raise AnalysisError(
                    f"the function {self.name} must return an array with one real number for each "
                    f"of the batch's {len(batch)} rows, or a dict of such arrays, and not {got}"
                )
            is_masked = isinstance(values, np.ma.MaskedArray)
            # This copies, as a function may fill the same array again for the next batch.
            named[name] = batch.xp.array(
                values.astype(float).filled(np.nan) if is_masked else values
            )
        return named


@functools.cache
def _samples_on_a_gpu(device: int) -> int:
    """Sixteen streams may each hold two float32 copies, in a quarter of the card's memory."""
    import cupy

    return min(_SAMPLES_ON_A_GPU, int(cupy.cuda.Device(device).mem_info[1]) // (4 * 16 * 8))


class _Packed:
    """A function on its way to a cluster's worker.

    It is unpacked at its first call, so that a failure is reported like the function's own errors.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content

    @functools.cached_property
    def _function(self) -> Any:
        return pickle.loads(self._content)

    def __call__(self, batch: Batch) -> Any:
        return self._function(batch)


def _packed(key: str, measurement: Measurement) -> Measurement:
    if not isinstance(measurement, Function):
        return measurement
    import cloudpickle  # Dask depends on it.

    # A worker may lack the user's modules, or may still hold them as they were before an edit.
    with _PACKING, ExitStack() as undo:
        try:
            for module in Fingerprint(measurement.function).modules:
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    undo.callback(cloudpickle.unregister_pickle_by_value, module)
            content = cloudpickle.dumps(measurement.function)
        except Exception as error:
            raise AnalysisError(
                f"Measurement {key}: the function {measurement.name} cannot be sent to the "
                f"workers ({first_line(error)}); make that object inside the function"
            ) from None
    return dataclasses.replace(measurement, function=_Packed(content))


def for_workers(settings: Settings) -> Settings:
    """Return settings whose functions reach another machine whole, and not only by their names."""
    return with_measurements(settings, _packed)


def check_loaded(settings: Settings) -> None:
    """Refuse settings that have only the name of a function, as those from a file do."""
    for channel, measurements in measurements_of(settings).items():
        for key, each in measurements.items():
            if isinstance(each, Function) and each.function is None:
                name = each.name if each.name.isidentifier() else "function"
                how = f'as in settings.replace(measurements={{**settings.measurements, "{key}": '
                how = f"{how}{name}}})" if channel is None else f"in channel {channel}'s settings"
                raise SettingsError(
                    f"The measurement {key} is the function {each.name}, and files hold no code. "
                    f"Give it again, {how}, or in a command with --measure {key}=file.py:{name}"
                )


def ready_to_run(settings: Settings) -> Settings:
    """Hash the functions again, as a notebook may have changed a value that one of them reads."""
    check_loaded(settings)

    def hashed(_: str, each: Any) -> Any:
        return Function.of(each.function) if isinstance(each, Function) and each.function else each

    return with_measurements(settings, hashed)
