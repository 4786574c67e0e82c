"""Scan, compaction and sort against CUB, CuPy and Thrust, from the call to the finished array."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import cupy
import numpy as np

from benchmarks.common import report
from nabviz import primitives
from nabviz.gpu.timing import device_seconds


def compare(work: str, ours, theirs, rival: str) -> None:
    assert (ours() == theirs()).all()
    own, other = (1e3 * device_seconds(each, 15) for each in (ours, theirs))
    report(work, f"{own:.3f} ms", f"{own / other:.2f} × the time of {rival}, {other:.3f} ms")


def run() -> None:
    a = cupy.random.default_rng(0).integers(0, 2**32, 2**28, np.uint32).view(np.int32)
    cub = cub_scan(a)
    compare("Scan of 2²⁸ int32", lambda: primitives.scan(a), cub, "CUB's DeviceScan")
    keep = a > 0
    compare(
        "Compaction of 2²⁸ int32 to half",
        lambda: primitives.compact(a, keep),
        lambda: a[keep],
        "a[keep]",
    )
    keys = a[: 2**26]
    compare(
        "Sort of 2²⁶ int32",
        lambda: primitives.radix_sort(keys),
        lambda: cupy.sort(keys),
        "cupy.sort",
    )


def cub_scan(a):
    """CUB itself, built by nvcc, with its output and scratch space allocated beforehand."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder) / "cub.so", Path(__file__).with_name("cub_scan.cu")
        card = f"-arch=sm_{cupy.cuda.Device().compute_capability}"
        subprocess.run(
            ["nvcc", "-O3", card, "-shared", "-Xcompiler", "-fPIC", "-o", library, source],
            check=True,
        )
        call = ctypes.CDLL(str(library)).inclusive_sum
    sums, scratch = cupy.empty_like(a), cupy.empty(64 << 20, np.uint8)
    pointers = [ctypes.c_void_p(each.data.ptr) for each in (scratch, a, sums)]

    def work():
        assert call(*pointers, ctypes.c_size_t(scratch.nbytes), a.size) == 0
        return sums

    return work
