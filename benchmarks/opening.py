"""How long a large file takes to open, and how reading grows with a file's size. No GPU needed."""

import shutil
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

import nabviz
from benchmarks.common import report
from benchmarks.fresh import peak_bytes
from benchmarks.whole_runs import replayed


def in_new_process(path: Path, count: int | None = None) -> tuple[float, float]:
    """The seconds to open `path` and read `count` waveforms or all, and the memory that took."""
    command = [sys.executable, "-m", "benchmarks.opening", str(path), str(count or 1 << 40)]
    seconds, size = map(float, subprocess.check_output(command, text=True).split())
    return seconds, size


def first_waveform(folder: Path) -> None:
    for name, layout in ("raw .wave", "records"), ("HDF5", "contiguous"):
        path = replayed(folder, 7000, 286_000, layout)
        seconds = sorted(in_new_process(path, 1)[0] for _ in range(3))[1]
        report(f"A 4 GB {name} file to its first waveform", f"{seconds * 1e3:.0f} ms")
        shutil.rmtree(path.parent)


def growth(folder: Path) -> None:
    samples = nabviz.simulate("beta", 1000, length=2500).samples
    writers = {
        ".wave": lambda n: replayed(folder, 2500, 10 * n),
        "Compressed .npz": lambda n: saved(np.savez_compressed, "a.npz", n),
        "CSV, a waveform a row": lambda n: saved(as_text, "a.csv", n),
        "CSV, a waveform a column": lambda n: saved(lambda p, a: as_text(p, a.T), "a.csv", n),
    }

    def as_text(path: Path, array: np.ndarray) -> None:
        np.savetxt(path, array, "%d", ",")

    def saved(save, name: str, count: int) -> Path:
        save(folder / name, np.tile(samples, (count // len(samples), 1)))
        return folder / name

    for name, write in writers.items():
        cells = []
        for count in 1000, 10_000:
            path = write(count)
            seconds, size = in_new_process(path)
            cells.append(
                f"{path.stat().st_size / 1e6:.0f} MB in {seconds:.2f} s, {size / 1e6:.0f} MB"
            )
        report(f"{name}: the file, the time to read it all, and the memory", *cells)


def run(folder: Path) -> None:
    first_waveform(folder)
    growth(folder)


if __name__ == "__main__":
    import xarray  # noqa: F401 - imports are not what is timed

    opened = nabviz.open
    before, began = peak_bytes(), perf_counter()
    waves = opened(sys.argv[1], length=2500 if sys.argv[1].endswith(".csv") else None)[
        : int(sys.argv[2])
    ]
    assert np.ptp(waves.samples[0]) > 0
    assert waves.headers.sizes["waveform"] == len(waves)
    print(perf_counter() - began, peak_bytes() - before)
