"""The steps of the sparse FFT on a GPU: buffers and launches for the kernels in the .cu files."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupy.cuda import cufft
from cupyx.scipy.fftpack import get_fft_plan
from numpy.typing import NDArray

from nabviz.arrays import Array
from nabviz.fourier.sparse.gather import Gather, Reading, gather_into, power_of_two_from
from nabviz.fourier.sparse.peeling import MACROS, PROBES, REACH, STATE, Pass
from nabviz.fourier.sparse.tones import NO_TONES, TONE, Comparison, Tones, power_of
from nabviz.fourier.sparse.voting import MOST_LOOPS, Loops
from nabviz.gpu import memory
from nabviz.gpu.kernels import Kernel, kernel
from nabviz.gpu.memory import device_bytes, download, pinned, upload
from nabviz.gpu.sources import c_type

xp = cupy
using, to_device, to_host = memory.on_device, memory.to_device, cupy.asnumpy
_GATHER, _CHECK, _PEEL, _VOTE, _STRONGEST = (
    Path(__file__).with_name(f"{name}.cu")
    for name in ("gather", "check", "peel", "vote", "strongest")
)
_THREADS = 128


def _blocks(items: int) -> int:
    return -(-items // _THREADS)


def _part_type(dtype: np.dtype[Any]) -> str:
    return c_type(f"f{dtype.itemsize // 2}" if dtype.kind == "c" else dtype)


def wait() -> None:
    cupy.cuda.get_current_stream().synchronize()


def spectrum(x: Array) -> Array:
    """Return the FFT of `x`. For real samples, return only its first half."""
    return cupy.fft.fft(x) if x.dtype.kind == "c" else cupy.fft.rfft(x)


def strongest(values: Array, count: int) -> Array:
    """Return the indices of the `count` largest values. strongest.cu explains the method."""
    size, real = len(values), _part_type(values.dtype)
    groups = min(size, power_of_two_from(max(math.sqrt(size * count) / 2, count, 1 << 18)))
    peaks = cupy.empty(groups, np.uint32)
    find_peaks = kernel(_STRONGEST, "find_peaks", REAL=real)
    find_peaks(_blocks(groups), _THREADS, values, size, groups, peaks)
    chosen = peaks.argsort()[-count:]
    if groups == size:
        return chosen
    members = count * -(-size // groups)
    indices, keys = cupy.empty(members, np.int64), cupy.empty(members, np.uint32)
    kernel(_STRONGEST, "list_members", REAL=real)(
        _blocks(members), _THREADS, values, size, groups, chosen, count, members, indices, keys
    )
    return indices[keys.argsort()[-count:]]


class Reader:
    """Reads the rows of a `Gather` from the signal, and transforms them into buckets.

    A signal in host memory is read by the CPU, so that only the rows are uploaded.
    """

    def __init__(self, gather: Gather) -> None:
        self._gather, self.samples = gather, gather.samples
        self.flat = cupy.empty(gather.length, complex)
        self._buckets = gather.split(self.flat)
        self._tables = to_device(gather.rows), to_device(gather.windows)
        self._grid = _blocks(gather.widest), len(gather.rows)
        self._kernels: dict[np.dtype[Any], Kernel] = {}
        self._staged: NDArray[np.complex128] | None = None
        self._ffts: list[Any] = []

    def read(self, x: Array) -> None:
        if isinstance(x, np.ndarray):
            if self._staged is None:
                self._staged = pinned(len(self.flat), complex)
            gather_into(self._staged, x, self._gather)
            upload(self.flat, self._staged)
            return
        if x.dtype not in self._kernels:
            macros = {"SAMPLE": _part_type(x.dtype), "IS_COMPLEX": int(x.dtype.kind == "c")}
            self._kernels[x.dtype] = kernel(_GATHER, "gather", **macros)
        self._kernels[x.dtype](
            self._grid, _THREADS, x, np.int64(x.strides[0]), len(x),
            int(self._gather.tapered), *self._tables, self.flat,
        )  # fmt: skip

    def transformed(self, readings: int = 1) -> list[Array]:
        """Transform the first `readings` readings in place, and return their buckets."""
        buckets = self._buckets[:readings]
        self._ffts = self._ffts or [get_fft_plan(rows, axes=-1) for rows in buckets]
        for fft, rows in zip(self._ffts, buckets, strict=True):
            fft.fft(rows, rows, cufft.CUFFT_FORWARD)
        return buckets


class _Synthesizer:
    """Adds to `model` the values that a list of tones predicts for the check's samples.

    The tones and their count are both in device memory.
    """

    def __init__(self, n: int, fresh: Reading) -> None:
        times = fresh.offsets[:, None] + np.outer(fresh.strides, np.arange(fresh.size))
        self._n, self._times = n, to_device(times % n)

    def __call__(self, tones: Array, count: Array, expected: int, model: Array) -> None:
        samples = self._times.size
        grid = _blocks(samples), min(expected // 8 + 1, 512)
        synthesize = kernel(_CHECK, "synthesize")
        synthesize(grid, _THREADS, tones, count, self._n, self._times, samples, model)


class Checker:
    """Compares a list of tones with samples that the search did not use."""

    def __init__(self, n: int, fresh: Reading) -> None:
        self._reader, self._synthesize = Reader(Gather([fresh])), _Synthesizer(n, fresh)
        self.samples = self._reader.samples
        self._both = pinned(2 * self.samples, complex).reshape(2, -1)

    def compare(self, x: Array, tones: Tones) -> Comparison:
        model, listed = cupy.zeros(self.samples, complex), device_bytes(len(tones), TONE)
        upload(listed, tones)
        self._synthesize(listed, to_device(np.array([len(tones)], np.int64)), len(tones), model)
        self._reader.read(x)
        download(self._both[0], self._reader.flat)
        download(self._both[1], model)
        wait()
        return self._both[0], self._both[1]


class Peeler:
    """Runs several passes of method="sparse" without waiting for the host between them.

    The first Peeler of a plan is given `fresh` samples. It runs in every call, so the time of each
    launch matters. It therefore also checks its own tones, leaving the result in `compared`, and
    replays its launches as one CUDA graph.
    """

    def __init__(
        self, passes: Sequence[Pass], k: int, *, tapered: bool = False, fresh: Reading | None = None
    ) -> None:
        readings = [each.reading for each in passes]
        self.reader = Reader(Gather([*readings, fresh] if fresh else readings, tapered))
        self._records = [to_device(each.record().view(np.uint8)) for each in passes]
        self._k, self._sizes = k, [each.size for each in readings]
        self._power = cupy.empty(max(self._sizes))
        self.compared: Comparison | None = None
        self._graph: Any = None
        if fresh:
            checked = fresh.size * len(fresh.offsets)
            self._start_from(NO_TONES, checked)
            self._synthesize = _Synthesizer(passes[0].n, fresh)
            self.compared = pinned(checked, complex), self._outcome["model"][0]
            self._record()

    def peel(self, known: Tones) -> tuple[Tones, np.void]:
        """Return all tones so far, and the final state. The next call overwrites both."""
        if self._graph is None:
            self._start_from(known)
            self._launch()
        else:
            assert not len(known)
            self._graph.launch(cupy.cuda.get_current_stream())
        wait()
        state = self._state[0]
        if (count := state["count"]) <= len(self._head):
            return self._head[:count], state
        tones = np.empty(count, TONE)
        download(tones, self._tones)
        wait()
        return tones, state

    def _start_from(self, known: Tones, checked: int = 0) -> None:
        """Put the state and the tones in one buffer, so that one copy resets or fetches both."""
        room = len(known) + sum(self._sizes)  # A bucket lists one tone at most.
        expected = min(room, max(self._k, len(known)) + 64)
        front = [("state", STATE), ("model", "c16", (checked,))]
        self._blank = pinned(1, front)
        self._blank["state"] = len(known), power_of(known["amplitude"]).max(initial=0), 0, 0, 0, 0
        self._blank["model"] = 0
        self._outcome = pinned(1, [*front, ("tones", TONE, (expected,))])
        self._state, self._head = self._outcome["state"], self._outcome["tones"][0]
        self._buffer = device_bytes(self._blank.nbytes + room * TONE.itemsize)
        self._tones, self._has_known = self._buffer[self._blank.nbytes :], len(known) > 0
        upload(self._tones, known)

    def _record(self) -> None:
        self.reader.flat.data.memset_async(0, self.reader.flat.nbytes)
        self._launch()  # Compiling and planning cannot be recorded.
        wait()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            self._launch()
            self._graph = stream.end_capture()

    def _launch(self) -> None:
        take_away, measure, find_noise, name_tones = (
            kernel(_PEEL, name, **MACROS)
            for name in ("take_away", "measure", "find_noise", "name_tones")
        )
        upload(self._buffer, self._blank)
        for k, buckets in enumerate(self.reader.transformed(len(self._records))):
            (rows, size), common = buckets.shape, (self._records[k], self._buffer)
            if k or self._has_known:
                grid = _blocks(2 * REACH * len(self._head)), rows
                take_away(grid, _THREADS, *common, self._tones, buckets)
            measure(_blocks(size), _THREADS, *common, buckets, self._power)
            find_noise(1, PROBES, *common, self._power)
            name_tones(_blocks(size), _THREADS, *common, buckets, self._power, self._tones)
        if self.compared:
            samples, model = self.compared[0], self._buffer[STATE.itemsize :]
            self._synthesize(self._tones, self._buffer, len(self._head), model)
            download(samples, self.reader.flat[-len(samples) :])
        download(self._outcome, self._buffer)


def _voting(name: str, loops: Loops, grid: tuple[int, ...], *arguments: Any) -> None:
    bits = loops.n.bit_length() - 1, loops.buckets.bit_length() - 1
    kernel(_VOTE, name, MOST_LOOPS=MOST_LOOPS)(grid, _THREADS, *bits, loops.strides, *arguments)


def vote(loops: Loops, voters: Array, marks: Array, allowed: Array, needed: int) -> Array:
    """Return the bins that the comb allows and whose buckets are marked in `needed` loops."""
    room, each = 8 * voters.shape[1], voters.shape[1]
    while True:
        bins, count = cupy.empty(room, np.int64), cupy.zeros(1, np.uint32)
        _voting(
            "vote", loops, (_blocks(each * loops.n // loops.buckets), len(marks) - needed + 1),
            loops.inverses, voters, each, marks, len(marks), needed, allowed, len(allowed),
            bins, room, count,
        )  # fmt: skip
        if (elected := int(count.get()[0])) <= room:
            return bins[:elected]
        room = elected


def estimate(loops: Loops, buckets: Array, bins: Array, amplitudes: Array) -> float:
    """Correct each amplitude by the median over its buckets. Return the largest correction."""
    step = cupy.zeros(1)
    arguments = loops.response, buckets, len(buckets), bins, len(bins), amplitudes, step
    _voting("estimate", loops, (_blocks(len(bins)),), *arguments)
    return float(step.get()[0])


def subtract(loops: Loops, buckets: Array, bins: Array, amplitudes: Array) -> None:
    grid = _blocks(len(bins)), len(buckets)
    _voting("subtract", loops, grid, loops.response, buckets, bins, len(bins), amplitudes)
