"""`fft3d`, `ifft3d` and `SlabPlan`.

A transform makes two passes over the slabs. The first pass transforms the axes that a slab holds
whole, and exchanges the data between the workers. The second pass transforms the rest.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nabviz.arrays import Array, is_device_array
from nabviz.errors import DeviceError, InputError, NabvizError, SettingsError, first_line, one_of
from nabviz.fourier.volume import inputs
from nabviz.fourier.volume.cpu import Worker
from nabviz.fourier.volume.layout import Shape, resized, shaped
from nabviz.fourier.volume.ranks import TIMEOUT, Ranks, ranks_of
from nabviz.fourier.volume.stages import (
    Chain,
    Stage,
    Step,
    Sweep,
    between_devices,
    between_ranks,
    bring_in,
    run_stages,
    send_back,
)
from nabviz.fourier.volume.workers import make_workers
from nabviz.gpu import labels_of
from nabviz.units import whole

#: For each norm, a forward transform is divided by the number of items raised to this power.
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
    """Forward and inverse 3-D FFTs of one shape, which reuse their buffers and cuFFT plans.

    Each device or MPI rank is a worker that owns one slab. A volume is cut into slabs along axis 0,
    and its spectrum along axis 1, in the way that `numpy.array_split` cuts.

    Parameters
    ----------
    shape : sequence of int
        The three lengths of the whole volume.
    dtype : numpy.complex64 or numpy.complex128
        The type in which the transform is computed and returned.
    device : str or list of str
        One device, "cuda:all", or a list with a device for each slab. The MPI ranks of a machine
        take its GPUs in rotation.
    memory : int or str, optional
        What each worker may allocate on its device, in bytes or as text such as "2 GB". The arrays
        passed and returned are not counted. If a slab of a host volume does not fit, it passes
        through the device in chunks, and `plan.in_turn` is True.
    comm : mpi4py communicator, optional
        Every rank must make the plan and every call, and passes only its own slab.
    overlap : bool
        If False, each chunk goes through all the stages before the next chunk starts.
    chunks : int, optional
        The smallest number of chunks in a slab. More chunks overlap better, but each costs time.
    norm : {"backward", "ortho", "forward"}
        The scaling, as in `numpy.fft`.
    timeout : float
        The time in seconds that a rank waits for the others before it ends the whole job.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.fourier import SlabPlan
    >>> plan = SlabPlan((4, 6, 8))
    >>> volume = np.ones((4, 6, 8), np.complex64)
    >>> np.allclose(plan.inverse(plan.forward(volume)), volume)
    True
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
        self._ranks, self._lock = ranks_of(comm, timeout), threading.Lock()
        with self._ranks.together(), translated_errors():
            self.shape, self.dtype = _shape(shape), _dtype(dtype)
            self._norm, self.overlap = one_of("norm", norm, NORMS), overlap
            chunks = None if chunks is None else whole("chunks", chunks)
            self._layout, self._workers = make_workers(
                self.shape, self.dtype, device, self._ranks, memory, chunks
            )
        self._budget = self._workers[0].budget
        #: True if a host volume is too large for `memory`, and so is uploaded again for each pass.
        self.in_turn = not self._budget.resident
        what = f"FFT of {self.shape} {self.dtype}, {self._budget.chunks} chunks, norm={self._norm}"
        self._calls, self._began = (f"a forward {what}", f"an inverse {what}"), 0.0
        self._steps: list[Step] = []

    @property
    def timeline(self) -> list[Span]:
        """When each chunk of the last transform was in each stage, for the workers of this process.

        Returns
        -------
        list of Span
            Each has `worker`, `stage` and `chunk`, and `start` and `end` in seconds.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.fourier import SlabPlan
        >>> plan = SlabPlan((4, 6, 8), device=["cpu", "cpu"])
        >>> spectrum = plan.forward(np.ones((4, 6, 8), np.complex64))
        >>> sorted({span.stage for span in plan.timeline})
        ['1-D FFT', '2-D FFT', 'exchange']
        """
        return [
            Span(worker, stage, chunk, *(time - self._began for time in completion.times()))
            for worker, stage, chunk, completion in self._steps
        ]

    def slabs(self, axis: int = 0) -> list[slice]:
        """Return the part of the volume or spectrum that each device or rank owns.

        Parameters
        ----------
        axis : {0, 1}
            0 for the slabs of the volume, or 1 for the slabs of the spectrum.

        Returns
        -------
        list of slice
            One slice along `axis` for each device or rank.

        Examples
        --------
        >>> from nabviz.fourier import SlabPlan
        >>> SlabPlan((5, 6, 8), device=["cpu", "cpu"]).slabs()
        [slice(0, 3, None), slice(3, 5, None)]
        """
        if axis not in (0, 1):
            raise SettingsError(f"Slabs lie along axis 0 or 1, not {axis!r}")
        return [slice(slab.start, slab.stop) for slab in self._layout.slabs(axis)]

    def empty(self, axis: int = 0) -> Array:
        """Return an empty host array for the volume, or under MPI for this rank's slab.

        Parameters
        ----------
        axis : {0, 1}
            0 for the slabs of the volume, or 1 for the slabs of the spectrum.

        Returns
        -------
        numpy.ndarray
            For a GPU the array is in pinned memory, which saves a copy in every transform.

        Examples
        --------
        >>> from nabviz.fourier import SlabPlan
        >>> SlabPlan((4, 6, 8)).empty().shape
        (4, 6, 8)
        """
        self.slabs(axis)
        own = self._layout.slab_shape(self._ranks.rank, axis)
        with translated_errors():
            return self._workers[0].empty_on_host(own if self._ranks.size > 1 else self.shape)

    def forward(self, volume: Any, out: Any = None) -> Any:
        """Compute the 3-D FFT, as `numpy.fft.fftn` does.

        Parameters
        ----------
        volume : array or list of arrays
            A whole NumPy or CuPy volume, or a list of its slabs along axis 0. Under MPI, pass
            only this rank's slab.
        out : array or list of arrays, optional
            Where to write the result. `out=volume` transforms a whole volume in place.

        Returns
        -------
        array or list of arrays
            The spectrum, in the same form as `volume`. Slabs are cut along axis 1.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.fourier import SlabPlan
        >>> plan = SlabPlan((4, 6, 8))
        >>> float(plan.forward(np.ones((4, 6, 8), np.complex64))[0, 0, 0].real)
        192.0
        """
        return self._call(volume, out, inverse=False)

    def inverse(self, spectrum: Any, out: Any = None) -> Any:
        """Compute the inverse 3-D FFT, as `numpy.fft.ifftn` does.

        Parameters
        ----------
        spectrum : array or list of arrays
            A whole NumPy or CuPy spectrum, or a list of its slabs along axis 1. Under MPI, pass
            only this rank's slab.
        out : array or list of arrays, optional
            Where to write the result. `out=spectrum` transforms a whole spectrum in place.

        Returns
        -------
        array or list of arrays
            The volume, in the same form as `spectrum`. Slabs are cut along axis 0.

        Examples
        --------
        >>> import numpy as np
        >>> from nabviz.fourier import SlabPlan
        >>> plan = SlabPlan((4, 6, 8))
        >>> round(float(plan.inverse(np.ones((4, 6, 8), np.complex64))[0, 0, 0].real), 3)
        1.0
        """
        return self._call(spectrum, out, inverse=True)

    def __repr__(self) -> str:
        rank = f", rank {self._ranks.rank} of {self._ranks.size}" if self._ranks.size > 1 else ""
        in_turn = ", in turn" if self.in_turn else ""
        shape = " × ".join(map(str, self.shape))
        devices = ", ".join(labels_of([worker.device for worker in self._workers]))
        return f"<SlabPlan: {shape} {self.dtype} on {devices}{rank}{in_turn}>"

    def _call(self, given: Any, out: Any, inverse: bool) -> Any:
        axis, numbers = int(inverse), [worker.number for worker in self._workers]
        with self._lock, self._ranks.together(), translated_errors():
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
        inputs.wait_for_streams(sources + targets)
        middles = [self._middle(*each) for each in zip(self._workers, targets, strict=True)]
        first, second = [], []
        for worker, *slabs in zip(self._workers, sources, middles, targets, strict=True):
            source, middle, target = slabs
            worker.start()
            sweep = Sweep(worker, self._layout, axis, depth)
            if isinstance(self._ranks, Ranks) and self._ranks.size > 1:
                leaving = between_ranks(sweep, middle, self._ranks)
            else:
                leaving = between_devices(sweep, middles)
            # Scaling reads the data once more. In the first pass, the exchange hides that time.
            first.append(_chunked(sweep, source, leaving, inverse, scale))
            sweep = Sweep(worker, self._layout, 1 - axis, depth)
            if worker.holds(target):
                second.append(_in_place(worker, target, 1 - axis, inverse))
            else:
                second.append(_chunked(sweep, middle, send_back(sweep, target), inverse))
        return run_stages(first, depth) + run_stages(second, depth)

    def _middle(self, worker: Worker, target: Array) -> Array:
        """Return the array that holds a worker's slab between the two passes."""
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
    sweep: Sweep, slab: Array, leaving: list[Stage], inverse: bool, scale: float = 1
) -> Chain:
    worker, buffer, chunk = sweep.worker, sweep.buffers(), sweep.within(slab)
    arriving = [] if worker.holds(slab) else bring_in(sweep, slab)

    def work(k: int) -> None:
        target = buffer(k)
        _local(worker, target, target if arriving else chunk(k), sweep.axis, inverse, scale)

    return Chain(worker, [*arriving, Stage(_TRANSFORMS[sweep.axis], work), *leaving], sweep.count)


def _in_place(worker: Worker, slab: Array, axis: int, inverse: bool) -> Chain:
    stage = Stage(_TRANSFORMS[axis], lambda _: _local(worker, slab, slab, axis, inverse))
    return Chain(worker, [stage], 1)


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
def translated_errors() -> Iterator[None]:
    """Turn a lack of memory, or an error from CUDA, into a NabvizError."""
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


def fft3d(volume: Any, *, out: Any = None, **options: Any) -> Any:
    """Compute the 3-D FFT of a volume, as `numpy.fft.fftn` does, on one or more devices.

    To transform many volumes of one shape, a `SlabPlan` is faster.

    Parameters
    ----------
    volume : array or list of arrays
        A whole NumPy or CuPy volume, or a list of its slabs along axis 0. Under MPI, pass only
        this rank's slab.
    out : array or list of arrays, optional
        Where to write the result. `out=volume` transforms a whole volume in place.
    **options
        device, memory, comm, overlap, chunks, norm and timeout, as for `SlabPlan`.

    Returns
    -------
    array or list of arrays
        The spectrum, in the same form as `volume`. Slabs are cut along axis 1.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.fourier import fft3d
    >>> volume = np.random.default_rng(0).normal(size=(4, 6, 8))
    >>> np.allclose(fft3d(volume), np.fft.fftn(volume))
    True
    """
    return _transform_once(volume, out, options, inverse=False)


def ifft3d(spectrum: Any, *, out: Any = None, **options: Any) -> Any:
    """Compute the inverse 3-D FFT, as `numpy.fft.ifftn` does, on one or more devices.

    Parameters
    ----------
    spectrum : array or list of arrays
        A whole NumPy or CuPy spectrum, or a list of its slabs along axis 1. Under MPI, pass only
        this rank's slab.
    out : array or list of arrays, optional
        Where to write the result. `out=spectrum` transforms a whole spectrum in place.
    **options
        device, memory, comm, overlap, chunks, norm and timeout, as for `SlabPlan`.

    Returns
    -------
    array or list of arrays
        The volume, in the same form as `spectrum`. Slabs are cut along axis 0.

    Examples
    --------
    >>> import numpy as np
    >>> from nabviz.fourier import fft3d, ifft3d
    >>> volume = np.random.default_rng(0).normal(size=(4, 6, 8))
    >>> np.allclose(ifft3d(fft3d(volume)), volume)
    True
    """
    return _transform_once(spectrum, out, options, inverse=True)


def _transform_once(given: Any, out: Any, options: dict[str, Any], inverse: bool) -> Any:
    """Make a plan that fits the volume, use it once, and drop it."""
    if out is None and _needs_no_slabs(given, options):
        import cupy  # CuPy keeps its cuFFT plans from one call to the next.

        norm = one_of("norm", options.get("norm", "backward"), NORMS)
        with given.device, translated_errors():
            whole = given.astype(inputs.complex_type(given.dtype), order="C", copy=False)
            return (cupy.fft.ifftn if inverse else cupy.fft.fftn)(whole, norm=norm)
    ranks, axis = ranks_of(options.get("comm"), options.get("timeout", TIMEOUT)), int(inverse)
    with ranks.together():
        for name in options:
            known = one_of("option", name, SlabPlan.__init__.__kwdefaults__ or ())
            if known != name:
                raise SettingsError(f"Unknown option {name!r}; did you mean {known!r}?")
        arrays = inputs.arrays_in(given)
        dtype = np.result_type(*(inputs.complex_type(each.dtype) for each in arrays))
        thickness = sum(each.shape[axis] for each in arrays)
        thickness = sum(ranks.share(f"slabs of {dtype}", thickness))
        shape = resized(arrays[0].shape, axis, thickness)
        if 0 in shape:
            raise InputError(f"The volume is empty: its shape is {shape}")
        device = _devices(arrays, options.get("device", "auto"))
    plan = SlabPlan(shape, dtype, **options | {"device": device})
    return (plan.inverse if inverse else plan.forward)(given, out)


def _needs_no_slabs(given: Any, options: dict[str, Any]) -> bool:
    """Return whether `given` is a whole volume on a GPU that can be transformed where it is."""
    if not (is_device_array(given) and given.ndim == 3 and given.size):
        return False
    stays = str(options.get("device", "auto")) in ("auto", "cuda", f"cuda:{given.device.id}")
    return stays and set(options) <= {"device", "norm"}


def _devices(arrays: list[Array], device: Any) -> Any:
    """Choose each slab's device.

    CuPy slabs stay where they are by default. A device that is named once takes all the slabs.
    """
    word = str(device).strip().lower()
    if is_device_array(arrays[0]) and word in ("auto", "cuda"):
        return [f"cuda:{each.device.id}" for each in arrays]
    is_one = isinstance(device, str) and "," not in word and word != "cuda:all"
    return [device] * len(arrays) if is_one and len(arrays) > 1 else device
