"""Two passes over the slabs, with the exchange in the first."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nabviz.arrays import Array, is_device_array
from nabviz.errors import DeviceError, NabvizError, SettingsError, first_line, one_of
from nabviz.fourier.volume import crew, exchange, inputs
from nabviz.fourier.volume.cpu import Worker
from nabviz.fourier.volume.flow import Line, Stage, Step, flow
from nabviz.fourier.volume.layout import Shape, shaped
from nabviz.fourier.volume.ranks import TIMEOUT, Ranks, ranks_of
from nabviz.gpu import labels_of
from nabviz.units import whole

#: The power of the volume's size that a forward transform is divided by.
NORMS = {"backward": 0.0, "ortho": 0.5, "forward": 1.0}
_TRANSFORMS = ("2-D FFT", "1-D FFT")


class Span(NamedTuple):
    """One chunk in one stage. Times are in seconds from the start of the transform."""

    worker: int
    stage: str
    chunk: int
    start: float
    end: float


class SlabPlan:
    """Forward and inverse 3-D FFTs of one shape. Keeps its buffers and cuFFT plans for reuse.

    A volume's slabs lie along axis 0, and its spectrum's along axis 1, cut as `numpy.array_split`
    does. With `comm`, every rank makes the plan and each call, and passes only its own slab.

    device: one, a list with a slab for each, or "cuda:all". Ranks take a machine's cards in turn.
    memory: bytes, or text such as "2 GB", that each slab's worker may allocate on its device,
        besides the arrays passed and returned. A host volume that needs more goes through in turn.
    overlap: False takes one chunk at a time through all the stages.
    chunks: the least number of chunks to a slab. More overlap better, but each costs time.
    norm: "backward", "ortho" or "forward", as in `numpy.fft`.
    timeout: the seconds that a rank waits for the others before it ends them all.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = np.complex64,
        *,
        device: str | Sequence[str] = "auto",
        memory: int | str | None = None,
        comm: Any = None,
        overlap: bool = True,
        chunks: int | None = None,
        norm: str = "backward",
        timeout: float = TIMEOUT,
    ) -> None:
        self._ranks, self._turn = ranks_of(comm, timeout), threading.Lock()
        with self._ranks.together(), explained():
            self.shape, self.dtype = _shape(shape), _dtype(dtype)
            self._norm, self.overlap = one_of("norm", norm, NORMS), overlap
            chunks = None if chunks is None else whole("chunks", chunks)
            self._layout, self._workers = crew.assemble(
                self.shape, self.dtype, device, self._ranks, memory, chunks
            )
        self._budget = self._workers[0].budget
        #: Whether a host volume is too large for `memory`, and so crosses the bus in each pass.
        self.in_turn = not self._budget.resident
        what = f"FFT of {self.shape} {self.dtype}, {self._budget.chunks} chunks, norm={self._norm}"
        self._calls, self._began = (f"a forward {what}", f"an inverse {what}"), 0.0
        self._steps: list[Step] = []

    @property
    def timeline(self) -> list[Span]:
        """When each chunk of the last transform was in each stage, in this process."""
        return [
            Span(worker, stage, chunk, *(time - self._began for time in mark.times()))
            for worker, stage, chunk, mark in self._steps
        ]

    def slabs(self, axis: int = 0) -> list[slice]:
        """By device or rank, its part of the volume (axis 0) or of the spectrum (axis 1)."""
        if axis not in (0, 1):
            raise SettingsError(f"Slabs lie along axis 0 or 1, not {axis!r}")
        return [slice(slab.start, slab.stop) for slab in self._layout.slabs(axis)]

    def empty(self, axis: int = 0) -> Array:
        """A host array for the volume, or for this rank's slab along `axis`. Pinned for a GPU."""
        self.slabs(axis)
        own = self._layout.slab_shape(self._ranks.rank, axis)
        with explained():
            return self._workers[0].empty_on_host(own if self._ranks.size > 1 else self.shape)

    def forward(self, volume: Any, out: Any = None) -> Any:
        """`numpy.fft.fftn`, in the form that `volume` has: NumPy or CuPy, whole or in slabs."""
        return self._call(volume, out, inverse=False)

    def inverse(self, spectrum: Any, out: Any = None) -> Any:
        """`numpy.fft.ifftn`, likewise."""
        return self._call(spectrum, out, inverse=True)

    def __repr__(self) -> str:
        rank = f", rank {self._ranks.rank} of {self._ranks.size}" * (self._ranks.size > 1)
        shape = " × ".join(map(str, self.shape))
        devices = ", ".join(labels_of([worker.device for worker in self._workers]))
        return f"<SlabPlan: {shape} {self.dtype} on {devices}{rank}{', in turn' * self.in_turn}>"

    def _call(self, given: Any, out: Any, inverse: bool) -> Any:
        axis, numbers = int(inverse), [worker.number for worker in self._workers]
        with self._turn, self._ranks.together(), explained():
            sources = inputs.slabs_of(given, self._layout, numbers, axis, "The volume")
            if out is None:
                out = self._output(given, is_device_array(sources[0]), 1 - axis)
            else:
                is_whole = self._ranks.size == 1 and not isinstance(given, list | tuple)
                inputs.check_out(out, given, self.dtype, is_whole)
            targets = inputs.slabs_of(out, self._layout, numbers, 1 - axis, "out")
            if not self._workers[0].device.is_gpu and any(map(is_device_array, sources + targets)):
                raise SettingsError("This plan is for the CPU, and cannot take CuPy arrays")
            sources = [inputs.readable(each, self.dtype) for each in sources]
            self._ranks.share(self._calls[inverse])
            self._began, self._steps = perf_counter(), []
            try:
                self._steps = self._transform(sources, targets, inverse)
            except BaseException:
                for worker in self._workers:
                    worker.end_threads()
                raise
        return out

    def _output(self, given: Any, on_device: bool, axis: int) -> Any:
        def empty(worker: Worker, shape: Shape) -> Array:
            return worker.empty(shape) if on_device else np.empty(shape, self.dtype)

        is_list = isinstance(given, list | tuple)
        if not is_list and self._ranks.size == 1:
            return empty(self._workers[0], self.shape)
        slabs = [empty(each, self._layout.slab_shape(each.number, axis)) for each in self._workers]
        return slabs if is_list else slabs[0]

    def _transform(self, sources: list[Array], targets: list[Array], inverse: bool) -> list[Step]:
        axis, power = int(inverse), NORMS[self._norm]
        scale = math.prod(self.shape) ** -(1 - power if inverse else power)
        depth, worker = self._budget.depth if self.overlap else 1, self._workers[0]
        if self._layout.workers == 1 and all(map(worker.holds, sources + targets)):
            return [_undivided(worker, targets[0], sources[0], inverse, scale)]
        inputs.settle(sources + targets)
        middles = [self._middle(*each) for each in zip(self._workers, targets, strict=True)]
        first, second = [], []
        for worker, *slabs in zip(self._workers, sources, middles, targets, strict=True):
            source, middle, target = slabs
            worker.start()
            sweep = exchange.Sweep(worker, self._layout, axis, depth)
            if isinstance(self._ranks, Ranks) and self._ranks.size > 1:
                leaving = exchange.between_ranks(sweep, middle, self._ranks)
            else:
                leaving = exchange.between_devices(sweep, middles)
            # Scaling is a pass over memory of its own. Here the exchange hides it.
            first.append(_chunked(sweep, source, leaving, inverse, scale))
            sweep = exchange.Sweep(worker, self._layout, 1 - axis, depth)
            if worker.holds(target):
                second.append(_in_place(worker, target, 1 - axis, inverse))
            else:
                second.append(_chunked(sweep, middle, exchange.send_back(sweep, target), inverse))
        return flow(first, depth) + flow(second, depth)

    def _middle(self, worker: Worker, target: Array) -> Array:
        """Where a slab waits between the passes."""
        if worker.holds(target) or self.in_turn:
            return target
        largest = max(math.prod(self._layout.slab_shape(worker.number, axis)) for axis in (0, 1))
        return shaped(worker.buffer("slab", 0, largest), target.shape)


def _local(
    worker: Worker, target: Array, source: Array, axis: int, inverse: bool, scale: float = 1
) -> None:
    if target.size:
        worker.transform(target, source, axis, inverse)
        if scale != 1:
            target *= scale


def _chunked(
    sweep: exchange.Sweep, slab: Array, leaving: list[Stage], inverse: bool, scale: float = 1
) -> Line:
    worker, buffer, chunk = sweep.worker, sweep.buffers(), sweep.within(slab)
    arriving = [] if worker.holds(slab) else exchange.bring_in(sweep, slab)

    def work(k: int) -> None:
        target = buffer(k)
        _local(worker, target, target if arriving else chunk(k), sweep.axis, inverse, scale)

    return Line(worker, [*arriving, Stage(_TRANSFORMS[sweep.axis], work), *leaving], sweep.count)


def _in_place(worker: Worker, slab: Array, axis: int, inverse: bool) -> Line:
    stage = Stage(_TRANSFORMS[axis], lambda _: _local(worker, slab, slab, axis, inverse))
    return Line(worker, [stage], 1)


def _undivided(worker: Worker, target: Array, source: Array, inverse: bool, scale: float) -> Step:
    def work() -> None:
        _local(worker, target, source, 0, inverse)
        _local(worker, target, target, 1, inverse, scale)

    return worker.number, "3-D FFT", 0, worker.run_now(work)


def _shape(shape: Any) -> Shape:
    lengths = tuple(shape) if np.iterable(shape) else ()
    if len(lengths) != 3:
        raise SettingsError(f"A volume has three lengths, not {str(shape)[:60]}")
    return tuple(whole("Each of a volume's three lengths", each) for each in lengths)


def _dtype(dtype: Any) -> np.dtype[Any]:
    with suppress(TypeError, ValueError, SyntaxError):
        known: np.dtype[Any] = np.dtype(dtype)
        if known in (np.complex64, np.complex128):
            return known
    raise SettingsError(f"dtype must be complex64 or complex128, not {dtype!r}")


@contextmanager
def explained() -> Iterator[None]:
    """What the machine can cause becomes one of our errors."""
    try:
        yield
    except MemoryError as error:
        raise NabvizError(
            f"No memory for the 3-D FFT ({first_line(error)}); keep the volume on the host, and "
            "transform it in place with out="
        ) from error
    except RuntimeError as error:
        if not type(error).__module__.startswith("cupy"):
            raise
        raise DeviceError(f"The 3-D FFT failed on the GPU: {first_line(error)}") from error
