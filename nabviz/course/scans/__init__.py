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
        mistakes = {"hits must hold each sample's index, not its value.": samples[hits].astype(int)}
        yield Launch(
            -(-n // 128), 128, {"hits": hits}, **arrays, threshold=threshold, n=n
        ).explaining(mistakes)


@Exercise
def block_scan() -> Launches:
    random = np.random.default_rng(5)
    for n, threads in [(8, 8), (1, 32), (100, 128), (1000, 1024), (1024, 1024)]:
        a = random.integers(1, 10, n, np.int32)
        arrays = {"in": a, "out": np.full_like(a, -1)}
        right = np.cumsum(a, dtype=np.int32)
        mistakes = {"This scan is exclusive. out[i] must include in[i] itself.": right - a}
        yield Launch(1, threads, {"out": right}, **arrays, n=n).explaining(mistakes)


@Exercise
def block_sum() -> Launches:
    random = np.random.default_rng(6)
    for n in 256, 1024, 1000, 1, 20_001:
        # Whole numbers and quarters add up exactly, in whichever order they are added.
        values, blocks = random.integers(1, 10, n).astype(np.float32), -(-n // 256)
        values += 0.25 if n == 20_001 else 0
        parts = np.pad(values, (0, 256 * blocks - n)).reshape(blocks, 256)
        right, sums = parts.sum(1), np.zeros(blocks, np.float32)
        halves = parts[:, ::2].sum(1)
        mistakes = {
            "Half of the values are missing. The last step must have a gap of 1.": halves,
            "Half of the values are missing. The steps must span all 256.": parts[:, :128].sum(1),
            "Every block added the first 256 values. Use blockIdx.x.": np.full(blocks, right[0]),
            "The fractions are lost. The shared array must hold floats.": np.trunc(parts).sum(1),
        }
        yield Launch(blocks, 256, {"sums": right}, values=values, sums=sums, n=n).explaining(
            mistakes
        )


@Exercise
def histogram() -> Launches:
    random = np.random.default_rng(7)
    # The energies run from `spill` bins below zero to as many beyond the last bin.
    for n, threads, bins, width, spill in [
        (32, 32, 8, 10.0, 0),
        (100, 32, 8, 0.5, 2),
        (1, 64, 1, 3.0, 0),
        (20_001, 256, 100, 7.3, 20),
    ]:
        # Energies lie on the edges of bins only where a float32 holds the edges exactly.
        places = random.integers(-spill, bins + spill, n) + random.uniform(0.1, 0.9, n)
        if width == 0.5:
            places[:4] = 0, 3, bins, -0.5
        inside = places[(places >= 0) & (places < bins)]
        right = np.bincount(inside.astype(int), minlength=bins).astype(np.int32)
        first, last = np.eye(bins, dtype=int)[[0, -1]]
        mistakes = {
            "Energies just below 0 were counted in bin 0, because (int) rounds towards zero. Test "
            "the energy before you make it an int.": right + first * np.sum(np.floor(places) == -1),
            "Energies outside the bins must be left out, not counted in the first or last bin.": (
                right + first * np.sum(places < 0) + last * np.sum(places >= bins)
            ),
        }
        arrays = {"energies": (places * width).astype(np.float32), "counts": np.zeros_like(right)}
        yield Launch(
            -(-n // threads), threads, {"counts": right}, **arrays, bin_width=width, bins=bins, n=n
        ).explaining(mistakes)
