"""Lesson 3's measurements. Times are in seconds, and a multiply-add counts as two operations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from nabviz.course.clocks import queued_seconds, waited_seconds
from nabviz.course.matrices import COPIES, FOLDER, SECTOR_FLOATS, WIDTHS, grid_over
from nabviz.errors import DeviceError
from nabviz.gpu import cpu_cores
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import download, free_bytes, pinned, upload

Work = Callable[[], object]
_NUMPY: dict[str, Any] = {"add": np.add, "subtract": np.subtract, "multiply": np.matmul}
#: The error allowed, as a fraction of the largest element. float32 stays within it, but TF32, with
#: its 10-bit mantissa, does not.
_TOLERANCE = 3e-5


def fits(n: int) -> bool:
    """Return whether the GPU has room for three matrices, NumPy's answer and their comparison."""
    return 7 * 4 * n * n < free_bytes(None)


class Problem:
    """Two random n × n matrices, on the host and on the GPU, and c = a + b, a − b or a @ b.

    The methods `plain`, `tiled`, `patches` and `cublas` each return a function that launches that
    variant of the operation.
    """

    def __init__(self, operation: str, n: int) -> None:
        if not fits(n):
            raise DeviceError(f"The card has too little free memory for {n} × {n} matrices")
        self.operation, self.n = operation, n
        self.host = np.random.default_rng(n).random((3, n, n), np.float32)
        self.host -= 0.5
        self.numpy()
        self.a, self.b, self._expected = map(cupy.asarray, self.host)
        self.c = cupy.empty_like(self.a)
        self.operations = 2 * n**3 if operation == "multiply" else n**2

    def numpy(self) -> None:
        _NUMPY[self.operation](self.host[0], self.host[1], out=self.host[2])

    def plain(self, width: int, height: int) -> Work:
        launch = kernel(FOLDER / "plain.cu", f"{self.operation}_plain")
        return self._bound(launch, (width, height), (width, height))

    def tiled(self, side: int) -> Work:
        launch = kernel(FOLDER / "tiled.cu", f"{self.operation}_tiled", TILE=side)
        return self._bound(launch, (side, side), (side, side))

    def patches(self) -> Work:
        return self._bound(kernel(FOLDER / "patches.cu", "multiply_patches"), (64, 64), (16, 16))

    def cublas(self) -> Work:
        """Call sgemm and sgeam directly, because CUPY_TF32 would change what `a @ b` does."""
        from cupy import cublas

        if self.operation == "multiply":
            return partial(cublas.gemm, "N", "N", self.a, self.b, out=self.c)
        sign = 1 if self.operation == "add" else -1
        return partial(cublas.geam, "N", "N", 1, self.a, sign, self.b, out=self.c)

    def checked(self, work: Work) -> Work:
        """Run `work` once, raise an error unless it gives NumPy's answer, and return it."""
        self.c.fill(np.nan)
        work()
        error = float(abs(self.c - self._expected).max() / abs(self._expected).max())
        if not error <= _TOLERANCE:
            what = f"{self.operation} {self.n} × {self.n} matrices"
            raise DeviceError(f"The card and NumPy differ by {error:.2g} when they {what}")
        return work

    def seconds(self, work: Work) -> float:
        return queued_seconds(self.checked(work))

    def _bound(self, launch: Any, tile: tuple[int, int], threads: tuple[int, int]) -> Work:
        grid = grid_over(self.n, self.n, tile)
        return partial(launch, grid, threads, self.a, self.b, self.c, self.n)


SIDES = (2, 4, 8, 16, 32)
SIZES = (16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
ROUNDS = tuple(2**k for k in range(13))
#: Three matrices of this size are several times any card's cache.
LARGE = 8192


def matrix_blocks(operation: str, size: int) -> dict[str, Any]:
    """Measure the GPU's own time with square blocks, for each side in SIDES."""
    problem = Problem(operation, size)
    return {
        "threads": np.square(SIDES),
        "plain": [problem.seconds(problem.plain(side, side)) for side in SIDES],
        "tiled": [problem.seconds(problem.tiled(side)) for side in SIDES],
        "cuBLAS": problem.seconds(problem.cublas()),
        "NumPy": waited_seconds(problem.numpy),
        "cores": cpu_cores(),
    }


def matrix_shapes() -> dict[str, Any]:
    """Time an addition with each shape of a 256-thread block, and say where warp 0 reads."""
    problem = Problem("add", _largest())
    seconds = np.array([problem.seconds(problem.plain(width, 256 // width)) for width in WIDTHS])
    rows, columns = np.divmod(np.arange(32), np.array(WIDTHS)[:, None])
    return {
        "size": problem.n,
        "bytes_per_second": 12 * problem.n**2 / seconds,
        "rows": rows,
        "columns": columns,
        "sectors": [len(np.unique(i // SECTOR_FLOATS)) for i in rows * problem.n + columns],
    }


def matrix_sizes(operation: str) -> dict[str, Any]:
    """Measure how long Python waits, launch included. Each variant's times are (copies, size)."""
    variants = {
        name: np.full((len(COPIES), len(SIZES)), np.nan) for name in ("plain", "tiled", "cuBLAS")
    }
    on_cpu = np.full(len(SIZES), np.nan)
    for k, n in enumerate(filter(fits, SIZES)):
        problem = Problem(operation, n)
        on_cpu[k] = waited_seconds(problem.numpy)
        locked = pinned(3 * n * n, np.float32).reshape(3, n, n)
        locked[:] = problem.host
        launches = problem.plain(16, 16), problem.tiled(16), problem.cublas()
        for seconds, work in zip(variants.values(), map(problem.checked, launches), strict=True):
            trips = (partial(_trip, problem, work, host) for host in (None, problem.host, locked))
            seconds[:, k] = [waited_seconds(trip) for trip in trips]
    return {"sizes": SIZES, "NumPy": on_cpu, "cores": cpu_cores(), **variants}


def roofline() -> dict[str, Any]:
    """Measure the two roofs and each kernel's rate, and count its operations per byte in two ways.

    `least` assumes that each matrix crosses the memory bus once. `asked` assumes that every load
    and store in the source crosses it, as if there were no cache. `asked` is NaN for cuBLAS, whose
    source is not published.
    """
    large = _largest()
    churned = np.array([2 * k * large**2 for k in ROUNDS]) / _churn_seconds(large**2 // 4)
    per_byte = np.array(ROUNDS) / 4
    n = large // 2
    sums, products = Problem("add", large), Problem("multiply", n)
    # A tile of side t reads 2n/t floats for each element that it writes.
    kernels = {
        "add": (sums, sums.plain(32, 8), 3),
        "plain": (products, products.plain(32, 32), 2 * n + 1),
        "tiled": (products, products.tiled(32), 2 * n / 32 + 1),
        "patches": (products, products.patches(), 2 * n / 64 + 1),
        "cuBLAS": (products, products.cublas(), np.nan),
    }
    rows = kernels.values()
    return {
        "bandwidth": (churned / per_byte).max(),
        "peak": churned.max(),
        "probe_per_byte": per_byte,
        "probe_rates": churned,
        "size": n,
        "kernels": list(kernels),
        "rates": [problem.operations / problem.seconds(work) for problem, work, _ in rows],
        "least": [problem.operations / (12 * problem.n**2) for problem, _, _ in rows],
        "asked": [problem.operations / (4 * floats * problem.n**2) for problem, _, floats in rows],
    }


def _largest() -> int:
    return next(filter(fits, (LARGE, LARGE // 2)), LARGE // 4)


def _trip(problem: Problem, work: Work, host: NDArray[np.float32] | None) -> None:
    if host is not None:
        upload(problem.a, host[0])
        upload(problem.b, host[1])
    work()
    if host is not None:
        download(host[2], problem.c)
    cupy.cuda.get_current_stream().synchronize()


def _churn_seconds(threads: int) -> list[float]:
    start = np.random.default_rng(0).random(4 * threads, np.float32)
    before, after = cupy.asarray(start), cupy.empty(len(start), np.float32)
    gain, step, every = 1 - 2.0**-12, 2.0**-13, slice(None, None, 1021)
    churn, seconds = kernel(FOLDER / "probes.cu", "churn"), []
    for rounds in ROUNDS:
        arguments = before, after, threads, rounds, np.float32(gain), np.float32(step)
        work = partial(churn, -(-threads // 256), 256, *arguments)
        work()
        # Each round takes a value closer to 1/2 by the factor `gain`.
        expected = 0.5 + (start[every].astype(float) - 0.5) * gain**rounds
        if not np.allclose(after[every].get(), expected, rtol=0, atol=1e-7 * rounds):
            raise DeviceError(f"The roofline's probe gave a wrong answer after {rounds} rounds")
        seconds.append(queued_seconds(work))
    return seconds
