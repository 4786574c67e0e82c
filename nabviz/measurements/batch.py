"""A batch of waveforms that has been filtered, as a measurement sees it on either device."""

import dataclasses
import math
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from nabviz.arrays import Array, Integers
from nabviz.compiled import compiled
from nabviz.errors import SettingsError
from nabviz.filters.plan import LEVEL_COUNT, LEVELS, TIME_TIE, Plan
from nabviz.filters.sums.cpu import analyse
from nabviz.settings.kinds import Length, Offset
from nabviz.units import Time

Kept = TypeVar("Kept")
_TRACES = Path(__file__).with_name("batch.cu")
_START, _AT = Offset(name="start", label="", help=""), Offset(name="at", label="", help="")
_LENGTH = Length(name="length", label="", help="")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Some waveforms, with what the filters found in them. A user's function gets one.

    The arrays are NumPy's on a CPU and CuPy's on a GPU, and `xp` is that module. `raw`, `signal`
    and `corrected` are (rows, samples). `time`, `energy` and `channel` have a value for each row.
    """

    xp: Any
    plan: Plan
    #: In ns, or None if it is unknown.
    sample_period: float | None
    #: The samples as the pipeline holds them. Nothing may change them.
    samples: Array
    #: Each row's index in `plan.filters`, or DAMAGED.
    settings_index: Array
    #: float64 (rows, fields of LEVELS).
    levels: Array
    energies: Array
    #: Reads each row's channel, as an array on the host.
    read_channels: Callable[[], Integers]
    #: What lasts from one batch to the next. Only one thread at a time uses it.
    store: dict[Hashable, Any]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, rows: slice | Integers) -> "Batch":
        on_device = rows if isinstance(rows, slice) else self.xp.asarray(rows)
        return dataclasses.replace(
            self,
            samples=self.samples[on_device],
            settings_index=self.settings_index[on_device],
            levels=self.levels[on_device],
            energies=self.energies[on_device],
            read_channels=lambda: self.read_channels()[rows],
        )

    @cached_property
    def raw(self) -> Array:
        """w, the samples as the file has them."""
        return self.samples.copy()

    @cached_property
    def signal(self) -> Array:
        """x, the samples about their baseline and with positive pulses, as float32."""
        return self._trace(corrected=False)

    @cached_property
    def corrected(self) -> Array:
        """y, the signal after pole-zero correction, as float32."""
        return self._trace(corrected=True)

    @cached_property
    def time(self) -> Array:
        """The `pulse_time` of each row's tallest pulse, in samples. It is NaN with no pulse."""
        return self.level("tallest").copy()

    @cached_property
    def energy(self) -> Array:
        """The result's `energy`."""
        return self.energies.copy()

    @cached_property
    def channel(self) -> Array:
        """The result's `channel`, or zeros if the waveforms have none."""
        return self.xp.array(self.read_channels())

    def window(self, trace: Array, start: Time, length: Time, at: Time | None = None) -> Array:
        """Cut `length` from each row of `trace`, from its pulse's time (or `at`) plus `start`.

        Both ends are rounded to whole samples. The values are floats, and a row is NaN if it has
        no pulse or its window leaves the record.
        """
        if getattr(trace, "shape", None) != self.samples.shape:
            raise SettingsError("window takes a whole trace, such as batch.signal")
        size = _LENGTH.in_samples(_LENGTH.checked(length), self.sample_period)
        if size > trace.shape[1]:
            raise SettingsError(f"a window of {size} samples is longer than the record")
        shift = _START.in_samples(_START.checked(start), self.sample_period) + 0.5 + TIME_TIE
        fixed = math.nan if at is None else _AT.in_samples(_AT.checked(at), self.sample_period)
        is_double = trace.dtype.itemsize > 4 or (
            trace.dtype.kind in "iu" and trace.dtype.itemsize > 2
        )
        trace = self.xp.ascontiguousarray(trace, "f8" if is_double else "f4")
        out = self.xp.empty((len(self), size), trace.dtype)
        if self.xp is np:
            _cut(trace, self.records, fixed, shift, out)
        else:
            name = "cut_doubles" if is_double else "cut_floats"
            self.launch(_TRACES, trace, fixed, shift, size, name=name, out=out)
        return out

    # The rest serves the built-in measurements.

    @property
    def records(self) -> NDArray[Any]:
        """`levels` as LEVELS records, on the CPU."""
        return np.asarray(self.levels.view(LEVELS)[:, 0])

    def level(self, name: str) -> Array:
        """Return one field of LEVELS for every row."""
        return self.levels[:, (LEVELS.names or ()).index(name)]

    def kept(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Return what `make` gave for an earlier batch, or else call it."""
        if key not in self.store:
            self.store[key] = make()
        return self.store[key]  # type: ignore[no-any-return]

    def run(
        self, loop: Callable[..., None], file: Path, *arguments: Any, outputs: int = 1
    ) -> Array:
        """Call `loop` on a CPU, or the kernel `measure` of `file` on a GPU. Return what it wrote.

        `loop` gets the samples, the FILTER records, each row's index in those, the LEVELS records,
        the float64 (outputs, rows) array to fill, and then `arguments`. The kernel gets the first
        five as one `Rows` of record.cuh.
        """
        out = self.xp.empty((outputs, len(self)))
        if self.xp is np:
            index = self.settings_index.clip(min=0)
            loop(self.samples, self.plan.filters, index, self.records, out, *arguments)
        else:
            self.launch(file, *arguments, name="measure", out=out)
        return out

    def launch(self, file: Path, *arguments: Any, name: str, out: Array, shared: int = 0) -> None:
        """Launch a kernel in which a warp owns a row. `shared` is its bytes of shared memory."""
        from nabviz.measurements.cuda import launch

        launch(self, file, name, out, arguments, shared)

    def _trace(self, corrected: bool) -> Array:
        out = self.xp.empty(self.samples.shape, np.float32)
        if self.xp is np:
            index = self.settings_index.clip(min=0)
            _fill(self.samples, self.plan.filters, index, self.records, out, corrected)
        else:
            self.launch(_TRACES, name="corrected" if corrected else "signal", out=out)
        return out


def filtered_batch(
    plan: Plan, sample_period: float | None, samples: NDArray[Any], channels: Integers | None
) -> Batch:
    """Filter a few waveforms on the CPU, and return them as a batch to measure."""
    samples = np.require(samples, requirements=("C", "W"))
    numbers = np.zeros(len(samples), int) if channels is None else channels
    index = np.zeros(len(samples), np.int32)
    if plan.settings.channels:
        index = plan.settings_index(numbers)
    features, levels = analyse(plan, samples, index, with_traces=False)
    found = levels.view(float).reshape(len(samples), LEVEL_COUNT), features.waveforms["energy"]
    return Batch(np, plan, sample_period, samples, index, *found, lambda: numbers, {})


@compiled
def _fill(
    samples: NDArray[Any],
    filters: NDArray[Any],
    index: NDArray[np.int32],
    levels: NDArray[Any],
    out: NDArray[np.float32],
    corrected: bool,
) -> None:
    for i in range(len(samples)):
        raw, f, trace = samples[i], filters[index[i]], out[i]
        sign, c, zero, lift = f.sign, f.pole_zero, levels[i].zero, -levels[i].offset
        if not corrected:
            for n in range(len(raw)):
                trace[n] = sign * (raw[n] - zero)
            continue
        for n in range(len(raw)):
            x = sign * (raw[n] - zero)
            trace[n] = x + lift
            lift += c * x


@compiled
def _cut(
    trace: NDArray[Any], levels: NDArray[Any], at: float, shift: float, out: NDArray[Any]
) -> None:
    size = out.shape[1]
    for i in range(len(trace)):
        begin = (levels[i].tallest if math.isnan(at) else at) + shift
        if 0 <= begin < trace.shape[1] - size + 1:
            out[i] = trace[i, int(begin) : int(begin) + size]
        else:
            out[i] = math.nan
