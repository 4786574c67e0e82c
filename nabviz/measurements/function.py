"""A user's own function as a measurement."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import textwrap
import traceback
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np

from nabviz.arrays import Array
from nabviz.errors import AnalysisError, first_line
from nabviz.measurements.base import Measurement, Output
from nabviz.measurements.batch import Batch

#: A function gets at most so many samples at once, as it may make several float copies of them.
_SAMPLES_ON_A_CPU, _SAMPLES_ON_A_GPU = 1 << 21, 1 << 27


@dataclasses.dataclass(frozen=True, repr=False)
class Function(Measurement):
    """Only the name and the hash are stored. So a loaded one has no `function`, and cannot run."""

    name: str
    source_hash: str
    function: Callable[[Batch], Any] | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def of(cls, function: Callable[[Batch], Any]) -> "Function":
        named = function.func if isinstance(function, functools.partial) else function
        digest = hashlib.sha256("\n".join(_described(function, set())).encode()).hexdigest()
        return cls(getattr(named, "__name__", type(named).__name__), digest[:16], function)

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
        most = _SAMPLES_ON_A_CPU if batch.xp is np else _SAMPLES_ON_A_GPU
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
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[2:]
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
            if shape != (len(batch),) or values.dtype.kind not in "biuf":
                got = type(values).__name__ if shape is None else f"{values.dtype} of shape {shape}"
                raise AnalysisError(
                    f"the function {self.name} must return an array with one real number for each "
                    f"of the batch's {len(batch)} rows, or a dict of such arrays, and not {got}"
                )
            is_masked = isinstance(values, np.ma.MaskedArray)
            named[name] = batch.xp.asarray(
                values.astype(float).filled(np.nan) if is_masked else values
            )
        return named


def _described(value: Any, seen: set[int]) -> Iterator[str]:
    """Yield what decides a function's results: its source, and the constants that it reads."""
    if isinstance(value, bool | int | float | str | bytes | np.generic | None):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield hashlib.sha256(value.tobytes()).hexdigest()
    elif isinstance(value, tuple):
        for item in value:
            yield from _described(item, seen)
    elif isinstance(value, functools.partial):
        yield from _described((value.func, value.args, *sorted(value.keywords.items())), seen)
    elif inspect.ismethod(value):
        state = getattr(value.__self__, "__dict__", {})
        yield from _described((value.__func__, *sorted(state.items())), seen)
    elif inspect.isfunction(value):
        if id(value) not in seen:
            seen.add(id(value))
            yield from _function_described(value, seen)
    elif not seen and callable(value):  # The measurement is an object that can be called.
        seen.add(id(value))
        yield from _described(getattr(value, "py_func", value.__call__), seen)


def _function_described(function: Any, seen: set[int]) -> Iterator[str]:
    steps = [step for code in _codes(function.__code__) for step in dis.get_instructions(code)]
    try:
        yield textwrap.dedent(inspect.getsource(function)).strip()
    except (OSError, TypeError, SyntaxError):
        has_source = False  # It was typed at a prompt.
    else:
        has_source = function.__name__ != "<lambda>"  # One line may hold several lambdas.
    if not has_source:
        for step in steps:
            yield step.opname
            yield from _described(step.argval, seen)
    yield from _described((function.__defaults__, *(function.__kwdefaults__ or {}).items()), seen)
    outside = inspect.getclosurevars(function).nonlocals
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for name in sorted(read - written):
        value = outside.get(name, function.__globals__.get(name))
        if not inspect.isfunction(value) or value.__module__ == function.__module__:
            yield from _described(value, seen)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
