"""Two random matrices on the host and on the card, and the ways to combine them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

from nabviz.course.clocks import queued_seconds
from nabviz.course.matrices import FOLDER, grid_over
from nabviz.errors import DeviceError
from nabviz.gpu.kernels import kernel
from nabviz.gpu.memory import free_bytes

Work = Callable[[], object]
_NUMPY: dict[str, Any] = {"add": np.add, "subtract": np.subtract, "multiply": np.matmul}
#: Of the largest element. float32 keeps within it, and the 10-bit mantissa of TF32 does not.
_TOLERANCE = 3e-5


def fits(n: int) -> bool:
    """The three matrices, NumPy's answer, and the room to compare the two."""
    return 7 * 4 * n * n < free_bytes(None)


class Problem:
    """c = a + b, a − b or a @ b, all n × n. A method named for a variant returns its launch."""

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
        """sgemm and sgeam themselves, since CUPY_TF32 would change what `a @ b` does."""
        from cupy import cublas

        if self.operation == "multiply":
            return partial(cublas.gemm, "N", "N", self.a, self.b, out=self.c)
        sign = 1 if self.operation == "add" else -1
        return partial(cublas.geam, "N", "N", 1, self.a, sign, self.b, out=self.c)

    def checked(self, work: Work) -> Work:
        """`work`, once it has given NumPy's answer."""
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
