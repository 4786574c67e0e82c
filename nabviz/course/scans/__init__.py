"""Lesson 5: scan, compaction and sort, in stages from a serial loop to `nabviz.primitives`."""

import numpy as np

from nabviz.course.experiments import Experiment
from nabviz.course.lessons import Exercise, Launch, Launches

NAIVE, IDLE, BUSY = METHODS = ("Naive", "Sweeps, idle threads", "Sweeps, no idle threads")
SCANS = (
    *METHODS,
    "Shared memory",
    "Look-back (nabviz)",
    "CUB, in place",
    "cupy.cumsum",
    "CPU loop",
)
COMPACTIONS = ("On the sweeps", "nabviz.primitives", "CuPy a[keep]", "CPU loop", "CPU with a scan")
SORTS = ("One-bit split", "nabviz.primitives", "cupy.sort (Thrust)", "CPU, NumPy")
#: The ways to compute 2^d, in the order of powers.cu.
WAYS = (
    "1 << d",
    *("pow(2.0, d)", "pow(two, d)"),
    *("powf(2.0f, d)", "powf(two, d)"),
    *("__powf(2.0f, d)", "__powf(two, d)"),
)

_LARGEST = {"largest": (20, 24, 28)}
SCAN_STEPS = Experiment("scans", "scan_steps", {"method": METHODS, "length": (8, 9, 16)})
SCAN_LAUNCHES = Experiment("scans", "scan_launches", {"power": (12, 20, 24, 28)})
SCAN_POWERS = Experiment("scans", "scan_powers")
SPLIT_STEPS = Experiment("scans", "split_steps")
SCAN_TIMES = Experiment("scans", "scan_times", _LARGEST)
COMPACT_TIMES = Experiment("scans", "compact_times", _LARGEST)
SORT_TIMES = Experiment("scans", "sort_times", _LARGEST)


@Exercise
def list_hits() -> Launches:
    random = np.random.default_rng(5)
    for n, threshold in [(16, 0.0), (1000, 1.0), (70_001, 2.0)]:
        samples = random.normal(size=n).astype(np.float32)
        samples[n // 2], samples[-1] = threshold, threshold + 1
        above = samples > threshold
        hits = np.flatnonzero(above).astype(np.int32)
        before = np.asarray(np.cumsum(above) - above, np.int32)
        arrays = {"samples": samples, "before": before, "hits": np.full_like(hits, -1)}
        yield Launch(-(-n // 128), 128, {"hits": hits}, **arrays, threshold=threshold, n=n)


@Exercise
def block_scan() -> Launches:
    random = np.random.default_rng(5)
    for n, threads in [(8, 8), (1, 32), (100, 128), (1000, 1024), (1024, 1024)]:
        a = random.integers(1, 10, n, np.int32)
        arrays = {"in": a, "out": np.full_like(a, -1)}
        yield Launch(1, threads, {"out": np.cumsum(a, dtype=np.int32)}, **arrays, n=n)
